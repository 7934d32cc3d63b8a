"""The records that pass between the core and the store."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple, Protocol

import attrs

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.ids import JobId
from pybatchd.common.protocol.messages.dag_nodes import DagNodePage, QueryDagNodes, StoreDagNodes
from pybatchd.common.protocol.messages.queue import Action, ChildJob, QueuedCluster
from pybatchd.common.protocol.messages.shadow import Notify
from pybatchd.daemons.schedd.model.batch_records import BatchChanges, StoredBatches
from pybatchd.daemons.schedd.model.job import Cluster, Job, JobRange
from pybatchd.daemons.schedd.model.run import Bundle
from pybatchd.daemons.schedd.model.usage import HourlyUsage


@attrs.define
class Submission:
    """The answer to a submit, kept so that a repeat with the same key queues nothing."""

    clusters: list[QueuedCluster]
    parent: int | None
    at: float


@attrs.define
class LogChunk:
    """Events for one user log, stored until the shadow has written them."""

    serial: int
    # The name of the shadow that writes it.
    shadow: str
    path: str
    text: str
    at: float


@attrs.define
class Notification:
    """A message for one program, stored until a shadow has delivered it."""

    shadow: str
    message: Notify
    # The batch whose summary must still be written into the message, or 0.
    batch: int = 0


@attrs.define
class Order:
    """An action to take on a job, with its reason."""

    action: Action
    reason: str
    hold_code: int = 0
    hold_subcode: int = 0


@attrs.define
class BulkAction:
    """An order for many jobs. It is committed once, and then applied in slices."""

    serial: int
    order: Order
    # Each entry is a first job id, and how many consecutive jobs it stands for.
    jobs: list[tuple[JobId, int]]
    # How many of those entries are done.
    applied: int = 0


@attrs.define
class Changes:
    """All that one step has changed. The store writes it in one commit."""

    next_cluster: int | None = None
    next_serial: int | None = None
    clusters: list[Cluster] = attrs.Factory(list)
    submissions: dict[str, Submission] = attrs.Factory(dict)
    jobs: dict[Job, None] = attrs.Factory(dict)
    new_bundles: list[Bundle] = attrs.Factory(list)
    ended_bundles: list[str] = attrs.Factory(list)
    # These jobs have moved to history.
    departed: list[Job] = attrs.Factory(list)
    # The store deletes a range that has no jobs left.
    ranges: dict[JobRange, None] = attrs.Factory(dict)
    # These jobs have moved to history without being materialized.
    retired: list[tuple[JobRange, range]] = attrs.Factory(list)
    # The final state of each departed child, with its manager's cluster. It is kept while that is queued.
    outcomes: list[tuple[int, ChildJob]] = attrs.Factory(list)
    dag_nodes: list[StoreDagNodes] = attrs.Factory(list)
    ended_clusters: list[int] = attrs.Factory(list)
    new_chunks: list[LogChunk] = attrs.Factory(list)
    done_chunks: list[int] = attrs.Factory(list)
    new_bulk_actions: list[BulkAction] = attrs.Factory(list)
    advanced_bulk_actions: list[BulkAction] = attrs.Factory(list)
    batches: BatchChanges = attrs.Factory(BatchChanges)
    usage: HourlyUsage = attrs.Factory(dict)
    # By serial. None stands for one that is done with.
    notifications: dict[int, Notification | None] = attrs.Factory(dict)

    def __bool__(self) -> bool:
        return any(_fields_of_changes(self))


_fields_of_changes = attrgetter(*attrs.fields_dict(Changes))


@attrs.define
class StoredQueue:
    """All that a new core reads from the store."""

    # It is part of run names, and tells our runs from those of an earlier queue on this host.
    identity: str
    next_cluster: int
    next_serial: int
    clusters: list[Cluster]
    chunks: list[LogChunk]
    bulk_actions: list[BulkAction]
    # The jobs that must be set aside, each with the reason.
    damaged: dict[JobId, str]
    notifications: dict[int, Notification]
    archive: Archive


class HistoryQuery(NamedTuple):
    """Which past jobs to read, and in which order. With neither `ids` nor `batches`, it selects all."""

    # Each is a job, or with no proc a whole cluster.
    ids: Sequence[tuple[int, int | None]]
    # These count only if there are no `ids`.
    batches: Sequence[int] = ()
    only_failed: bool = False
    # The position after which to go on, or 0.
    cursor: int = 0
    forwards: bool = False


class Archive(Protocol):
    """The quick look-ups of what is committed but not kept in memory. The store implements it."""

    @property
    def batches(self) -> StoredBatches: ...

    def usage(self, hours: range, period: int) -> tuple[HourlyUsage, int]: ...

    def past_ad(self, job: JobId) -> ClassAd: ...

    def submission(self, key: str) -> Submission | None: ...

    def has_cluster(self, cluster: int) -> bool: ...

    def dag_nodes(self, query: QueryDagNodes) -> DagNodePage: ...

    def outcomes(self, parent: int) -> list[ChildJob]: ...

    def history(self, query: HistoryQuery) -> Iterator[tuple[int, ClassAd]]:
        """Yield past jobs with their positions."""
