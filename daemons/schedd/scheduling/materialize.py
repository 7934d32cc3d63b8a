"""Late materialization: making jobs from ranges, and logging and retiring ranges a slice at a time."""

from __future__ import annotations

import sys

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.cron import CRON_RANGES
from pybatchd.daemons.schedd.lifecycle.actions import JobActions
from pybatchd.daemons.schedd.lifecycle.admission import admit_late_job
from pybatchd.daemons.schedd.lifecycle.executors import Executors
from pybatchd.daemons.schedd.model import Job, JobRange, JobTable, QueueEntry, StepContext, Transaction
from pybatchd.daemons.schedd.model.job import HELD, IDLE
from pybatchd.daemons.schedd.scheduling.autoclusters import Autoclusters
from pybatchd.daemons.schedd.settings import Periodic
from pybatchd.daemons.schedd.userlog.event_queue import UserLogs

# The work of one slice, which takes about 10 ms, and the work of moving one job to history.
_SLICE_COST = 10_000
_COST_OF_LEAVING = 5
# The pause between slices is longer while jobs run, unless they would soon run out of made jobs.
_PAUSE_S, _PAUSE_BESIDE_RUNS_S = 0.01, 0.15
# The schedd reads these, besides what matching reads, to decide about a job that is not running.
_READ_BY_SCHEDD = frozenset(
    [f"Periodic{kind}{part}" for kind in Periodic for part in ("", "Reason", "SubCode")]
    + ["LeaveJobInQueue", "IsNoopJob", "NoopJobExitCode", "NoopJobExitSignal", "TimerRemove"]
    + ["DeferralTime", "DeferralWindow", "JobAfter", "JobAfterAny", *CRON_RANGES]
)
# A cluster with this many idle jobs can feed its claims through the longer pause.
_STOCK = 1000
_MAX_JOBS, _MAX_IDLE = "JobMaterializeLimit", "JobMaterializeMaxIdle"


