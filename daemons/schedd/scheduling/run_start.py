"""Filling a bundle with runs, and sending it to a claimed slot or to our own starter."""

from __future__ import annotations

from typing import NamedTuple

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import Attribute, ClassAd, Expr
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.files import needs_sandbox
from pybatchd.common.job.match_macros import expand_match_macros, matched_values
from pybatchd.common.job.run_state import WAITING_FOR_SLOT, RunEvent, RunState
from pybatchd.common.pool.worker_names import FROM_WORKSTATION
from pybatchd.common.protocol.messages.runs import BundledRun, JobKind, StartBundle
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.lifecycle.actions import JobActions
from pybatchd.daemons.schedd.lifecycle.executors import Executors, executor_name, own_starter
from pybatchd.daemons.schedd.lifecycle.leases import lease_of
from pybatchd.daemons.schedd.lifecycle.policy import JobPolicy
from pybatchd.daemons.schedd.model import Job, QueueEntry, StepContext, Transaction
from pybatchd.daemons.schedd.model.job import IDLE, RUNNING, Cluster
from pybatchd.daemons.schedd.model.run import Bundle, Node, Run
from pybatchd.daemons.schedd.scheduling.autoclusters import Autocluster
from pybatchd.daemons.schedd.scheduling.idle_jobs import IdleJobs

_START_COUNTERS = ("NumJobMatches", "NumShadowStarts", "JobRunCount")
# A job that has nothing of its own but these is just like its cluster.
_IDS = {"ProcId", "GlobalJobId"}


@attrs.define(eq=False)
class ClaimedSlot:
    """What starting a run needs to know of a claim."""

    claim: str
    startd: Peer
    slot: ClassAd
    resources: dict[str, int]
    # The concurrency limits that the negotiator counted for it. Only jobs with the same limits may use it.
    limits: dict[str, float]


class _Terms(NamedTuple):
    """What the jobs of one bundle must agree in."""

    user: str
    lease_s: float
    transfer: bool
    # The job must be announced from its start: its start time is checked, or a client feeds it.
    runs_alone: bool


@attrs.define
class BundleDraft:
    """A bundle that is being filled, and has not been sent yet."""

    claimed: ClaimedSlot | None
    # The most runs that it may get.
    size: int
    is_announced: bool = False
    # The claim's previous bundle and its jobs' User, if this one is to wait behind it.
    after: str = ""
    user: str = ""
    # These three are set with its first run.
    bundle: Bundle | None = None
    message: StartBundle | None = None
    terms: _Terms | None = None
    # Each kind's index in the message, and the attributes that a first start gives a job of that kind.
    kinds: dict[tuple[Cluster, Autocluster], tuple[int, dict[str, Attribute]]] = attrs.Factory(dict)

    @property
    def room(self) -> int:
        return self.size - len(self.message.runs) if self.message else self.size


