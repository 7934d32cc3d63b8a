"""Sending jobs' inputs to the spool of their schedd, and fetching their outputs from it."""
