"""Waits whose ends are written in job ads. They run on the steady clock, which nobody can set."""

from __future__ import annotations

import heapq

from pybatchd.common.job.ids import JobId
from pybatchd.daemons.schedd.model.job import Job
from pybatchd.daemons.schedd.model.job_table import Queue


class Countdowns:
    """To the date in one attribute."""

    def __init__(self, queue: Queue, attribute: str) -> None:
        self._queue = queue
        self._attribute = attribute
        # Each job's date, and that moment on the steady clock.
        self._ends: dict[Job, tuple[float, float]] = {}
        self._wakes: list[tuple[float, JobId]] = []

    def is_running(self, job: Job, longest_s: float) -> bool:
        """If so, the job is settled again when it ends. `longest_s` bounds a date from before a restart."""
        now, date = self._queue.now, job.ad.number(self._attribute)
        if job not in self._ends or self._ends[job][0] != date:
            self._ends[job] = date, now.steady + min(date - now.wall, longest_s)
            heapq.heappush(self._wakes, (self._ends[job][1], job.id))
        if now.steady >= self._ends[job][1]:
            return False
        self._queue.wake_by(self._ends[job][1])
        return True

    def forget(self, job: Job) -> None:
        self._ends.pop(job, None)

    def wake_due(self) -> None:
        while self._wakes and self._wakes[0][0] <= self._queue.now.steady:
            if job := self._queue.find(heapq.heappop(self._wakes)[1]):
                self._queue.unsettled[job] = None
        if self._wakes:
            self._queue.wake_by(self._wakes[0][0])