@attrs.define
class Materializer:
    """Decides when the jobs of a range are made.

    A uniform range waits for slots as it is, and its jobs are made as claims are handed them. Any other
    range must become jobs before anything can be decided about them.
    """

    _context: StepContext
    _table: JobTable
    _transaction: Transaction
    _executors: Executors
    _logs: UserLogs
    _actions: JobActions
    _autoclusters: Autoclusters
    # The ranges that may have work left to do.
    _busy: dict[JobRange, None] = attrs.Factory(dict)
    _resume_at: float = 0.0

    def on_changed(self, job: QueueEntry) -> None:
        if not isinstance(job, JobRange):
            # The change may have made room under max_materialize or max_idle.
            ranges = job.cluster.ranges
            if ranges and ranges[-1].is_throttled:
                self._table.dirty.update(dict.fromkeys(ranges))
        elif job.size:
            job.is_throttled = _MAX_JOBS in job.ad or _MAX_IDLE in job.ad
            job.is_uniform = not job.differs_in(
                self._autoclusters.names_read(job.ad) | self._read_by_policies()
            )
            if job.pending_events or job.is_leaving or not job.is_uniform:
                self._busy[job] = None

    def reconsider(self) -> None:
        """Check again which ranges are uniform, because machines or policies read other attributes now."""
        for cluster in self._table.clusters.values():
            self._table.dirty.update(dict.fromkeys(cluster.ranges))

    def wanted_slots(self, job_range: JobRange) -> int:
        if not (job_range.is_uniform and _room(job_range)):
            return 0
        return min(job_range.size, _limit(job_range.ad, _MAX_JOBS) - len(job_range.cluster.jobs))

    def make_for_a_claim(self, job_range: JobRange, most: int) -> list[Job]:
        return self._make(job_range, min(most, _room(job_range)), _SLICE_COST)[0]

    def settle(self) -> None:
        context = self._context
        if context.is_winding_down:
            # The work that is left is stored, and must not keep the pool from stopping.
            return
        if self._busy and context.now.steady >= self._resume_at:
            budget = _SLICE_COST
            for job_range in list(self._busy):
                del self._busy[job_range]
                budget -= self._advance(job_range, budget)
                if job_range.size and (
                    job_range.pending_events or job_range.is_leaving or _must_be_made(job_range)
                ):
                    self._busy[job_range] = None
                if budget <= 0:
                    break
            self._resume_at = context.now.steady + (
                _PAUSE_BESIDE_RUNS_S if self._can_take_its_time() else _PAUSE_S
            )
            if budget == _SLICE_COST:
                # Every range waits for its log, and the shadow's answer will wake us.
                return
        if self._busy:
            context.wake_by(self._resume_at)

    def _can_take_its_time(self) -> bool:
        running = len(self._executors.jobs_by_run)
        is_short_of_jobs = (
            _must_be_made(each) and len(each.cluster.jobs) < running + _STOCK for each in self._busy
        )
        return running > 0 and not any(is_short_of_jobs)

    def validate(self, entries: list[QueueEntry]) -> None:
        for job in entries:
            if isinstance(job, JobRange) and (job.pending_events or job.is_leaving or _must_be_made(job)):
                assert job in self._busy, f"the work of the range at {job.id} would never be done"

    def _advance(self, job_range: JobRange, budget: int) -> int:
        """Do some of the range's work, and return how much that cost."""
        if not job_range.size:
            return 0
        self._context.work_on(job_range)
        if _must_be_made(job_range):
            if job_range.pending_events and self._logs.has_too_many_logs_waiting(job_range):
                return 0
            return self._make(job_range, _room(job_range), budget)[1]
        if job_range.pending_events:
            # An unwritable log delays no removal.
            must_wait = self._logs.must_wait(job_range, even_if_unwritable=not job_range.is_leaving)
            return 0 if must_wait else self._logs.flush_some(job_range, budget)
        if not job_range.is_leaving:
            return 0
        count = min(job_range.size, budget // _COST_OF_LEAVING + 1)
        self._transaction.retire(job_range, count)
        return count * _COST_OF_LEAVING

    def _make(self, job_range: JobRange, most: int, budget: int) -> tuple[list[Job], int]:
        """Materialize up to `most` jobs, and hold those that are faulty. Return the jobs and the cost."""
        made: dict[Job, str] = {}
        cost = 0
        for proc in job_range.procs[:most]:
            job, fault = job_range.make(proc)
            made[job] = fault or self._refusal_of(job, job_range)
            cost += 2 * job_range.factory.last_cost
            if cost >= budget:
                break
        # Events are flushed one job further, so that a reader of the log never takes the cluster for
        # finished.
        self._logs.flush_below(job_range, job_range.id.proc + len(made) + 1)
        self._transaction.materialize(job_range, list(made))
        for job, fault in made.items():
            if fault:
                self._transaction.edit(job)["Requirements"] = False
                reason = (
                    f"The job cannot be made as it was submitted. {fault} Remove it, and submit it again."
                )
                self._actions.hold(job, reason, HoldCode.FAILED_TO_CREATE_PROCESS)
        return list(made), cost

    def _refusal_of(self, job: Job, job_range: JobRange) -> str:
        """Return why the job fails the admission check, or "" if it passes."""
        try:
            admit_late_job(job.ad, job_range, self._context)
        except UserError as error:
            return f"{error.problem[:1].upper()}{error.problem[1:]} {error.remedy}"
        return ""

    def _read_by_policies(self) -> frozenset[str]:
        settings = self._context.settings
        policies = [each for rules in settings.system_policies.values() for each in rules]
        parts = [part for each in policies for part in (each.condition, each.reason, each.subcode)]
        parts += settings.start_conditions.values()
        return _READ_BY_SCHEDD.union(*(part.references for part in parts if isinstance(part, Expr)))


def _must_be_made(job_range: JobRange) -> bool:
    # A range that was set aside has made us fail once, and would do so again.
    is_set_aside = job_range.ad.get("HoldReasonCode") == HoldCode.QUARANTINED
    return not (job_range.is_uniform or job_range.is_leaving or is_set_aside) and _room(job_range) > 0


def _room(job_range: JobRange) -> int:
    """Return how many more jobs `max_materialize` and `max_idle` allow."""
    jobs = job_range.cluster.jobs
    room = _limit(job_range.ad, _MAX_JOBS) - len(jobs)
    if _MAX_IDLE in job_range.ad:
        # Idle jobs do not count against a uniform range, whose jobs are made only when a slot needs one.
        waiting = (HELD,) if job_range.is_uniform else (HELD, IDLE)
        room = min(
            room, _limit(job_range.ad, _MAX_IDLE) - sum(job.status in waiting for job in jobs.values())
        )
    return max(room, 0)


def _limit(ad: ClassAd, name: str) -> int:
    limit = ad.integer(name, -1)
    return limit if limit >= 0 else sys.maxsize
