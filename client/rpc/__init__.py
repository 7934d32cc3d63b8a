"""Blocking connections from commands and the Python API to the daemons."""