@attrs.define
class RunLauncher:
    """Gives idle jobs new runs, and sends those to their executor in a bundle."""

    _context: StepContext
    _transaction: Transaction
    _executors: Executors
    _actions: JobActions
    _policy: JobPolicy
    _idle: IdleJobs
    _run_prefix: str

    def add_from(self, autocluster: Autocluster, draft: BundleDraft) -> None:
        """Add the autocluster's next job to the draft, or its next jobs if those are a range.

        A job may be held or removed instead. One that cannot share the bundle leaves the draft no room.
        """
        first = autocluster.first()
        self._context.work_on(first)
        # Policy is applied to a range before its jobs are made, so that a rule stops all of them at once.
        if first.status is IDLE and (order := self._policy.before_start(first)):
            self._idle.discard(first)
            self._actions.apply(first, order)
            return
        if not self._admits(draft, terms := self._terms_of(first, draft.claimed)):
            return
        is_plain_cluster = False
        claim = (executor_name(draft.claimed.startd), draft.claimed.claim) if draft.claimed else None
        for job in self._idle.take(first, 1 if terms.runs_alone else draft.room, claim):
            if is_plain_cluster and job.ad.stored.keys() == _IDS:
                self._add(job, autocluster, draft, terms, {})
                continue
            terms = terms if job is first else self._terms_of(job, draft.claimed)
            if not self._admits(draft, terms):
                self._idle.on_changed(job)
                continue
            try:
                filled_in = _fill_in_macros(job, draft.claimed)
            except UserError as error:
                self._actions.hold(job, f"{error.problem} {error.remedy}", HoldCode.FAILED_TO_CREATE_PROCESS)
                continue
            is_plain_cluster = not filled_in and job.ad.stored.keys() == _IDS
            self._add(job, autocluster, draft, terms, filled_in)

    def send(self, draft: BundleDraft) -> None:
        if draft.bundle and draft.message:
            self._executors.tell(draft.bundle, draft.message)

    def start_parallel(self, autocluster: Autocluster, slots: list[ClaimedSlot]) -> None:
        """Give a parallel job one run with a node on each slot, unless it is held or removed instead."""
        job = autocluster.first()
        assert isinstance(job, Job)
        self._context.work_on(job)
        if not self._idle.take(job, 1, None):
            return
        if order := self._policy.before_start(job):
            self._actions.apply(job, order)
            return
        try:
            filled = [expand_match_macros(job.node_ad(n), each.slot) for n, each in enumerate(slots)]
        except UserError as error:
            self._actions.hold(job, f"{error.problem} {error.remedy}", HoldCode.FAILED_TO_CREATE_PROCESS)
            return
        base, nodes, messages = f"{self._run_prefix}#{job.id}#{job.version + 1}", [], []
        self._transaction.bump_version(job)
        for number, claimed in enumerate(slots):
            name, terms = f"{base}/{number}", self._terms_of(job, claimed, job.node_ad(number))
            bundle, message = self._begin(BundleDraft(claimed, 1, is_announced=True), name, job, terms)
            nodes.append(Node(name, number, bundle, ClassAd(filled[number]) if filled[number] else None))
            messages.append(message)
        run = Run(nodes[0].name, RunState.ASSIGNED, nodes[0].bundle, nodes=nodes)
        self._executors.attach(job, run)
        give_slot(job, run, self._transaction, self._context.now.wall)
        self._transaction.edit(job).pop("FailedNode")
        self._transaction.edit(job)["AllRemoteHosts"] = ",".join(node.bundle.slot for node in nodes)
        cpus = ",".join(str(node.bundle.resources.get("Cpus", 1)) for node in nodes)
        for node, message in zip(nodes, messages, strict=True):
            ad = ClassAd(job.ad_as_run(node.name).flat())
            ad.update({"NodeCpus": cpus, **slot_attributes(node.bundle)})
            message.kinds.append(JobKind(node.name, ad))
            message.runs.append(BundledRun(node.name, str(job.id), 0, ClassAd()))
            self._executors.tell(node.bundle, message)

    def _terms_of(self, job: QueueEntry, claimed: ClaimedSlot | None, ad: ClassAd | None = None) -> _Terms:
        ad = ad or job.ad
        lease_s = lease_of(ad, self._context.settings.default_lease_s)
        longest_s = claimed.slot.number("MaxJobLeaseDuration") if claimed else 0
        return _Terms(
            job.user if claimed is None else vouched_user(job),
            min(lease_s, longest_s) if longest_s >= 1 else lease_s,
            claimed is not None
            and (job.is_spooled or _needs_transfer(ad, claimed.slot, self._context.identity.central_name)),
            "DeferralTime" in ad or ad.boolean("InputFromClient"),
        )

    def _admits(self, draft: BundleDraft, terms: _Terms) -> bool:
        """Whether a job with these terms can join the draft. If not, the draft is closed."""
        if draft.terms:
            fits = terms == draft.terms
        else:
            fits = not draft.after or (terms.user == draft.user and not terms.runs_alone)
        if not fits:
            draft.size -= draft.room
        return draft.room > 0

    def _add(
        self,
        job: Job,
        autocluster: Autocluster,
        draft: BundleDraft,
        terms: _Terms,
        filled_in: dict[str, Attribute],
    ) -> None:
        if filled_in and draft.claimed and _names_slot_attributes(job.ad, filled_in):
            self._transaction.edit(job).update(matched_values(job.ad, draft.claimed.slot))
        # The version is part of the run's name, which must never be used twice.
        name = f"{self._run_prefix}#{(job_id := str(job.id))}#{job.version + 1}"
        self._transaction.bump_version(job)
        if not (draft.bundle and draft.message):
            draft.bundle, draft.message = self._begin(draft, name, job, terms)
        bundle = draft.bundle
        kind, first_start = draft.kinds.get((job.cluster, autocluster)) or self._add_kind(
            job, autocluster, draft
        )
        # The executor sees the ad as it will be once the run has its slot.
        if filled_in or "JobRunCount" in job.ad.stored:
            own = ClassAd(job.ad.stored, job.cluster.ad)
            own.update(filled_in | {"JobStatus": RUNNING.value})
            record_start(own, bundle, bundle.sent_at)
            own.parent = None
        else:
            own = ClassAd(job.ad.stored | first_start)
        draft.message.runs.append(BundledRun(name, job_id, kind, own))
        run = Run(name, RunState.ASSIGNED, bundle, ClassAd(filled_in) if filled_in else None)
        self._executors.attach(job, run)
        if draft.is_announced:
            give_slot(job, run, self._transaction, bundle.sent_at)

    def _begin(self, draft: BundleDraft, name: str, job: Job, terms: _Terms) -> tuple[Bundle, StartBundle]:
        """Begin the bundle with this job. It takes its name from its first run."""
        context, claimed, name = self._context, draft.claimed, f"{name}+"
        draft.terms = terms
        if terms.runs_alone:
            draft.size, draft.is_announced = 1, True
        ticket, now = context.ticket_for(name), context.now
        message = StartBundle(name, [], [], terms.lease_s, terms.transfer, draft.is_announced)
        message.user, message.ticket = terms.user, ticket
        if claimed is None:
            message.lease_from = now.steady
            executor = own_starter(context.worker_of("starter", job))
            return Bundle(name, executor, ticket, terms.lease_s, "", "", {}, {}, now.wall), message
        message.claim, message.after = claimed.claim, draft.after
        place = claimed.claim, claimed.slot.string("Name"), claimed.resources, claimed.limits
        return Bundle(name, executor_name(claimed.startd), ticket, terms.lease_s, *place, now.wall), message

    def _add_kind(
        self, job: Job, autocluster: Autocluster, draft: BundleDraft
    ) -> tuple[int, dict[str, Attribute]]:
        assert draft.bundle and draft.message
        matched = {name: value for name, value in job.ad.stored.items() if name.lower() in autocluster.names}
        slot = slot_attributes(draft.bundle)
        ad = ClassAd(matched | slot | {"JobStatus": RUNNING.value}, job.cluster.ad)
        draft.message.kinds.append(JobKind(f"{job.id.cluster}/{autocluster.id}", ad))
        started = ClassAd({"JobStatus": RUNNING.value}, job.cluster.ad)
        record_start(started, draft.bundle, draft.bundle.sent_at)
        first_start = {name: value for name, value in started.stored.items() if name not in slot}
        kind = draft.kinds[job.cluster, autocluster] = len(draft.kinds), first_start
        return kind


