"""Running counts of the queue, so that no summary has to look at every job."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import TypeVar

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.job.outcome import is_counted
from pybatchd.daemons.schedd.model.job import Cluster, CountKey, QueueEntry

_Key = TypeVar("_Key")
_Outer = TypeVar("_Outer")

_shared_key = lru_cache(maxsize=256)(CountKey)


class QueueCounts:
    """Counts the jobs of each owner, each submitter and each cluster, by status."""

    def __init__(self) -> None:
        self._by_owner: Counter[tuple[str, int]] = Counter()
        self.by_submitter: dict[str, Counter[int]] = {}
        # These are by status and batch name. A cluster of one job is its own summary, and is left out.
        self._by_cluster: dict[Cluster, Counter[tuple[int, str]]] = {}

    def recount(self, job: QueueEntry, is_queued: bool) -> None:
        before, after = job.count_key, None
        if is_queued:
            owner = before.owner if before else _counted_owner(job.cluster)
            after = _shared_key(
                owner, job.submitter, int(job.status), job.ad.string("JobBatchName"), job.size
            )
        job.count_key = after
        if before and before != after:
            self._count(job.cluster, before, -before.size)
        if after and before != after:
            self._count(job.cluster, after, after.size)

    def by_owner(self) -> list[tuple[str, int, int]]:
        """Return the number of jobs for each owner and status."""
        return sorted((owner, status, jobs) for (owner, status), jobs in self._by_owner.items())

    def statuses_of(self, cluster: Cluster) -> dict[JobStatus, int]:
        statuses: dict[JobStatus, int] = {}
        for (status, _), jobs in self._by_cluster.get(cluster, Counter()).items():
            statuses[JobStatus(status)] = statuses.get(JobStatus(status), 0) + jobs
        return statuses or {job.status: 1 for job in cluster.jobs.values()}

    def summary_of(self, cluster: Cluster) -> list[ClassAd]:
        """Return an ad for each status in the cluster, or no ads if its jobs must be listed one by one."""
        counts = self._by_cluster.get(cluster)
        if not counts or len({name for _, name in counts}) > 1:
            return []
        (_, name), last, ads = next(iter(counts)), cluster.last_proc, []
        for status, first in _first_of_each_status(cluster, len(counts)).items():
            own = {"ProcId": first, "LastProcId": last, "JobStatus": status, "JobCount": counts[status, name]}
            ads.append(ClassAd(own | ({"JobBatchName": name} if name else {}), cluster.ad))
        return ads

    def _count(self, cluster: Cluster, key: CountKey, change: int) -> None:
        if key.owner is not None:
            _add(self._by_owner, (key.owner, key.status), change)
            _add_within(self.by_submitter, key.submitter, key.status, change)
        if cluster.ad.get("TotalSubmitProcs") != 1:
            _add_within(self._by_cluster, cluster, (key.status, key.batch_name), change)

    def validate(self, entries: list[QueueEntry]) -> None:
        expected = QueueCounts()
        for job in entries:
            owner = _counted_owner(job.cluster)
            key = CountKey(owner, job.submitter, job.status, job.ad.string("JobBatchName"), job.size)
            assert job.count_key == key, f"{job.id} is counted as {job.count_key}, but is {key}"
            expected._count(job.cluster, key, job.size)
        assert vars(self) == vars(expected), "the counts by owner, submitter or cluster are wrong"


def _counted_owner(cluster: Cluster) -> str | None:
    return cluster.ad.string("Owner") if is_counted(cluster.ad) else None


def _first_of_each_status(cluster: Cluster, statuses: int) -> dict[int, int]:
    """Return the lowest proc of each status, lowest first. `statuses` says how many there are."""
    firsts: dict[int, int] = {}
    jobs: Iterator[QueueEntry] = map(cluster.jobs.__getitem__, sorted(cluster.jobs))
    for job in heapq.merge(jobs, cluster.ranges, key=lambda each: each.id):
        firsts.setdefault(job.status.value, job.id.proc)
        if len(firsts) == statuses:
            break
    return firsts


def _add(counts: Counter[_Key], key: _Key, change: int) -> None:
    counts[key] += change
    if not counts[key]:
        del counts[key]


def _add_within(table: dict[_Outer, Counter[_Key]], outer: _Outer, key: _Key, change: int) -> None:
    counts = table.get(outer) or table.setdefault(outer, Counter())
    _add(counts, key, change)
    if not counts:
        del table[outer]
