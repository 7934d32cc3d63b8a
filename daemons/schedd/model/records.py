"""What passes between the core and the store."""

from __future__ import annotations

from collections.abc import Iterator
from operator import attrgetter
from typing import Protocol

import attrs

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.ids import JobId
from pybatchd.common.protocol.messages.queue import Action, ChildJob, ClusterCounts, QueuedCluster
from pybatchd.daemons.schedd.model.job import Cluster, Job
from pybatchd.daemons.schedd.model.job_ranges import JobRange


@attrs.define
class Submission:
    """What a key was answered with."""

    clusters: list[QueuedCluster]
    parent: int | None
    at: float


@attrs.define
class LogChunk:
    serial: int
    # The name of the shadow that writes it.
    shadow: str
    path: str
    text: str
    at: float


@attrs.define
class Order:
    """One thing to do to a job."""

    action: Action
    reason: str
    hold_code: int = 0
    hold_subcode: int = 0


@attrs.define
class BulkAction:
    """An order for many jobs. It is committed once, and then applied in slices."""

    serial: int
    order: Order
    # The first of each run of jobs, and how many it has.
    jobs: list[tuple[JobId, int]]
    applied: int = 0


@attrs.define
class Changes:
    """One transaction."""

    next_cluster: int | None = None
    next_serial: int | None = None
    clusters: list[Cluster] = attrs.Factory(list)
    submissions: dict[str, Submission] = attrs.Factory(dict)
    jobs: dict[Job, None] = attrs.Factory(dict)
    departed: list[Job] = attrs.Factory(list)
    # One that has no jobs left is deleted.
    spans: dict[JobRange, None] = attrs.Factory(dict)
    # Jobs that go to history without ever having been made.
    retired: list[tuple[JobRange, range]] = attrs.Factory(list)
    # The last facts about departed children, each with its parent, kept while that parent is queued.
    outcomes: list[tuple[int, ChildJob]] = attrs.Factory(list)
    ended_clusters: list[int] = attrs.Factory(list)
    new_chunks: list[LogChunk] = attrs.Factory(list)
    done_chunks: list[int] = attrs.Factory(list)
    new_intents: list[BulkAction] = attrs.Factory(list)
    advanced_intents: list[BulkAction] = attrs.Factory(list)

    def __bool__(self) -> bool:
        return any(_fields_of_changes(self))


_fields_of_changes = attrgetter(*attrs.fields_dict(Changes))


@attrs.define
class StoredQueue:
    """All that a schedd starts from."""

    # Tells this queue's runs from those of an earlier queue in the same place.
    identity: str
    next_cluster: int
    next_serial: int
    clusters: list[Cluster]
    chunks: list[LogChunk]
    intents: list[BulkAction]
    # Jobs that must be set aside, and why.
    damaged: dict[JobId, str]


class Archive(Protocol):
    """The quick look-ups of what is committed but not kept in memory."""

    def submission(self, key: str) -> Submission | None: ...

    def has_cluster(self, cluster: int) -> bool: ...

    def outcomes(self, parent: int) -> list[ChildJob]: ...

    def unsuccessful(self, clusters: list[int]) -> list[ClusterCounts]: ...

    def history(
        self, ids: list[tuple[int, int | None]], cursor: int | None, forwards: bool
    ) -> Iterator[tuple[int, ClassAd]]:
        """Ads with their positions, after `cursor`: of the given clusters and jobs, or of all."""
