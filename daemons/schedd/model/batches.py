"""Which batch a cluster joins, and the one count of a batch's outcomes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import attrs

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.ids import JobId
from pybatchd.common.job.notification import NotifyWhen
from pybatchd.common.job.outcome import (
    JobState,
    describe_failure,
    is_dag_helper,
    is_dag_manager,
    is_service,
)
from pybatchd.common.pool.worker_names import is_same_person
from pybatchd.daemons.schedd.model.batch_measures import add_measures
from pybatchd.daemons.schedd.model.batch_records import (
    BLOCK,
    FIRST_CAUSE,
    QUEUED,
    RERUNNING,
    SUCCEEDED,
    UNKNOWN,
    Batch,
    BatchChanges,
    Cause,
    ClusterRecord,
    StoredBatches,
)
from pybatchd.daemons.schedd.model.job_ads import outcome_of

_MAX_CAUSES = 100
_MAX_RECENT = 2000
_MAX_CHARS = 200
_MAX_NAME_CHARS = 1000


def nodes_of(manager: ClassAd) -> dict[str, int]:
    """Return a DAG's counts of nodes. They are bounded, because the manager's owner can edit them."""
    names = ("Total", "Done", "Failed", "Futile")
    return {name.lower(): min(max(manager.integer(f"DAG_Nodes{name}"), 0), 2**62) for name in names}


@attrs.define
class RecentRecords:
    """Some unfinished records, which the next steps need not read again. The store deletes none of those."""

    batches: dict[int, Batch] = attrs.Factory(dict)
    clusters: dict[int, ClusterRecord] = attrs.Factory(dict)

    def update(self, changes: BatchChanges) -> None:
        for batch in changes.batches.values():
            self.batches[batch.id] = batch
            if batch.ended_at is not None:
                del self.batches[batch.id]
        for record in changes.clusters.values():
            self.clusters[record.id] = record
            if not record.unfinished:
                del self.clusters[record.id]
        for kept in (self.batches, self.clusters):
            if len(kept) > _MAX_RECENT:
                kept.clear()


@attrs.define
class Batches:
    """The batch records as this step sees them: its own changes first, and then the store."""

    _stored: StoredBatches
    _changes: BatchChanges
    _recent: RecentRecords = attrs.Factory(RecentRecords)

    def batch(self, batch: int) -> Batch | None:
        return (
            self._changes.batches.get(batch) or self._recent.batches.get(batch) or self._stored.batch(batch)
        )

    def cluster(self, cluster: int) -> ClusterRecord | None:
        record = self._changes.clusters.get(cluster) or self._recent.clusters.get(cluster)
        if record is None and (record := self._stored.cluster(cluster)) and record.unfinished:
            self._recent.clusters[cluster] = record
        return record

    def state_of(self, job: JobId) -> JobState | None:
        """Return how the job's row ended. It is None for an unknown row, and while a job of it is queued."""
        record = self.cluster(job.cluster)
        batch = self.batch(record.batch) if record and 0 <= job.proc < record.size else None
        return batch.state_of(self._cell(job)) if batch else None

    def add_cluster(self, ad: ClassAd, parent: int | None, jobs: Sequence[ClassAd]) -> int:
        """Put the cluster with this ad into a batch, and return the batch's id.

        A job with RerunOfCluster and RerunOfProc is the latest attempt at that row, if the row has ended.
        """
        cluster, size, user = ad.integer("ClusterId"), ad.integer("TotalSubmitProcs"), ad.string("User")
        manager = self.cluster(parent or ad.integer("DAGManJobId"))
        if manager and not is_same_person(manager.user, user):
            manager = None
        first = self.cluster(earlier.cluster) if jobs and (earlier := _rerun_of(jobs[0])) else None
        if first and (not is_same_person(first.user, user) or (manager and manager.batch != first.batch)):
            first = None
        relative = manager or first
        batch = (self.batch(relative.batch) if relative else None) or self._batch_for(ad)
        record = ClusterRecord(
            cluster,
            batch.id,
            user,
            size,
            first.first_cluster if first else cluster,
            not (first or is_dag_helper(ad)),
            unfinished=size,
        )
        self._changes.batches[batch.id], self._changes.clusters[cluster] = batch, record
        batch.clusters += 1
        batch.unfinished_jobs += size
        batch.rows += size * record.has_batch_rows
        batch.ended_at = None
        if is_dag_manager(ad) and not manager:
            batch.manager = cluster
        batch.notify = batch.notify or next(filter(None, map(_addressees, jobs)), "")
        if manager and (node := ad.string("DAGNodeName")):
            record.node = f"{manager.node}/{node}" if manager.node else node
            if record.has_batch_rows:
                self._replace_earlier_attempt(batch, record)
        for job in jobs if first else ():
            if row := _rerun_of(job):
                self._add_rerun(batch, JobId(cluster, job.integer("ProcId")), row)
        return batch.id

    def follow_edit(self, batch_id: int, before: ClassAd, after: ClassAd) -> None:
        """Apply an edit of a job's batch name or notification to its batch."""
        if (batch := self.batch(batch_id)) is None:
            return
        self._changes.batches[batch.id] = batch
        if (name := _name_of(after)) != _name_of(before) and "DAGManJobId" not in after:
            is_joined_by_name = batch.label == batch.name and not (batch.manager or batch.is_service)
            batch.name, batch.label = name, name if is_joined_by_name else batch.label
        if (addressees := _addressees(after)) != _addressees(before):
            batch.notify = addressees

    def count_ended(self, cluster: int, ended: list[tuple[range, ClassAd]], now: float) -> list[int]:
        """Count these jobs of one cluster, unless that was done before.

        Each ad stands for a range of procs. Return the clusters whose rows have thereby all ended.
        """
        record = self.cluster(cluster)
        if record is None or (batch := self.batch(record.batch)) is None:
            return []
        starts = {_start(procs.start) for procs, _ in ended}
        blocks = {start: self._block(JobId(cluster, start)) for start in starts}
        ended = [
            (procs, ad) for procs, ad in ended if blocks[_start(procs.start)][procs.start % BLOCK] == QUEUED
        ]
        if not ended:
            return []
        self._changes.batches[batch.id], self._changes.clusters[cluster] = batch, record
        self._changes.blocks.update({JobId(cluster, start): block for start, block in blocks.items()})
        changed = {cluster: record}
        for procs, cell in _merged((procs, _cell_for(batch, ad)) for procs, ad in ended):
            batch.unfinished_jobs -= len(procs)
            if record.first_cluster == cluster:
                self._set(batch, record, procs, cell)
            else:
                for proc in procs:
                    changed |= self._set_row(batch, self._attempts(JobId(cluster, proc)), cell)
        if cluster == batch.manager:
            batch.nodes = nodes_of(ended[0][1])
        elif record.has_batch_rows or not is_dag_helper(ended[0][1]):
            add_measures(batch, [ad for _, ad in ended])
        if not batch.unfinished_jobs:
            batch.ended_at, batch.has_told_of_holds = now, False
            self._changes.ended.append(batch)
        return [each.id for each in changed.values() if not each.unfinished]

    def count_missing_as_unknown(self, cluster: int, queued: list[range], now: float) -> None:
        """Count as unknown those of the cluster's jobs that were never counted, and are not queued."""
        if (record := self.cluster(cluster)) and (batch := self.batch(record.batch)):
            cells = bytearray(self._cells(record))
            for procs in queued:
                cells[procs.start : procs.stop] = bytes([RERUNNING]) * len(procs)
            for gap in re.finditer(bytes([QUEUED]) + b"+", cells):
                self._changes.batches[batch.id], self._changes.clusters[cluster] = batch, record
                self._set(batch, record, range(*gap.span()), UNKNOWN)
                batch.unfinished_jobs -= len(gap[0])
                batch.ended_at = None if batch.unfinished_jobs else now

    def validate(self, cluster: int, unfinished: list[range]) -> None:
        """Check the record of a queued cluster, given those of its jobs that have not ended."""
        if record := self.cluster(cluster):
            cells = self._cells(record)
            queued = {proc for proc, cell in enumerate(cells) if cell == QUEUED}
            assert queued == {proc for procs in unfinished for proc in procs}, f"{cluster} is miscounted"
            assert record.unfinished == len(queued) + cells.count(RERUNNING), f"{cluster} has wrong totals"
            batch = self.batch(record.batch)
            assert batch and not (queued and batch.ended_at), f"the batch of {cluster} ended too early"

    def _batch_for(self, ad: ClassAd) -> Batch:
        """Return the user's batch that JoinsBatch names, or an open one of the same label, or a new one."""
        cluster, user, name = ad.integer("ClusterId"), ad.string("User"), _name_of(ad)
        if "JoinsBatch" in ad and not is_dag_manager(ad):
            record = self.cluster(ad.integer("JoinsBatch"))
            if record and record.user == user and (named := self.batch(record.batch)) and not named.manager:
                return named
        label = (
            "" if is_dag_manager(ad) or is_service(ad) else ad.string("JobBatchId")[:_MAX_NAME_CHARS] or name
        )
        if label:
            known = self._changes.labels.get((user, label)) or self._stored.open_batch(user, label)
            if known and (batch := self.batch(known)) and batch.ended_at is None and batch.label == label:
                return batch
            self._changes.labels[user, label] = cluster
        return Batch(cluster, user, ad.string("Owner"), name, label, ad.number("QDate"), is_service(ad))

    def _replace_earlier_attempt(self, batch: Batch, record: ClusterRecord) -> None:
        key = (batch.id, record.node)
        cluster = self._changes.nodes.get(key) or self._stored.cluster_of_node(*key)
        self._changes.nodes[key] = record.id
        if cluster and (earlier := self.cluster(cluster)):
            for cell, rows in Counter(self._cells(earlier)).items():
                _count_in_batch(batch, cell, -rows)
            batch.rows -= earlier.size
            earlier.has_batch_rows = False
            self._changes.clusters[cluster] = earlier

    def _add_rerun(self, batch: Batch, job: JobId, row: JobId) -> None:
        record = self.cluster(row.cluster)
        if record and record.batch == batch.id and row.proc < record.size and self._cell(row) > RERUNNING:
            attempts = self._stored.attempts(row)
            self._set_row(batch, attempts, RERUNNING)
            self._changes.rows[job] = attempts[0]
            batch.reruns += job.cluster != batch.manager

    def _attempts(self, job: JobId) -> list[JobId]:
        row = self._changes.rows.get(job)
        return [*self._stored.attempts(row), job] if row else self._stored.attempts(job)

    def _set_row(self, batch: Batch, attempts: list[JobId], cell: int) -> dict[int, ClusterRecord]:
        changed = {}
        for job in attempts:
            if record := self.cluster(job.cluster):
                changed[record.id] = self._changes.clusters[record.id] = record
                self._set(batch, record, range(job.proc, job.proc + 1), cell)
        return changed

    def _set(self, batch: Batch, record: ClusterRecord, procs: range, cell: int) -> None:
        """Give new outcomes to jobs that all had the same, and correct every count."""
        before = QUEUED
        for start in range(_start(procs.start), procs.stop, BLOCK):
            first = JobId(record.id, start)
            block = self._changes.blocks[first] = self._block(first)
            low, high = max(procs.start - start, 0), min(procs.stop - start, BLOCK)
            before = block[low]
            block[low:high] = bytes([cell]) * (high - low)
        for each, change in ((before, -len(procs)), (cell, len(procs))):
            state = batch.state_of(each)
            record.unfinished += change * (each <= RERUNNING)
            record.unknown += change * (each == UNKNOWN)
            record.failed += change * (state is JobState.FAILED)
            record.removed += change * (state is JobState.REMOVED)
            if record.has_batch_rows:
                _count_in_batch(batch, each, change)
        if cell >= FIRST_CAUSE and (cause := batch.causes[cell - FIRST_CAUSE]).rows == len(procs):
            cause.example = [record.id, procs.start] if record.has_batch_rows else cause.example

    def _block(self, first: JobId) -> bytearray:
        return self._changes.blocks.get(first) or bytearray(self._stored.block(first))

    def _cell(self, job: JobId) -> int:
        return self._block(JobId(job.cluster, _start(job.proc)))[job.proc % BLOCK]

    def _cells(self, record: ClusterRecord) -> bytes:
        blocks = (self._block(JobId(record.id, start)) for start in range(0, record.size, BLOCK))
        return b"".join(blocks)[: record.size]


