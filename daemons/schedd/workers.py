"""Which shadows and starters the schedd needs."""

from __future__ import annotations

from pybatchd.common.job.codes import Universe
from pybatchd.daemons.runtime.events import WantWorkers
from pybatchd.daemons.schedd.model.job import IDLE, Job
from pybatchd.daemons.schedd.model.job_table import Queue
from pybatchd.daemons.schedd.userlog.event_queue import UserLogs
from pybatchd.daemons.schedd.userlog.shadows import Shadows

# So that a stream of short jobs does not start and stop a process for each.
_LINGER_S = 30.0
_PERSONAL = frozenset(("shadow", "starter"))


class Workers:
    """In a system pool, an owner has them while there is work for them."""

    def __init__(self, queue: Queue, logs: UserLogs, shadows: Shadows) -> None:
        self._queue = queue
        self._logs = logs
        self._shadows = shadows
        self._needed_by: dict[str, set[Job]] = {}
        # A starter may hold a result that we have committed, and not yet have heard so.
        self._wanted_until = dict.fromkeys(queue.identity.find_starters(), queue.now.steady + _LINGER_S)
        self._told: frozenset[str] | None = None

    def note(self, job: Job) -> None:
        if not self._queue.identity.is_system_pool:
            return
        is_queued = job in self._queue
        may_run = is_queued and (job.status is IDLE or job.run is not None or job.owes_cleanup)
        self._note("shadow", job, may_run or (is_queued and job.is_spooled))
        self._note("starter", job, may_run and job.universe is not Universe.VANILLA)

    def settle(self) -> None:
        wanted = self._in_use() if self._queue.identity.is_system_pool else _PERSONAL
        if wanted != self._told:
            self._told = wanted
            self._queue.effects.append(WantWorkers(wanted))

    def _in_use(self) -> frozenset[str]:
        now = self._queue.now.steady
        awaited = (*self._shadows.spools_to_drop, *self._shadows.notifications)
        for name in (*self._needed_by, *self._logs.shadows_with_work(), *awaited):
            self._wanted_until[name] = now + _LINGER_S
        self._wanted_until = {name: until for name, until in self._wanted_until.items() if until > now}
        for until in self._wanted_until.values():
            self._queue.wake_by(until)
        return frozenset(self._wanted_until)

    def _note(self, kind: str, job: Job, is_needed: bool) -> None:
        name = self._queue.worker_of(kind, job)
        if is_needed:
            self._needed_by.setdefault(name, set()).add(job)
        elif name in self._needed_by:
            self._needed_by[name].discard(job)
            if not self._needed_by[name]:
                del self._needed_by[name]
                self._wanted_until[name] = self._queue.now.steady + _LINGER_S
