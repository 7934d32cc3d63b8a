"""Tries out what a pool needs from this host's operating system, for `pymaster doctor`."""
