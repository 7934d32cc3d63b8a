"""Which shadows and starters the schedd needs."""

from __future__ import annotations

from typing import NamedTuple

import attrs

from pybatchd.daemons.runtime.events import WantWorkers
from pybatchd.daemons.schedd.model import JobTable, QueueEntry, StepContext
from pybatchd.daemons.schedd.model.indexes import Index
from pybatchd.daemons.schedd.model.job import IDLE
from pybatchd.daemons.schedd.userlog.event_queue import UserLogs
from pybatchd.daemons.schedd.userlog.outbox import Outbox
from pybatchd.daemons.schedd.userlog.shadows import Shadows

# A worker is kept this long after its last work, so that short jobs do not start a process each.
_LINGER_S = 30.0
_PERSONAL = frozenset(("shadow", "starter"))


class ShadowWanted(NamedTuple):
    """A caller waits to read a job's files through this shadow."""

    name: str


@attrs.define
class Workers:
    """Asks the master for workers. In a system pool an owner has them only while there is work for them."""

    _context: StepContext
    _table: JobTable
    _logs: UserLogs
    _shadows: Shadows
    _outbox: Outbox
    _needed_by: Index[str, QueueEntry] = attrs.Factory(Index)
    _wanted_until: dict[str, float] = attrs.Factory(dict)
    _told: frozenset[str] | None = None

    def __attrs_post_init__(self) -> None:
        # A running starter is kept, because it may not have heard that we committed its last result.
        for name in self._context.identity.find_starters():
            self.keep_for_a_while(name)

    def on_changed(self, job: QueueEntry) -> None:
        if not self._context.identity.is_system_pool:
            return
        is_queued = job in self._table
        may_run = is_queued and (job.status is IDLE or job.run is not None or job.needs_cleanup)
        self._set_need("shadow", job, may_run or (is_queued and job.is_spooled))
        self._set_need("starter", job, may_run and not job.universe.takes_slots)

    def keep_for_a_while(self, name: str) -> None:
        self._wanted_until[name] = self._context.now.steady + _LINGER_S

    def settle(self) -> None:
        wanted = self._in_use() if self._context.identity.is_system_pool else _PERSONAL
        if wanted != self._told:
            self._told = wanted
            self._context.effects.append(WantWorkers(wanted))

    def validate(self) -> None:
        for name, jobs in self._needed_by.items():
            assert jobs and all(job in self._table for job in jobs), f"{name} is kept for a job that has left"
            assert name in (self._told or ()), f"{name} is needed, but the master was not told"

    def _in_use(self) -> frozenset[str]:
        now = self._context.now.steady
        awaited = (*self._shadows.spools_to_drop, *self._outbox.shadows_with_work)
        for name in (*self._needed_by, *self._logs.shadows_with_work(), *awaited):
            self._wanted_until[name] = now + _LINGER_S
        self._wanted_until = {name: until for name, until in self._wanted_until.items() if until > now}
        for until in self._wanted_until.values():
            self._context.wake_by(until)
        return frozenset(self._wanted_until)

    def _set_need(self, kind: str, job: QueueEntry, is_needed: bool) -> None:
        name = self._context.worker_of(kind, job)
        if is_needed:
            self._needed_by.add(name, job)
        elif name in self._needed_by:
            self._needed_by.discard(name, job)
            self.keep_for_a_while(name)
