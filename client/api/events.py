"""Follows a user log until its jobs have ended."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

from pybatchd.api.jobs import Plain, plain_values
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.userlog.events import EventType
from pybatchd.userlog.outcomes import Outcomes
from pybatchd.userlog.reader import LogReader

_EVENTS_PER_READ = 1000
_TYPE_NAMES = {kind.value: kind.name.lower() for kind in EventType}


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    """One entry of a user log. `type` and `details` have HTCondor's names, the type in lower case."""

    job: str
    type: str
    time: float
    details: Mapping[str, Plain]


class Follower:
    """Reads the events of a user log as they are written."""

    def __init__(self, log: str | os.PathLike[str]) -> None:
        if not os.path.exists(log):
            raise UserError(f"there is no log {os.fspath(log)}.", "Give the file that `log` names.")
        self._reader = LogReader(os.path.abspath(log))
        self._outcomes = Outcomes()

    def close(self) -> None:
        self._reader.close()

    def read(self) -> list[Event] | None:
        """Return some of the new events, or None once all the jobs have ended and all events are read."""
        events = []
        for logged in islice(self._reader.events(), _EVENTS_PER_READ):
            self._outcomes.add(logged)
            job, kind = f"{logged.cluster}.{logged.proc}", _TYPE_NAMES.get(logged.number, str(logged.number))
            details = plain_values(ClassAd(logged.details), logged.details)
            events.append(Event(job=job, type=kind, time=logged.time, details=details))
        return events if events or self._outcomes.unfinished or not self._outcomes.ended else None
