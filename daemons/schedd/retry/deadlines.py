"""Waits whose ends are dates in job ads. They run on the steady clock, which nobody can set."""

from __future__ import annotations

import heapq

import attrs

from pybatchd.common.job.ids import JobId
from pybatchd.daemons.schedd.model import JobTable, QueueEntry, StepContext


@attrs.define
class Deadlines:
    """Tracks the date in one attribute of jobs, and marks a job dirty when its date has come."""

    _context: StepContext
    _table: JobTable
    _attribute: str
    # Each job's date, and that moment on the steady clock.
    _ends: dict[QueueEntry, tuple[float, float]] = attrs.Factory(dict)
    _wakes: list[tuple[float, JobId]] = attrs.Factory(list)

    def is_ahead(self, job: QueueEntry, longest_s: float) -> bool:
        """Whether the job's date is still to come. It is never taken to be more than `longest_s` away."""
        now, date = self._context.now, job.ad.number(self._attribute)
        if job not in self._ends or self._ends[job][0] != date:
            self._ends[job] = date, now.steady + min(date - now.wall, longest_s)
            heapq.heappush(self._wakes, (self._ends[job][1], job.id))
        if now.steady >= self._ends[job][1]:
            return False
        self._context.wake_by(self._ends[job][1])
        return True

    def forget(self, job: QueueEntry) -> None:
        self._ends.pop(job, None)

    def wake_due(self) -> None:
        while self._wakes and self._wakes[0][0] <= self._context.now.steady:
            if job := self._table.find(heapq.heappop(self._wakes)[1]):
                self._table.mark_dirty(job)
        if self._wakes:
            self._context.wake_by(self._wakes[0][0])
