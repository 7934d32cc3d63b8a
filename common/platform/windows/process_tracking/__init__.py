"""Tracks each job's family in a Job Object, whose processes are measured, frozen and killed together."""
