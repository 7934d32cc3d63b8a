"""Taking new jobs into the queue: whole or not at all, and once for each key."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import Attribute, ClassAd
from pybatchd.common.job.codes import HoldCode, JobStatus
from pybatchd.common.job.ids import MAX_EXPANDED_JOBS, JobId
from pybatchd.common.protocol.messages.queue import (
    ClustersReserved,
    NewCluster,
    QueuedCluster,
    Submit,
    Submitted,
)
from pybatchd.common.protocol.messages.templates import Template
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.lifecycle.admission import admit_new_job
from pybatchd.daemons.schedd.lifecycle.after import AFTER, AFTER_ANY, AfterWaits, check_awaited, is_waiting
from pybatchd.daemons.schedd.model import Job, JobRange, JobTable, StepContext, Transaction
from pybatchd.daemons.schedd.model.interning import AdInterner
from pybatchd.daemons.schedd.model.job import HELD, IDLE, Cluster
from pybatchd.daemons.schedd.model.job_ads import HOLD_ATTRIBUTES, count_hold
from pybatchd.daemons.schedd.model.job_factory import JobFactory, ids_of
from pybatchd.daemons.schedd.model.records import Submission
from pybatchd.daemons.schedd.requests.authorization import PROTECTED, Caller
from pybatchd.daemons.schedd.requests.dag_priority import shift_new_cluster
from pybatchd.daemons.schedd.requests.reruns import RERUN_OF, check_rerun, edit_new_jobs
from pybatchd.daemons.schedd.requests.submit_checks import (
    ads_to_admit,
    check_cluster,
    check_workstation_submit,
    size_of,
)
from pybatchd.daemons.schedd.userlog.event_queue import UserLog, UserLogs

_MAX_RESERVED = 100_000
_MAX_RESERVATIONS = 100_000
_LONGEST_KEY = 4096
_MAX_WARNINGS = 10
# A job can drop only its own attributes, so these must not be in its cluster's ad.
_NEVER_SHARED = (*HOLD_ATTRIBUTES, "LastJobStatus", "ExitCode", "ExitSignal")
_FIRST_VALUES: dict[str, Attribute] = {
    **dict.fromkeys(["JobPrio", "ExitStatus", "CommittedTime", "CommittedSlotTime"], 0),
    **dict.fromkeys(["NumJobStarts", "NumJobCompletions", "NumCkpts", "NumRestarts", "NumSystemHolds"], 0),
    **dict.fromkeys(["TotalSuspensions", "LastSuspensionTime", "CumulativeSuspensionTime"], 0),
    **dict.fromkeys(["RemoteWallClockTime", "CumulativeSlotTime", "RemoteUserCpu", "RemoteSysCpu"], 0.0),
    **dict.fromkeys(["CumulativeRemoteUserCpu", "CumulativeRemoteSysCpu"], 0.0),
    "ExitBySignal": False,
}


def _held(reason: str, code: HoldCode) -> dict[str, Attribute]:
    return {
        "JobStatus": HELD.value,
        "HoldReason": reason,
        "HoldReasonCode": code.value,
        "HoldReasonSubCode": 0,
    }


SUBMITTED_ON_HOLD = _held("submitted on hold at user's request", HoldCode.SUBMITTED_ON_HOLD)
_SPOOLING = _held("Spooling input data files", HoldCode.SPOOLING_INPUT)


class TryLaterError(UserError):
    """A refusal after which the same submit may succeed later."""


@attrs.define
class ReservedIds:
    """The cluster ids that were handed out. They outlive a rebuilt core, as connections do."""

    next_cluster: int = 1
    by_peer: dict[Peer, list[range]] = attrs.Factory(dict)


@attrs.define
class Submits:
    """Hands out cluster ids, checks submits, and builds their clusters."""

    _context: StepContext
    _table: JobTable
    _transaction: Transaction
    _logs: UserLogs
    _after: AfterWaits
    _reserved_ids: ReservedIds
    _interner: AdInterner = attrs.Factory(AdInterner)

    def reserve(self, peer: Peer, count: int) -> None:
        """Hand out cluster ids. An unused one may be handed out again after a restart."""
        if not 0 < count <= _MAX_RESERVED:
            raise UserError(f"from 1 to {_MAX_RESERVED} cluster ids can be reserved at once, not {count}.")
        first = self._reserved_ids.next_cluster
        self._reserved_ids.next_cluster += count
        reserved = self._reserved_ids.by_peer.setdefault(peer, [])
        is_next = bool(reserved) and reserved[-1].stop == first
        reserved.append(range(reserved.pop().start if is_next else first, first + count))
        # A connection may submit for days. It loses only ids that it reserved long ago.
        del reserved[:-_MAX_RESERVATIONS]
        self._context.send(peer, ClustersReserved(first, count))

    def disconnected(self, peer: Peer) -> None:
        self._reserved_ids.by_peer.pop(peer, None)

    def earlier_answer(self, caller: Caller, request: Submit) -> Submitted | None:
        """Return the answer that a submit with this key has had, if any."""
        key = _stored_key(caller, request)
        earlier = self._transaction.changes.submissions.get(key) or self._table.archive.submission(key)
        return Submitted(request.key, earlier.clusters) if earlier else None

    def submit(self, peer: Peer, caller: Caller, request: Submit) -> None:
        context, transaction = self._context, self._transaction
        if earlier := self.earlier_answer(caller, request):
            context.send(peer, earlier)
            return
        if caller.account and (reason := context.identity.refuse_owner(caller.user)):
            raise UserError(reason)
        with context.eval_budget_of(caller.user):
            self._check_room(caller, request)
            self._check(peer, caller, request)
            clusters = [self._build(new, request, caller) for new in request.clusters]
            self._check_relations(clusters)
            check_workstation_submit(clusters, caller, context.settings)
            ads = (ad for cluster in clusters for ad in ads_to_admit(cluster))
            warnings = list(dict.fromkeys(text for ad in ads for text in admit_new_job(ad, context)))
        queued = [QueuedCluster(new.id, size_of(new)) for new in request.clusters]
        submission = Submission(queued, request.parent, context.now.wall)
        transaction.changes.submissions[_stored_key(caller, request)] = submission
        transaction.changes.next_cluster = self._reserved_ids.next_cluster
        context.statistics.count("JobsSubmitted", sum(each.jobs for each in queued))
        logs: set[UserLog] = set()
        for cluster in clusters:
            transaction.add_cluster(cluster)
            self._announce(cluster)
            if RERUN_OF in cluster.ad:
                self._after.reconsider(cluster.id)
            logs.update(*(self._logs.logs_of(cluster.jobs[proc]) for proc in (0, max(cluster.jobs))))
        answer = Submitted(request.key, queued, warnings[:_MAX_WARNINGS])
        if peer.role is Role.CLIENT:
            self._logs.reply_once_written(peer, answer, logs)
        else:
            context.send(peer, answer)

    def _check_room(self, caller: Caller, request: Submit) -> None:
        settings, by_user = self._context.settings, self._table.jobs_by_user
        total = sum(map(size_of, request.clusters))
        if sum(len(new.procs) for new in request.clusters) > MAX_EXPANDED_JOBS:
            raise UserError(
                f"at most {MAX_EXPANDED_JOBS} jobs of one submit can be sent one by one.",
                "Submit them in parts. No jobs were submitted.",
            )
        if total > settings.max_jobs_per_submission:
            raise UserError(
                f"{total} jobs are more than the {settings.max_jobs_per_submission} of one submit.",
                "Submit them in parts, or raise MAX_JOBS_PER_SUBMISSION. No jobs were submitted.",
            )
        for whose, queued, most, setting in (
            ("the queue", by_user.total(), settings.max_jobs_queued, "MAX_JOBS_SUBMITTED"),
            (caller.account, by_user[caller.user], settings.max_jobs_per_owner, "MAX_JOBS_PER_OWNER"),
        ):
            if queued + total > most:
                raise TryLaterError(
                    f"{whose} has {queued} jobs and no room for {total} more.",
                    f"Wait for some to finish, or raise {setting}. No jobs were submitted.",
                )

    def _check(self, peer: Peer, caller: Caller, request: Submit) -> None:
        context, table = self._context, self._table
        if not 0 < len(request.key) <= _LONGEST_KEY:
            raise UserError(f"a submit needs a key of at most {_LONGEST_KEY} characters.")
        if context.identity.is_system_pool and caller.account == "root" and not peer.is_remote_user:
            raise UserError("a system pool runs no jobs of root.", "Submit from an ordinary account.")
        if peer.is_remote_user and not all(new.ad.get("IsSpooled") is True for new in request.clusters):
            raise UserError("a remote user's jobs must be spooled.", "Use `pysubmit -spool`.")
        if request.parent is not None:
            manager = table.find(JobId(request.parent, 0))
            if manager is None or (
                manager.is_finished and not (request.is_cleanup and manager.needs_cleanup)
            ):
                raise UserError(f"the managing job {request.parent}.0 has ended or was removed.")
            caller.must_own(manager)
        ids: set[int] = set()
        reserved = self._reserved_ids.by_peer.get(peer, [])
        for new in request.clusters:
            is_used = new.id in ids or new.id in table.clusters or self._table.archive.has_cluster(new.id)
            if is_used or not any(new.id in each for each in reversed(reserved)):
                raise TryLaterError(f"cluster {new.id} is not reserved for this submit.")
            check_cluster(new, caller.account)
            if other := self._table.exclusive.get((caller.account, key := new.ad.string("ExclusiveKey"))):
                raise UserError(
                    f"{key} is already running, as job {other.id}.0.",
                    f"Wait for it, or remove it with `pyrm {other.id}`.",
                )
            ids.add(new.id)

    def _check_relations(self, clusters: list[Cluster]) -> None:
        """Check the earlier clusters that the new ones wait for or run again."""
        batches, sizes = self._transaction.batches, dict[int, int]()
        for cluster in clusters:
            waiting = (job.ad for job in cluster.entries() if is_waiting(job.ad))
            for ad in {(ad.get(AFTER), ad.get(AFTER_ANY)): ad for ad in waiting}.values():
                check_awaited(ad, batches, sizes)
            # A DAG's link to its earlier run comes from a file, and is ignored if it no longer fits.
            if RERUN_OF in cluster.ad and cluster.parent is None and "ExclusiveKey" not in cluster.ad:
                check_rerun(cluster, batches)
            sizes[cluster.id] = cluster.ad.integer("TotalSubmitProcs")

    def _build(self, new: NewCluster, request: Submit, caller: Caller) -> Cluster:
        now = int(self._context.now.wall)
        # The ad is copied, because the request is handled again if this step is rolled back.
        shared = ClassAd({**_FIRST_VALUES, **new.ad.own()})
        shared.update(
            {
                "MyType": "Job",
                "TargetType": "Machine",
                "ClusterId": new.id,
                "BatchNumber": new.id,
                "Owner": caller.account,
                "User": caller.user,
                "QDate": now,
                "EnteredCurrentStatus": now,
                "JobStatus": IDLE.value,
                "TotalSubmitProcs": size_of(new),
            }
        )
        # These are made plain values, because an expression could mean one thing now and another later.
        if shared.pop("IsSpooled") is True:
            shared["IsSpooled"] = True
        shared.pop("FromWorkstation")
        if caller.workstation:
            shared["FromWorkstation"] = caller.workstation
        if key := new.ad.string("ExclusiveKey"):
            shared["ExclusiveKey"] = key
        else:
            shared.pop("ExclusiveKey")
        shared["JobUniverse"] = new.ad.integer("JobUniverse")
        if request.is_cleanup:
            shared["IsCleanup"] = True
        for name in _NEVER_SHARED:
            shared.pop(name)
        shared = self._interner.intern(shared)
        cluster = Cluster(new.id, shared, request.key, request.parent)
        for proc, given in zip(_free_procs(new.templates), new.procs, strict=False):
            job_id = JobId(new.id, proc)
            own = {name: value for name, value in given.items() if name.lower() not in PROTECTED}
            ad = ClassAd(own | ids_of(job_id, self._context.identity.name, now), shared)
            cluster.jobs[proc] = Job(job_id, cluster, ad, _set_first_status(ad, given, new))
        cluster.ranges = [self._build_range(template, cluster, new) for template in new.templates]
        if request.parent is not None and (manager := self._table.find(JobId(request.parent, 0))):
            shift_new_cluster(cluster, manager.ad)
        if request.edit:
            edit_new_jobs(cluster, request.edit)
        return cluster

    def _build_range(self, template: Template, cluster: Cluster, new: NewCluster) -> JobRange:
        barred = PROTECTED.union(map(str.lower, _NEVER_SHARED))
        shared = ClassAd(
            {name: value for name, value in template.shared.items() if name.lower() not in barred}
        )
        safe = template.replace(shared=shared, fixed=sorted(barred.union(template.fixed)))
        rules = self._context.settings.submit_requirements
        factory = JobFactory(safe, cluster.ad, self._context.identity.name, rules)
        ad, stop = ClassAd({}, factory.ad), template.first + template.count
        status = _set_first_status(ad, template.shared, new)
        return JobRange(JobId(new.id, template.first), cluster, ad, status, stop=stop, factory=factory)

    def _announce(self, cluster: Cluster) -> None:
        for job in cluster.entries():
            self._context.work_on(job)
            self._logs.record_submit(job)
        self._context.log(
            "submitted", cluster.jobs[0], jobs=cluster.ad["TotalSubmitProcs"], owner=cluster.ad["Owner"]
        )


def _free_procs(templates: list[Template]) -> Iterator[int]:
    """Yield the procs that no template covers, which go to the jobs that were sent one by one."""
    proc = 0
    for template in templates:
        yield from range(proc, template.first)
        proc = template.first + template.count
    yield from itertools.count(proc)


def _set_first_status(ad: ClassAd, given: ClassAd, new: NewCluster) -> JobStatus:
    """Return a new job's status, and write its hold into its ad if it begins held."""
    status = JobStatus(given.integer("JobStatus", new.ad.integer("JobStatus", IDLE)))
    if new.ad.get("IsSpooled") is True:
        ad.update({"JobStatusOnRelease": status.value, **_SPOOLING})
        return HELD
    if status is HELD:
        ad.update(SUBMITTED_ON_HOLD)
        count_hold(ad, HoldCode.SUBMITTED_ON_HOLD)
    return status


def _stored_key(caller: Caller, request: Submit) -> str:
    return f"{caller.user} {request.key}"
