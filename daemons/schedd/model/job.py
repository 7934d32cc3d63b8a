"""A job, its cluster and its current run, and the one table of a job's transitions."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import attrs

from pybatchd.common.classad import ClassAd, Expr, unparse
from pybatchd.common.job.clauses import clauses_of
from pybatchd.common.job.codes import HoldCode, JobStatus, Universe
from pybatchd.common.job.ids import JobId
from pybatchd.common.protocol.frames import pack
from pybatchd.common.protocol.messages.runs import StopCause

if TYPE_CHECKING:
    from pybatchd.daemons.schedd.model.job_ranges import JobRange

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
HOLD_ATTRIBUTES = ("HoldReason", "HoldReasonCode", "HoldReasonSubCode")
_HOLD_NAMES = {code.value: code.name.title().replace("_", "") for code in HoldCode if code}


class InvalidTransitionError(Exception):
    """Our own mistake, never the user's."""


@attrs.define
class StopOrder:
    cause: StopCause
    grace_s: float
    reason: str


@attrs.define
class LaterEvent:
    """An event that follows the eviction of a run that is still being stopped."""

    number: int
    details: ClassAd


@attrs.define
class Run:
    """A run that may have processes. It is stored, so a field may be added only with a default."""

    name: str
    # A startd's name, or our own starter's in brackets.
    executor: str
    ticket: str = attrs.field(repr=False)
    lease_s: float
    # The slot's resources, for events.
    resources: dict[str, int]
    limits: dict[str, float]
    # The attributes whose `$$()` this slot filled in.
    filled_in: ClassAd | None
    has_started: bool = False
    # When its program started, on its host's clock.
    started_at: float = 0.0
    input_bytes: int = 0
    freezes: int = 0
    checkpoints: int = 0
    # How much of this run is in CommittedTime already.
    committed_s: int = 0
    # None until a user suspends or continues the job.
    is_frozen_by_user: bool | None = None
    stop: StopOrder | None = None
    later_events: list[LaterEvent] = attrs.Factory(list)
    # The slot where it waits behind another run. Empty once it is known to have begun.
    waits_on: str = ""


class CountKey(NamedTuple):
    """What the census has counted a job as."""

    # None for the machinery of a DAG.
    owner: str | None
    status: int
    batch: str
    size: int


@attrs.define(eq=False)
class Cluster:
    id: int
    ad: ClassAd
    key: str
    parent: int | None
    jobs: dict[int, Job] = attrs.Factory(dict)
    # The jobs that are not made yet, in order.
    spans: list[JobRange] = attrs.Factory(list)

    @property
    def last_proc(self) -> int:
        return max(max(self.jobs, default=0), self.spans[-1].stop - 1 if self.spans else 0)

    def members(self) -> Iterator[Job]:
        return chain(self.jobs.values(), self.spans)

    def find(self, proc: int) -> Job | None:
        """The job, or the span that it is in."""
        job = self.jobs.get(proc)
        if job or not self.spans:
            return job
        index = self.span_index(proc)
        return self.spans[index] if index < len(self.spans) and self.spans[index].id.proc <= proc else None

    def span_index(self, proc: int) -> int:
        """Of the first span that has this proc or later ones."""
        return bisect_right(self.spans, proc, key=lambda span: span.stop)


@attrs.define(eq=False)
class Job:
    """Its ad holds only what differs from its cluster's.

    A held, removed or idle job still has a run until the executor reports that run's end.
    """

    id: JobId
    cluster: Cluster
    ad: ClassAd
    status: JobStatus
    # Counts the changes of status and the runs.
    version: int = 0
    run: Run | None = None
    tally: CountKey | None = None

    @property
    def size(self) -> int:
        """How many jobs this stands for."""
        return 1

    @property
    def universe(self) -> Universe:
        return Universe(self.cluster.ad.integer("JobUniverse"))

    @property
    def user(self) -> str:
        return self.cluster.ad.string("User")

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
    def has_completed(self) -> bool:
        """Also if it was then removed, as a job with leave_in_queue must be."""
        return self.status is COMPLETED or self.ad.get("LastJobStatus") == COMPLETED

    @property
    def owes_cleanup(self) -> bool:
        """A removed DAG manager runs until it has written its rescue file and run its final node."""
        return self.status is REMOVED and self.ad.get("CleansUpOnRemoval") is True

    def ad_as_run(self) -> ClassAd:
        """A copy of the ad as the current run sees it."""
        ad = self.ad.copy()
        if self.run and self.run.filled_in:
            ad.update(self.run.filled_in)
        return ad

    def change_status(self, status: JobStatus, now: float) -> None:
        if status not in TRANSITIONS[self.status]:
            raise InvalidTransitionError(f"job {self.id} cannot go from {self.status.name} to {status.name}")
        for name in HOLD_ATTRIBUTES if self.status is HELD else ():
            if (value := self.ad.pop(name)) is not None:
                self.ad[f"Last{name}"] = value
        self.ad["LastJobStatus"] = self.status.value
        self.ad["JobStatus"] = status.value
        self.ad["EnteredCurrentStatus"] = int(now)
        self.status = status
        self.version += 1

    def count_hold(self, code: int) -> None:
        self.add_to("NumHolds")
        earlier = self.ad.evaluate("NumHoldsByReason")
        counts = ClassAd(earlier.own() if isinstance(earlier, ClassAd) else {})
        reason = _HOLD_NAMES.get(code, "Unspecified")
        counts[reason] = min(counts.integer(reason), 2**62) + 1
        self.ad["NumHoldsByReason"] = Expr(unparse(counts))

    def add_to(self, counter: str, amount: float = 1) -> None:
        total = self.ad.get(counter)
        # Users may edit a counter into anything.
        self.ad[counter] = total + amount if isinstance(total, int | float) and abs(total) < 2**62 else amount


def require_also(ad: ClassAd, clause: str, marker: str) -> None:
    """Add the clause to the job's Requirements, unless they read its `marker` attribute already."""
    requirements = unparse(ad["Requirements"]) if "Requirements" in ad else "true"
    if marker.lower() not in requirements.lower():
        # Needless brackets would make `clauses_of` take the submit's clauses for the user's.
        is_bare = any(each.is_added for each in clauses_of(Expr(requirements)))
        ad["Requirements"] = Expr(f"{requirements if is_bare else f'({requirements})'} && {clause}")


def wire_size(ad: ClassAd) -> int:
    """How many bytes the ad takes on the wire."""
    return len(pack(ad))
