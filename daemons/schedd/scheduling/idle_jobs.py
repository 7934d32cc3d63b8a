"""Where each job that could run is waiting: for a slot, for our own starter, or for a time."""

from __future__ import annotations

import heapq

import attrs

from pybatchd.common.base.backoff import backoff_s
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import Expr, holds
from pybatchd.common.job.codes import HoldCode, Universe
from pybatchd.common.job.cron import has_cron, next_cron_time
from pybatchd.common.job.ids import JobId
from pybatchd.daemons.schedd.lifecycle.actions import JobActions
from pybatchd.daemons.schedd.lifecycle.after import is_waiting
from pybatchd.daemons.schedd.lifecycle.restored_jobs import restored_wait_ends
from pybatchd.daemons.schedd.lifecycle.run_usage import exit_details
from pybatchd.daemons.schedd.model import Job, JobRange, JobTable, QueueEntry, StepContext, Transaction
from pybatchd.daemons.schedd.model.job import HELD, IDLE
from pybatchd.daemons.schedd.scheduling.autoclusters import Autoclusters
from pybatchd.daemons.schedd.scheduling.materialize import Materializer
from pybatchd.daemons.schedd.scheduling.start_failures import StartFailures
from pybatchd.daemons.schedd.scheduling.throttles import Throttles

# One unit is taken off each pause, so the first new try comes at once.
_BACKOFF_UNIT_S = 0.05
_LONGEST_BACKOFF_S = 60.0 + _BACKOFF_UNIT_S


