"""Removes spooled jobs whose `pysubmit` died before it had sent all their inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from pybatchd.common.protocol.messages.queue import Action
from pybatchd.daemons.schedd.lifecycle.actions import JobActions
from pybatchd.daemons.schedd.model.job import Job
from pybatchd.daemons.schedd.model.job_table import SLICE, Queue
from pybatchd.daemons.schedd.model.records import Order

# A live `pysubmit` whose connection broke comes back well within this time.
GRACE_S = 20.0
_CHECK_INTERVAL_S = 2.0
_REMOVAL = Order(Action.REMOVE, "pysubmit -spool ended before it had sent the inputs. Submit the job again.")


class AbandonedSpools:
    """A submit is alive while a connected command holds a spool ticket for one of its jobs."""

    def __init__(self, queue: Queue, lifecycle: JobActions, open_spools: Callable[[], Iterable[Job]]) -> None:
        self._queue = queue
        self._lifecycle = lifecycle
        self._open_spools = open_spools
        # Both are indexed by the submit's key, which all of its clusters share.
        self._waiting: dict[str, dict[Job, None]] = {}
        self._deadlines: dict[str, float] = {}
        self._next_check = 0.0

    def note(self, job: Job) -> None:
        key = job.cluster.key
        if job.awaits_its_inputs and job in self._queue:
            self._waiting.setdefault(key, {})[job] = None
            self._deadlines.setdefault(key, self._queue.now.steady + GRACE_S)
            self._queue.wake_by(self._next_check)
        elif key in self._waiting:
            self._waiting[key].pop(job, None)
            if not self._waiting[key]:
                del self._waiting[key], self._deadlines[key]

    def settle(self) -> None:
        if not self._waiting:
            return
        now = self._queue.now.steady
        if now >= self._next_check:
            self._next_check = now + _CHECK_INTERVAL_S
            for key in {job.cluster.key for job in self._open_spools()} & self._deadlines.keys():
                self._deadlines[key] = now + GRACE_S
            overdue = (key for key, deadline in self._deadlines.items() if deadline <= now)
            if abandoned := [job for key in overdue for job in self._waiting[key]][:SLICE]:
                self._next_check = now
                for job in abandoned:
                    if job.awaits_its_inputs:
                        self._lifecycle.apply(job, _REMOVAL)
        self._queue.wake_by(self._next_check)
