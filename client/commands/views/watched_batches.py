"""pywatch_q's model of its batches and DAGs, built from the ads that it is given. It does no I/O."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.job.outcome import OUTCOME_ATTRIBUTES, JobState, is_counted, state_of
from pybatchd.jobs.batches import BatchKey, batch_key, is_dag_manager
from pybatchd.jobs.schedd_client import id_of

ATTRIBUTES = [
    *OUTCOME_ATTRIBUTES,
    *("Owner", "JobBatchName", "JobBatchId", "TotalSubmitProcs", "DAGManJobId"),
    *("DAG_NodesTotal", "DAG_NodesDone", "DAG_NodesFailed", "DAG_NodesFutile", "ExclusiveKey"),
]
_UNSEEN, _SUCCEEDED, _FAILED, _REMOVED = range(4)
_CODES = {JobState.SUCCEEDED: _SUCCEEDED, JobState.FAILED: _FAILED, JobState.REMOVED: _REMOVED}
_UNFINISHED = (JobStatus.RUNNING, JobStatus.IDLE, JobStatus.SUSPENDED, JobStatus.HELD)


class WatchedCluster:
    def __init__(self, ad: ClassAd) -> None:
        self.id = ad.integer("ClusterId")
        # An ad of one of its jobs. For a DAG's manager it is the latest, which has the node counts.
        self.ad = ad
        self.is_dag = is_dag_manager(ad)
        self.has_ended = False
        # By status, the number of its queued jobs, or of its nodes' jobs, and the id of the first.
        self.queued: Counter[int] = Counter()
        self.samples: dict[int, str] = {}
        self._outcomes = bytearray(ad.integer("TotalSubmitProcs", 1))

    @property
    def unseen(self) -> int:
        """How many of its jobs have no known outcome."""
        return self._outcomes.count(_UNSEEN)

    def record_outcome(self, ad: ClassAd) -> None:
        proc = ad.integer("ProcId")
        if state_of(ad).has_ended and proc < len(self._outcomes):
            self.ad = ad
            self._outcomes[proc] = _CODES[state_of(ad)]

    @property
    def has_failed(self) -> bool:
        """Whether a job failed or was removed.

        For a DAG only the manager counts, as a FINAL node may decide.
        """
        return _FAILED in self._outcomes or _REMOVED in self._outcomes

    def counts(self) -> Counter[str]:
        counts = Counter({status.name.lower(): self.queued[status] for status in _UNFINISHED})
        if self.is_dag:
            total, failed, futile, done = (
                self.ad.integer(f"DAG_Nodes{name}") for name in ("Total", "Failed", "Futile", "Done")
            )
            counts.update(total=total, done=done + failed + futile, failed=failed, skipped=futile)
        else:
            total = len(self._outcomes)
            failed, removed = self._outcomes.count(_FAILED), self._outcomes.count(_REMOVED)
            counts.update(total=total, done=total - counts.total(), failed=failed, removed=removed)
        counts["unknown"] = self.unseen if self.has_ended else 0
        return counts


class WatchedBatch:
    def __init__(self, title: str) -> None:
        self.title = title
        self.clusters: list[WatchedCluster] = []

    def counts(self) -> Counter[str]:
        return sum((cluster.counts() for cluster in self.clusters), Counter())

    @property
    def result(self) -> str:
        """ "succeeded", "failed", "ended" if some outcome is unknown, or "" while the batch runs."""
        if not all(cluster.has_ended for cluster in self.clusters):
            return ""
        if any(cluster.has_failed for cluster in self.clusters):
            return "failed"
        return "ended" if any(cluster.unseen for cluster in self.clusters) else "succeeded"

    def job_to_explain(self) -> str | None:
        """Return a held job, or else an idle one if none is running."""
        samples = {status: job for each in reversed(self.clusters) for status, job in each.samples.items()}
        idle = None if JobStatus.RUNNING in samples else samples.get(JobStatus.IDLE)
        return samples.get(JobStatus.HELD, idle)


class Watched:
    """All watched batches. A DAG is represented by its manager's cluster alone."""

    def __init__(self, ads: Iterable[ClassAd]) -> None:
        self.clusters: dict[int, WatchedCluster] = {}
        batches: dict[BatchKey, WatchedBatch] = {}
        seen: set[int] = set()
        for ad in sorted(ads, key=lambda ad: ad.integer("ClusterId")):
            cluster_id, name = ad.integer("ClusterId"), ad.string("JobBatchName")
            if cluster_id not in seen and ad.integer("DAGManJobId") not in seen:
                cluster = self.clusters[cluster_id] = WatchedCluster(ad)
                batch = batches.setdefault(batch_key(ad), WatchedBatch(name or f"ID: {cluster_id}"))
                batch.clusters.append(cluster)
            seen.add(cluster_id)
        self.batches = list(batches.values())

    @property
    def live(self) -> list[WatchedCluster]:
        return [cluster for cluster in self.clusters.values() if not cluster.has_ended]

    def see_queue(self, ads: Iterable[ClassAd]) -> None:
        """Update the counts from a summary of the queue, which must be in order of id."""
        counted_in = self.clusters.copy()
        for cluster in self.clusters.values():
            cluster.queued, cluster.samples = Counter(), {}
        for ad in ads:
            cluster_id, status = ad.integer("ClusterId"), ad.integer("JobStatus")
            if (found := counted_in.get(cluster_id) or counted_in.get(ad.integer("DAGManJobId"))) is None:
                continue
            counted_in[cluster_id] = found
            if cluster_id == found.id and found.is_dag:
                found.ad = ad
            if status == JobStatus.HELD or is_counted(ad) or (cluster_id == found.id and not found.is_dag):
                found.queued[status] += ad.integer("JobCount", 1)
                found.samples.setdefault(status, id_of(ad))

    def see_outcomes(self, ads: Iterable[ClassAd]) -> None:
        for ad in ads:
            if cluster := self.clusters.get(ad.integer("ClusterId")):
                cluster.record_outcome(ad)
