"""What executors report about runs, in any order and any number of times, and what follows for the jobs."""

from __future__ import annotations

from pybatchd.common.job.cron import has_cron
from pybatchd.common.protocol.messages.blackhole import RunsExcused
from pybatchd.common.protocol.messages.queue import Action
from pybatchd.common.protocol.messages.runs import (
    ForgetRuns,
    LeasesRenewed,
    RenewLeases,
    RunEnded,
    RunOutcome,
    RunsHere,
    RunStarted,
    RunUpdate,
    StopCause,
    StopRun,
)
from pybatchd.common.protocol.run_results import has_failed, has_succeeded
from pybatchd.common.userlog.events import EventType
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.explain.job_status import left_behind
from pybatchd.daemons.schedd.lifecycle import run_usage
from pybatchd.daemons.schedd.lifecycle.actions import JobActions
from pybatchd.daemons.schedd.lifecycle.executors import Executors, executor_name
from pybatchd.daemons.schedd.lifecycle.policy import JobPolicy
from pybatchd.daemons.schedd.model.job import IDLE, RUNNING, SUSPENDED, Job, Run
from pybatchd.daemons.schedd.model.job_table import Queue
from pybatchd.daemons.schedd.retry import resource_escalation
from pybatchd.daemons.schedd.retry.blackhole_reports import Evidence
from pybatchd.daemons.schedd.retry.elsewhere import Retries
from pybatchd.daemons.schedd.retry.full_disks import FullDiskWaits, try_elsewhere_or_later
from pybatchd.daemons.schedd.scheduling.claims import Dispatcher
from pybatchd.daemons.schedd.scheduling.idle_jobs import Waiting
from pybatchd.daemons.schedd.scheduling.run_start import note_turn
from pybatchd.daemons.schedd.userlog.event_queue import UserLogs

_LEASE_CHECK_INTERVAL_S = 2.0
_MOST_CLEANUP_TRIES = 5
_LONGEST_TAIL = 2048


