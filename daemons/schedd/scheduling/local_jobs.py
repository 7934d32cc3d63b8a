"""Starting local and scheduler jobs on the submit host, in priority order, as their limits allow."""

from __future__ import annotations

import heapq
from collections import Counter
from functools import cached_property

import attrs

from pybatchd.common.classad import ClassAd, Expr, holds
from pybatchd.common.job.codes import Universe
from pybatchd.common.job.ids import JobId
from pybatchd.daemons.schedd.lifecycle.executors import Executors, own_starter
from pybatchd.daemons.schedd.model import QueueEntry, StepContext
from pybatchd.daemons.schedd.scheduling.autoclusters import Autocluster, Autoclusters
from pybatchd.daemons.schedd.scheduling.run_start import BundleDraft, RunLauncher

# A condition may read the clock, so waiting jobs are looked at this often even if nothing has changed.
_RECHECK_S = 2.0
_SCHEDD_ATTRIBUTES = frozenset(("name", "machine", "totallocaljobsrunning", "totalschedulerjobsrunning"))


@attrs.define
class LocalDispatcher:
    """Decides when to look for local and scheduler jobs that can start."""

    _context: StepContext
    _executors: Executors
    _autoclusters: Autoclusters
    _launcher: RunLauncher
    _checked_state: object = None
    _recheck_at: float = 0.0

    def settle(self) -> None:
        """Look at the waiting jobs if they, the running ones or the starters have changed."""
        if self._context.is_winding_down:
            return
        autoclusters, now = self._autoclusters, self._context.now.steady
        if autoclusters.by_id and (
            autoclusters.changed or self._state() != self._checked_state or now >= self._recheck_at
        ):
            _Pass(self._context, self._executors, self._launcher).start_from(autoclusters)
            self._checked_state, self._recheck_at = self._state(), now + _RECHECK_S
        autoclusters.changed.clear()
        if autoclusters.by_id:
            self._context.wake_by(self._recheck_at)

    def _state(self) -> object:
        running = self._executors.running
        return running[Universe.LOCAL], running[Universe.SCHEDULER], len(self._executors.peers)


@attrs.define(slots=False)
class _Pass:
    """One look at the idle local and scheduler jobs, which starts all that can start."""

    _context: StepContext
    _executors: Executors
    _launcher: RunLauncher
    # The universes whose condition has refused a job without reading it, and so refuses all jobs.
    _full: set[Universe] = attrs.Factory(set)

    def start_from(self, autoclusters: Autoclusters) -> None:
        """Start jobs. The owner with the fewest running jobs goes next, with the job of highest priority."""
        by_starter: dict[str, list[tuple[int, JobId, Autocluster]]] = {}
        for autocluster in autoclusters.by_id.values():
            starter = own_starter(self._context.worker_of("starter", autocluster.first()))
            if starter in self._executors.peers:
                by_starter.setdefault(starter, []).append(autocluster.turn())
        for heap in by_starter.values():
            heapq.heapify(heap)
        while by_starter:
            starter = min(by_starter, key=lambda name: len(self._executors.bundles_of(name)))
            *_, autocluster = heapq.heappop(by_starter[starter])
            if self._try_to_start(autocluster) and autocluster.jobs:
                heapq.heappush(by_starter[starter], autocluster.turn())
            if not by_starter[starter]:
                del by_starter[starter]

    def _try_to_start(self, autocluster: Autocluster) -> bool:
        job = autocluster.first()
        self._context.work_on(job)
        if not (self._is_within_limit(job) or self._may_pass_limit(job)):
            return False
        requirements = True if job.needs_cleanup or "Requirements" not in job.ad else job.ad["Requirements"]
        if not holds(requirements, job.ad, self._schedd_ad(), self._context.now.wall):
            return False
        draft = BundleDraft(None, size=1, is_announced=True)
        self._launcher.add_from(autocluster, draft)
        self._launcher.send(draft)
        vars(self).pop("_running_managers", None)
        return True

    def _is_within_limit(self, job: QueueEntry) -> bool:
        if job.universe in self._full:
            return False
        if self._condition_holds(job, self._schedd_ad()):
            return True
        condition = self._context.settings.start_conditions[job.universe]
        if not isinstance(condition, Expr) or condition.references <= _SCHEDD_ATTRIBUTES:
            self._full.add(job.universe)
        return False

    def _may_pass_limit(self, job: QueueEntry) -> bool:
        """Whether a scheduler job may start over the limit, so that managers cannot deadlock.

        Each running manager may have one scheduler job, such as a sub-DAG, over the limit. Removed managers,
        which start only to clean up, count only each other.
        """
        if job.universe is not Universe.SCHEDULER:
            return False
        parent = job.cluster.parent
        managers, children, cleaning = self._running_managers
        is_awaited = parent in managers and not children[parent]
        if not job.needs_cleanup:
            return is_awaited and self._condition_holds(job, self._schedd_ad(0))
        return is_awaited or not cleaning or self._condition_holds(job, self._schedd_ad(cleaning))

    @cached_property
    def _running_managers(self) -> tuple[set[int], Counter[int | None], int]:
        """The running scheduler jobs: their clusters, their number by parent, and how many are removed."""
        jobs = [job for job in self._executors.jobs_by_run.values() if job.universe is Universe.SCHEDULER]
        by_parent = Counter(job.cluster.parent for job in jobs)
        return {job.id.cluster for job in jobs}, by_parent, sum(job.needs_cleanup for job in jobs)

    def _condition_holds(self, job: QueueEntry, schedd: ClassAd) -> bool:
        condition = self._context.settings.start_conditions[job.universe]
        return condition is None or holds(condition, schedd, job.ad, self._context.now.wall)

    def _schedd_ad(self, scheduler_jobs: int | None = None) -> ClassAd:
        name, running = self._context.identity.name, self._executors.running
        ad = ClassAd({"Name": name, "Machine": name, "TotalLocalJobsRunning": running[Universe.LOCAL]})
        ad["TotalSchedulerJobsRunning"] = (
            running[Universe.SCHEDULER] if scheduler_jobs is None else scheduler_jobs
        )
        return ad
