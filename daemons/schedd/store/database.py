"""The queue and its history in SQLite. What `commit` returns from is on disk."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus, Universe
from pybatchd.common.job.ids import JobId
from pybatchd.common.protocol.frames import pack, unpack
from pybatchd.common.protocol.messages.queue import ChildJob, ClusterCounts
from pybatchd.common.protocol.records import to_ad, to_record
from pybatchd.daemons.schedd.model.ad_interning import Sharing
from pybatchd.daemons.schedd.model.job import Cluster, Job, Run
from pybatchd.daemons.schedd.model.job_ranges import JobRange, PendingEvent
from pybatchd.daemons.schedd.model.records import (
    BulkAction,
    Changes,
    LogChunk,
    Order,
    StoredQueue,
    Submission,
)
from pybatchd.daemons.schedd.store.formats import FORMAT_VERSION, MIGRATIONS, UNREADABLE
from pybatchd.daemons.schedd.store.history import History
from pybatchd.daemons.schedd.store.templates import factory_for, load_factories

# A command retries a submit for seconds. Keys of a managing job's submits last as long as that job.
_KEY_LIFETIME_S = 86400
# So many outlive that, since a clock that is set forward makes the newest look old.
_KEYS_ALWAYS_KEPT = 1000


class CommitError(Exception):
    """Nothing was written, as on a full disk."""


class Store:
    """Use it from one thread at a time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._sharing = Sharing()
        try:
            self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            self._prepare()
        except sqlite3.Error as error:
            raise self._unusable(error) from None
        self._history = History(self._db)

    def close(self) -> None:
        self._db.close()

    def load(self) -> StoredQueue:
        try:
            identity, next_cluster, next_serial = self._db.execute("SELECT * FROM queue").fetchone()
            damaged: dict[JobId, str] = {}
            clusters = self._with_spans(self._load_clusters(damaged), damaged)
            rows = self._db.execute("SELECT record FROM log_chunks ORDER BY serial")
            chunks = [to_record(LogChunk, unpack(record)) for (record,) in rows]
            return StoredQueue(
                identity, next_cluster, next_serial, clusters, chunks, self._intents(), damaged
            )
        except (sqlite3.Error, *UNREADABLE) as error:
            raise self._unusable(error) from None

    def commit(self, changes: Changes, max_history_jobs: int) -> None:
        try:
            self._db.execute("BEGIN IMMEDIATE")
            self._write_submissions(changes)
            self._write_jobs(changes)
            self._write_work_in_hand(changes)
            self._write_spans(changes)
            if changes.departed or changes.retired:
                self._history.trim(max_history_jobs)
            self._db.execute("COMMIT")
        except sqlite3.OperationalError as error:
            self._history.forget_counts()
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")
            raise CommitError(f"{self._path}: {error}") from None
        except sqlite3.DatabaseError as error:
            raise self._unusable(error) from None

    def submission(self, key: str) -> Submission | None:
        row = self._db.execute("SELECT record FROM submissions WHERE key = ?", (pack(key),)).fetchone()
        return to_record(Submission, unpack(row[0])) if row else None

    def has_cluster(self, cluster: int) -> bool:
        query = "SELECT 1 FROM clusters WHERE id = ?"
        return cluster < 2**63 and self._db.execute(query, (cluster,)).fetchone() is not None

    def outcomes(self, parent: int) -> list[ChildJob]:
        rows = self._db.execute("SELECT record FROM outcomes WHERE parent = ?", (parent,))
        return [to_record(ChildJob, unpack(record)) for (record,) in rows]

    def unsuccessful(self, clusters: list[int]) -> list[ClusterCounts]:
        return self._history.unsuccessful(clusters)

    def history(
        self, ids: list[tuple[int, int | None]], cursor: int | None, forwards: bool
    ) -> Iterator[tuple[int, ClassAd]]:
        try:
            yield from self._history.read(ids, cursor, forwards)
        except sqlite3.Error as error:
            raise self._unusable(error) from None

    def _prepare(self) -> None:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise UserError(
                f"{self._path} has format {version}, and this pybatchd knows only up to {FORMAT_VERSION}.",
                "Install the newer pybatchd again. The file has not been changed.",
            )
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = FULL")
        if version < FORMAT_VERSION:
            self._db.executescript(
                f"BEGIN; {''.join(MIGRATIONS[version:])} PRAGMA user_version = {FORMAT_VERSION};"
            )
            if version == 0:
                self._db.execute("INSERT INTO queue VALUES (?, 1, 1)", (os.urandom(4).hex(),))
            self._db.execute("COMMIT")

    def _unusable(self, error: Exception) -> UserError:
        if isinstance(error, sqlite3.OperationalError):
            return UserError(f"{self._path} cannot be used: {error}.", "Check the disk's space and rights.")
        return UserError(
            f"the job queue {self._path} is damaged: {error}.",
            "Restore a `pymaster backup`, or move it and its -wal file away to start with an empty queue.",
        )

    def _load_clusters(self, damaged: dict[JobId, str]) -> list[Cluster]:
        clusters: list[Cluster] = []
        cluster_fault = ""
        for cluster_id, proc, status, version, ad, run in self._db.execute(
            "SELECT * FROM jobs ORDER BY 1, 2"
        ):
            if not clusters or clusters[-1].id != cluster_id:
                cluster, cluster_fault = self._load_cluster(cluster_id)
                clusters.append(cluster)
            job = Job(JobId(cluster_id, proc), cluster, ClassAd({"ProcId": proc}), JobStatus(status), version)
            try:
                job.ad = to_ad(unpack(ad))
                job.run = None if run is None else to_record(Run, unpack(run))
            except UNREADABLE as error:
                damaged[job.id] = f"its stored record cannot be read ({error})"
                job.ad["DamagedRecord"] = repr((ad, run))
            if cluster_fault:
                damaged[job.id] = cluster_fault
            job.ad.parent = cluster.ad
            cluster.jobs[proc] = job
        return clusters

    def _with_spans(self, loaded: list[Cluster], damaged: dict[JobId, str]) -> list[Cluster]:
        clusters = {cluster.id: cluster for cluster in loaded}
        rows = self._db.execute("SELECT * FROM spans ORDER BY 1, 2").fetchall()
        for cluster_id, its_rows in groupby(rows, key=lambda row: row[0]):
            stored, fault = self._load_cluster(cluster_id)
            cluster = clusters.setdefault(cluster_id, stored)
            factories = load_factories(self._db, cluster.ad)
            for _, stop, first, status, version, is_leaving, ad, owed in its_rows:
                span = JobRange(
                    JobId(cluster_id, first), cluster, ClassAd(), JobStatus(status), version,
                    stop=stop, factory=factory_for(first, factories), is_leaving=bool(is_leaving),
                )  # fmt: skip
                try:
                    span.ad = to_ad(unpack(ad))
                    span.owed = [to_record(PendingEvent, each) for each in unpack(owed)]
                except UNREADABLE as error:
                    damaged[span.id] = f"its stored record cannot be read ({error})"
                if fault:
                    damaged[span.id] = fault
                span.ad.parent = span.factory.ad
                cluster.spans.append(span)
        return sorted(clusters.values(), key=lambda cluster: cluster.id)

    def _load_cluster(self, cluster_id: int) -> tuple[Cluster, str]:
        row = self._db.execute("SELECT key, parent, ad FROM clusters WHERE id = ?", (cluster_id,)).fetchone()
        try:
            key, parent, ad = row
            return Cluster(cluster_id, self._sharing.compact(to_ad(unpack(ad))), unpack(key), parent), ""
        except UNREADABLE as error:
            bare = ClassAd({"ClusterId": cluster_id, "JobUniverse": Universe.VANILLA.value})
            return Cluster(
                cluster_id, bare, "", None
            ), f"its cluster's stored record cannot be read ({error})"

    def _intents(self) -> list[BulkAction]:
        rows = self._db.execute("SELECT * FROM intents JOIN intent_progress USING (serial) ORDER BY serial")
        return [
            BulkAction(
                serial,
                to_record(Order, unpack(order)),
                [_run_of_jobs(*each) for each in unpack(jobs)],
                applied,
            )
            for serial, order, jobs, applied in rows
        ]

    def _write_submissions(self, changes: Changes) -> None:
        if changes.next_cluster:
            self._db.execute("UPDATE queue SET next_cluster = ?", (changes.next_cluster,))
        for cluster in changes.clusters:
            row = (cluster.id, pack(cluster.key), cluster.parent, pack(cluster.ad))
            self._db.execute("INSERT INTO clusters VALUES (?, ?, ?, ?)", row)
            for factory in dict.fromkeys(span.factory for span in changes.spans if span.cluster is cluster):
                template = factory.template
                stored = (cluster.id, template.first, template.count, factory.schedd, pack(template))
                self._db.execute(
                    "INSERT INTO templates VALUES (?, ?, ?, ?, ?, ?)", (*stored, pack(factory.rules))
                )
        for key, submission in changes.submissions.items():
            answer = (pack(key), submission.parent, submission.at, pack(submission))
            self._db.execute("INSERT INTO submissions VALUES (?, ?, ?, ?)", answer)
            if submission.parent is None:
                self._db.execute(
                    "DELETE FROM submissions WHERE parent IS NULL AND at < min(?, "
                    "(SELECT at FROM submissions WHERE parent IS NULL ORDER BY at DESC LIMIT 1 OFFSET ?))",
                    (submission.at - _KEY_LIFETIME_S, _KEYS_ALWAYS_KEPT - 1),
                )

    def _write_jobs(self, changes: Changes) -> None:
        self._db.executemany(
            "REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?)",
            (
                (*job.id, job.status.value, job.version, pack(job.ad.own()), job.run and pack(job.run))
                for job in changes.jobs
            ),
        )
        for job in changes.departed:
            self._db.execute("DELETE FROM jobs WHERE cluster = ? AND proc = ?", job.id)
            self._history.add(job)
        for parent, child in changes.outcomes:
            row = (parent, child.cluster, child.proc, pack(child))
            self._db.execute("INSERT INTO outcomes VALUES (?, ?, ?, ?)", row)
        for cluster in changes.ended_clusters:
            self._db.execute("DELETE FROM outcomes WHERE parent = ?", (cluster,))
            self._db.execute("DELETE FROM submissions WHERE parent = ?", (cluster,))

    def _write_spans(self, changes: Changes) -> None:
        for span in changes.spans:
            key = (span.id.cluster, span.stop)
            if span.size:
                state = (
                    span.status.value,
                    span.version,
                    span.is_leaving,
                    pack(span.ad.own()),
                    pack(span.owed),
                )
                self._db.execute(
                    "REPLACE INTO spans VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (*key, span.id.proc, *state)
                )
            else:
                self._db.execute("DELETE FROM spans WHERE cluster = ? AND stop = ?", key)
        for span, procs in changes.retired:
            self._history.add_unmade(span, procs)

    def _write_work_in_hand(self, changes: Changes) -> None:
        if changes.next_serial:
            self._db.execute("UPDATE queue SET next_serial = ?", (changes.next_serial,))
        for chunk in changes.new_chunks:
            self._db.execute("INSERT INTO log_chunks VALUES (?, ?)", (chunk.serial, pack(chunk)))
        for serial in changes.done_chunks:
            self._db.execute("DELETE FROM log_chunks WHERE serial = ?", (serial,))
        for intent in changes.new_intents:
            row = (intent.serial, pack(intent.order), pack([(*first, count) for first, count in intent.jobs]))
            self._db.execute("INSERT INTO intents VALUES (?, ?, ?)", row)
        for intent in changes.advanced_intents:
            if intent.applied < len(intent.jobs):
                self._db.execute(
                    "REPLACE INTO intent_progress VALUES (?, ?)", (intent.serial, intent.applied)
                )
            else:
                self._db.execute("DELETE FROM intents WHERE serial = ?", (intent.serial,))
                self._db.execute("DELETE FROM intent_progress WHERE serial = ?", (intent.serial,))


def _run_of_jobs(cluster: int, proc: int, count: int = 1) -> tuple[JobId, int]:
    """Format 1 had no counts."""
    return JobId(cluster, proc), count
