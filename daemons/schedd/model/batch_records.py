"""The stored records of a batch. A new field needs a default."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Protocol

import attrs

from pybatchd.common.job.ids import JobId
from pybatchd.common.job.outcome import JobState
from pybatchd.common.protocol.messages.batches import Distribution, FindBatches

# Each job has a cell of one byte, with the latest outcome of its row. The cells are stored in blocks.
BLOCK = 900
# A cell from FIRST_CAUSE on stands for one of its batch's causes.
# UNKNOWN is for a job that history had dropped before the store had batches.
QUEUED, RERUNNING, UNKNOWN, SUCCEEDED, FIRST_CAUSE = range(5)


@attrs.define
class Cause:
    """One way in which rows of a batch failed or were removed."""

    state: JobState
    text: str
    rows: int = 0
    # The first row to which it happened. That row may have been rerun since.
    example: list[int] = attrs.Factory(list)


@attrs.define
class Batch:
    """The clusters that count as one: a cluster, a user's clusters of one name, or a DAG."""

    id: int
    user: str
    owner: str
    name: str
    # Until the batch ends, a cluster with the same label joins it. It is empty if none can.
    label: str
    submitted_at: float
    is_service: bool = False
    # The cluster of a DAG's latest manager, and the counts of nodes with which a manager last ended.
    manager: int = 0
    nodes: dict[str, int] = attrs.Factory(dict)
    clusters: int = 0
    reruns: int = 0
    # Its jobs that have not ended, including managers, scripts and reruns.
    unfinished_jobs: int = 0
    ended_at: float | None = None
    rows: int = 0
    succeeded: int = 0
    unknown: int = 0
    causes: list[Cause] = attrs.Factory(list)
    measures: dict[str, Distribution] = attrs.Factory(dict)
    ran_out_of_memory: bool = False
    # The NotifyUser of a job with `notification = Batch`, or its owner.
    notify: str = ""
    # That user has been told that only held jobs are left.
    has_told_of_holds: bool = False

    @property
    def cells_in_use(self) -> int:
        return FIRST_CAUSE + len(self.causes)

    def state_of(self, cell: int) -> JobState | None:
        if cell >= FIRST_CAUSE:
            return self.causes[cell - FIRST_CAUSE].state
        return JobState.SUCCEEDED if cell == SUCCEEDED else None


@attrs.define
class ClusterRecord:
    """One cluster of a batch, with its rows counted by their latest outcomes."""

    id: int
    batch: int
    user: str
    size: int
    # The cluster whose rows it runs again, or else its own id.
    first_cluster: int
    # False for a rerun, a DAG's manager or script, and an attempt at a node that a later one has replaced.
    has_batch_rows: bool
    # Its DAG node, after the names of the sub-DAGs that contain it.
    node: str = ""
    unfinished: int = 0
    failed: int = 0
    removed: int = 0
    unknown: int = 0

    @property
    def result(self) -> JobState | None:
        return None if self.unfinished else result_of(self.failed, self.removed + self.unknown)


def result_of(failed: int, removed: int) -> JobState:
    return JobState.FAILED if failed else JobState.REMOVED if removed else JobState.SUCCEEDED


@attrs.define
class BatchChanges:
    """The records that one step has changed."""

    batches: dict[int, Batch] = attrs.Factory(dict)
    clusters: dict[int, ClusterRecord] = attrs.Factory(dict)
    # Each block is known by its first job.
    blocks: dict[JobId, bytearray] = attrs.Factory(dict)
    # The row that each new rerun belongs to, by the rerun's id.
    rows: dict[JobId, JobId] = attrs.Factory(dict)
    # The open batch of each user and label, and the latest cluster of each batch and node.
    labels: dict[tuple[str, str], int] = attrs.Factory(dict)
    nodes: dict[tuple[int, str], int] = attrs.Factory(dict)
    ended: list[Batch] = attrs.Factory(list)

    def __bool__(self) -> bool:
        return bool(self.batches)


class StoredBatches(Protocol):
    """The committed records. Each call returns new objects."""

    def batch(self, batch: int) -> Batch | None: ...

    def cluster(self, cluster: int) -> ClusterRecord | None: ...

    def block(self, first: JobId) -> bytes: ...

    def open_batch(self, user: str, label: str) -> int:
        """Return the batch that the user's clusters with this label join, or 0."""

    def cluster_of_node(self, batch: int, node: str) -> int:
        """Return the cluster of the latest attempt at this node, or 0."""

    def attempts(self, job: JobId) -> list[JobId]:
        """Return all jobs of this job's row, the oldest first."""

    def clusters(self, batch: int, first_cluster: int) -> Iterable[ClusterRecord]:
        """Yield the clusters that have the batch's rows, from this one on."""

    def blocks_with_causes(self, cluster: int, first_proc: int) -> Iterable[tuple[int, bytes]]:
        """Yield the first proc and the cells of each block that has a failed or removed row."""

    def find(self, query: FindBatches, limit: int) -> tuple[list[Batch], int | None]: ...

    def clusters_with_causes(self, batch: int) -> Iterable[ClusterRecord]:
        """Yield the clusters that have failed or removed rows of the batch."""

    def first_with(self, batch: int, cell: int) -> JobId | None:
        """Return the batch's first row with this cause."""
