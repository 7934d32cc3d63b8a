"""The clusters and jobs in memory, and the ways to look them up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.ids import JobId
from pybatchd.common.pool.worker_names import in_domain
from pybatchd.daemons.schedd.model.indexes import Index
from pybatchd.daemons.schedd.model.job import Cluster, JobRange, QueueEntry
from pybatchd.daemons.schedd.model.job_counts import QueueCounts
from pybatchd.daemons.schedd.model.records import StoredQueue


class JobTable:
    """Every queued job and range of jobs. Only the `Transaction` adds, changes or removes one."""

    def __init__(self, stored: StoredQueue) -> None:
        self.archive = stored.archive
        self.clusters: dict[int, Cluster] = {}
        # The clusters of each batch, apart from the one whose id the batch has.
        self._later_clusters = Index[int, Cluster]()
        self.jobs_by_user: Counter[str] = Counter()
        self.counts = QueueCounts()
        # The clusters that each managing job has submitted, by the manager's cluster id.
        self.children = Index[int, Cluster]()
        # The clusters that have an ExclusiveKey, by User and key.
        self.exclusive: dict[tuple[str, str], Cluster] = {}
        # The clusters that may have a job whose host is out of contact, which a summary would hide.
        self.out_of_contact: set[int] = set()
        # The core will show these jobs to every index before the step ends.
        self.dirty: dict[QueueEntry, None] = {}
        # These jobs were damaged, or made an earlier core fail.
        self.set_aside = set(stored.damaged)
        # A stored bulk action will remove these jobs, so they must not start.
        self.pending_removal: set[QueueEntry] = set()
        for cluster in stored.clusters:
            self.add(cluster)
            self.dirty.update(dict.fromkeys(cluster.entries()))

    def __contains__(self, job: QueueEntry) -> bool:
        return job.size > 0 if isinstance(job, JobRange) else job.id.proc in job.cluster.jobs

    def __iter__(self) -> Iterator[QueueEntry]:
        """Yield the jobs, and the ranges that can be treated as one job."""
        for cluster in self.clusters.values():
            yield from cluster.jobs.values()
            if cluster.ranges:
                yield from (job_range for job_range in cluster.ranges if job_range.is_uniform)

    def find(self, job_id: JobId) -> QueueEntry | None:
        """Return the job, or the range that it is in."""
        cluster = self.clusters.get(job_id.cluster)
        return cluster.find(job_id.proc) if cluster else None

    def ad_of(self, job_id: JobId) -> ClassAd:
        """Return the whole ad of a queued or past job, even if it is not materialized."""
        job = self.find(job_id)
        if job is None:
            return self.archive.past_ad(job_id)
        return job.make(job_id.proc)[0].ad if isinstance(job, JobRange) else job.ad

    def clusters_of(self, batch: int) -> list[Cluster]:
        first = [self.clusters[batch]] if batch in self.clusters else []
        return [*first, *self._later_clusters.get(batch, ())]

    def descendants(self, parent: int) -> list[QueueEntry]:
        """Return all that a managing job has submitted, directly or through other managers."""
        found: list[QueueEntry] = []
        pending = [parent]
        while pending:
            for cluster in self.children.get(pending.pop(), ()):
                found += cluster.entries()
                pending.append(cluster.id)
        return found

    def current_counts(self) -> QueueCounts:
        """Return the counts, including the changes that this step has made so far."""
        for job in self.dirty:
            self.counts.recount(job, job in self)
        return self.counts

    def mark_dirty(self, job: QueueEntry) -> None:
        """Have the indexes look at an unchanged job again, for example because its wait has ended."""
        self.dirty[job] = None

    def follow_domain(self, domain: str) -> None:
        """Let the jobs that were submitted under another UID_DOMAIN be matched and run under this one."""
        for cluster in self.clusters.values():
            if (user := in_domain(cluster.user, domain)) != (cluster.renamed_user or cluster.user):
                cluster.renamed_user = user
                self.dirty.update(dict.fromkeys(cluster.entries()))

    def add(self, cluster: Cluster) -> None:
        self.clusters[cluster.id] = cluster
        if cluster.batch != cluster.id:
            self._later_clusters.add(cluster.batch, cluster)
        self.jobs_by_user[cluster.user] += sum(job.size for job in cluster.entries())
        if key := cluster.ad.string("ExclusiveKey"):
            self.exclusive[cluster.ad.string("Owner"), key] = cluster
        if cluster.parent is not None:
            self.children.add(cluster.parent, cluster)

    def remove(self, cluster: Cluster) -> None:
        del self.clusters[cluster.id]
        self._later_clusters.discard(cluster.batch, cluster)
        self.exclusive.pop((cluster.ad.string("Owner"), cluster.ad.string("ExclusiveKey")), None)
        if cluster.parent is not None:
            self.children.discard(cluster.parent, cluster)

    def validate(self, entries: list[QueueEntry]) -> None:
        by_user: Counter[str] = Counter()
        children: dict[int, dict[Cluster, None]] = {}
        exclusive = {}
        for cluster_id, cluster in self.clusters.items():
            ordered = sorted(cluster.entries(), key=lambda job: job.id)
            assert ordered and cluster.id == cluster_id, f"cluster {cluster_id} is empty or misplaced"
            for job, following in pairwise(ordered):
                assert job.id.proc + job.size <= following.id.proc, f"{job.id} overlaps {following.id}"
            for job in ordered:
                assert job.cluster is cluster and self.find(job.id) is job, f"{job.id} cannot be found"
                assert job.ad.get("JobStatus") == job.status, f"the ad of {job.id} shows another status"
            by_user[cluster.user] += sum(job.size for job in ordered)
            if cluster.parent is not None:
                children.setdefault(cluster.parent, {})[cluster] = None
            if key := cluster.ad.string("ExclusiveKey"):
                exclusive[cluster.ad.string("Owner"), key] = cluster
        later = {cluster: batch for batch, clusters in self._later_clusters.items() for cluster in clusters}
        assert later == {each: each.batch for each in self.clusters.values() if each.batch != each.id}, (
            "the index of batches is wrong"
        )
        assert by_user == self.jobs_by_user, "the jobs of a user are miscounted"
        assert children == self.children, "the index of managers' children is wrong"
        assert exclusive == self.exclusive, "the index of exclusive keys is wrong"
        self.counts.validate(entries)
