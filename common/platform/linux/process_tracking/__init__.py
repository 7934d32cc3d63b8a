"""Tracks each job's family: all of its processes, which are measured, frozen and killed together.

Every family follows its job's process tree. Where cgroups can be created, it also has one.
"""
