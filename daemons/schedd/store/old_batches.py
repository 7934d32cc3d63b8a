"""Builds batch records and usage from the jobs in a store of an earlier format."""

from __future__ import annotations

import heapq
import sqlite3
from contextlib import suppress
from itertools import islice

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.outcome import JobState, state_of
from pybatchd.common.job.resources import STANDARD_RESOURCES
from pybatchd.common.protocol.frames import pack, unpack
from pybatchd.common.protocol.records import to_ad
from pybatchd.daemons.schedd.model import SLICE
from pybatchd.daemons.schedd.model.batch_records import BatchChanges
from pybatchd.daemons.schedd.model.batches import Batches
from pybatchd.daemons.schedd.model.usage import HourlyUsage, charge
from pybatchd.daemons.schedd.store.batches import BatchTables
from pybatchd.daemons.schedd.store.formats import UNREADABLE
from pybatchd.daemons.schedd.store.usage import write_usage


def build_batches(db: sqlite3.Connection) -> None:
    """Replay the submits and the ends of clusters in order, so that a name used twice gives two batches."""
    tables, usage = BatchTables(db), HourlyUsage()
    endings: list[tuple[float, int]] = []

    def end_until(moment: float) -> None:
        while endings and endings[0][0] < moment:
            _count_past_jobs(db, tables, usage, *heapq.heappop(endings))

    still_queued = []
    for cluster, parent in db.execute("SELECT id, parent FROM clusters ORDER BY id").fetchall():
        # The jobs of a cluster with a damaged record are set aside, and belong to no batch.
        if (ad := _cluster_ad(db, cluster)).integer("ClusterId") != cluster:
            continue
        end_until(ad.number("QDate"))
        changes = BatchChanges()
        ad["BatchNumber"] = batch = Batches(tables, changes).add_cluster(ad, parent, [])
        tables.write(changes)
        db.execute("UPDATE clusters SET ad = ? WHERE id = ?", (pack(ad), cluster))
        if batch != cluster:
            db.execute("UPDATE history SET batch = ? WHERE cluster = ?", (batch, cluster))
        query = "SELECT ad FROM history WHERE cluster = ? ORDER BY position DESC LIMIT 1"
        ended_at = _ad(db.execute(query, (cluster,)).fetchone(), ad).number("EnteredCurrentStatus")
        if _queued(db, cluster):
            still_queued.append((ended_at, cluster))
        else:
            heapq.heappush(endings, (ended_at, cluster))
    end_until(float("inf"))
    for ended_at, cluster in still_queued:
        _count_past_jobs(db, tables, usage, ended_at, cluster)
    write_usage(db, usage)


def _count_past_jobs(
    db: sqlite3.Connection, tables: BatchTables, usage: HourlyUsage, ended_at: float, cluster: int
) -> None:
    """Count the jobs that have left the queue. The schedd counts the ended ones in it when it starts."""
    shared, changes = _cluster_ad(db, cluster), BatchChanges()
    batches, failed = Batches(tables, changes), []
    rows = db.execute("SELECT ad, proc, position FROM history WHERE cluster = ? ORDER BY proc", (cluster,))
    while some := list(islice(rows, SLICE)):
        ended = []
        for row in some:
            if (ad := _ad(row, shared)).stored:
                ended.append((range(row[1], row[1] + 1), ad))
                failed += [row[2:]] * (state_of(ad) is JobState.FAILED)
                _charge_past_runs(usage, ad)
        batches.count_ended(cluster, ended, ended_at)
    for row in db.execute("SELECT ad FROM jobs WHERE cluster = ?", (cluster,)):
        _charge_past_runs(usage, _ad(row, shared))
    batches.count_missing_as_unknown(cluster, _queued(db, cluster), ended_at)
    tables.write(changes)
    db.executemany("UPDATE history SET failed = 1 WHERE position = ?", failed)


def _charge_past_runs(usage: HourlyUsage, ad: ClassAd) -> None:
    """An ad has only the total time of its runs, so they are taken to have ended with its last change."""
    if wall_s := ad.number("RemoteWallClockTime"):
        resources = {name: ad.integer(f"{name}Provisioned") for name in (*STANDARD_RESOURCES, "GPUs")}
        end = ad.number("EnteredCurrentStatus")
        charge(usage, ad, resources, [(end - wall_s, end)])


def _queued(db: sqlite3.Connection, cluster: int) -> list[range]:
    query = (
        "SELECT proc, proc + 1 FROM jobs WHERE cluster = :id"
        " UNION SELECT first, stop FROM spans WHERE cluster = :id"
    )
    return [range(*row) for row in db.execute(query, {"id": cluster})]


def _cluster_ad(db: sqlite3.Connection, cluster: int) -> ClassAd:
    return _ad(db.execute("SELECT ad FROM clusters WHERE id = ?", (cluster,)).fetchone(), None)


def _ad(row: tuple[bytes, ...] | None, parent: ClassAd | None) -> ClassAd:
    """Return the ad in the row's first column. It has nothing of its own if it is missing or damaged."""
    ad = ClassAd()
    with suppress(*UNREADABLE):
        ad = to_ad(unpack(row[0])) if row else ad
    ad.parent = parent
    return ad
