"""Sending a failed job's retry to another machine, and giving back the tries that a bad machine took."""

from __future__ import annotations

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.blackhole import RunsExcused
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.schedd.lifecycle.executors import Executors
from pybatchd.daemons.schedd.model.job import IDLE, Job, Run, require_also
from pybatchd.daemons.schedd.model.job_table import Queue
from pybatchd.daemons.schedd.retry.deadlines import Countdowns

_ELSEWHERE = "(stringListIMember(TARGET.StartdName, MY.AvoidedMachines) =!= true)"
_MOST_FAILURES_KEPT = 8
# So that a machine which excuses everything cannot keep a job for ever.
_MOST_EXCUSES_OF_A_JOB = 10
_MOST_EXCUSES_KEPT = 20_000


def words_of(job: ClassAd, name: str) -> list[str]:
    return [word for word in job.string(name).split(",") if word][-_MOST_FAILURES_KEPT:]


class Retries:
    """A job's FailedMachines are where it failed, and its FailedRuns the failures that still count."""

    def __init__(self, queue: Queue, executors: Executors) -> None:
        self._queue = queue
        self._executors = executors
        self._waits = Countdowns(queue, "AvoidedUntil")
        self._failed_runs: dict[Job, list[str]] = {}
        self._jobs_by_failed_run: dict[str, Job] = {}
        # With the machine that did it. An excuse may come before the run's end, or a DAG node's next job.
        self._excused: dict[str, str] = {}

    def note_failure(self, job: Job, run: Run) -> None:
        ad = job.ad
        if "OnExitRemove" not in ad and "OnExitHold" not in ad and job.cluster.parent is None:
            return
        machines = [name for name in words_of(ad, "FailedMachines") if name != run.executor]
        ad["FailedMachines"] = ",".join([*machines, run.executor])
        ad["FailedRuns"] = ",".join([*words_of(ad, "FailedRuns"), run.name])
        ad.pop("AvoidedUntil")
        self._take_excuses(job)

    def on_excused(self, machine: str, excused: RunsExcused) -> None:
        for run in excused.runs[-_MOST_EXCUSES_KEPT:]:
            self._excused[run] = machine
            if job := self._jobs_by_failed_run.get(run):
                self._take_excuses(job)
        if len(self._excused) > 2 * _MOST_EXCUSES_KEPT:
            self._excused = dict(list(self._excused.items())[-_MOST_EXCUSES_KEPT:])

    def note(self, job: Job) -> None:
        """After any change of a job, and before it is filed."""
        if "FailedMachines" not in job.ad:
            return
        for run in self._failed_runs.pop(job, ()):
            self._jobs_by_failed_run.pop(run, None)
        if job not in self._queue or job.is_finished:
            self._waits.forget(job)
            return
        self._take_excuses(job)
        self._failed_runs[job] = runs = words_of(job.ad, "FailedRuns")
        self._jobs_by_failed_run.update(dict.fromkeys(runs, job))
        if job.status is IDLE and "AvoidedUntil" not in job.ad:
            self._begin_wait(job)
        elif job.ad.string("AvoidedMachines"):
            self._go_on_waiting(job)

    def wake_due(self) -> None:
        self._waits.wake_due()

    def _begin_wait(self, job: Job) -> None:
        self._queue.touch(job)
        ad, wait_s = job.ad, self._queue.settings.mending.elsewhere_wait_s
        # A job with a start time would miss it.
        avoided = self._worth_avoiding(ad) if wait_s and "DeferralWindow" not in ad else []
        ad["AvoidedMachines"] = ",".join(avoided)
        ad["AvoidedUntil"] = self._queue.now.wall + wait_s if avoided else 0
        if avoided:
            require_also(ad, _ELSEWHERE, "AvoidedMachines")

    def _go_on_waiting(self, job: Job) -> None:
        if not (
            job.status is IDLE and self._waits.is_running(job, self._queue.settings.mending.elsewhere_wait_s)
        ):
            self._queue.touch(job)
            job.ad["AvoidedMachines"] = ""

    def _worth_avoiding(self, job: ClassAd) -> list[str]:
        """The latest machines on which it failed, as many as leave it another."""
        failed, peers = words_of(job, "FailedMachines"), self._executors.peers
        if any(name not in failed and peer.role is Role.STARTD for name, peer in peers.items()):
            return failed
        return [name for name in failed if name in peers][1:]

    def _take_excuses(self, job: Job) -> None:
        ad = job.ad
        runs, machines = words_of(ad, "FailedRuns"), words_of(ad, "FailedMachines")
        for run in [run for run in runs if self._excused.get(run) in machines]:
            if job.is_finished or ad.integer("NumExcusedFailures") >= _MOST_EXCUSES_OF_A_JOB:
                return
            self._queue.touch(job)
            runs.remove(run)
            ad["FailedRuns"] = ",".join(runs)
            is_own = f"#{job.id}#" in run
            if is_own and "OnExitRemove" in ad and ad.integer("JobMaxRetries", 1) > 0:
                ad["NumJobCompletions"] = max(ad.integer("NumJobCompletions") - 1, 0)
            else:
                # The DAG's manager gives it back.
                job.add_to("NumExcusedAttempts")
            job.add_to("NumExcusedFailures")
            self._queue.log("failure_excused", job, machine=self._excused[run])
