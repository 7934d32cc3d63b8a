"""The queue in memory, and what can happen to a job in it."""