class Reports:
    def __init__(
        self,
        queue: Queue,
        executors: Executors,
        logs: UserLogs,
        lifecycle: JobActions,
        policy: JobPolicy,
        waiting: Waiting,
        dispatcher: Dispatcher,
    ) -> None:
        self._queue = queue
        self._executors = executors
        self._logs = logs
        self._lifecycle = lifecycle
        self._policy = policy
        self._waiting = waiting
        self._dispatcher = dispatcher
        self._retries = Retries(queue, executors)
        self._full_disk_waits = FullDiskWaits(queue)
        self._evidence = Evidence(queue, executors)
        self._check_leases_at = 0.0
        # One message for all of a step's results.
        self._forgetting: dict[Peer, ForgetRuns] = {}

    def on_runs_here(self, peer: Peer, here: RunsHere) -> None:
        self._executors.adopt(peer)
        expected, present = self._executors.runs_of(executor_name(peer)), set(here.runs)
        for name in here.runs:
            if name not in expected:
                self._queue.send(peer, StopRun(name, StopCause.REMOVE, 0.0, "the job no longer has this run"))
        for name, job in list(expected.items()):
            if name not in present:
                self._lose(job, "its host no longer has it")
            elif job.run:
                self._executors.repeat_orders(job.run)

    def on_renew(self, peer: Peer, request: RenewLeases) -> None:
        renewed = [found[1] for name in request.runs if (found := self._find(peer, name))]
        for run in renewed:
            self._executors.renew(run)
        self._queue.send(peer, LeasesRenewed(request.sent_at, [run.name for run in renewed]))

    def on_started(self, peer: Peer, started: RunStarted) -> None:
        found = self._find(peer, started.run)
        if found is None or found[1].has_started:
            return
        job, run = found
        self._queue.touch(job)
        note_turn(job, run, min(started.at, self._queue.now.wall))
        run.has_started, run.input_bytes, run.started_at = True, started.input_bytes, started.at
        job.add_to("NumJobStarts")
        self._count_start(job)
        job.add_to("BytesSent", float(started.input_bytes))
        job.ad["JobCurrentStartExecutingDate"] = int(min(started.at, self._queue.now.wall))
        job.ad["RemoteUserCpu"] = job.ad["RemoteSysCpu"] = 0.0
        host = {"ExecuteHost": f"<{run.executor if run.resources else self._queue.identity.name}>"}
        self._logs.record(
            job, EventType.EXECUTE, {**host, "SlotName": job.ad.string("RemoteHost"), **run.resources}
        )

    def on_update(self, peer: Peer, update: RunUpdate) -> None:
        found = self._find(peer, update.run)
        if found is None:
            return
        job, run = found
        self._queue.touch(job)
        memory_before = job.ad.get("MemoryUsage")
        run_usage.note_usage(job, update.usage)
        if job.ad["MemoryUsage"] != memory_before and run.resources and job.is_running:
            self._logs.record(job, EventType.IMAGE_SIZE, run_usage.size_details(job))
        if update.checkpoints > run.checkpoints:
            job.add_to("NumCkpts", update.checkpoints - run.checkpoints)
            # HTCondor counts the allowed execute duration from the last checkpoint.
            job.ad["JobCurrentStartExecutingDate"] = int(self._queue.now.wall)
            run.checkpoints = update.checkpoints
            run_usage.commit_time(job, run, self._queue.now.wall)
        if update.freezes > run.freezes and job.is_running:
            run.freezes = update.freezes
            self._note_thaw(job)
            self._note_freeze(job, update.usage.processes)
        if not update.frozen and update.freezes >= run.freezes:
            self._note_thaw(job)
        began_at = max(map(job.ad.integer, ("JobCurrentStartDate", "JobCurrentStartExecutingDate")))
        has_lasted = self._queue.now.wall - began_at >= 2 * self._queue.settings.mending.quick_failure_s
        if has_lasted and run.resources and not run.freezes:
            self._evidence.note_doing_well(job, run)

    def on_ended(self, peer: Peer, ended: RunEnded) -> None:
        if peer not in self._forgetting:
            self._forgetting[peer] = ForgetRuns([])
            self._queue.send(peer, self._forgetting[peer])
        self._forgetting[peer].runs.append(ended.run)
        self._dispatcher.run_ended(executor_name(peer), ended)
        if found := self._find(peer, ended.run):
            self._end(*found, ended)

    def on_excused(self, peer: Peer, excused: RunsExcused) -> None:
        self._retries.on_excused(executor_name(peer), excused)

    def note(self, job: Job) -> None:
        """After any change of a job, and before it is filed."""
        self._retries.note(job)
        self._full_disk_waits.note(job)
        if job.id.cluster not in self._queue.clusters:
            self._evidence.forget(job.id.cluster)
            self._lifecycle.notifications.close(job.id.cluster)

    def settle(self) -> None:
        self._forgetting.clear()
        self._check_leases()
        self._retries.wake_due()
        self._full_disk_waits.wake_due()

    def _check_leases(self) -> None:
        if self._queue.now.steady >= self._check_leases_at:
            self._check_leases_at = self._queue.now.steady + _LEASE_CHECK_INTERVAL_S
            for job in self._executors.expired():
                self._lose(job, "its host was silent for the whole lease")
        if self._executors.jobs_by_run:
            self._queue.wake_by(self._check_leases_at)

    def on_revoked(self, hosts: frozenset[str]) -> None:
        """Their tickets die with their runs."""
        for host in sorted(hosts):
            for job in list(self._executors.runs_of(host).values()):
                self._lose(job, "its host was revoked")

    def _count_start(self, job: Job) -> None:
        statistics, now = self._queue.statistics, self._queue.now.wall
        statistics.count("JobsStarted")
        statistics.observe("JobStart", now - self._dispatcher.sent_at(job))
        if job.ad["NumJobStarts"] == 1:
            statistics.observe("JobWait", now - job.ad.integer("QDate"))
            self._lifecycle.notifications.note(job, "started")
        else:
            statistics.count("JobsRestarted")

    def _find(self, peer: Peer, run: str) -> tuple[Job, Run] | None:
        """Only a run's own executor is heard about it, and only while it is the job's current run."""
        job = self._executors.runs_of(executor_name(peer)).get(run)
        return (job, job.run) if job and job.run else None

    def _lose(self, job: Job, reason: str) -> None:
        if run := job.run:
            self._executors.tell(run, StopRun(run.name, StopCause.REMOVE, 0.0, reason))
            ended = RunEnded(run.name, RunOutcome.LOST, self._queue.now.wall, reason=reason)
            self._dispatcher.run_ended(run.executor, ended)
            self._end(job, run, ended)

    def _note_freeze(self, job: Job, processes: int) -> None:
        job.change_status(SUSPENDED, self._queue.now.wall)
        job.add_to("TotalSuspensions")
        job.ad["LastSuspensionTime"] = int(self._queue.now.wall)
        self._logs.record(job, EventType.JOB_SUSPENDED, {"NumberOfPIDs": processes})
        self._queue.log("suspended", job)

    def _note_thaw(self, job: Job) -> None:
        self._count_suspension(job)
        if job.status is SUSPENDED:
            job.change_status(RUNNING, self._queue.now.wall)
            self._logs.record(job, EventType.JOB_UNSUSPENDED, {})
            self._queue.log("continued", job)

    def _count_suspension(self, job: Job) -> None:
        if since := job.ad.integer("LastSuspensionTime"):
            job.add_to("CumulativeSuspensionTime", max(int(self._queue.now.wall) - since, 0))
            job.ad["LastSuspensionTime"] = 0

    def _end(self, job: Job, run: Run, ended: RunEnded) -> None:
        self._queue.touch(job)
        if ended.outcome is RunOutcome.FAILED or ended.hold_code:
            note_turn(job, run, self._queue.now.wall)
        if run.waits_on:
            # It never had the slot, so nothing has happened to the job.
            self._lifecycle.end_run(job, run)
            self._lifecycle.leave_if_due(job)
            return
        self._queue.log("run_ended", job, outcome=ended.outcome, code=ended.exit_code, reason=ended.reason)
        if run.has_started:
            run_usage.note_end(job, run, ended, self._queue.now.wall)
        if host := job.ad.pop("RemoteHost"):
            job.ad["LastRemoteHost"] = host
        job.ad.pop("ShadowBday")
        if ended.stderr_tail:
            job.ad["StderrTail"] = ended.stderr_tail[-_LONGEST_TAIL:]
        elif run.has_started:
            job.ad.pop("StderrTail")
        if run.has_started:
            self._note_folders_left_behind(job, run, ended.folders_left_behind)
        details = run_usage.run_details(job, run, ended)
        if job.owes_cleanup:
            if not _has_cleaned_up(ended):
                self._note_eviction(job, run, ended, details)
            self._lifecycle.end_run(job, run)
            self._after_cleanup_run(job, ended)
        elif ended.outcome is RunOutcome.EXITED and not job.is_finished:
            run_usage.note_exit(job, ended)
            self._learn_from(job, run, ended)
            self._after_exit(job, run, ended, details | run_usage.exit_details(ended))
        else:
            ended = resource_escalation.with_larger_request(
                job, run, ended, self._queue, self._lifecycle.notifications
            )
            self._note_eviction(job, run, ended, details)
            self._lifecycle.end_run(job, run)
            self._learn_from(job, run, ended)
            self._after_interruption(job, run, ended)

    def _note_folders_left_behind(self, job: Job, run: Run, folders: list[str]) -> None:
        if not folders:
            job.ad.pop("FoldersLeftBehind")
            return
        job.ad["FoldersLeftBehind"] = names = ", ".join(folders)[:_LONGEST_TAIL]
        source: run_usage.Details = {"CriticalError": False, "Daemon": "starter", "ExecuteHost": run.executor}
        self._logs.record(job, EventType.REMOTE_ERROR, source | {"ErrorMsg": left_behind(names)})

    def _learn_from(self, job: Job, run: Run, ended: RunEnded) -> None:
        if not run.resources:
            return
        if has_succeeded(ended, job.ad):
            self._evidence.note_doing_well(job, run)
        elif has_failed(ended, job.ad):
            self._evidence.note_failure(job, run)
            if ended.outcome is RunOutcome.EXITED and job.is_running:
                self._retries.note_failure(job, run)

    def _note_eviction(self, job: Job, run: Run, ended: RunEnded, details: run_usage.Details) -> None:
        if run.has_started:
            job.ad["LastVacateTime"] = int(self._queue.now.wall)
            self._logs.record(job, EventType.JOB_EVICTED, {**details, "Reason": ended.reason})

    def _after_exit(self, job: Job, run: Run, ended: RunEnded, details: run_usage.Details) -> None:
        """The job may have been held, and even released, while its result was on the way."""
        self._waiting.forgive(job)
        order = self._policy.at_exit(job, has_succeeded(ended, job.ad))
        was_held = not job.is_running
        if order is None:
            # The hold came too late to stop anything, so the log does not show it.
            run.later_events.clear()
        elif was_held or order.action is Action.VACATE:
            requeued: run_usage.Details = {"TerminatedAndRequeued": True, "Reason": order.reason}
            self._logs.record(job, EventType.JOB_EVICTED, details | requeued)
        self._lifecycle.end_run(job, run)
        if order is None:
            self._lifecycle.complete(job, details)
            return
        if has_cron(job.ad):
            job.ad.pop("DeferralTime")
        if order.action is not Action.VACATE:
            self._lifecycle.apply(job, order)
        elif not was_held:
            job.change_status(IDLE, self._queue.now.wall)
            self._lifecycle.notifications.note(job, "retried", order.reason)

    def _after_interruption(self, job: Job, run: Run, ended: RunEnded) -> None:
        if not job.is_running:
            self._lifecycle.leave_if_due(job)
        elif ended.outcome is RunOutcome.FAILED or not self._may_run_again(job, run, ended):
            if ended.exit_code is not None:
                job.ad.update({"ExitBySignal": False, "ExitCode": ended.exit_code})
            elif ended.exit_signal is not None:
                job.ad.update({"ExitBySignal": True, "ExitSignal": ended.exit_signal})
            self._lifecycle.hold(job, ended.reason, ended.hold_code, ended.hold_subcode)
        else:
            job.change_status(IDLE, self._queue.now.wall)
            if run.has_started:
                job.add_to("NumVacates")
                job.ad["VacateReason"] = ended.reason
            if ended.outcome is not RunOutcome.STOPPED:
                self._waiting.rest(job)

    def _may_run_again(self, job: Job, run: Run, ended: RunEnded) -> bool:
        """A lost run with a hold code did not fit on its host's disk."""
        if not (ended.outcome is RunOutcome.LOST and ended.hold_code):
            return True
        job.ad["VacateReason"] = ended.reason
        if not run.has_started:
            self._logs.record(job, EventType.SHADOW_EXCEPTION, {"Message": ended.reason})
        return try_elsewhere_or_later(job.ad, run.executor, self._queue.settings, self._queue.now.wall)

    def _after_cleanup_run(self, job: Job, ended: RunEnded) -> None:
        if ended.outcome is RunOutcome.STOPPED:
            return
        if _has_cleaned_up(ended) or self._waiting.rest(job) >= _MOST_CLEANUP_TRIES:
            self._lifecycle.finish_cleanup(job)
            self._lifecycle.leave_if_due(job)


def _has_cleaned_up(ended: RunEnded) -> bool:
    return ended.outcome is RunOutcome.EXITED and ended.exit_code in (0, 1, 2)
