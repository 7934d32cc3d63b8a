"""The queue and its history in SQLite. When `commit` returns, the changes are on disk."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import groupby
from pathlib import Path

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus, Universe
from pybatchd.common.job.ids import JobId
from pybatchd.common.job.run_state import RunState
from pybatchd.common.protocol.frames import pack, unpack
from pybatchd.common.protocol.messages.dag_nodes import DagNodePage, QueryDagNodes
from pybatchd.common.protocol.messages.queue import ChildJob
from pybatchd.common.protocol.records import to_ad, to_record
from pybatchd.daemons.schedd.model import Job, JobRange, QueueEntry
from pybatchd.daemons.schedd.model.interning import AdInterner
from pybatchd.daemons.schedd.model.job import Cluster, PendingEvent
from pybatchd.daemons.schedd.model.records import (
    BulkAction,
    Changes,
    HistoryQuery,
    LogChunk,
    Notification,
    Order,
    StoredQueue,
    Submission,
)
from pybatchd.daemons.schedd.model.run import Bundle, Run
from pybatchd.daemons.schedd.model.usage import HourlyUsage
from pybatchd.daemons.schedd.store.batches import BatchTables
from pybatchd.daemons.schedd.store.dag_nodes import read_dag_nodes, write_dag_nodes
from pybatchd.daemons.schedd.store.formats import (
    FORMAT_VERSION,
    MIGRATIONS,
    SCHEMA,
    UNREADABLE,
    bundle_old_runs,
)
from pybatchd.daemons.schedd.store.history import History
from pybatchd.daemons.schedd.store.old_batches import build_batches
from pybatchd.daemons.schedd.store.templates import factory_for, load_factories
from pybatchd.daemons.schedd.store.usage import read_usage, write_usage

# A submit's key is kept this long. Those of a managing job's submits last as long as that job.
_KEY_LIFETIME_S = 86400
# This many keys are kept whatever their age, because a clock that is set forward makes all look old.
_KEYS_ALWAYS_KEPT = 1000


class CommitError(Exception):
    """A commit failed and wrote nothing, for example because the disk is full."""


class Store:
    """One queue's database. Use it from one thread at a time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._interner = AdInterner()
        try:
            self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            self._prepare()
        except sqlite3.Error as error:
            raise self._unusable(error) from None
        self._history = History(self._db)
        self.batches = BatchTables(self._db)

    def close(self) -> None:
        self._db.close()

    def load(self) -> StoredQueue:
        try:
            identity, next_cluster, next_serial = self._db.execute("SELECT * FROM queue").fetchone()
            damaged: dict[JobId, str] = {}
            clusters = self._with_ranges(self._load_clusters(damaged), damaged)
            rows = self._db.execute("SELECT record FROM log_chunks ORDER BY serial")
            chunks = [to_record(LogChunk, unpack(record)) for (record,) in rows]
            return StoredQueue(
                identity,
                next_cluster,
                next_serial,
                clusters,
                chunks,
                self._load_bulk_actions(),
                damaged,
                self._load_notifications(),
                self,
            )
        except (sqlite3.Error, *UNREADABLE) as error:
            raise self._unusable(error) from None

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Let the look-ups inside share one lock, which each would otherwise take and release."""
        self._db.execute("BEGIN")
        try:
            yield
        finally:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")

    def commit(self, changes: Changes, max_history_jobs: int) -> None:
        try:
            self._db.execute("BEGIN IMMEDIATE")
            self._write_submissions(changes)
            self._write_jobs(changes)
            self._write_pending_work(changes)
            self._write_ranges(changes)
            write_dag_nodes(self._db, changes.dag_nodes)
            self._write_batches(changes, max_history_jobs)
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

    def dag_nodes(self, query: QueryDagNodes) -> DagNodePage:
        return read_dag_nodes(self._db, query)

    def outcomes(self, parent: int) -> list[ChildJob]:
        rows = self._db.execute("SELECT record FROM outcomes WHERE parent = ?", (parent,))
        return [to_record(ChildJob, unpack(record)) for (record,) in rows]

    def usage(self, hours: range, period: int) -> tuple[HourlyUsage, int]:
        return read_usage(self._db, hours, period)

    def past_ad(self, job: JobId) -> ClassAd:
        return self._history.ad_of(job)

    def history(self, query: HistoryQuery) -> Iterator[tuple[int, ClassAd]]:
        try:
            yield from self._history.read(query)
        except sqlite3.Error as error:
            raise self._unusable(error) from None

    def validate(self, entries: list[QueueEntry]) -> None:
        """Check that the store holds exactly these jobs. This finds a change that bypassed `edit`."""
        rows = {row[:2]: row for row in self._db.execute("SELECT * FROM jobs")}
        rows |= {(row[0], row[2]): row for row in self._db.execute("SELECT * FROM spans")}
        assert rows.keys() == {job.id for job in entries}, "the store and the table hold different jobs"
        for job in entries:
            row = rows[job.id]
            if isinstance(job, JobRange):
                assert row == _range_row(job), f"the range at {job.id} differs from its stored row"
            elif row != (expected := _job_row(job)):
                # A migrated run may spell the same fields differently.
                run = row[-1] and _read_run(row[-1], self._read_bundle)
                assert (*row[:-1], run) == (*expected[:-1], job.run), (
                    f"job {job.id} differs from its stored row"
                )
        stored = {name for (name,) in self._db.execute("SELECT name FROM bundles")}
        assert stored >= {job.run.bundle.name for job in entries if job.run}, "a bundle is not stored"

    def _prepare(self) -> None:
        """Create the tables, or migrate them to today's format, in one transaction."""
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version not in (0, *MIGRATIONS, FORMAT_VERSION):
            known = f"only up to {FORMAT_VERSION}" if version > FORMAT_VERSION else "no such format"
            raise UserError(
                f"{self._path} has format {version}, and this pybatchd knows {known}.",
                "Install the pybatchd that wrote it again. The file has not been changed.",
            )
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = FULL")
        if version < FORMAT_VERSION:
            script = (
                "".join(map(MIGRATIONS.__getitem__, range(version, FORMAT_VERSION))) if version else SCHEMA
            )
            self._db.executescript(f"BEGIN; {script} PRAGMA user_version = {FORMAT_VERSION};")
            if version == 2:
                bundle_old_runs(self._db)
            build_batches(self._db)
            self._db.execute("COMMIT")

    def _unusable(self, error: Exception) -> UserError:
        if isinstance(error, sqlite3.OperationalError):
            return UserError(f"{self._path} cannot be used: {error}.", "Check the disk's space and rights.")
        return UserError(
            f"the job queue {self._path} is damaged: {error}.",
            "Restore a `pymaster backup`, or move it and its -wal file away to start with an empty queue.",
        )

    def _load_clusters(self, damaged: dict[JobId, str]) -> list[Cluster]:
        """Return the clusters that have materialized jobs. Unreadable jobs are added to `damaged`."""
        clusters: list[Cluster] = []
        cluster_fault = ""
        read_bundle = cache(self._read_bundle)
        rows = self._db.execute("SELECT * FROM jobs ORDER BY 1, 2")
        for cluster_id, proc, status, version, stored_ad, stored_run in rows:
            if not clusters or clusters[-1].id != cluster_id:
                cluster, cluster_fault = self._load_cluster(cluster_id)
                clusters.append(cluster)
            job_id, ad, run = JobId(cluster_id, proc), ClassAd({"ProcId": proc}), None
            try:
                ad = to_ad(unpack(stored_ad))
                run = stored_run and _read_run(stored_run, read_bundle)
            except UNREADABLE as error:
                damaged[job_id] = f"its stored record cannot be read ({error})"
                ad["DamagedRecord"] = repr((stored_ad, stored_run))
            if cluster_fault:
                damaged[job_id] = cluster_fault
            ad.parent = cluster.ad
            cluster.jobs[proc] = Job(job_id, cluster, ad, JobStatus(status), version, run=run)
        return clusters

    def _read_bundle(self, name: str) -> Bundle:
        (record,) = self._db.execute("SELECT record FROM bundles WHERE name = ?", (name,)).fetchone()
        return to_record(Bundle, unpack(record))

    def _with_ranges(self, loaded: list[Cluster], damaged: dict[JobId, str]) -> list[Cluster]:
        """Add the stored job ranges to the clusters, and return all clusters in order."""
        clusters = {cluster.id: cluster for cluster in loaded}
        rows = self._db.execute("SELECT * FROM spans ORDER BY 1, 2").fetchall()
        for cluster_id, its_rows in groupby(rows, key=lambda row: row[0]):
            stored, fault = self._load_cluster(cluster_id)
            cluster = clusters.setdefault(cluster_id, stored)
            factories = load_factories(self._db, cluster.ad)
            for _, stop, first, status, version, is_leaving, stored_ad, stored_events in its_rows:
                job_id, factory = JobId(cluster_id, first), factory_for(first, factories)
                ad, events = ClassAd(), []
                try:
                    ad = to_ad(unpack(stored_ad))
                    events = [to_record(PendingEvent, each) for each in unpack(stored_events)]
                except UNREADABLE as error:
                    damaged[job_id] = f"its stored record cannot be read ({error})"
                if fault:
                    damaged[job_id] = fault
                ad.parent = factory.ad
                job_range = JobRange(
                    job_id, cluster, ad, JobStatus(status), version,
                    stop=stop, factory=factory, pending_events=events, is_leaving=bool(is_leaving),
                )  # fmt: skip
                cluster.ranges.append(job_range)
        return sorted(clusters.values(), key=lambda cluster: cluster.id)

    def _load_cluster(self, cluster_id: int) -> tuple[Cluster, str]:
        """Return the cluster without its jobs, and what is wrong with its record, if anything."""
        row = self._db.execute("SELECT key, parent, ad FROM clusters WHERE id = ?", (cluster_id,)).fetchone()
        try:
            key, parent, ad = row
            return Cluster(cluster_id, self._interner.intern(to_ad(unpack(ad))), unpack(key), parent), ""
        except UNREADABLE as error:
            bare = ClassAd({"ClusterId": cluster_id, "JobUniverse": Universe.VANILLA.value})
            fault = f"its cluster's stored record cannot be read ({error})"
            return Cluster(cluster_id, bare, "", None), fault

    def _load_notifications(self) -> dict[int, Notification]:
        found = {}
        for serial, record in self._db.execute("SELECT * FROM notifications ORDER BY serial"):
            # A damaged message is no reason to refuse the queue.
            with suppress(*UNREADABLE):
                found[serial] = to_record(Notification, unpack(record))
        return found

    def _load_bulk_actions(self) -> list[BulkAction]:
        found = []
        rows = self._db.execute("SELECT * FROM intents JOIN intent_progress USING (serial) ORDER BY serial")
        for serial, order, stored_jobs, applied in rows:
            jobs = [(JobId(cluster, proc), count) for cluster, proc, count in unpack(stored_jobs)]
            found.append(BulkAction(serial, to_record(Order, unpack(order)), jobs, applied))
        return found

    def _write_submissions(self, changes: Changes) -> None:
        if changes.next_cluster:
            self._db.execute("UPDATE queue SET next_cluster = ?", (changes.next_cluster,))
        for cluster in changes.clusters:
            row = (cluster.id, pack(cluster.key), cluster.parent, pack(cluster.ad))
            self._db.execute("INSERT INTO clusters VALUES (?, ?, ?, ?)", row)
        new = set(changes.clusters)
        factories = {each.factory: each.cluster.id for each in changes.ranges if each.cluster in new}
        for factory, cluster_id in factories.items():
            template, rules = factory.template, pack(factory.rules)
            stored = (cluster_id, template.first, template.count, factory.schedd, pack(template), rules)
            self._db.execute("INSERT INTO templates VALUES (?, ?, ?, ?, ?, ?)", stored)
        for key, submission in changes.submissions.items():
            answer = (pack(key), submission.parent, submission.at, pack(submission))
            self._db.execute("INSERT INTO submissions VALUES (?, ?, ?, ?)", answer)
            if submission.parent is None:
                # With the `+`, SQLite counts back through the keys only if one of them has expired.
                self._db.execute(
                    "DELETE FROM submissions WHERE parent IS NULL AND at < ? AND +at < "
                    "(SELECT at FROM submissions WHERE parent IS NULL ORDER BY at DESC LIMIT 1 OFFSET ?)",
                    (submission.at - _KEY_LIFETIME_S, _KEYS_ALWAYS_KEPT - 1),
                )

    def _write_jobs(self, changes: Changes) -> None:
        self._db.executemany("REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?)", map(_job_row, changes.jobs))
        if changes.departed:
            ids = [job.id for job in changes.departed]
            self._db.executemany("DELETE FROM jobs WHERE cluster = ? AND proc = ?", ids)
            self._history.add(changes.departed)
        for bundle in changes.new_bundles:
            self._db.execute("REPLACE INTO bundles VALUES (?, ?)", (bundle.name, pack(bundle)))
        for name in changes.ended_bundles:
            self._db.execute("DELETE FROM bundles WHERE name = ?", (name,))
        for parent, child in changes.outcomes:
            row = (parent, child.cluster, child.proc, pack(child))
            self._db.execute("INSERT INTO outcomes VALUES (?, ?, ?, ?)", row)
        for cluster in changes.ended_clusters:
            self._db.execute("DELETE FROM outcomes WHERE parent = ?", (cluster,))
            self._db.execute("DELETE FROM submissions WHERE parent = ?", (cluster,))

    def _write_batches(self, changes: Changes, max_history_jobs: int) -> None:
        self.batches.write(changes.batches)
        if changes.batches.ended:
            self.batches.trim(max_history_jobs, len(changes.batches.ended))
        if changes.usage:
            write_usage(self._db, changes.usage)

    def _write_ranges(self, changes: Changes) -> None:
        for job_range in changes.ranges:
            row = _range_row(job_range)
            if job_range.size:
                self._db.execute("REPLACE INTO spans VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
            else:
                self._db.execute("DELETE FROM spans WHERE cluster = ? AND stop = ?", row[:2])
        for job_range, procs in changes.retired:
            self._history.add_unmade(job_range, procs)

    def _write_pending_work(self, changes: Changes) -> None:
        if changes.next_serial:
            self._db.execute("UPDATE queue SET next_serial = ?", (changes.next_serial,))
        for chunk in changes.new_chunks:
            self._db.execute("INSERT INTO log_chunks VALUES (?, ?)", (chunk.serial, pack(chunk)))
        for serial in changes.done_chunks:
            self._db.execute("DELETE FROM log_chunks WHERE serial = ?", (serial,))
        for serial, notification in changes.notifications.items():
            if notification:
                self._db.execute("REPLACE INTO notifications VALUES (?, ?)", (serial, pack(notification)))
            else:
                self._db.execute("DELETE FROM notifications WHERE serial = ?", (serial,))
        for bulk in changes.new_bulk_actions:
            row = (bulk.serial, pack(bulk.order), pack([(*first, count) for first, count in bulk.jobs]))
            self._db.execute("INSERT INTO intents VALUES (?, ?, ?)", row)
        for bulk in changes.advanced_bulk_actions:
            if bulk.applied < len(bulk.jobs):
                self._db.execute("REPLACE INTO intent_progress VALUES (?, ?)", (bulk.serial, bulk.applied))
            else:
                self._db.execute("DELETE FROM intents WHERE serial = ?", (bulk.serial,))
                self._db.execute("DELETE FROM intent_progress WHERE serial = ?", (bulk.serial,))


def _job_row(job: Job) -> tuple[object, ...]:
    return *job.id, job.status.value, job.version, pack(job.ad.stored), job.run and _pack_run(job.run)


def _range_row(job_range: JobRange) -> tuple[object, ...]:
    procs = (job_range.id.cluster, job_range.stop, job_range.id.proc)
    state = (job_range.status.value, job_range.version, job_range.is_leaving)
    return *procs, *state, pack(job_range.ad.stored), pack(job_range.pending_events)


def _pack_run(run: Run) -> bytes:
    fields: dict[str, object] = {"name": run.name, "state": run.state}
    if run.state is not RunState.ASSIGNED or run.filled_in or run.ran_with:
        fields = attrs.asdict(run, recurse=False)
    fields["bundle"] = run.bundle.name
    return pack(fields)


def _read_run(stored: bytes, read_bundle: Callable[[str], Bundle]) -> Run:
    fields = dict(unpack(stored))
    bundle = read_bundle(fields.get("bundle", ""))
    run = to_record(Run, fields | {"bundle": attrs.asdict(bundle)})
    run.bundle = bundle
    return run
