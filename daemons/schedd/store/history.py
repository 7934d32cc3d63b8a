"""Writing, reading and trimming the store's history.

Jobs that were removed before they ever started have a limit of their own, so that removing a large cluster
pushes out no result.
"""

from __future__ import annotations

import heapq
import sqlite3
from collections.abc import Iterable, Iterator
from functools import lru_cache

import attrs

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.ids import JobId
from pybatchd.common.job.outcome import JobState
from pybatchd.common.protocol.frames import pack, unpack
from pybatchd.common.protocol.records import to_ad
from pybatchd.daemons.schedd.model import Job, JobRange, QueueEntry
from pybatchd.daemons.schedd.model.job import Cluster
from pybatchd.daemons.schedd.model.job_ads import outcome_of
from pybatchd.daemons.schedd.model.records import HistoryQuery
from pybatchd.daemons.schedd.store.formats import UNREADABLE
from pybatchd.daemons.schedd.store.templates import factory_for, load_factories

_ROWS_AT_ONCE = 500


@attrs.define
class _Rows:
    """The count of history's rows that have one value of `never_ran`."""

    count: int
    # All such rows up to this position are deleted already.
    trimmed_through: int = 0


class History:
    """The jobs that have left the queue, numbered by position in the order in which they left."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        # The pair is indexed by `never_ran`. The rows are counted only once history may be full.
        self._rows: tuple[_Rows, _Rows] | None = None
        self._cluster_ad = lru_cache(maxsize=64)(self._read_cluster_ad)
        self._past_factories = lru_cache(maxsize=2)(
            lambda cluster: load_factories(db, self._cluster_ad(cluster))
        )

    def read(self, query: HistoryQuery) -> Iterator[tuple[int, ClassAd]]:
        for position in self._positions(query):
            row = self._db.execute("SELECT cluster, proc, ad FROM history WHERE position = ?", (position,))
            yield position, self._ad(*row.fetchone())

    def ad_of(self, job: JobId) -> ClassAd:
        """Return a past job's ad. If history has dropped it, return what is still known."""
        for table in ("history INDEXED BY history_by_id", "dropped_failures"):
            if row := self._db.execute(
                f"SELECT ad FROM {table} WHERE cluster = ? AND proc = ?", job
            ).fetchone():
                return self._ad(*job, row[0])
        query = "SELECT 1 FROM templates WHERE cluster = ? AND ? BETWEEN first AND first + count - 1"
        if self._db.execute(query, job).fetchone():
            return self._ad(*job, pack({}))
        return ClassAd({"ClusterId": job.cluster, "ProcId": job.proc, "IsDropped": True})

    def add(self, jobs: list[Job]) -> None:
        batches = {cluster: _batch_of(cluster) for cluster in {job.cluster for job in jobs}}
        rows = [
            (*job.id, pack(job.ad.stored), self._count_in(job, 1), batches[job.cluster], _has_failed(job))
            for job in jobs
        ]
        self._db.executemany("INSERT INTO history VALUES (NULL, ?, ?, ?, ?, ?, ?)", rows)

    def add_unmade(self, job_range: JobRange, procs: range) -> None:
        """Add jobs that were never materialized. Their ads are made from the template when they are read."""
        self._db.execute(
            "WITH RECURSIVE procs (proc) AS (VALUES (?) UNION ALL SELECT proc + 1 FROM procs WHERE proc < ?)"
            " INSERT INTO history SELECT NULL, ?, proc, ?, ?, ?, ? FROM procs",
            (
                procs[0],
                procs[-1],
                job_range.id.cluster,
                pack(job_range.ad.own()),
                self._count_in(job_range, len(procs)),
                _batch_of(job_range.cluster),
                _has_failed(job_range),
            ),
        )

    def forget_counts(self) -> None:
        """Drop the row counts, which a rollback has made wrong."""
        self._rows = None

    def trim(self, max_jobs: int) -> None:
        if self._rows is None:
            low, high = self._first_and_last()
            if high - low < max_jobs:
                return
            total, never_ran = self._db.execute(
                "SELECT (SELECT count(*) FROM history), (SELECT count(*) FROM history WHERE never_ran = 1)"
            ).fetchone()
            self._rows = _Rows(total - never_ran), _Rows(never_ran)
        for never_ran, rows in enumerate(self._rows):
            if rows.count > max_jobs:
                self._drop_oldest(rows, never_ran, rows.count - max_jobs)
        if not max_jobs:
            # The positions of an empty table start again at 1.
            self._rows = None

    def _count_in(self, job: QueueEntry, count: int) -> bool:
        """Count the jobs that are being added, and return their `never_ran`."""
        never_ran = not (job.has_completed or job.ad.integer("NumJobStarts"))
        if self._rows:
            self._rows[never_ran].count += count
        return never_ran

    def _drop_oldest(self, rows: _Rows, never_ran: int, count: int) -> None:
        """Delete the oldest rows, and the clusters and templates that nothing refers to any more."""
        oldest = f"FROM history WHERE never_ran = {never_ran} AND position > ?"
        query = f"SELECT position {oldest} ORDER BY position LIMIT 1 OFFSET ?"
        (last,) = self._db.execute(query, (rows.trimmed_through, count - 1)).fetchone()
        dropped, bounds = f"{oldest} AND position <= ?", (rows.trimmed_through, last)
        clusters = [
            {"id": each} for (each,) in self._db.execute(f"SELECT DISTINCT cluster {dropped}", bounds)
        ]
        self._db.execute(
            f"REPLACE INTO dropped_failures SELECT cluster, proc, ad {dropped} AND failed", bounds
        )
        self._db.execute(f"DELETE {dropped}", bounds)
        rows.count, rows.trimmed_through = rows.count - count, last
        self._db.executemany(
            "DELETE FROM clusters WHERE id = :id AND NOT EXISTS (SELECT 1 FROM history WHERE cluster = :id)"
            " AND NOT EXISTS (SELECT 1 FROM jobs WHERE cluster = :id)"
            " AND NOT EXISTS (SELECT 1 FROM spans WHERE cluster = :id)",
            clusters,
        )
        for table in ("templates", "dropped_failures"):
            self._db.executemany(
                f"DELETE FROM {table} WHERE cluster = :id"
                " AND NOT EXISTS (SELECT 1 FROM clusters WHERE id = :id)",
                clusters,
            )

    def _ad(self, cluster: int, proc: int, blob: bytes) -> ClassAd:
        try:
            own = to_ad(unpack(blob)).own()
            if "ProcId" in own:
                return ClassAd(own, self._cluster_ad(cluster))
            return factory_for(proc, self._past_factories(cluster)).make(proc, own)[0]
        except UNREADABLE:
            return ClassAd({"ClusterId": cluster, "ProcId": proc, "DamagedRecord": repr(blob)})

    def _positions(self, query: HistoryQuery) -> Iterable[int]:
        low, high = self._first_and_last()
        if query.cursor and query.forwards:
            low = max(low, query.cursor + 1)
        elif query.cursor:
            high = min(high, query.cursor - 1)
        failed = "failed" if query.only_failed else "true"
        of_cluster = (
            f"INDEXED BY history_{'failed_' * query.only_failed}by_cluster WHERE {failed} AND cluster"
        )
        whole = {cluster for cluster, proc in query.ids if proc is None}
        if query.ids:
            parts = [f"{of_cluster} = {cluster}" for cluster in whole]
        elif query.batches:
            of_batch = f"INDEXED BY history_by_batch WHERE {failed} AND batch"
            parts = [f"{among} = {batch}" for batch in set(query.batches) for among in (of_cluster, of_batch)]
        else:
            parts = [f"{'INDEXED BY history_failed' * query.only_failed} WHERE {failed}"]
        of_job = f"INDEXED BY history_by_id WHERE {failed} AND cluster = ? AND proc = ?"
        jobs = (each for each in query.ids if each[0] not in whole)
        rows = (self._db.execute(f"SELECT position FROM history {of_job}", job) for job in jobs)
        single = {position for row in rows for (position,) in row if low <= position <= high}
        others = (self._positions_of(part, low, high, query.forwards) for part in parts)
        return heapq.merge(sorted(single, reverse=not query.forwards), *others, reverse=not query.forwards)

    def _positions_of(self, among: str, low: int, high: int, forwards: bool) -> Iterator[int]:
        query = (
            f"SELECT position FROM history {among} AND position BETWEEN ? AND ?"
            f" ORDER BY position {'' if forwards else 'DESC'} LIMIT ?"
        )
        while rows := self._db.execute(query, (low, high, _ROWS_AT_ONCE)).fetchall():
            yield from (position for (position,) in rows)
            low, high = (rows[-1][0] + 1, high) if forwards else (low, rows[-1][0] - 1)

    def _first_and_last(self) -> tuple[int, int]:
        query = "SELECT (SELECT min(position) FROM history), (SELECT max(position) FROM history)"
        low, high = self._db.execute(query).fetchone()
        return low or 1, high or 0

    def _read_cluster_ad(self, cluster: int) -> ClassAd:
        (blob,) = self._db.execute("SELECT ad FROM clusters WHERE id = ?", (cluster,)).fetchone()
        return to_ad(unpack(blob))


def _batch_of(cluster: Cluster) -> int | None:
    return None if cluster.batch == cluster.id else cluster.batch


def _has_failed(job: QueueEntry) -> bool:
    return outcome_of(job.ad) is JobState.FAILED
