"""Where each job that could run is waiting: for a slot, for our own starter, or for a time."""

from __future__ import annotations

import heapq

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import Attribute, Expr, holds
from pybatchd.common.job.codes import HoldCode, Universe
from pybatchd.common.job.cron import has_cron, next_cron_time
from pybatchd.common.job.ids import JobId
from pybatchd.daemons.schedd.lifecycle.actions import JobActions
from pybatchd.daemons.schedd.model.job import HELD, IDLE, Job
from pybatchd.daemons.schedd.model.job_ranges import JobRange
from pybatchd.daemons.schedd.model.job_table import Queue
from pybatchd.daemons.schedd.scheduling.autoclusters import Autoclusters
from pybatchd.daemons.schedd.scheduling.materialize import Unfolder

_LONGEST_REST_S = 60.0


def submitter_of(job: Job) -> str:
    group = job.ad.string("AccountingGroup")
    return f"{group}@{job.user.rpartition('@')[2]}" if group else job.user


class Waiting:
    def __init__(self, queue: Queue, lifecycle: JobActions, groups: Autoclusters, unfolder: Unfolder) -> None:
        self._queue = queue
        self._lifecycle = lifecycle
        self._unfolder = unfolder
        self.groups = groups
        # Local and scheduler jobs, in groups that neither their requirements nor their limit can tell apart.
        self.local = Autoclusters("local")
        self.read_start_conditions()
        # Heaps of when to look at a job again, by the wall clock and by the steady one.
        self._start_times: list[tuple[float, JobId]] = []
        self._rest_ends: list[tuple[float, JobId]] = []
        # How often in a row a job has come to nothing, and until when it rests for that.
        self._setbacks: dict[Job, tuple[int, float]] = {}

    def read_start_conditions(self) -> None:
        for condition in self._queue.settings.start_conditions.values():
            if isinstance(condition, Expr):
                self.local.read_also(condition.references)

    def file(self, job: Job, submitter: str) -> None:
        """Put a changed job where it now belongs."""
        self.discard(job)
        slots = self._unfolder.wanted_slots(job) if isinstance(job, JobRange) else 1
        if not slots or job in self._queue.doomed:
            return
        if job.status is HELD and job.ad.get("DeferralTime") and has_cron(job.ad):
            self._queue.touch(job)
            job.ad.pop("DeferralTime")
        if job.run or not (job.status is IDLE or job.owes_cleanup):
            return
        if job.status is IDLE and (self._finish_noop(job) or self._defer(job)):
            return
        if job in self._setbacks and self._setbacks[job][1] > self._queue.now.steady:
            return
        if job.universe is Universe.VANILLA:
            self.groups.add(job, submitter, slots)
        elif job.universe is Universe.LOCAL:
            self.local.add(job, submitter, slots)
        else:
            # Whether a scheduler job may pass the limit depends on its manager, and on being removed.
            self.local.add(job, f"{submitter} {job.cluster.parent} {job.owes_cleanup}", slots)

    def unfold(self, job: Job) -> bool:
        """If what is about to start is a span, put some of its jobs before it. Then choose again."""
        if not isinstance(job, JobRange):
            return False
        for each in (*self._unfolder.make_for_a_slot(job), job):
            self.file(each, submitter_of(each))
        return True

    def discard(self, job: Job) -> None:
        self.groups.discard(job)
        self.local.discard(job)

    def rest(self, job: Job) -> int:
        """Keep a job that could not start from trying again in a tight loop. Returns the tries so far."""
        tries = self._setbacks.get(job, (0, 0.0))[0] + 1
        until = self._queue.now.steady + min(0.05 * (2 ** min(tries - 1, 20) - 1), _LONGEST_REST_S)
        self._setbacks[job] = (tries, until)
        heapq.heappush(self._rest_ends, (until, job.id))
        self.discard(job)
        return tries

    def forgive(self, job: Job) -> None:
        self._setbacks.pop(job, None)

    def wake_due(self) -> None:
        now = self._queue.now
        for heap, time in ((self._start_times, now.wall), (self._rest_ends, now.steady)):
            while heap and heap[0][0] <= time:
                if job := self._queue.find(heapq.heappop(heap)[1]):
                    self._queue.unsettled[job] = None

    def ask_for_wake(self) -> None:
        now = self._queue.now
        if self._start_times:
            self._queue.wake_by(now.steady + self._start_times[0][0] - now.wall)
        if self._rest_ends:
            self._queue.wake_by(self._rest_ends[0][0])

    def _finish_noop(self, job: Job) -> bool:
        if not holds(job.ad.get("IsNoopJob"), job.ad, now=self._queue.now.wall):
            return False
        details: dict[str, Attribute]
        if "NoopJobExitSignal" in job.ad:
            signal = job.ad.integer("NoopJobExitSignal")
            job.ad.update({"ExitBySignal": True, "ExitSignal": signal})
            details = {"TerminatedNormally": False, "TerminatedBySignal": signal}
        else:
            job.ad["ExitCode"] = job.ad.integer("NoopJobExitCode")
            details = {"TerminatedNormally": True, "ReturnValue": job.ad["ExitCode"]}
        self._lifecycle.complete(job, details)
        return True

    def _defer(self, job: Job) -> bool:
        now = self._queue.now.wall
        if "DeferralWindow" not in job.ad and "DeferralTime" not in job.ad:
            return False
        if "DeferralTime" not in job.ad and has_cron(job.ad):
            self._queue.touch(job)
            try:
                job.ad["DeferralTime"] = next_cron_time(job.ad, now)
            except UserError as error:
                self._lifecycle.hold(job, f"{error.problem} {error.remedy}", HoldCode.INVALID_CRON_SETTINGS)
                return True
        start = job.ad.number("DeferralTime", now=now)
        if start > now:
            heapq.heappush(self._start_times, (start, job.id))
        return start > now
