"""Describes a batch: its stored counts, together with the statuses of its jobs in the queue."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice

import attrs

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.ids import JobId
from pybatchd.common.job.outcome import JobState, is_dag_helper
from pybatchd.common.protocol.messages.batches import BatchInfo, BatchSummary, Distribution, FailureGroup
from pybatchd.daemons.schedd.model.batch_measures import enough_cpus, enough_memory_mb, was_held_for_memory
from pybatchd.daemons.schedd.model.batch_records import (
    BLOCK,
    FIRST_CAUSE,
    Batch,
    Cause,
    ClusterRecord,
    result_of,
)
from pybatchd.daemons.schedd.model.batches import nodes_of
from pybatchd.daemons.schedd.model.job import HELD, IDLE, RUNNING, SUSPENDED, Cluster, QueueEntry
from pybatchd.daemons.schedd.model.job_table import JobTable

_UNFINISHED = {
    IDLE: JobState.IDLE,
    RUNNING: JobState.RUNNING,
    SUSPENDED: JobState.SUSPENDED,
    HELD: JobState.HELD,
}
# Held jobs are grouped by looking at each, so beyond this many they are only counted.
_MAX_HELD_LOOKED_AT = 20_000
_MAX_CHARS = 300
_MAX_CLUSTERS = 10


@attrs.define
class BatchReports:
    """Reads the store as well as the table, so it must be used before a step has changed anything."""

    _table: JobTable
    # The results of `_queued_by_first_cluster`, since one query may name thousands of a batch's clusters.
    _queued: dict[int, dict[int, list[Cluster]]] = attrs.Factory(dict)

    def info(self, batch: Batch) -> BatchInfo:
        counts = Counter({JobState.SUCCEEDED.value: batch.succeeded, "unknown": batch.unknown})
        for cause in batch.causes:
            counts[cause.state.value] += cause.rows
        manager = self._table.archive.batches.cluster(batch.manager)
        clusters = self._table.clusters_of(batch.id)
        result = manager.result if manager else result_of(counts["failed"], counts["removed"])
        info = self._info(batch, clusters, counts, batch.rows, result if batch.ended_at is not None else None)
        if manager:
            queued = self._table.find(JobId(manager.id, 0))
            info.manager, info.nodes = manager.id, nodes_of(queued.ad) if queued else batch.nodes
            info.queued_clusters = [each.id for each in clusters if each.parent not in self._table.clusters]
        return info

    def cluster_info(self, batch: Batch, record: ClusterRecord) -> BatchInfo:
        """Describe one cluster as if it were a batch."""
        if record.id == batch.manager or (batch.manager and record.id == batch.id):
            return self.info(batch).replace(id=record.id)
        counts = Counter(failed=record.failed, removed=record.removed, unknown=record.unknown)
        counts["succeeded"] = record.size - record.unfinished - counts.total()
        clusters = [self._table.clusters[record.id]] if record.id in self._table.clusters else []
        if batch.reruns and record.unfinished:
            attempts = self._queued_by_first_cluster(batch.id).get(record.first_cluster, ())
            clusters += (each for each in attempts if each.id > record.id)
        return self._info(batch, clusters, counts, record.size, record.result, with_helpers=True).replace(
            id=record.id
        )

    def summary(self, batch: Batch, is_own: Callable[[ClassAd], bool]) -> BatchSummary:
        info, groups = self.info(batch), []
        for cell, cause in enumerate(batch.causes, FIRST_CAUSE):
            if cause.rows and (row := self._example(batch, cause, cell)):
                groups.append(_group(cause.state, cause.text, cause.rows, self.latest_ad(row), is_own))
        memory_mb = enough_memory_mb(batch.measures.get("memory_mb", Distribution()).most)
        ran_out = batch.ran_out_of_memory
        held: dict[tuple[int, int], FailureGroup] = {}
        for job in islice(self._held(batch), _MAX_HELD_LOOKED_AT):
            key = job.ad.integer("HoldReasonCode"), job.ad.integer("HoldReasonSubCode")
            if key not in held:
                held[key] = _group(JobState.HELD, job.ad.string("HoldReason"), 0, job.ad, is_own)
                held[key].example = str(job.id)
            held[key].jobs += job.size
            if was_held_for_memory(job.ad):
                ran_out = True
                # The job was stopped at its limit, and may need far more than it was seen to use.
                stopped_at = max(job.ad.integer("MemoryUsage"), job.ad.integer("RequestMemory"))
                memory_mb = max(memory_mb, min(2 * stopped_at, 2**62))
        groups = sorted([*groups, *held.values()], key=lambda group: -group.jobs)
        cpus = batch.measures.get("cpus")
        cores = enough_cpus(cpus.quantile(0.95)) if cpus else 0
        records = self._table.archive.batches.clusters_with_causes(batch.id)
        failed = islice((each.id for each in records if each.failed), 0 if batch.manager else _MAX_CLUSTERS)
        return BatchSummary(info, groups, batch.measures, memory_mb, cores, ran_out, list(failed))

    def latest_ad(self, row: JobId) -> ClassAd:
        """Return the ad of the latest job of this job's row."""
        return self._table.ad_of(self._table.archive.batches.attempts(row)[-1])

    def _queued_by_first_cluster(self, batch: int) -> dict[int, list[Cluster]]:
        """Return the batch's queued clusters, by the cluster whose rows they run."""
        if batch not in self._queued:
            found = self._queued[batch] = {}
            for cluster in self._table.clusters_of(batch):
                if record := self._table.archive.batches.cluster(cluster.id):
                    found.setdefault(record.first_cluster, []).append(cluster)
        return self._queued[batch]

    def _info(
        self,
        batch: Batch,
        clusters: list[Cluster],
        counts: Counter[str],
        rows: int,
        result: JobState | None,
        with_helpers: bool = False,
    ) -> BatchInfo:
        firsts: dict[int, Cluster] = {}
        queue_counts = self._table.current_counts()
        for cluster in clusters:
            is_row = with_helpers or not is_dag_helper(cluster.ad)
            for status, jobs in queue_counts.statuses_of(cluster).items():
                if status in _UNFINISHED and (is_row or status == HELD):
                    firsts.setdefault(status, cluster)
                    counts[_UNFINISHED[status].value] += jobs * is_row
        # What is left was removed, and its run is still being stopped.
        counts["removed"] += max(rows - counts.total(), 0)
        waits_as = HELD if HELD in firsts else IDLE if RUNNING not in firsts and IDLE in firsts else None
        waiting = (
            next(job for job in firsts[waits_as].entries() if job.status is waits_as) if waits_as else None
        )
        is_unknown = counts["unknown"] and not (counts["failed"] or counts["removed"] or batch.manager)
        return BatchInfo(
            batch.id,
            batch.name,
            batch.owner,
            batch.submitted_at,
            batch.ended_at,
            result="" if result is None else "unknown" if is_unknown else result.value,
            counts=dict(+counts),
            clusters=batch.clusters,
            reruns=batch.reruns,
            queued_clusters=[cluster.id for cluster in clusters],
            waiting_job=str(waiting.id) if waiting else "",
            has_held_job=HELD in firsts,
            manager=0,
            nodes={},
            is_service=batch.is_service,
        )

    def _example(self, batch: Batch, cause: Cause, cell: int) -> JobId | None:
        stored = self._table.archive.batches
        if cause.example and (record := stored.cluster(cause.example[0])) and record.has_batch_rows:
            row = JobId(*cause.example)
            if stored.block(JobId(row.cluster, row.proc - row.proc % BLOCK))[row.proc % BLOCK] == cell:
                return row
        return stored.first_with(batch.id, cell)

    def _held(self, batch: Batch) -> Iterator[QueueEntry]:
        counts = self._table.current_counts()
        for cluster in self._table.clusters_of(batch.id):
            if HELD in counts.statuses_of(cluster):
                yield from (job for job in cluster.entries() if job.status is HELD)


def _group(
    state: JobState, cause: str, jobs: int, ad: ClassAd, is_own: Callable[[ClassAd], bool]
) -> FailureGroup:
    lines = ad.string("StderrTail").strip().splitlines() if is_own(ad) else []
    example = str(JobId(ad.integer("ClusterId"), ad.integer("ProcId")))
    host = ad.string("LastRemoteHost").rpartition("@")[2]
    return FailureGroup(
        state.value, cause[:_MAX_CHARS], jobs, example, host, "".join(lines[-1:]).strip()[:_MAX_CHARS]
    )
