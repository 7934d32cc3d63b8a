"""A cluster, its jobs and job ranges, and the one table of the transitions of a job's status."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import attrs

from pybatchd.common.classad import ClassAd, referenced_closure
from pybatchd.common.classad.ad import HIDDEN
from pybatchd.common.job.codes import HoldCode, JobStatus, Universe
from pybatchd.common.job.ids import JobId
from pybatchd.common.job.nodes import NODE_ATTRIBUTES, node_differences
from pybatchd.daemons.schedd.model.job_ads import NODE_REQUIREMENTS, add_clause, read_only
from pybatchd.daemons.schedd.model.job_factory import ID_ATTRIBUTES, JobFactory
from pybatchd.daemons.schedd.model.run import Run

if TYPE_CHECKING:
    from pybatchd.daemons.schedd.model.job_ads import ReadOnlyAd

IDLE, RUNNING, SUSPENDED = JobStatus.IDLE, JobStatus.RUNNING, JobStatus.SUSPENDED
HELD, COMPLETED, REMOVED = JobStatus.HELD, JobStatus.COMPLETED, JobStatus.REMOVED

TRANSITIONS: dict[JobStatus, set[JobStatus]] = {
    IDLE: {RUNNING, HELD, REMOVED, COMPLETED},
    RUNNING: {IDLE, SUSPENDED, HELD, REMOVED, COMPLETED},
    SUSPENDED: {IDLE, RUNNING, HELD, REMOVED, COMPLETED},
    # A job may exit by itself before its hold reaches the starter.
    HELD: {IDLE, REMOVED, COMPLETED},
    COMPLETED: {REMOVED},
    REMOVED: set(),
}


class InvalidTransitionError(Exception):
    """The schedd tried a change of status that `TRANSITIONS` forbids, which is a bug."""


class CountKey(NamedTuple):
    """The entry under which `QueueCounts` has counted a job."""

    # It is None for a DAG's manager and scripts, which count for nobody.
    owner: str | None
    submitter: str
    status: int
    batch_name: str
    size: int


@attrs.define(eq=False)
class Cluster:
    """The queued jobs of one cluster id, and the ad that they share."""

    id: int
    ad: ClassAd
    # The key of the submit that queued it.
    key: str
    # The cluster id of its managing job, such as a DAG's.
    parent: int | None
    jobs: dict[int, Job] = attrs.Factory(dict)
    # The jobs that are not materialized yet, in the order of their procs.
    ranges: list[JobRange] = attrs.Factory(list)
    # Its User in the present UID_DOMAIN, which is what other hosts are told. Empty if that has not changed.
    renamed_user: str = ""
    # These two are read from the ad once, because the indexes ask for them with every change.
    user: str = attrs.field(init=False)
    batch: int = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self.user, self.batch = self.ad.string("User"), self.ad.integer("BatchNumber", self.id)

    @property
    def last_proc(self) -> int:
        return max(max(self.jobs, default=0), self.ranges[-1].stop - 1 if self.ranges else 0)

    def entries(self) -> Iterator[QueueEntry]:
        return chain(self.jobs.values(), self.ranges)

    def find(self, proc: int) -> QueueEntry | None:
        """Return the job, or the range that it is in."""
        job = self.jobs.get(proc)
        if job or not self.ranges:
            return job
        index = self.range_index(proc)
        return self.ranges[index] if index < len(self.ranges) and self.ranges[index].id.proc <= proc else None

    def range_index(self, proc: int) -> int:
        """Return the index of the first range that has this proc or later ones."""
        return bisect_right(self.ranges, proc, key=lambda job_range: job_range.stop)


@attrs.define(eq=False, on_setattr=attrs.setters.NO_OP)
class JobBase:
    """What a `Job` and a `JobRange` have in common. Change either only through the `Transaction`."""

    id: JobId
    cluster: Cluster
    # It holds only what differs from the cluster's ad, which is its parent.
    ad: ReadOnlyAd = attrs.field(converter=read_only)
    status: JobStatus
    # It grows with each change of status and each run, so readers can order what they hear of the job.
    version: int = 0
    count_key: CountKey | None = None

    @property
    def universe(self) -> Universe:
        return Universe(self.cluster.ad.integer("JobUniverse"))

    @property
    def user(self) -> str:
        return self.cluster.user

    @property
    def present_user(self) -> str:
        return self.cluster.renamed_user or self.user

    @property
    def submitter(self) -> str:
        """The name under which the job's usage is counted for fair share."""
        group = self.ad.string("AccountingGroup")
        return f"{group}@{self.present_user.rpartition('@')[2]}" if group else self.present_user

    @property
    def is_spooled(self) -> bool:
        return self.cluster.ad.get("IsSpooled") is True

    @property
    def awaits_its_inputs(self) -> bool:
        return self.status is HELD and self.ad.get("HoldReasonCode") == HoldCode.SPOOLING_INPUT

    @property
    def is_running(self) -> bool:
        return self.status in (RUNNING, SUSPENDED)

    @property
    def is_finished(self) -> bool:
        return self.status in (COMPLETED, REMOVED)

    @property
    def has_outcome(self) -> bool:
        """Whether it has finished, and no process of it is left or still to come."""
        return self.status in (COMPLETED, REMOVED) and self.run is None and not self.needs_cleanup  # type: ignore[attr-defined]

    @property
    def has_completed(self) -> bool:
        """Whether it completed, even if it was removed afterwards, as a job with leave_in_queue must be."""
        return self.status is COMPLETED or self.ad.get("LastJobStatus") == COMPLETED

    @property
    def needs_cleanup(self) -> bool:
        """Whether it is a removed DAG manager that must still write a rescue file and run its final node."""
        return self.status is REMOVED and self.ad.get("CleansUpOnRemoval") is True


