"""The answers of `pyq -why`: why a job is idle, held or failed, and what to do about it."""
