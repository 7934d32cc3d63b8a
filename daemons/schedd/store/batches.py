"""The batch records in the store. The table `members` holds the records of clusters."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from typing import Any, TypeVar

from pybatchd.common.job.ids import JobId
from pybatchd.common.protocol.frames import pack, unpack
from pybatchd.common.protocol.messages.batches import FindBatches
from pybatchd.common.protocol.records import to_record
from pybatchd.daemons.schedd.model.batch_records import (
    BLOCK,
    FIRST_CAUSE,
    QUEUED,
    Batch,
    BatchChanges,
    ClusterRecord,
)
from pybatchd.daemons.schedd.store.formats import UNREADABLE

_Record = TypeVar("_Record")

# This many ended batches are kept, or as many as history keeps jobs if that is more.
_ALWAYS_KEPT = 100_000
# One page of a search looks at no more batches than this.
_SEARCHED_AT_ONCE = 100_000
# A stored block leaves out these cells at its end.
_QUEUED_CELL = bytes([QUEUED])
_NO_CAUSES = bytes(range(FIRST_CAUSE))
_LARGEST_ID = 2**63 - 1


class BatchTables:
    """Implements `StoredBatches`. A damaged record reads as missing, so it costs only its batch's counts."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def batch(self, batch: int) -> Batch | None:
        return _read(Batch, self._one("SELECT record FROM batches WHERE id = ?", batch))

    def cluster(self, cluster: int) -> ClusterRecord | None:
        if not 0 < cluster <= _LARGEST_ID:
            return None
        return _read(ClusterRecord, self._one("SELECT record FROM members WHERE cluster = ?", cluster))

    def block(self, first: JobId) -> bytes:
        cells: bytes = self._one("SELECT cells FROM blocks WHERE cluster = ? AND first = ?", *first) or b""
        return cells.ljust(BLOCK, _QUEUED_CELL)

    def open_batch(self, user: str, label: str) -> int:
        return int(self._one("SELECT max(id) FROM batches WHERE open_label = ?", pack([user, label])) or 0)

    def cluster_of_node(self, batch: int, node: str) -> int:
        query = "SELECT cluster FROM members INDEXED BY members_by_node WHERE batch = ? AND node = ?"
        return int(self._one(query, batch, pack(node)) or 0)

    def attempts(self, job: JobId) -> list[JobId]:
        query = "SELECT row_cluster, row_proc FROM reruns WHERE cluster = ? AND proc = ?"
        row = self._db.execute(query, job).fetchone() or job
        query = "SELECT cluster, proc FROM reruns WHERE row_cluster = ? AND row_proc = ? ORDER BY rowid"
        return [JobId(*each) for each in (row, *self._db.execute(query, row))]

    def clusters(self, batch: int, first_cluster: int) -> Iterator[ClusterRecord]:
        query = "SELECT record FROM members INDEXED BY members_by_batch WHERE batch = ? AND cluster >= ?"
        return _with_rows(self._db.execute(f"{query} ORDER BY cluster", (batch, first_cluster)))

    def blocks_with_causes(self, cluster: int, first_proc: int) -> Iterator[tuple[int, bytes]]:
        query = "SELECT first, cells FROM blocks INDEXED BY blocks_with_causes WHERE has_causes"
        return self._db.execute(
            f"{query} AND cluster = ? AND first > ? ORDER BY first", (cluster, first_proc - BLOCK)
        )

    def clusters_with_causes(self, batch: int) -> Iterator[ClusterRecord]:
        query = (
            "SELECT record FROM members INDEXED BY members_by_batch WHERE batch = ? AND EXISTS (SELECT 1"
            " FROM blocks INDEXED BY blocks_with_causes WHERE has_causes AND cluster = members.cluster)"
        )
        return _with_rows(self._db.execute(query, (batch,)))

    def first_with(self, batch: int, cell: int) -> JobId | None:
        for cluster in self.clusters_with_causes(batch):
            for first, cells in self.blocks_with_causes(cluster.id, 0):
                if cell in cells:
                    return JobId(cluster.id, first + cells.index(cell))
        return None

    def find(self, query: FindBatches, limit: int) -> tuple[list[Batch], int | None]:
        """Return one page of a search, and the cursor of the next page if there may be one."""
        order = "position" if query.has_ended else "id"
        (high,) = self._db.execute(f"SELECT ifnull(max({order}), 0) FROM batches").fetchone()
        high = high if query.cursor is None else min(high, max(query.cursor, 0))
        low = 0 if query.has_ended is False else max(high - _SEARCHED_AT_ONCE, 0)
        conditions = [
            f"{order} > :low AND {order} <= :high",
            "instr(name, :name)" * bool(query.name),
            "owner = :owner" * bool(query.owner),
            "ifnull(ended_at, :since) >= :since" * (query.since is not None),
            "submitted_at < :until" * (query.until is not None),
            "position IS NULL" * (query.has_ended is False),
            "is_dag" * query.only_dags,
        ]
        rows = self._db.execute(
            f"SELECT {order}, record FROM batches WHERE {' AND '.join(filter(None, conditions))}"
            f" ORDER BY {order} DESC LIMIT {limit + 1}",
            {"low": low, "high": high, "name": _searchable(query.name), "owner": pack(query.owner)}
            | {"since": query.since, "until": query.until},
        ).fetchall()
        batches = [batch for _, record in rows[:limit] if (batch := _read(Batch, record))]
        return batches, rows[limit][0] if len(rows) > limit else low or None

    def write(self, changes: BatchChanges) -> None:
        execute = self._db.execute
        for batch in changes.batches.values():
            self._write_batch(batch)
        for cluster in changes.clusters.values():
            node = pack(cluster.node) if cluster.node and cluster.has_batch_rows else None
            execute(
                "INSERT INTO members VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET record = excluded.record",
                (cluster.id, cluster.batch, node, pack(cluster)),
            )
            if cluster.node and not node:
                execute("UPDATE members SET node = NULL WHERE cluster = ? AND node NOT NULL", (cluster.id,))
        for first, block in changes.blocks.items():
            cells = block.rstrip(_QUEUED_CELL)
            has_causes = bool(cells.translate(None, _NO_CAUSES))
            execute("REPLACE INTO blocks VALUES (?, ?, ?, ?)", (*first, has_causes, cells))
        for job, origin in changes.rows.items():
            execute("INSERT INTO reruns VALUES (?, ?, ?, ?)", (*job, *origin))

    def trim(self, max_history_jobs: int, newly_ended: int) -> None:
        """Delete the batches that ended longest ago. It deletes a few more than have ended, to catch up."""
        execute = self._db.execute
        query = "SELECT id FROM batches WHERE position <= (SELECT max(position) FROM batches) - ? LIMIT ?"
        for batch in execute(query, (max(max_history_jobs, _ALWAYS_KEPT), newly_ended + 10)).fetchall():
            clusters = "SELECT cluster FROM members WHERE batch = ?"
            execute(f"DELETE FROM dag_nodes WHERE manager IN ({clusters})", batch)
            for table in ("blocks", "reruns", "members"):
                execute(f"DELETE FROM {table} WHERE cluster IN ({clusters})", batch)
            execute("DELETE FROM batches WHERE id = ?", batch)

    def _write_batch(self, batch: Batch) -> None:
        is_open = batch.ended_at is None
        label = pack([batch.user, batch.label]) if is_open and batch.label else None
        record, name = pack(batch), _searchable(batch.name)
        # Most changes are only of counts, and then no index is written.
        query = (
            "UPDATE batches SET record = ? WHERE id = ? AND name = ? AND ended_at IS ? AND open_label IS ?"
        )
        if not self._db.execute(query, (record, batch.id, name, batch.ended_at, label)).rowcount:
            position = "NULL" if is_open else "(SELECT ifnull(max(position), 0) + 1 FROM batches)"
            searched = pack(batch.owner), name, bool(batch.manager), batch.submitted_at, batch.ended_at, label
            query = f"REPLACE INTO batches VALUES (?, ?, ?, ?, ?, ?, ?, {position}, ?)"
            self._db.execute(query, (batch.id, *searched, record))

    def _one(self, query: str, *values: object) -> Any:
        row = self._db.execute(query, values).fetchone()
        return row[0] if row else None


def _read(kind: type[_Record], record: bytes | None) -> _Record | None:
    try:
        return to_record(kind, unpack(record)) if record else None
    except UNREADABLE:
        return None


def _with_rows(rows: sqlite3.Cursor) -> Iterator[ClusterRecord]:
    return (each for (record,) in rows if (each := _read(ClusterRecord, record)) and each.has_batch_rows)


def _searchable(name: str) -> bytes:
    return name.casefold().encode(errors="replace")
