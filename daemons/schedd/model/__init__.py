"""The queue in memory: its jobs, the transaction that changes them, and the context of a step."""

from pybatchd.daemons.schedd.model.context import SLICE, StepContext
from pybatchd.daemons.schedd.model.job import Job, JobRange, QueueEntry
from pybatchd.daemons.schedd.model.job_table import JobTable
from pybatchd.daemons.schedd.model.transaction import Transaction

__all__ = ["SLICE", "Job", "JobRange", "JobTable", "QueueEntry", "StepContext", "Transaction"]
