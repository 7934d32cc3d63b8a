"""What the shadows pass on to a job's owner: user log events and notifications."""
