"""Appends the schedd's events to user logs, each exactly once."""
