"""The user log: each job's events, in HTCondor's text format.

`reader` follows a log, and `outcomes` folds its events into what became of each job.
"""

from pybatchd.common.userlog.events import Event, EventType, TransferStep
from pybatchd.common.userlog.writer import format_event

__all__ = ["Event", "EventType", "TransferStep", "format_event"]
