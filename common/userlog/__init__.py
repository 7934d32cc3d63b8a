"""Writes the user log: each job's events, in HTCondor's text format. `pybatchd.userlog` reads it."""

from pybatchd.common.userlog.events import Event, EventType, TransferStep
from pybatchd.common.userlog.writer import format_event

__all__ = ["Event", "EventType", "TransferStep", "format_event"]
