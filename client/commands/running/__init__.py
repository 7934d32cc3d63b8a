"""The parts of the commands that run something in a job: pyrun, pyssh_to_job and `pysubmit -interactive`."""
