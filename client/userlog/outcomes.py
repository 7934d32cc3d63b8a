"""Works out how each job ended. The result does not depend on the order of events, or on repeats."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from pybatchd.common.userlog.events import Event, EventType

# A POST script is logged under an id that may belong to no job.
_ABOUT_A_JOB = frozenset(EventType) - {EventType.POST_SCRIPT_TERMINATED}


class JobEnding(NamedTuple):
    """How a job ended: with an exit code, by a signal, or by removal. An absent number is -1."""

    terminated: bool
    time: float
    exit_code: int = -1
    signal: int = -1


class _History:
    """The submit events and the endings that a log has for one job id."""

    __slots__ = ("endings", "first_submits")

    def __init__(self) -> None:
        self.first_submits: dict[str, float] = {}
        self.endings: list[JobEnding] = []

    def ending(self) -> JobEnding | None:
        # A new pool counts from 1.0 again, and may append to an old log. A repeated submit event has the
        # same host; one from another host is another job, which earlier endings are not about.
        since = max(self.first_submits.values()) if len(self.first_submits) > 1 else -math.inf
        # A termination wins over a removal, since the removal must have come too late.
        return max((ending for ending in self.endings if ending.time >= since), default=None)


class Outcomes:
    """The jobs of a log. Any known event shows that its job exists; a termination or an abort ends it."""

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self._histories: dict[tuple[int, int], _History] = {}
        self.unfinished: set[tuple[int, int]] = set()
        self.ended: dict[tuple[int, int], JobEnding] = {}
        for event in events:
            self.add(event)

    def add(self, event: Event) -> None:
        if event.number not in _ABOUT_A_JOB or event.cluster < 0 or event.proc < 0:
            return
        job = event.cluster, event.proc
        history = self._histories.get(job)
        if history is None:
            history = self._histories[job] = _History()
            self.unfinished.add(job)
        if event.number == EventType.SUBMIT:
            host = str(event.details.get("SubmitHost", ""))
            history.first_submits[host] = min(event.time, history.first_submits.get(host, math.inf))
        elif event.number in (EventType.JOB_TERMINATED, EventType.JOB_ABORTED):
            if (logged := _ending_of(event)) not in history.endings:
                history.endings.append(logged)
        else:
            return
        if history.endings:
            self._record_ending(job, history.ending())

    def _record_ending(self, job: tuple[int, int], ending: JobEnding | None) -> None:
        if ending:
            self.ended[job] = ending
            self.unfinished.discard(job)
        else:
            self.ended.pop(job, None)
            self.unfinished.add(job)


def _ending_of(event: Event) -> JobEnding:
    if event.number == EventType.JOB_ABORTED:
        return JobEnding(False, event.time)
    code, signal = (event.details.get(name) for name in ("ReturnValue", "TerminatedBySignal"))
    return JobEnding(
        True, event.time, code if isinstance(code, int) else -1, signal if isinstance(signal, int) else -1
    )