def give_slot(job: Job, run: Run, transaction: Transaction, at: float) -> None:
    """Record that a run has got its slot. A job whose run is being stopped keeps its status."""
    if run.state in WAITING_FOR_SLOT:
        if run.state is RunState.ASSIGNED and job.status is IDLE:
            transaction.set_status(job, RUNNING, at)
        transaction.advance_run(job, run, RunEvent.GETS_SLOT)
        record_start(transaction.edit(job), run.bundle, at)


def record_start(ad: ClassAd, bundle: Bundle, now: float) -> None:
    """Count a run of the bundle in the ad, and note when and where it started."""
    for counter in _START_COUNTERS if bundle.slot else ("JobRunCount",):
        ad[counter] = min(ad.integer(counter), 2**62) + 1
    if previous := ad.get("JobCurrentStartDate"):
        ad["JobLastStartDate"] = previous
    else:
        ad["JobStartDate"] = int(now)
    ad["JobCurrentStartDate"] = ad["ShadowBday"] = int(now)
    if bundle.slot:
        ad["LastMatchTime"] = int(now)
        ad.update(slot_attributes(bundle))


def slot_attributes(bundle: Bundle) -> dict[str, Attribute]:
    provisioned: dict[str, Attribute] = {
        f"{name}Provisioned": each for name, each in bundle.resources.items()
    }
    return {"RemoteHost": bundle.slot, **provisioned} if bundle.slot else {}


def _fill_in_macros(job: Job, claimed: ClaimedSlot | None) -> dict[str, Attribute]:
    if claimed:
        return expand_match_macros(job.ad, claimed.slot)
    # The arguments of a DAG's manager and scripts are literal, even where they contain `$$(`.
    is_literal = "CleansUpOnRemoval" in job.ad or "DAGScript" in job.ad
    return {} if is_literal else expand_match_macros(job.ad, ClassAd())


def _names_slot_attributes(job: ClassAd, filled_in: dict[str, Attribute]) -> bool:
    """Whether these attributes use `$$(Name)`, and not only `$$([expression])`."""
    texts = (each.text if isinstance(each, Expr) else str(each) for each in map(job.get, filled_in))
    return any(text.count("$$(") > text.count("$$([") for text in texts)


def vouched_user(job: QueueEntry) -> str:
    """Return the user that a startd is told of."""
    return job.present_user + FROM_WORKSTATION if "FromWorkstation" in job.cluster.ad else job.present_user


def _needs_transfer(job: ClassAd, slot: ClassAd, central_name: str) -> bool:
    choice = job.string("ShouldTransferFiles", "NO").upper()
    if choice != "IF_NEEDED":
        return choice == "YES"
    if needs_sandbox(job) or (central_name and slot.string("Machine") == central_name):
        return True
    return job.string("FileSystemDomain").lower() != slot.string("FileSystemDomain").lower()
