"""What a job is, for everyone who handles one."""
