"""What executors report about runs. A report may come late, or more than once."""

from __future__ import annotations

import attrs

from pybatchd.common.job.run_state import STARTED, WAITING_FOR_SLOT, RunEvent
from pybatchd.common.job.suspension import SuspendedBy
from pybatchd.common.protocol.messages.nodes import NodeReady
from pybatchd.common.protocol.messages.runs import (
    BundlesHere,
    ForgetBundles,
    LeasesRenewed,
    RenewLeases,
    RunAnnounced,
    RunEnded,
    RunOutcome,
    RunsEnded,
    RunStarted,
    RunUpdate,
    StopCause,
    StopRun,
)
from pybatchd.common.userlog.events import EventType
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.lifecycle.executors import Executors, LiveBundle, executor_name
from pybatchd.daemons.schedd.lifecycle.run_usage import (
    commit_time,
    execute_details,
    record_usage,
    size_details,
)
from pybatchd.daemons.schedd.model import Job, StepContext, Transaction
from pybatchd.daemons.schedd.model.job import RUNNING, SUSPENDED
from pybatchd.daemons.schedd.model.job_ads import add_to
from pybatchd.daemons.schedd.model.run import Run
from pybatchd.daemons.schedd.retry.blackhole_reports import BlackholeReports
from pybatchd.daemons.schedd.scheduling.claims import ClaimDispatcher
from pybatchd.daemons.schedd.scheduling.contacts import Contacts
from pybatchd.daemons.schedd.scheduling.first_runs import FirstRuns
from pybatchd.daemons.schedd.scheduling.parallel_runs import ParallelRuns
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
    _first_runs: FirstRuns
    _parallel: ParallelRuns = attrs.field(init=False)
    _contacts: Contacts = attrs.field(init=False)
    _check_leases_at: float = 0.0
    # Each executor gets one message for all of its bundles that end in this step.
    _forgetting: dict[Peer, ForgetBundles] = attrs.Factory(dict)

    def __attrs_post_init__(self) -> None:
        actions = self._endings.actions
        self._parallel = ParallelRuns(self._context, self._transaction, self._executors, self._logs, actions)
        self._contacts = Contacts(self._context, self._transaction, self._executors, self._logs)

    def on_bundles_here(self, peer: Peer, here: BundlesHere) -> None:
        """Compare a reconnected executor's bundles with ours: end unknown ones, and lose missing ones."""
        self._executors.adopt(peer)
        expected, present = self._executors.bundles_of(executor_name(peer)), set(here.bundles)
        for name in here.bundles:
            if name not in expected:
                self._forget(peer, name)
        for name, live in list(expected.items()):
            if name not in present:
                # A starter lists even its dead predecessor's bundles, so this one's waiting runs never ran.
                self._lose(live, "its host no longer has it", may_have_run=False)
                continue
            live.is_recalled = False
            for run_name, job in live.jobs.items():
                if job.run and job.run.state in WAITING_FOR_SLOT:
                    self._executors.recall(live.bundle)
                elif job.run:
                    self._executors.send_orders(job.run, only=run_name)
        self.on_heard(peer)

    def on_heard(self, peer: Peer) -> None:
        """Note that the executor is in contact. Call this before its report changes any run."""
        self._contacts.on_heard(executor_name(peer))

    def on_renew(self, peer: Peer, request: RenewLeases) -> None:
        if not request.bundles:
            return
        bundles = self._executors.bundles_of(executor_name(peer))
        renewed = [name for name in request.bundles if name in bundles]
        for name in renewed:
            self._executors.renew(bundles[name])
        self._context.send(peer, LeasesRenewed(request.sent_at, renewed))

    def on_announced(self, peer: Peer, announced: RunAnnounced) -> None:
        found = self._find(peer, announced.run)
        if found is None:
            self._context.send(
                peer, StopRun(announced.run, StopCause.REMOVE, 0.0, "the job no longer has this run")
            )
        elif found[1].state in WAITING_FOR_SLOT:
            self._dispatcher.on_announced(found[1].bundle.name)
            give_slot(*found, self._transaction, min(announced.at, self._context.now.wall))
            self._executors.send_orders(found[1])

    def on_node_ready(self, peer: Peer, ready: NodeReady) -> None:
        if (found := self._find(peer, ready.run)) and found[1].nodes:
            self._parallel.on_ready(*found, found[1].node(ready.run), ready)

    def on_started(self, peer: Peer, started: RunStarted) -> None:
        found = self._find(peer, started.run)
        if found is None or found[1].state in STARTED:
            return
        job, run = found
        if run.nodes:
            self._parallel.on_started(job, run, run.node(started.run), started.at, started.input_bytes)
            self._follow_nodes(job, run)
        else:
            self._record_start(job, run, started.at, started.input_bytes)

    def on_update(self, peer: Peer, update: RunUpdate) -> None:
        found = self._find(peer, update.run)
        if found is None:
            return
        job, run = found
        if run.nodes:
            self._parallel.on_update(job, run.node(update.run), update)
            self._follow_nodes(job, run)
        else:
            self._record_update(job, run, update)

    def _record_update(self, job: Job, run: Run, update: RunUpdate) -> None:
        ad = self._transaction.edit(job)
        memory_before = ad.get("MemoryUsage")
        record_usage(ad, update.usage)
        if job.ad["MemoryUsage"] != memory_before and run.bundle.resources and job.is_running:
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
        if job.status is SUSPENDED:
            by_machine = SuspendedBy.DESK if update.is_for_desk else SuspendedBy.POLICY
            ad["SuspendedBy"] = (SuspendedBy.USER if run.is_frozen_by_user else by_machine).value
        if not update.frozen and update.freezes >= run.freezes:
            self._record_thaw(job, run)
        began_at = max(map(job.ad.integer, ("JobCurrentStartDate", "JobCurrentStartExecutingDate")))
        has_lasted = self._context.now.wall - began_at >= 2 * self._context.settings.quick_failure_s
        if has_lasted and run.bundle.resources and not (run.freezes or run.nodes):
            self._blackholes.on_success(job, run)

    def on_results(self, peer: Peer, results: RunsEnded) -> None:
        executor = executor_name(peer)
        self._dispatcher.on_results(executor, results)
        live = self._executors.bundles_of(executor).get(results.bundle)
        jobs = live.jobs if live else {}
        for ended in self._first_runs.record(live, results.ended) if live else ():
            if (job := jobs.get(ended.run)) and job.run:
                self._end(job, job.run, ended)
        for name in results.returned:
            if (job := jobs.get(name)) and job.run:
                self._end(job, job.run, RunEnded(name, RunOutcome.STOPPED, self._context.now.wall))
        if not jobs:
            self._forget(peer, results.bundle)

    def settle(self) -> None:
        """Give up the runs whose leases have expired, and those that a user has forced off their hosts."""
        if self._context.now.steady >= self._check_leases_at:
            self._check_leases_at = self._context.now.steady + _LEASE_CHECK_INTERVAL_S
            for live in self._executors.expired():
                self._contacts.on_lease_expired(live)
                self._lose(live, "its host was silent for the whole lease")
            self._contacts.check()
        while self._executors.to_give_up:
            self._give_up(*self._executors.to_give_up.popitem())
        self._parallel.settle()
        self._forgetting.clear()
        if self._executors.jobs_by_run:
            self._context.wake_by(self._check_leases_at)

    def on_revoked(self, hosts: frozenset[str]) -> None:
        """Give up the runs of these hosts, which also makes their transfer tickets invalid."""
        for host in sorted(hosts):
            for live in list(self._executors.bundles_of(host).values()):
                self._lose(live, "its host was revoked")

    def _end(self, job: Job, run: Run, ended: RunEnded) -> None:
        if run.nodes:
            whole = self._parallel.on_ended(job, run, run.node(ended.run), ended)
            if whole is None:
                self._follow_nodes(job, run)
                return
            ended = whole
        if run.state not in STARTED and (ended.started_at or ended.outcome is RunOutcome.EXITED):
            self._record_start(job, run, ended.started_at or ended.at, ended.input_bytes)
        self._endings.end(job, run, ended)

    def _follow_nodes(self, job: Job, run: Run) -> None:
        """Record a parallel job's start once all of its nodes have started, and from then on their usage."""
        self._parallel.share_suspension(job, run)
        if run.state not in STARTED and all(node.started_at for node in run.nodes):
            started_at = min(node.started_at for node in run.nodes)
            self._record_start(job, run, started_at, sum(node.input_bytes for node in run.nodes))
        if run.state in STARTED and any(node.update for node in run.nodes):
            self._record_update(job, run, self._parallel.whole_update(job, run))

    def _record_start(self, job: Job, run: Run, started_at: float, input_bytes: int) -> None:
        ad, at, bundle = self._transaction.edit(job), min(started_at, self._context.now.wall), run.bundle
        give_slot(job, run, self._transaction, at)
        self._transaction.advance_run(job, run, RunEvent.PROGRAM_STARTS)
        run.input_bytes, run.started_at = input_bytes, started_at
        add_to(ad, "NumJobStarts")
        statistics = self._context.statistics
        statistics.count("JobsStarted")
        statistics.observe("JobStart", at - bundle.sent_at)
        if ad["NumJobStarts"] == 1:
            statistics.observe("JobWait", at - ad.integer("QDate"))
            self._notifications.notify(job, "started")
        else:
            statistics.count("JobsRestarted")
        add_to(ad, "BytesSent", float(input_bytes))
        ad["JobCurrentStartExecutingDate"] = int(at)
        ad["RemoteUserCpu"] = ad["RemoteSysCpu"] = 0.0
        host = bundle.executor if bundle.resources else self._context.identity.name
        self._logs.record(job, EventType.EXECUTE, execute_details(host, ad.string("RemoteHost"), bundle))

    def _find(self, peer: Peer, run: str) -> tuple[Job, Run] | None:
        """Return the job and the run, if that is still the job's run and this peer is its executor."""
        job = self._executors.jobs_by_run.get(run)
        if job and job.run and job.run.part(run).bundle.executor == executor_name(peer):
            return job, job.run
        return None

    def _lose(self, live: LiveBundle, reason: str, *, may_have_run: bool = True) -> None:
        """End a bundle's runs as lost, and tell its executor to kill them in case they still exist."""
        for name in list(live.jobs):
            self._lose_run(live, name, reason, may_have_run)
        self._forget_lost(live)

    def _give_up(self, name: str, reason: str) -> None:
        """End one run as lost. The other runs of its bundle keep their lease."""
        if (job := self._executors.jobs_by_run.get(name)) and job.run:
            live = self._executors.bundles[job.run.part(name).bundle.name]
            self._lose_run(live, name, reason, may_have_run=True)
            if not live.jobs:
                self._forget_lost(live)

    def _lose_run(self, live: LiveBundle, name: str, reason: str, may_have_run: bool) -> None:
        job, now = live.jobs[name], self._context.now.wall
        if run := job.run:
            self._contacts.on_given_up(job, live, reason)
            # The report of its start may have been lost too. A node cannot start until all are ready.
            started_at = now if may_have_run and all(node.ready for node in run.nodes) else 0.0
            self._end(job, run, RunEnded(name, RunOutcome.LOST, now, reason=reason, started_at=started_at))

    def _forget_lost(self, live: LiveBundle) -> None:
        self._dispatcher.on_forgotten(live.bundle.executor, live.bundle.name)
        if peer := self._executors.peers.get(live.bundle.executor):
            self._forget(peer, live.bundle.name)

    def _forget(self, peer: Peer, bundle: str) -> None:
        if peer not in self._forgetting:
            self._forgetting[peer] = ForgetBundles([])
            self._context.send(peer, self._forgetting[peer])
        self._forgetting[peer].bundles.append(bundle)
        self._dispatcher.on_forgotten(executor_name(peer), bundle)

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
            ad.pop("SuspendedBy")
        if job.status is SUSPENDED:
            self._transaction.advance_run(job, run, RunEvent.THAWS)
            self._transaction.set_status(job, RUNNING)
            self._logs.record(job, EventType.JOB_UNSUSPENDED, {})
            self._context.log("continued", job)
