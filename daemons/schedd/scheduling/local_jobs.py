"""Starts local and scheduler jobs on the submit host, in priority order, as their limits allow."""

from __future__ import annotations

import heapq
from collections import Counter
from functools import cached_property

from pybatchd.common.classad import ClassAd, Expr, holds
from pybatchd.common.job.codes import Universe
from pybatchd.common.job.ids import JobId
from pybatchd.daemons.schedd.lifecycle.executors import Executors, own_starter
from pybatchd.daemons.schedd.model.job import Job
from pybatchd.daemons.schedd.model.job_table import Queue
from pybatchd.daemons.schedd.scheduling.autoclusters import Autocluster, Autoclusters
from pybatchd.daemons.schedd.scheduling.run_start import Starting

# A condition may read the clock, so waiting jobs are looked at this often even if nothing has changed.
_RECHECK_S = 2.0
_SCHEDD_ATTRIBUTES = frozenset(("name", "machine", "totallocaljobsrunning", "totalschedulerjobsrunning"))


class LocalDispatcher:
    def __init__(self, queue: Queue, executors: Executors, groups: Autoclusters, starting: Starting) -> None:
        self._queue = queue
        self._executors = executors
        self._groups = groups
        self._starting = starting
        self._checked_state: object = None
        self._recheck_at = 0.0

    def settle(self) -> None:
        """Look at the waiting jobs if they, the running ones or the starters have changed."""
        groups, now = self._groups, self._queue.now.steady
        if groups.by_id and (
            groups.changed or self._state() != self._checked_state or now >= self._recheck_at
        ):
            _Pass(self._queue, self._executors, self._starting).start_from(groups)
            self._checked_state, self._recheck_at = self._state(), now + _RECHECK_S
        groups.changed.clear()
        if groups.by_id:
            self._queue.wake_by(self._recheck_at)

    def _state(self) -> object:
        running = self._executors.running
        return running[Universe.LOCAL], running[Universe.SCHEDULER], len(self._executors.peers)


class _Pass:
    """One look at the waiting jobs."""

    def __init__(self, queue: Queue, executors: Executors, starting: Starting) -> None:
        self._queue = queue
        self._executors = executors
        self._starting = starting
        # The universes whose condition has refused a job without reading it, and so refuses all jobs.
        self._full: set[Universe] = set()

    def start_from(self, groups: Autoclusters) -> None:
        """The owner with the fewest running jobs goes next, with the job of the highest priority."""
        by_starter: dict[str, list[tuple[int, JobId, Autocluster]]] = {}
        for group in groups.by_id.values():
            starter = own_starter(self._queue.worker_of("starter", group.first()))
            if starter in self._executors.peers:
                by_starter.setdefault(starter, []).append(_place_of(group))
        for heap in by_starter.values():
            heapq.heapify(heap)
        while by_starter:
            starter = min(by_starter, key=lambda name: len(self._executors.runs_of(name)))
            _, job_id, group = heapq.heappop(by_starter[starter])
            job = group.first()
            if self._try_to_start(job):
                # Making a span's jobs may have replaced their group.
                successor = group if group.jobs else groups.group_of(self._queue.find(job_id) or job)
                if successor:
                    heapq.heappush(by_starter[starter], _place_of(successor))
            if not by_starter[starter]:
                del by_starter[starter]

    def _try_to_start(self, job: Job) -> bool:
        self._queue.subject = job
        if not (self._is_within_limit(job) or self._may_pass_limit(job)):
            return False
        requirements = True if job.owes_cleanup or "Requirements" not in job.ad else job.ad["Requirements"]
        if not holds(requirements, job.ad, self._schedd_ad(), self._queue.now.wall):
            return False
        self._starting.start(job, None)
        vars(self).pop("_running_managers", None)
        return True

    def _is_within_limit(self, job: Job) -> bool:
        if job.universe in self._full:
            return False
        if self._condition_holds(job, self._schedd_ad()):
            return True
        condition = self._queue.settings.start_conditions[job.universe]
        if not isinstance(condition, Expr) or condition.references <= _SCHEDD_ATTRIBUTES:
            self._full.add(job.universe)
        return False

    def _may_pass_limit(self, job: Job) -> bool:
        """Keep managers that hold every place from waiting for ever.

        Each running manager may have one scheduler job, such as a sub-DAG, over the limit. Removed managers,
        which start only to clean up, count only each other.
        """
        if job.universe is not Universe.SCHEDULER:
            return False
        parent = job.cluster.parent
        managers, children, cleaning = self._running_managers
        is_awaited = parent in managers and not children[parent]
        if not job.owes_cleanup:
            return is_awaited and self._condition_holds(job, self._schedd_ad(0))
        return is_awaited or not cleaning or self._condition_holds(job, self._schedd_ad(cleaning))

    @cached_property
    def _running_managers(self) -> tuple[set[int], Counter[int | None], int]:
        """The running scheduler jobs: their clusters, their number by parent, and how many are removed."""
        jobs = [job for job in self._executors.jobs_by_run.values() if job.universe is Universe.SCHEDULER]
        by_parent = Counter(job.cluster.parent for job in jobs)
        return {job.id.cluster for job in jobs}, by_parent, sum(job.owes_cleanup for job in jobs)

    def _condition_holds(self, job: Job, schedd: ClassAd) -> bool:
        condition = self._queue.settings.start_conditions[job.universe]
        return condition is None or holds(condition, schedd, job.ad, self._queue.now.wall)

    def _schedd_ad(self, scheduler_jobs: int | None = None) -> ClassAd:
        name, running = self._queue.identity.name, self._executors.running
        return ClassAd(
            {
                "Name": name,
                "Machine": name,
                "TotalLocalJobsRunning": running[Universe.LOCAL],
                "TotalSchedulerJobsRunning": (
                    running[Universe.SCHEDULER] if scheduler_jobs is None else scheduler_jobs
                ),
            }
        )


def _place_of(group: Autocluster) -> tuple[int, JobId, Autocluster]:
    return -group.priority, group.first().id, group
