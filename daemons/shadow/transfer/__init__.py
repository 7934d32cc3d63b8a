"""Sends jobs' inputs and receives their outputs, for starters and for commands."""
