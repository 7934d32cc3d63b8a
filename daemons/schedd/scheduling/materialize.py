"""What spans still have to do: log their events, become jobs, or go to history. Each takes slices."""

from __future__ import annotations

import sys

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, Expr
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.cron import CRON_RANGES
from pybatchd.daemons.schedd.lifecycle.actions import JobActions
from pybatchd.daemons.schedd.lifecycle.admission import check_materialized_job
from pybatchd.daemons.schedd.lifecycle.executors import Executors
from pybatchd.daemons.schedd.model.job import HELD, IDLE, Job
from pybatchd.daemons.schedd.model.job_ranges import JobRange
from pybatchd.daemons.schedd.model.job_table import Queue
from pybatchd.daemons.schedd.requests.submits import check_size
from pybatchd.daemons.schedd.scheduling.autoclusters import Autoclusters
from pybatchd.daemons.schedd.settings import Periodic
from pybatchd.daemons.schedd.userlog.event_queue import UserLogs

# The work of one slice, which takes about 10 ms, and what moving a job to history takes of it.
_SLICE_COST = 10_000
_COST_OF_LEAVING = 5
# Between slices. Running jobs come first.
_PAUSE_S, _PAUSE_BESIDE_RUNS_S = 0.01, 0.15
_MADE_FOR_A_SLOT = 32
# What the schedd reads to decide about a job that is not running, besides what matching reads.
_JUDGED = frozenset(
    [f"Periodic{kind}{part}" for kind in Periodic for part in ("", "Reason", "SubCode")]
    + ["LeaveJobInQueue", "IsNoopJob", "NoopJobExitCode", "NoopJobExitSignal", "TimerRemove"]
    + ["DeferralTime", "DeferralWindow", *CRON_RANGES]
)
_MOST_JOBS, _MOST_IDLE = "JobMaterializeLimit", "JobMaterializeMaxIdle"


class Unfolder:
    """A span of like jobs waits for slots as it is, and gives up a few jobs whenever it gets one.

    Any other span must become jobs before anything can be decided about them.
    """

    def __init__(
        self, queue: Queue, logs: UserLogs, lifecycle: JobActions, groups: Autoclusters, executors: Executors
    ) -> None:
        self._queue = queue
        self._logs = logs
        self._lifecycle = lifecycle
        self._groups = groups
        self._executors = executors
        self._busy: dict[JobRange, None] = {}
        self._resume_at = 0.0
        # What is left is stored, and must not keep the pool from stopping.
        self.is_winding_down = False

    def note(self, job: Job) -> None:
        if not isinstance(job, JobRange):
            # It may have made room.
            if job.cluster.spans and any(
                name in job.cluster.spans[-1].ad for name in (_MOST_JOBS, _MOST_IDLE)
            ):
                self._queue.unsettled.update(dict.fromkeys(job.cluster.spans))
        elif job.size:
            job.is_alike = not job.differs_in(self._groups.names_read(job.ad) | self._judged())
            if job.owed or job.is_leaving or not job.is_alike:
                self._busy[job] = None

    def reconsider(self) -> None:
        """Machines or policies read other attributes now."""
        for cluster in self._queue.clusters.values():
            self._queue.unsettled.update(dict.fromkeys(cluster.spans))

    def wanted_slots(self, span: JobRange) -> int:
        if not (span.is_alike and _room(span)):
            return 0
        return min(span.size, _limit(span.ad, _MOST_JOBS) - len(span.cluster.jobs))

    def make_for_a_slot(self, span: JobRange) -> list[Job]:
        return self._make(span, min(_MADE_FOR_A_SLOT, span.size // 8 + 1, _room(span)), _SLICE_COST)[0]

    def settle(self) -> None:
        if self.is_winding_down:
            return
        queue = self._queue
        if self._busy and queue.now.steady >= self._resume_at:
            budget = _SLICE_COST
            for span in list(self._busy):
                del self._busy[span]
                budget -= self._advance(span, budget)
                if span.size and (span.owed or span.is_leaving or _must_be_made(span)):
                    self._busy[span] = None
                if budget <= 0:
                    break
            self._resume_at = queue.now.steady + (
                _PAUSE_BESIDE_RUNS_S if self._executors.jobs_by_run else _PAUSE_S
            )
            if budget == _SLICE_COST:
                # All wait for their logs, and the shadow's answer will wake us.
                return
        if self._busy:
            queue.wake_by(self._resume_at)

    def _advance(self, span: JobRange, budget: int) -> int:
        """Returns the work done."""
        if not span.size:
            return 0
        self._queue.subject = span
        if _must_be_made(span):
            return self._make(span, _room(span), budget)[1]
        if span.owed:
            return 0 if self._logs.must_wait(span) else self._logs.pay_some(span, budget)
        if not span.is_leaving:
            return 0
        count = min(span.size, budget // _COST_OF_LEAVING + 1)
        self._queue.retire(span, count)
        return count * _COST_OF_LEAVING

    def _make(self, span: JobRange, most: int, budget: int) -> tuple[list[Job], int]:
        made: dict[Job, str] = {}
        cost = 0
        for proc in range(span.id.proc, span.stop)[:most]:
            job, fault = span.make(proc)
            made[job] = fault or self._refusal_of(job, span)
            cost += 2 * span.factory.last_cost
            if cost >= budget:
                break
        # One job further, so that a reader of the log never takes the cluster for finished.
        self._logs.pay_below(span, span.id.proc + len(made) + 1)
        self._queue.replace_front(span, list(made))
        for job, fault in made.items():
            if fault:
                reason = (
                    f"The job cannot be made as it was submitted. {fault} Remove it, and submit it again."
                )
                self._lifecycle.hold(job, reason, HoldCode.FAILED_TO_CREATE_PROCESS)
        return list(made), cost

    def _refusal_of(self, job: Job, span: JobRange) -> str:
        """What a submit would have said of it."""
        try:
            check_size(ClassAd(job.ad.stored))
            check_materialized_job(job.ad, span, self._queue)
        except UserError as error:
            job.ad["Requirements"] = False
            return f"{error.problem[:1].upper()}{error.problem[1:]} {error.remedy}"
        return ""

    def _judged(self) -> frozenset[str]:
        settings = self._queue.settings
        policies = [each for group in settings.system_policies.values() for each in group]
        parts = [part for each in policies for part in (each.condition, each.reason, each.subcode)]
        parts += settings.start_conditions.values()
        return _JUDGED.union(*(part.references for part in parts if isinstance(part, Expr)))


def _must_be_made(span: JobRange) -> bool:
    # We failed on one that was set aside, and would fail again.
    is_set_aside = span.ad.get("HoldReasonCode") == HoldCode.QUARANTINED
    return not (span.is_alike or span.is_leaving or is_set_aside) and _room(span) > 0


def _room(span: JobRange) -> int:
    """How many more jobs `max_materialize` and `max_idle` allow."""
    jobs = span.cluster.jobs
    room = _limit(span.ad, _MOST_JOBS) - len(jobs)
    if _MOST_IDLE in span.ad:
        # Like jobs are made only when a slot has found no idle one.
        waiting = (HELD,) if span.is_alike else (HELD, IDLE)
        room = min(room, _limit(span.ad, _MOST_IDLE) - sum(job.status in waiting for job in jobs.values()))
    return max(room, 0)


def _limit(ad: ClassAd, name: str) -> int:
    limit = ad.integer(name, -1)
    return limit if limit >= 0 else sys.maxsize