def _name_of(job: ClassAd) -> str:
    return job.string("JobBatchName")[:_MAX_NAME_CHARS]


def _addressees(job: ClassAd) -> str:
    """Return whom the job wants to be told of its batch's end, if anybody."""
    if job.get("JobNotification") != NotifyWhen.BATCH:
        return ""
    return job.string("NotifyUser") or job.string("Owner")


def _rerun_of(job: ClassAd) -> JobId | None:
    proc = job.integer("RerunOfProc", -1)
    return JobId(job.integer("RerunOfCluster"), proc) if proc >= 0 else None


def _start(proc: int) -> int:
    return proc - proc % BLOCK


def _merged(cells: Iterable[tuple[range, int]]) -> Iterator[tuple[range, int]]:
    """Join neighbouring procs with the same outcome, so that a bundle of short jobs is counted at once."""
    start = stop = last = 0
    for procs, cell in cells:
        if cell != last or procs.start != stop:
            if last:
                yield range(start, stop), last
            start, last = procs.start, cell
        stop = procs.stop
    yield range(start, stop), last


def _count_in_batch(batch: Batch, cell: int, change: int) -> None:
    if cell == SUCCEEDED:
        batch.succeeded += change
    elif cell == UNKNOWN:
        batch.unknown += change
    elif cell >= FIRST_CAUSE:
        batch.causes[cell - FIRST_CAUSE].rows += change


def _cell_for(batch: Batch, ad: ClassAd) -> int:
    """Return the cell for a job that has ended, and add its cause to the batch if that is new."""
    state = outcome_of(ad)
    if state is JobState.SUCCEEDED:
        return SUCCEEDED
    cause = describe_failure(ad) or ad.string("RemoveReason")[:_MAX_CHARS]
    for text in (cause, "other causes"):
        for cell, known in enumerate(batch.causes, FIRST_CAUSE):
            if known.state is state and known.text == text:
                return cell
        if len(batch.causes) < _MAX_CAUSES:
            break
    batch.causes.append(Cause(state, text))
    return batch.cells_in_use - 1
