"""Runs Python calls as jobs. `executor` submits them, `files` stores them, and `runner` is the job."""
