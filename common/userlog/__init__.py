"""Writes the user log: each job's events, in HTCondor's text format. `pybatchd.userlog` reads it."""