@attrs.define
class IdleJobs:
    """Keeps each job that is ready to run in an autocluster, and wakes the others when their time comes."""

    _context: StepContext
    _table: JobTable
    _transaction: Transaction
    _actions: JobActions
    _materializer: Materializer
    _throttles: Throttles
    start_failures: StartFailures
    # The vanilla and parallel jobs, which want slots.
    autoclusters: Autoclusters
    # The local and scheduler jobs. Here it is their requirements and START_*_UNIVERSE that tell jobs apart.
    local: Autoclusters
    # Heaps of when to look at a job again, by the wall clock and by the steady one.
    _start_times: list[tuple[float, JobId]] = attrs.Factory(list)
    _backoff_ends: list[tuple[float, JobId]] = attrs.Factory(list)
    # How often in a row each job's run was refused or lost, and until when the job waits because of that.
    _backoffs: dict[QueueEntry, tuple[int, float]] = attrs.Factory(dict)

    def read_start_conditions(self) -> None:
        for condition in self._context.settings.start_conditions.values():
            if isinstance(condition, Expr):
                self.local.read_also(condition.references)

    def on_changed(self, job: QueueEntry) -> None:
        """Put a changed job where it now belongs."""
        slots = self._throttles.on_changed(job, self._slots_wanted_now(job))
        if not slots:
            self.discard(job)
        elif job.universe.takes_slots:
            self.autoclusters.add(job, job.submitter, slots)
            self.start_failures.on_changed(job)
        elif job.universe is Universe.LOCAL:
            self.local.add(job, job.submitter, slots)
        else:
            # Whether a scheduler job may pass the limit depends on its manager, and on being removed.
            self.local.add(job, f"{job.submitter} {job.cluster.parent} {job.needs_cleanup}", slots)

    def _slots_wanted_now(self, job: QueueEntry) -> int:
        if job not in self._table:
            self.reset_backoff(job)
            return 0
        slots = self._materializer.wanted_slots(job) if isinstance(job, JobRange) else 1
        if not slots or job in self._table.pending_removal:
            return 0
        if job.status is HELD and job.ad.get("DeferralTime") and has_cron(job.ad):
            self._transaction.edit(job).pop("DeferralTime")
        if job.run or not (job.status is IDLE or job.needs_cleanup):
            return 0
        if job.status is IDLE and (is_waiting(job.ad) or self._finish_noop(job) or self._defer(job)):
            return 0
        if job.status is IDLE and (start := restored_wait_ends(job, self._context)):
            heapq.heappush(self._start_times, (start, job.id))
            return 0
        return 0 if job in self._backoffs and self._backoffs[job][1] > self._context.now.steady else slots

    def take(self, job: QueueEntry, most: int, claim: tuple[str, str] | None) -> list[Job]:
        """Take an idle job out of its autocluster to start it, or up to `most` jobs from a range's front.

        `claim` is the executor and the id of the claim that will run them, or None if each needs its own.
        """
        if not self._throttles.has_room_for(job, claim):
            # Other claims have used up its cap's room in this step.
            self.discard(job)
            self._table.mark_dirty(job)
            return []
        made = [job] if isinstance(job, Job) else self._materializer.make_for_a_claim(job, most)
        self._throttles.on_taken(job, made, claim)
        if isinstance(job, Job):
            # The next job is placed first, since an autocluster ends with its last job.
            if most > 1 and (following := self._throttles.offer_next(job)):
                self.on_changed(following)
            self.discard(job)
            return made
        self.on_changed(job)
        return [each for each in made if each.status is IDLE]

    def discard(self, job: QueueEntry) -> None:
        self.autoclusters.discard(job)
        self.local.discard(job)

    def back_off(self, job: Job) -> int:
        """Make a job wait longer each time that it fails to run, and return how often it has failed."""
        tries = self._backoffs.get(job, (0, 0.0))[0] + 1
        pause_s = backoff_s(tries - 1, _BACKOFF_UNIT_S, _LONGEST_BACKOFF_S) - _BACKOFF_UNIT_S
        until = self._context.now.steady + pause_s
        self._backoffs[job] = (tries, until)
        heapq.heappush(self._backoff_ends, (until, job.id))
        self.discard(job)
        return tries

    def reset_backoff(self, job: QueueEntry) -> None:
        self._backoffs.pop(job, None)

    def wake_due(self) -> None:
        now = self._context.now
        for heap, time in ((self._start_times, now.wall), (self._backoff_ends, now.steady)):
            while heap and heap[0][0] <= time:
                if job := self._table.find(heapq.heappop(heap)[1]):
                    self._table.mark_dirty(job)

    def ask_for_wake(self) -> None:
        now = self._context.now
        if self._start_times:
            self._context.wake_by(now.steady + self._start_times[0][0] - now.wall)
        if self._backoff_ends:
            self._context.wake_by(self._backoff_ends[0][0])

    def validate(self, entries: list[QueueEntry]) -> None:
        assert all(job in self._table for job in self._backoffs), "a job that backs off has left"
        has_timer = {job_id for _, job_id in (*self._start_times, *self._backoff_ends)}
        vanilla: dict[QueueEntry, int] = {}
        local: dict[QueueEntry, int] = {}
        for job in entries:
            slots = self._materializer.wanted_slots(job) if isinstance(job, JobRange) else 1
            is_ready = (job.status is IDLE or job.needs_cleanup) and not job.run
            is_placed = self.autoclusters.autocluster_of(job) or self.local.autocluster_of(job)
            is_ready = is_ready and not (job.status is IDLE and is_waiting(job.ad))
            slots = self._throttles.offer_to(job, slots)
            if is_ready and slots and job not in self._table.pending_removal:
                assert is_placed or job.id in has_timer, f"{job.id} would stay idle for ever"
                if is_placed:
                    (vanilla if job.universe.takes_slots else local)[job] = slots
        self._throttles.validate(entries)
        self.autoclusters.validate(vanilla)
        self.local.validate(local)

    def _finish_noop(self, job: QueueEntry) -> bool:
        """Complete the job without running it if it has noop_job, and return whether it has."""
        if not holds(job.ad.get("IsNoopJob"), job.ad, now=self._context.now.wall):
            return False
        ad = self._transaction.edit(job)
        code = ad.integer("NoopJobExitCode")
        signal = ad.integer("NoopJobExitSignal") if "NoopJobExitSignal" in ad else None
        ad.update({"ExitCode": code} if signal is None else {"ExitBySignal": True, "ExitSignal": signal})
        self._actions.complete(job, exit_details(code, signal))
        return True

    def _defer(self, job: QueueEntry) -> bool:
        """Return whether the job must wait for its start time, which is worked out first for a cron job."""
        now = self._context.now.wall
        if "DeferralWindow" not in job.ad and "DeferralTime" not in job.ad:
            return False
        if "DeferralTime" not in job.ad and has_cron(job.ad):
            try:
                self._transaction.edit(job)["DeferralTime"] = next_cron_time(job.ad, now)
            except UserError as error:
                self._actions.hold(job, f"{error.problem} {error.remedy}", HoldCode.INVALID_CRON_SETTINGS)
                return True
        start = job.ad.number("DeferralTime", now=now)
        if start > now:
            heapq.heappush(self._start_times, (start, job.id))
        return start > now
