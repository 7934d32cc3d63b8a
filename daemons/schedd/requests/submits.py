"""Taking new jobs into the queue: whole or not at all, and once for each key."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import Attribute, ClassAd
from pybatchd.common.job.codes import HoldCode, JobStatus, Universe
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
from pybatchd.daemons.schedd.lifecycle.admission import check_new_job
from pybatchd.daemons.schedd.model.ad_interning import Sharing
from pybatchd.daemons.schedd.model.job import HELD, HOLD_ATTRIBUTES, IDLE, Cluster, Job, wire_size
from pybatchd.daemons.schedd.model.job_ranges import JobFactory, JobRange, ids_of
from pybatchd.daemons.schedd.model.job_table import Queue
from pybatchd.daemons.schedd.model.records import Archive, Submission
from pybatchd.daemons.schedd.requests.authorization import PROTECTED, Caller
from pybatchd.daemons.schedd.userlog.event_queue import UserLog, UserLogs

MAX_AD_BYTES = 4 * 2**20
_MOST_RESERVED = 100_000
_MOST_RESERVATIONS = 100_000
_LONGEST_KEY = 4096
_MOST_WARNINGS = 10
# What a job can lose again must be its own.
_LOSABLE = (*HOLD_ATTRIBUTES, "LastJobStatus", "ExitCode", "ExitSignal")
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
    """The same submit may be taken later."""


@attrs.define
class Reservations:
    """Cluster ids that were handed out. They outlive a core that is rebuilt, as connections do."""

    next_cluster: int = 1
    by_peer: dict[Peer, list[range]] = attrs.Factory(dict)


class Submits:
    def __init__(self, queue: Queue, logs: UserLogs, archive: Archive, reservations: Reservations) -> None:
        self._queue = queue
        self._logs = logs
        self._archive = archive
        self._reservations = reservations
        self._sharing = Sharing()

    def reserve(self, peer: Peer, count: int) -> None:
        """Nothing is stored: an id that no job ever had may be handed out again after a restart."""
        if not 0 < count <= _MOST_RESERVED:
            raise UserError(f"from 1 to {_MOST_RESERVED} cluster ids can be reserved at once, not {count}.")
        first = self._reservations.next_cluster
        self._reservations.next_cluster += count
        reserved = self._reservations.by_peer.setdefault(peer, [])
        is_next = bool(reserved) and reserved[-1].stop == first
        reserved.append(range(reserved.pop().start if is_next else first, first + count))
        # A connection may submit for days. It loses only ids that it reserved long ago.
        del reserved[:-_MOST_RESERVATIONS]
        self._queue.send(peer, ClustersReserved(first, count))

    def disconnected(self, peer: Peer) -> None:
        self._reservations.by_peer.pop(peer, None)

    def earlier_answer(self, caller: Caller, request: Submit) -> Submitted | None:
        key = _stored_key(caller, request)
        earlier = self._queue.changes.submissions.get(key) or self._archive.submission(key)
        return Submitted(request.key, earlier.clusters) if earlier else None

    def submit(self, peer: Peer, caller: Caller, request: Submit) -> None:
        queue = self._queue
        if earlier := self.earlier_answer(caller, request):
            queue.send(peer, earlier)
            return
        if caller.account and (reason := queue.identity.refuse_owner(caller.user)):
            raise UserError(reason)
        with queue.allowance_of(caller.user):
            self._check_room(caller, request)
            self._check(peer, caller, request)
            clusters = [self._build(new, request, caller) for new in request.clusters]
            jobs = (job for cluster in clusters for job in cluster.jobs.values())
            warnings = list(dict.fromkeys(text for job in jobs for text in check_new_job(job.ad, queue)))
        queued = [QueuedCluster(new.id, _size(new)) for new in request.clusters]
        queue.changes.submissions[_stored_key(caller, request)] = Submission(
            queued, request.parent, queue.now.wall
        )
        queue.changes.next_cluster = self._reservations.next_cluster
        queue.statistics.count("JobsSubmitted", sum(each.jobs for each in queued))
        logs: set[UserLog] = set()
        for cluster in clusters:
            queue.add(cluster)
            self._announce(cluster)
            logs.update(*(self._logs.logs_of(cluster.jobs[proc]) for proc in (0, max(cluster.jobs))))
        answer = Submitted(request.key, queued, warnings[:_MOST_WARNINGS])
        if peer.role is Role.CLIENT:
            self._logs.reply_once_written(peer, answer, logs)
        else:
            queue.send(peer, answer)

    def _check_room(self, caller: Caller, request: Submit) -> None:
        queue, total = self._queue, sum(map(_size, request.clusters))
        if sum(len(new.procs) for new in request.clusters) > MAX_EXPANDED_JOBS:
            raise UserError(
                f"at most {MAX_EXPANDED_JOBS} jobs of one submit can be sent one by one.",
                "Submit them in parts. No jobs were submitted.",
            )
        if total > queue.settings.max_jobs_per_submission:
            raise UserError(
                f"{total} jobs are more than the {queue.settings.max_jobs_per_submission} of one submit.",
                "Submit them in parts, or raise MAX_JOBS_PER_SUBMISSION. No jobs were submitted.",
            )
        for whose, queued, most, setting in (
            ("the queue", queue.job_counts.total(), queue.settings.max_jobs_queued, "MAX_JOBS_SUBMITTED"),
            (
                caller.account,
                queue.job_counts[caller.user],
                queue.settings.max_jobs_per_owner,
                "MAX_JOBS_PER_OWNER",
            ),
        ):
            if queued + total > most:
                raise TryLaterError(
                    f"{whose} has {queued} jobs and no room for {total} more.",
                    f"Wait for some to finish, or raise {setting}. No jobs were submitted.",
                )

    def _check(self, peer: Peer, caller: Caller, request: Submit) -> None:
        queue = self._queue
        if not 0 < len(request.key) <= _LONGEST_KEY:
            raise UserError(f"a submit needs a key of at most {_LONGEST_KEY} characters.")
        if queue.identity.is_system_pool and caller.account == "root" and not peer.is_remote_user:
            raise UserError("a system pool runs no jobs of root.", "Submit from an ordinary account.")
        if peer.is_remote_user and not all(new.ad.get("IsSpooled") is True for new in request.clusters):
            raise UserError("a remote user's jobs must be spooled.", "Use `pysubmit -spool`.")
        if request.parent is not None:
            manager = queue.find(JobId(request.parent, 0))
            if manager is None or (manager.is_finished and not (request.is_cleanup and manager.owes_cleanup)):
                raise UserError(f"the managing job {request.parent}.0 has ended or was removed.")
            caller.must_own(manager)
        ids: set[int] = set()
        reserved = self._reservations.by_peer.get(peer, [])
        for new in request.clusters:
            is_used = new.id in ids or new.id in queue.clusters or self._archive.has_cluster(new.id)
            if is_used or not any(new.id in each for each in reversed(reserved)):
                raise TryLaterError(f"cluster {new.id} is not reserved for this submit.")
            self._check_cluster(new, caller)
            _check_templates(new)
            ids.add(new.id)

    def _check_cluster(self, new: NewCluster, caller: Caller) -> None:
        account = caller.account
        if not new.procs:
            raise UserError(f"cluster {new.id} has no jobs.")
        if new.ad.get("JobUniverse") not in list(Universe):
            raise UserError("only the vanilla, local and scheduler universes are supported.")
        if new.ad.get("IsSpooled") is True and new.ad["JobUniverse"] != Universe.VANILLA:
            raise UserError("only vanilla jobs can be spooled.")
        if other := self._queue.exclusive.get((caller.user, key := new.ad.string("ExclusiveKey"))):
            raise UserError(
                f"{key} is already running, as job {other.id}.0.",
                f"Wait for it, or remove it with `pyrm {other.id}`.",
            )
        for ad in (new.ad, *(each.shared for each in new.templates), *filter(len, new.procs)):
            check_size(ad)
            if ad.get("JobStatus") not in (None, IDLE, HELD):
                raise UserError("a new job must be idle or held.", "Remove the line that sets JobStatus.")
            if ad.string("Owner", account) != account:
                raise UserError(f"{account} cannot submit as {ad.string('Owner')}.", "Do not set Owner.")
            if ad.get("JobUniverse") not in (None, new.ad["JobUniverse"]):
                raise UserError("the jobs of one cluster must share a universe.", "Submit them separately.")

    def _build(self, new: NewCluster, request: Submit, caller: Caller) -> Cluster:
        now = int(self._queue.now.wall)
        # Copied, because the request is handled again if this step has to be rolled back.
        shared = ClassAd({**_FIRST_VALUES, **new.ad.own()})
        shared.update(
            {
                "MyType": "Job",
                "TargetType": "Machine",
                "ClusterId": new.id,
                "Owner": caller.account,
                "User": caller.user,
                "QDate": now,
                "EnteredCurrentStatus": now,
                "JobStatus": IDLE.value,
                "TotalSubmitProcs": _size(new),
            }
        )
        # An expression here could mean one thing now and another later.
        is_spooled = shared.pop("IsSpooled") is True
        if is_spooled:
            shared["IsSpooled"] = True
        if key := new.ad.string("ExclusiveKey"):
            shared["ExclusiveKey"] = key
        else:
            shared.pop("ExclusiveKey")
        shared["JobUniverse"] = new.ad.integer("JobUniverse")
        if request.is_cleanup:
            shared["IsCleanup"] = True
        for name in _LOSABLE:
            shared.pop(name)
        shared = self._sharing.compact(shared)
        cluster = Cluster(new.id, shared, request.key, request.parent)
        for proc, given in zip(_free_procs(new.templates), new.procs, strict=False):
            job_id = JobId(new.id, proc)
            own = {name: value for name, value in given.items() if name.lower() not in PROTECTED}
            ad = ClassAd(own | ids_of(job_id, self._queue.identity.name, now), shared)
            cluster.jobs[proc] = job = Job(job_id, cluster, ad, _first_status(given, new))
            _hold_if_due(job)
        cluster.spans = [self._build_span(template, cluster, new) for template in new.templates]
        return cluster

    def _build_span(self, template: Template, cluster: Cluster, new: NewCluster) -> JobRange:
        barred = PROTECTED.union(map(str.lower, _LOSABLE))
        shared = ClassAd(
            {name: value for name, value in template.shared.items() if name.lower() not in barred}
        )
        safe = template.replace(shared=shared, fixed=sorted(barred.union(template.fixed)))
        factory = JobFactory(
            safe, cluster.ad, self._queue.identity.name, self._queue.settings.submit_requirements
        )
        first, status = JobId(new.id, template.first), _first_status(template.shared, new)
        span = JobRange(
            first,
            cluster,
            ClassAd({}, factory.ad),
            status,
            stop=template.first + template.count,
            factory=factory,
        )
        _hold_if_due(span)
        return span

    def _announce(self, cluster: Cluster) -> None:
        for job in cluster.members():
            self._queue.subject = job
            self._logs.record_submit(job)
        self._queue.log(
            "submitted", cluster.jobs[0], jobs=cluster.ad["TotalSubmitProcs"], owner=cluster.ad["Owner"]
        )


def _size(new: NewCluster) -> int:
    return len(new.procs) + sum(max(template.count, 0) for template in new.templates)


def _free_procs(templates: list[Template]) -> Iterator[int]:
    proc = 0
    for template in templates:
        yield from range(proc, template.first)
        proc = template.first + template.count
    yield from itertools.count(proc)


def _first_status(given: ClassAd, new: NewCluster) -> JobStatus:
    return JobStatus(given.integer("JobStatus", new.ad.integer("JobStatus", IDLE)))


def _hold_if_due(job: Job) -> None:
    if job.is_spooled:
        job.ad.update({"JobStatusOnRelease": job.status.value, **_SPOOLING})
        job.status = HELD
    elif job.status is HELD:
        job.ad.update(SUBMITTED_ON_HOLD)
        job.count_hold(HoldCode.SUBMITTED_ON_HOLD)


def _check_templates(new: NewCluster) -> None:
    is_special = any(name in new.ad for name in ("IsSpooled", "ExclusiveKey", "CleansUpOnRemoval"))
    if new.templates and is_special:
        raise UserError("spooled jobs and managers cannot come from a template.")
    free, size = 1, _size(new)
    for template in new.templates:
        if not free <= template.first < template.first + template.count <= size:
            raise UserError(f"the templates of cluster {new.id} overlap or leave a gap.")
        free = template.first + template.count


def _stored_key(caller: Caller, request: Submit) -> str:
    return f"{caller.user} {request.key}"


def check_size(ad: ClassAd) -> None:
    """A job must fit into a frame, with room to grow."""
    size = wire_size(ad)
    if size > MAX_AD_BYTES:
        raise UserError(
            f"a job's attributes take {size >> 20} MiB, and the limit is {MAX_AD_BYTES >> 20} MiB.",
            "Pass large data in files.",
        )
