"""Sending a failed job's retry to another machine, and refunding the attempts that a bad machine took.

A job's FailedMachines are where it failed, and its FailedRuns are the failures that still count. Those of
them that came from earlier attempts of its DAG node are also in InheritedFailedRuns. A machine that finds
itself at fault excuses its failed runs, and their attempts are refunded.
"""

from __future__ import annotations

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.blackhole import RunsExcused
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.schedd.lifecycle.executors import Executors
from pybatchd.daemons.schedd.model import Job, JobTable, QueueEntry, StepContext, Transaction
from pybatchd.daemons.schedd.model.job import IDLE
from pybatchd.daemons.schedd.model.job_ads import add_to, require_also
from pybatchd.daemons.schedd.model.run import Run
from pybatchd.daemons.schedd.retry.deadlines import Deadlines

_ELSEWHERE = "(stringListIMember(TARGET.StartdName, MY.AvoidedMachines) =!= true)"
_MAX_FAILURES_KEPT = 8
# This limit keeps a machine that excuses everything from making a job run for ever.
_MAX_EXCUSES_OF_A_JOB = 10
_MAX_EXCUSES_KEPT = 20_000


def names_in(job: ClassAd, name: str) -> list[str]:
    """Return the last few names of a comma-separated list in the job's ad."""
    return [word for word in job.string(name).split(",") if word][-_MAX_FAILURES_KEPT:]


class RetryElsewhere:
    """Keeps a job off the machines where it failed for RETRY_ELSEWHERE_WAIT, and refunds attempts."""

    def __init__(
        self, context: StepContext, table: JobTable, transaction: Transaction, executors: Executors
    ) -> None:
        self._context = context
        self._table = table
        self._transaction = transaction
        self._executors = executors
        self.deadlines = Deadlines(context, table, "AvoidedUntil")
        self._failed_runs: dict[QueueEntry, list[str]] = {}
        self._jobs_by_failed_run: dict[str, QueueEntry] = {}
        # The machine that excused each run. An excuse may come before the run's end or its node's next job.
        self._excused: dict[str, str] = {}

    def on_failure(self, job: Job, run: Run) -> None:
        """Record a failed run, if the job or its DAG node may be tried again."""
        ad = self._transaction.edit(job)
        if "OnExitRemove" not in ad and "OnExitHold" not in ad and job.cluster.parent is None:
            return
        machines = [name for name in names_in(ad, "FailedMachines") if name != run.bundle.executor]
        ad["FailedMachines"] = ",".join([*machines, run.bundle.executor])
        ad["FailedRuns"] = ",".join([*names_in(ad, "FailedRuns"), run.name])
        ad.pop("AvoidedUntil")
        self._refund_excused(job)

    def on_excused(self, machine: str, excused: RunsExcused) -> None:
        for run in excused.runs[-_MAX_EXCUSES_KEPT:]:
            self._excused[run] = machine
            if job := self._jobs_by_failed_run.get(run):
                self._refund_excused(job)
        if len(self._excused) > 2 * _MAX_EXCUSES_KEPT:
            self._excused = dict(list(self._excused.items())[-_MAX_EXCUSES_KEPT:])

    def on_changed(self, job: QueueEntry) -> None:
        """Index the job's failed runs, and begin or end its wait for another machine."""
        if "FailedMachines" not in job.ad:
            return
        for run in self._failed_runs.pop(job, ()):
            self._jobs_by_failed_run.pop(run, None)
        if job not in self._table or job.is_finished:
            self.deadlines.forget(job)
            return
        self._refund_excused(job)
        self._failed_runs[job] = runs = names_in(job.ad, "FailedRuns")
        self._jobs_by_failed_run.update(dict.fromkeys(runs, job))
        if job.status is IDLE and "AvoidedUntil" not in job.ad:
            self._begin_wait(job)
        elif job.ad.string("AvoidedMachines"):
            self._end_wait_if_due(job)

    def validate(self) -> None:
        assert all(job in self._table for job in self._failed_runs), "a job with failed runs has left"
        for run, job in self._jobs_by_failed_run.items():
            assert run in self._failed_runs[job], f"{run} is no failed run of {job.id}"

    def _begin_wait(self, job: QueueEntry) -> None:
        ad, wait_s = self._transaction.edit(job), self._context.settings.elsewhere_wait_s
        # A job with a start time avoids no machine, because it might miss that time.
        avoided = self._machines_to_avoid(ad) if wait_s and "DeferralWindow" not in ad else []
        ad["AvoidedMachines"] = ",".join(avoided)
        ad["AvoidedUntil"] = self._context.now.wall + wait_s if avoided else 0
        if avoided:
            require_also(ad, _ELSEWHERE, "AvoidedMachines")

    def _end_wait_if_due(self, job: QueueEntry) -> None:
        wait_s = self._context.settings.elsewhere_wait_s
        if not (job.status is IDLE and self.deadlines.is_ahead(job, wait_s)):
            self._transaction.edit(job)["AvoidedMachines"] = ""

    def _machines_to_avoid(self, job: ClassAd) -> list[str]:
        """Return the latest machines on which the job failed, but leave it at least one to run on."""
        failed, peers = names_in(job, "FailedMachines"), self._executors.peers
        if any(name not in failed and peer.role is Role.STARTD for name, peer in peers.items()):
            return failed
        return [name for name in failed if name in peers][1:]

    def _refund_excused(self, job: QueueEntry) -> None:
        runs, machines = names_in(job.ad, "FailedRuns"), names_in(job.ad, "FailedMachines")
        for run in [run for run in runs if self._excused.get(run) in machines]:
            if job.is_finished or job.ad.integer("NumExcusedFailures") >= _MAX_EXCUSES_OF_A_JOB:
                return
            ad = self._transaction.edit(job)
            runs.remove(run)
            ad["FailedRuns"] = ",".join(runs)
            is_own = run not in names_in(ad, "InheritedFailedRuns")
            if is_own and "OnExitRemove" in ad and ad.integer("JobMaxRetries", 1) > 0:
                ad["NumJobCompletions"] = max(ad.integer("NumJobCompletions") - 1, 0)
            else:
                # The DAG's manager reads this, and refunds the node's attempt.
                add_to(ad, "NumExcusedAttempts")
            add_to(ad, "NumExcusedFailures")
            self._context.log("failure_excused", job, machine=self._excused[run])
