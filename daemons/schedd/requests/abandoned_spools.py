"""Removing spooled jobs whose `pysubmit` died before it had sent all their inputs."""

from __future__ import annotations

import attrs

from pybatchd.common.protocol.messages.queue import Action
from pybatchd.daemons.schedd.lifecycle.actions import JobActions
from pybatchd.daemons.schedd.model import SLICE, JobTable, QueueEntry, StepContext
from pybatchd.daemons.schedd.model.indexes import Index
from pybatchd.daemons.schedd.model.records import Order
from pybatchd.daemons.schedd.requests.job_files import JobFiles

# A live `pysubmit` whose connection broke comes back well within this time.
GRACE_S = 20.0
_CHECK_INTERVAL_S = 2.0
_REMOVAL = Order(Action.REMOVE, "pysubmit -spool ended before it had sent the inputs. Submit the job again.")


@attrs.define
class AbandonedSpools:
    """Removes a submit's waiting jobs once no command has had a spool of theirs open for a while."""

    _context: StepContext
    _table: JobTable
    _actions: JobActions
    _job_files: JobFiles
    # Both are indexed by the submit's key, which all of its clusters share.
    _waiting: Index[str, QueueEntry] = attrs.Factory(Index)
    _deadlines: dict[str, float] = attrs.Factory(dict)
    _next_check: float = 0.0

    def on_changed(self, job: QueueEntry) -> None:
        key = job.cluster.key
        if job.awaits_its_inputs and job in self._table:
            self._waiting.add(key, job)
            self._deadlines.setdefault(key, self._context.now.steady + GRACE_S)
            self._context.wake_by(self._next_check)
        elif key in self._waiting:
            self._waiting.discard(key, job)
            if key not in self._waiting:
                del self._deadlines[key]

    def settle(self) -> None:
        if not self._waiting:
            return
        now = self._context.now.steady
        if now >= self._next_check:
            self._next_check = now + _CHECK_INTERVAL_S
            for job in self._job_files.jobs_with_open_spools():
                if job.cluster.key in self._deadlines:
                    self._deadlines[job.cluster.key] = now + GRACE_S
            overdue = (key for key, deadline in self._deadlines.items() if deadline <= now)
            for abandoned in [each for key in overdue for each in self._waiting[key]][:SLICE]:
                self._next_check = now
                if abandoned.awaits_its_inputs:
                    self._actions.apply(abandoned, _REMOVAL)
        self._context.wake_by(self._next_check)

    def validate(self, entries: list[QueueEntry]) -> None:
        waiting = {job for jobs in self._waiting.values() for job in jobs}
        assert waiting == {job for job in entries if job.awaits_its_inputs}, "the spooling jobs are wrong"
        assert self._waiting.keys() == self._deadlines.keys(), "a spooling submit has no deadline"
