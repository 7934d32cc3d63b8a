"""What `pymaster` and the master share. The master listens on no socket: they meet in the run folder."""
