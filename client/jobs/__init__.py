"""Submitting, reading and selecting a schedd's jobs, for the commands, the API and the dashboard."""