@attrs.define(eq=False, on_setattr=attrs.setters.NO_OP)
class Job(JobBase):
    """One materialized job. Whatever its status, it keeps its run until that is known to have ended."""

    size: ClassVar[int] = 1
    run: Run | None = None

    def ad_as_run(self, name: str = "") -> ClassAd:
        """Return a copy of the ad as the current run sees it, or the node of it that has this run name."""
        run = self.run
        if run and run.nodes:
            node = run.node(name or run.name)
            ad = self.node_ad(node.number, run.ran_with)
            ad.update(node.filled_in or {})
            return ad
        ad = self.ad.copy()
        for overrides in (run.ran_with, run.filled_in) if run else ():
            ad.update(overrides or {})
        return ad

    def node_ad(self, number: int, before_edits: ClassAd | None = None) -> ClassAd:
        """Return the ad of one node of a parallel job. An attribute that was edited applies to all nodes."""
        ad = ClassAd(node_differences(self.cluster.ad)[number], self.cluster.ad)
        edits = ClassAd(self.ad.stored)
        for name, value in before_edits.items() if before_edits else ():
            edits[name] = value
            if self.cluster.ad.find(name.lower()) in (value, None):
                edits.pop(name)
        ad.update(edits)
        ad.update({"Node": number, NODE_ATTRIBUTES: HIDDEN})
        if NODE_REQUIREMENTS in ad:
            add_clause(ad, "Requirements", f"MY.{NODE_REQUIREMENTS}", NODE_REQUIREMENTS)
        return ad


@attrs.define
class PendingEvent:
    """A stored user log event of every job of a range. It is logged for the procs below `next_proc`."""

    number: int
    details: ClassAd
    when: float
    next_proc: int


@attrs.define(eq=False, kw_only=True, on_setattr=attrs.setters.NO_OP)
class JobRange(JobBase):
    """The jobs from its id up to proc `stop`, to which all the same things have happened.

    It is held, edited and removed as one job would be, but it never runs. Its own attributes are those that
    have changed since the submit. It shrinks only from the front.
    """

    run: ClassVar[None] = None
    stop: int
    factory: JobFactory
    # The oldest event comes first.
    pending_events: list[PendingEvent] = attrs.Factory(list)
    # Its jobs are being moved to history, a slice at a time.
    is_leaving: bool = False
    # No machine and no policy can tell its jobs apart. It is False until that is known.
    is_uniform: bool = False
    # It has max_materialize or max_idle.
    is_throttled: bool = False

    @property
    def size(self) -> int:
        return self.stop - self.id.proc

    @property
    def procs(self) -> range:
        return range(self.id.proc, self.stop)

    def differs_in(self, names: Iterable[str]) -> set[str]:
        """Return those of these attributes, and of the ones that they read, that vary among its jobs."""
        varying = referenced_closure(self.ad, {name.lower() for name in names}) & self.factory.varying
        return varying - {name.lower() for name in self.ad.stored}

    def needs_materializing_for(self, names: Iterable[str]) -> bool:
        """Whether an `outline` is not enough to evaluate these attributes."""
        return not self.differs_in(names) <= ID_ATTRIBUTES

    def outline(self, proc: int) -> ClassAd:
        """Return a cheap ad for one job. Of the attributes that vary, only its ids are right."""
        return ClassAd(self.factory.ids_of(proc), self.ad)

    def make(self, proc: int) -> tuple[Job, str]:
        """Return one of its jobs, and what is wrong with that job. This changes nothing in the queue."""
        ad, fault = self.factory.make(proc, self.ad.stored)
        return Job(JobId(self.id.cluster, proc), self.cluster, ad, self.status, self.version), fault

    def front(self, stop: int) -> JobRange:
        """Return a copy of the part of it before proc `stop`."""
        events = [attrs.evolve(event) for event in self.pending_events if event.next_proc < stop]
        return attrs.evolve(self, stop=stop, ad=self.ad.copy(), pending_events=events, count_key=None)


QueueEntry = Job | JobRange
