"""What executors report about runs. A report may come late, or more than once."""

from __future__ import annotations

import attrs

from pybatchd.common.job.run_state import STARTED, RunEvent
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
from pybatchd.common.userlog.events import EventType
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.lifecycle.executors import Executors, executor_name
from pybatchd.daemons.schedd.lifecycle.run_usage import Details, commit_time, record_usage, size_details
from pybatchd.daemons.schedd.model import Job, StepContext, Transaction
from pybatchd.daemons.schedd.model.job import RUNNING, SUSPENDED
from pybatchd.daemons.schedd.model.job_ads import add_to
from pybatchd.daemons.schedd.model.run import Run
from pybatchd.daemons.schedd.retry.blackhole_reports import BlackholeReports
from pybatchd.daemons.schedd.scheduling.claims import ClaimDispatcher
from pybatchd.daemons.schedd.scheduling.run_end import RunEndings
from pybatchd.daemons.schedd.scheduling.run_start import give_slot
from pybatchd.daemons.schedd.userlog.event_queue import UserLogs
from pybatchd.daemons.schedd.userlog.notifications import Notifications

_LEASE_CHECK_INTERVAL_S = 2.0


@attrs.define
class RunReports:
    """Applies each report to its run and job, and gives up the runs that their executors have lost."""

    _context: StepContext
    _transaction: Transaction
    _executors: Executors
    _logs: UserLogs
    _notifications: Notifications
    _dispatcher: ClaimDispatcher
    _blackholes: BlackholeReports
    _endings: RunEndings
    _check_leases_at: float = 0.0
    # Each executor gets one message that confirms all of its results of this step.
    _forgetting: dict[Peer, ForgetRuns] = attrs.Factory(dict)

    def on_runs_here(self, peer: Peer, here: RunsHere) -> None:
        """Compare a reconnected executor's runs with ours: stop unknown ones, and lose missing ones."""
        self._executors.adopt(peer)
        expected, present = self._executors.runs_of(executor_name(peer)), set(here.runs)
        for name in here.runs:
            if name not in expected:
                self._context.send(
                    peer, StopRun(name, StopCause.REMOVE, 0.0, "the job no longer has this run")
                )
        for name, job in list(expected.items()):
            if name not in present:
                self._lose(job, "its host no longer has it")
            elif job.run:
                self._executors.send_orders(job.run)

    def on_renew(self, peer: Peer, request: RenewLeases) -> None:
        renewed = [found[1] for name in request.runs if (found := self._find(peer, name))]
        for run in renewed:
            self._executors.renew(run)
        self._context.send(peer, LeasesRenewed(request.sent_at, [run.name for run in renewed]))

    def on_started(self, peer: Peer, started: RunStarted) -> None:
        found = self._find(peer, started.run)
        if found is None or found[1].state in STARTED:
            return
        job, run = found
        ad, at = self._transaction.edit(job), min(started.at, self._context.now.wall)
        give_slot(job, run, self._transaction, at)
        self._transaction.advance_run(job, run, RunEvent.PROGRAM_STARTS)
        run.input_bytes, run.started_at = started.input_bytes, started.at
        add_to(ad, "NumJobStarts")
        self._count_start(job)
        add_to(ad, "BytesSent", float(started.input_bytes))
        ad["JobCurrentStartExecutingDate"] = int(at)
        ad["RemoteUserCpu"] = ad["RemoteSysCpu"] = 0.0
        host = {"ExecuteHost": f"<{run.executor if run.resources else self._context.identity.name}>"}
        details: Details = {**host, "SlotName": ad.string("RemoteHost"), **run.resources}
        self._logs.record(job, EventType.EXECUTE, details)

    def on_update(self, peer: Peer, update: RunUpdate) -> None:
        found = self._find(peer, update.run)
        if found is None:
            return
        job, run = found
        ad = self._transaction.edit(job)
        memory_before = ad.get("MemoryUsage")
        record_usage(ad, update.usage)
        if job.ad["MemoryUsage"] != memory_before and run.resources and job.is_running:
            self._logs.record(job, EventType.IMAGE_SIZE, size_details(ad))
        if update.checkpoints > run.checkpoints:
            add_to(ad, "NumCkpts", update.checkpoints - run.checkpoints)
            # HTCondor counts the allowed execute duration from the last checkpoint.
            ad["JobCurrentStartExecutingDate"] = int(self._context.now.wall)
            run.checkpoints = update.checkpoints
            commit_time(ad, run, self._context.now.wall)
        if update.freezes > run.freezes and job.is_running:
            run.freezes = update.freezes
            self._record_thaw(job, run)
            self._record_freeze(job, run, update.usage.processes)
        if not update.frozen and update.freezes >= run.freezes:
            self._record_thaw(job, run)
        began_at = max(map(job.ad.integer, ("JobCurrentStartDate", "JobCurrentStartExecutingDate")))
        has_lasted = self._context.now.wall - began_at >= 2 * self._context.settings.quick_failure_s
        if has_lasted and run.resources and not run.freezes:
            self._blackholes.on_success(job, run)

    def on_ended(self, peer: Peer, ended: RunEnded) -> None:
        if peer not in self._forgetting:
            self._forgetting[peer] = ForgetRuns([])
            self._context.send(peer, self._forgetting[peer])
        self._forgetting[peer].runs.append(ended.run)
        self._dispatcher.run_ended(executor_name(peer), ended)
        if found := self._find(peer, ended.run):
            self._endings.end(*found, ended)

    def settle(self) -> None:
        """Give up the runs whose leases have expired."""
        self._forgetting.clear()
        if self._context.now.steady >= self._check_leases_at:
            self._check_leases_at = self._context.now.steady + _LEASE_CHECK_INTERVAL_S
            for job in self._executors.expired():
                self._lose(job, "its host was silent for the whole lease")
        if self._executors.jobs_by_run:
            self._context.wake_by(self._check_leases_at)

    def on_revoked(self, hosts: frozenset[str]) -> None:
        """Give up the runs of these hosts, which also makes their transfer tickets invalid."""
        for host in sorted(hosts):
            for job in list(self._executors.runs_of(host).values()):
                self._lose(job, "its host was revoked")

    def _count_start(self, job: Job) -> None:
        statistics, now = self._context.statistics, self._context.now.wall
        statistics.count("JobsStarted")
        statistics.observe("JobStart", now - self._dispatcher.sent_at(job))
        if job.ad["NumJobStarts"] == 1:
            statistics.observe("JobWait", now - job.ad.integer("QDate"))
            self._notifications.notify(job, "started")
        else:
            statistics.count("JobsRestarted")

    def _find(self, peer: Peer, run: str) -> tuple[Job, Run] | None:
        """Return the job and the run, if that is still the job's run and this peer is its executor."""
        job = self._executors.runs_of(executor_name(peer)).get(run)
        return (job, job.run) if job and job.run else None

    def _lose(self, job: Job, reason: str) -> None:
        """End a run as lost, and tell its executor to kill it in case it still exists."""
        if run := job.run:
            self._executors.tell(run, StopRun(run.name, StopCause.REMOVE, 0.0, reason))
            ended = RunEnded(run.name, RunOutcome.LOST, self._context.now.wall, reason=reason)
            self._dispatcher.run_ended(run.executor, ended)
            self._endings.end(job, run, ended)

    def _record_freeze(self, job: Job, run: Run, processes: int) -> None:
        self._transaction.advance_run(job, run, RunEvent.FREEZES)
        self._transaction.set_status(job, SUSPENDED)
        ad = self._transaction.edit(job)
        add_to(ad, "TotalSuspensions")
        ad["LastSuspensionTime"] = int(self._context.now.wall)
        self._logs.record(job, EventType.JOB_SUSPENDED, {"NumberOfPIDs": processes})
        self._context.log("suspended", job)

    def _record_thaw(self, job: Job, run: Run) -> None:
        ad = self._transaction.edit(job)
        if since := ad.integer("LastSuspensionTime"):
            add_to(ad, "CumulativeSuspensionTime", max(int(self._context.now.wall) - since, 0))
            ad["LastSuspensionTime"] = 0
        if job.status is SUSPENDED:
            self._transaction.advance_run(job, run, RunEvent.THAWS)
            self._transaction.set_status(job, RUNNING)
            self._logs.record(job, EventType.JOB_UNSUSPENDED, {})
            self._context.log("continued", job)
