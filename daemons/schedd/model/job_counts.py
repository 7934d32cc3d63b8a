"""Running counts of the queue, so that no summary has to look at every job."""

from __future__ import annotations

import heapq
from collections import Counter
from functools import lru_cache
from typing import TypeVar

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.outcome import is_counted
from pybatchd.daemons.schedd.model.job import Cluster, CountKey, Job

_Key = TypeVar("_Key")

_shared_tally = lru_cache(maxsize=256)(CountKey)


class Census:
    def __init__(self) -> None:
        self._by_owner: Counter[tuple[str, int]] = Counter()
        # By status and batch name. A cluster of one job is its own summary.
        self._by_cluster: dict[Cluster, Counter[tuple[int, str]]] = {}

    def note(self, job: Job, is_queued: bool) -> None:
        before = job.tally
        owner = before.owner if before else _counted_owner(job.cluster)
        batch = job.ad.string("JobBatchName")
        job.tally = _shared_tally(owner, int(job.status), batch, job.size) if is_queued else None
        if job.tally == before:
            return
        if before:
            self._count(job.cluster, before, -before.size)
        if job.tally:
            self._count(job.cluster, job.tally, job.size)

    def by_owner(self) -> list[tuple[str, int, int]]:
        return sorted((owner, status, jobs) for (owner, status), jobs in self._by_owner.items())

    def summary_of(self, cluster: Cluster) -> list[ClassAd]:
        """An ad for each status, or none if the jobs must speak for themselves."""
        counts = self._by_cluster.get(cluster)
        if not counts or len({name for _, name in counts}) > 1:
            return []
        firsts = _first_of_each_status(cluster, len(counts))
        last = cluster.last_proc
        return [
            ClassAd(
                {
                    "ProcId": firsts[status],
                    "LastProcId": last,
                    "JobStatus": status,
                    "JobCount": counts[status, name],
                }
                | ({"JobBatchName": name} if name else {}),
                cluster.ad,
            )
            for status, name in sorted(counts, key=lambda key: firsts[key[0]])
        ]

    def _count(self, cluster: Cluster, tally: CountKey, change: int) -> None:
        if tally.owner is not None:
            _add(self._by_owner, (tally.owner, tally.status), change)
        if cluster.ad.get("TotalSubmitProcs") != 1:
            counts = self._by_cluster.get(cluster) or self._by_cluster.setdefault(cluster, Counter())
            _add(counts, (tally.status, tally.batch), change)
            if not counts:
                del self._by_cluster[cluster]


def _counted_owner(cluster: Cluster) -> str | None:
    return cluster.ad.string("Owner") if is_counted(cluster.ad) else None


def _first_of_each_status(cluster: Cluster, statuses: int) -> dict[int, int]:
    firsts: dict[int, int] = {}
    for job in heapq.merge(
        map(cluster.jobs.__getitem__, sorted(cluster.jobs)), cluster.spans, key=lambda each: each.id
    ):
        firsts.setdefault(job.status, job.id.proc)
        if len(firsts) == statuses:
            break
    return firsts


def _add(counts: Counter[_Key], key: _Key, change: int) -> None:
    counts[key] += change
    if not counts[key]:
        del counts[key]
