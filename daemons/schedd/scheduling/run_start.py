"""Starting a run of a job, on a claimed slot or on our own starter."""

from __future__ import annotations

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import Attribute, ClassAd
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.files import needs_sandbox
from pybatchd.common.job.match_macros import expand_match_macros, matched_values
from pybatchd.common.job.run_state import WAITING_FOR_SLOT, RunEvent, RunState
from pybatchd.common.protocol.messages.runs import StartRun
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.lifecycle.actions import JobActions
from pybatchd.daemons.schedd.lifecycle.executors import Executors, executor_name, own_starter
from pybatchd.daemons.schedd.lifecycle.policy import JobPolicy
from pybatchd.daemons.schedd.model import Job, JobRange, QueueEntry, StepContext, Transaction
from pybatchd.daemons.schedd.model.job import IDLE, RUNNING
from pybatchd.daemons.schedd.model.run import Run
from pybatchd.daemons.schedd.scheduling.idle_jobs import IdleJobs

_START_COUNTERS = ("NumJobMatches", "NumShadowStarts", "JobRunCount")


@attrs.define(eq=False)
class ClaimedSlot:
    """What starting a run needs to know of a claim."""

    claim: str
    startd: Peer
    slot: ClassAd
    resources: dict[str, int]
    # The concurrency limits that the negotiator counted for it. Only jobs with the same limits may use it.
    limits: dict[str, float]


@attrs.define
class RunLauncher:
    """Gives a job a new run, and sends that to its executor."""

    _context: StepContext
    _transaction: Transaction
    _executors: Executors
    _actions: JobActions
    _policy: JobPolicy
    _idle: IdleJobs
    _run_prefix: str

    def start(self, job: QueueEntry, claimed: ClaimedSlot | None, after: str = "") -> Run | None:
        """Start the job, or return None if it was held or removed instead, or was a range.

        With `after`, the run is prefetched behind that one, and the job stays idle until it gets the slot.
        """
        self._context.work_on(job)
        # Policy is applied to a range before its jobs are made, so that a rule stops all of them at once.
        if job.status is IDLE and (order := self._policy.before_start(job)):
            self._idle.discard(job)
            self._actions.apply(job, order)
            return None
        if isinstance(job, JobRange):
            self._idle.materialize(job)
            return None
        self._idle.discard(job)
        try:
            filled_in = _fill_in_macros(job, claimed)
        except UserError as error:
            self._actions.hold(job, f"{error.problem} {error.remedy}", HoldCode.FAILED_TO_CREATE_PROCESS)
            return None
        if filled_in and claimed:
            self._transaction.edit(job).update(matched_values(job.ad, claimed.slot))
        if after:
            # The version is part of the run's name, which must never be used twice.
            self._transaction.bump_version(job)
        elif job.status is IDLE:
            self._transaction.set_status(job, RUNNING)
        run = self._new_run(job, claimed, RunState.ASSIGNED if after else RunState.STARTING, filled_in)
        if not after:
            record_start(self._transaction.edit(job), run, self._context.now.wall)
        self._executors.attach(job, run)
        self._executors.tell(run, self._start_message(job, run, claimed, after))
        return run

    def _new_run(
        self, job: Job, claimed: ClaimedSlot | None, state: RunState, filled_in: dict[str, Attribute]
    ) -> Run:
        context, lease_s = self._context, job.ad.number("JobLeaseDuration")
        name = f"{self._run_prefix}#{job.id}#{job.version}"
        return Run(
            name=name,
            state=state,
            executor=executor_name(claimed.startd)
            if claimed
            else own_starter(context.worker_of("starter", job)),
            ticket=context.ticket_for(name),
            lease_s=lease_s if 0 < lease_s < 2**31 else context.settings.default_lease_s,
            slot=claimed.slot.string("Name") if claimed else "",
            resources=claimed.resources if claimed else {},
            limits=claimed.limits if claimed else {},
            filled_in=ClassAd(filled_in) if filled_in else None,
        )

    def _start_message(self, job: Job, run: Run, claimed: ClaimedSlot | None, after: str) -> StartRun:
        ad = job.ad_as_run()
        if after:
            # The executor sees the ad as it will be once the run has its slot.
            ad["JobStatus"] = RUNNING.value
            record_start(ad, run, self._context.now.wall)
        transfer = claimed is not None and (job.is_spooled or _needs_transfer(job.ad, claimed.slot))
        start = StartRun(run.name, str(job.id), ad, run.lease_s, transfer, user=job.user, ticket=run.ticket)
        if claimed:
            start.claim, start.after = claimed.claim, after
        else:
            start.lease_from = self._context.now.steady
        return start


def _fill_in_macros(job: Job, claimed: ClaimedSlot | None) -> dict[str, Attribute]:
    if claimed:
        return expand_match_macros(job.ad, claimed.slot)
    # The arguments of a DAG's manager and scripts are literal, even where they contain `$$(`.
    is_literal = "CleansUpOnRemoval" in job.ad or "DAGScript" in job.ad
    return {} if is_literal else expand_match_macros(job.ad, ClassAd())


def give_slot(job: Job, run: Run, transaction: Transaction, at: float) -> None:
    """Record that a prefetched run has got its slot. A job whose run is being stopped keeps its status."""
    if run.state in WAITING_FOR_SLOT:
        if run.state is RunState.ASSIGNED and job.status is IDLE:
            transaction.set_status(job, RUNNING, at)
        transaction.advance_run(job, run, RunEvent.GETS_SLOT)
        record_start(transaction.edit(job), run, at)


def record_start(ad: ClassAd, run: Run, now: float) -> None:
    """Count the run in the ad, and note when and where it started."""
    for counter in _START_COUNTERS if run.slot else ("JobRunCount",):
        ad[counter] = min(ad.integer(counter), 2**62) + 1
    if previous := ad.get("JobCurrentStartDate"):
        ad["JobLastStartDate"] = previous
    else:
        ad["JobStartDate"] = int(now)
    ad["JobCurrentStartDate"] = ad["ShadowBday"] = int(now)
    if run.slot:
        ad["RemoteHost"], ad["LastMatchTime"] = run.slot, int(now)
        for name, amount in run.resources.items():
            ad[f"{name}Provisioned"] = amount


def _needs_transfer(job: ClassAd, slot: ClassAd) -> bool:
    choice = job.string("ShouldTransferFiles", "NO").upper()
    if choice != "IF_NEEDED":
        return choice == "YES"
    if needs_sandbox(job):
        return True
    return job.string("FileSystemDomain").lower() != slot.string("FileSystemDomain").lower()
