"""Reading and trimming the store's history."""

from __future__ import annotations

import heapq
import sqlite3
from collections.abc import Iterable, Iterator
from functools import lru_cache

from pybatchd.common.classad import ClassAd
from pybatchd.common.wire.frames import unpack
from pybatchd.common.wire.schema import to_ad
from pybatchd.daemons.schedd.storage.formats import UNREADABLE
from pybatchd.daemons.schedd.storage.templates import factory_for, load_factories

_ROWS_AT_ONCE = 500


class History:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._cluster_ad = lru_cache(maxsize=64)(self._read_cluster_ad)
        self._past_factories = lru_cache(maxsize=2)(
            lambda cluster: load_factories(db, self._cluster_ad(cluster))
        )

    def read(
        self, ids: list[tuple[int, int | None]], cursor: int | None, forwards: bool
    ) -> Iterator[tuple[int, ClassAd]]:
        for position in self._positions(ids, cursor, forwards):
            query = "SELECT cluster, proc, ad FROM history WHERE position = ?"
            yield position, self._ad(*self._db.execute(query, (position,)).fetchone())

    def trim(self, max_jobs: int) -> None:
        low, high = self._first_and_last()
        if high - low < max_jobs:
            return
        last = (high - max_jobs,)
        clusters = self._db.execute(
            "SELECT DISTINCT cluster FROM history WHERE position <= ?", last
        ).fetchall()
        self._db.execute("DELETE FROM history WHERE position <= ?", last)
        self._db.executemany(
            "DELETE FROM clusters WHERE id = :id AND NOT EXISTS (SELECT 1 FROM history WHERE cluster = :id)"
            " AND NOT EXISTS (SELECT 1 FROM jobs WHERE cluster = :id)"
            " AND NOT EXISTS (SELECT 1 FROM spans WHERE cluster = :id)",
            ({"id": cluster} for (cluster,) in clusters),
        )
        self._db.executemany(
            "DELETE FROM templates WHERE cluster = :id"
            " AND NOT EXISTS (SELECT 1 FROM clusters WHERE id = :id)",
            ({"id": cluster} for (cluster,) in clusters),
        )

    def _ad(self, cluster: int, proc: int, blob: bytes) -> ClassAd:
        try:
            own = to_ad(unpack(blob)).own()
            if "ProcId" in own:
                return ClassAd(own, self._cluster_ad(cluster))
            return factory_for(proc, self._past_factories(cluster)).make(proc, own)[0]
        except UNREADABLE:
            return ClassAd({"ClusterId": cluster, "ProcId": proc, "DamagedRecord": repr(blob)})

    def _positions(
        self, ids: list[tuple[int, int | None]], cursor: int | None, forwards: bool
    ) -> Iterable[int]:
        # History loses only its oldest rows, so positions have no gaps.
        low, high = self._first_and_last()
        if cursor is not None:
            low, high = (max(low, cursor + 1), high) if forwards else (low, min(high, cursor - 1))
        if not ids:
            return range(low, high + 1) if forwards else range(high, low - 1, -1)
        whole = {cluster for cluster, proc in ids if proc is None}
        query = "SELECT position FROM history INDEXED BY history_by_id WHERE cluster = ? AND proc = ?"
        rows = (self._db.execute(query, each) for each in ids if each[0] not in whole)
        single = {position for row in rows for (position,) in row if low <= position <= high}
        clusters = (self._positions_of(cluster, low, high, forwards) for cluster in whole)
        return heapq.merge(sorted(single, reverse=not forwards), *clusters, reverse=not forwards)

    def _positions_of(self, cluster: int, low: int, high: int, forwards: bool) -> Iterator[int]:
        query = (
            "SELECT position FROM history INDEXED BY history_by_cluster"
            " WHERE cluster = ? AND position BETWEEN ? AND ?"
            f" ORDER BY position {'' if forwards else 'DESC'} LIMIT ?"
        )
        while rows := self._db.execute(query, (cluster, low, high, _ROWS_AT_ONCE)).fetchall():
            yield from (position for (position,) in rows)
            low, high = (rows[-1][0] + 1, high) if forwards else (low, rows[-1][0] - 1)

    def _first_and_last(self) -> tuple[int, int]:
        query = "SELECT (SELECT min(position) FROM history), (SELECT max(position) FROM history)"
        low, high = self._db.execute(query).fetchone()
        return low or 1, high or 0

    def _read_cluster_ad(self, cluster: int) -> ClassAd:
        (blob,) = self._db.execute("SELECT ad FROM clusters WHERE id = ?", (cluster,)).fetchone()
        return to_ad(unpack(blob))
