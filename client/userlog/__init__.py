"""Reads user logs. `reader` follows a log as it grows, and `outcomes` works out how each job ended."""
