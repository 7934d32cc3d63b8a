"""Jobs that wait for a slot, in groups that no machine can tell apart."""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from functools import lru_cache
from itertools import count, islice

import attrs

from pybatchd.common.classad import ClassAd, referenced_closure
from pybatchd.common.job.concurrency import concurrency_limits
from pybatchd.common.job.ids import JobId
from pybatchd.daemons.schedd.model.job import Cluster, Job
from pybatchd.daemons.schedd.model.job_ranges import JobRange

_ALWAYS_READ = frozenset(
    "requirements rank concurrencylimits jobuniverse owner user accountinggroup acctgroup niceuser".split()
)
# A freed claim looks at this many groups, so that a queue of all different jobs stays quick.
_MOST_CANDIDATES = 32

_Key = tuple[object, ...]


@attrs.define(eq=False)
class Autocluster:
    id: str
    key: _Key
    submitter: str
    priority: int
    # What matching reads, which is the same in all of its jobs.
    ad: ClassAd
    limits: dict[str, float]
    jobs: dict[JobId, Job] = attrs.Factory(dict)
    # A heap, which may still name jobs that have left the group.
    order: list[JobId] = attrs.Factory(list)
    # How many slots it wants. A span among its jobs wants many.
    size: int = 0

    def first(self) -> Job:
        while self.order[0] not in self.jobs:
            heapq.heappop(self.order)
        return self.jobs[self.order[0]]


class Autoclusters:
    def __init__(self, id_prefix: str) -> None:
        self.by_id: dict[str, Autocluster] = {}
        # Those that gained or lost a job since the negotiator was told.
        self.changed: dict[Autocluster, None] = {}
        self._ids = (f"{id_prefix}-{number}" for number in count(1))
        self._read_by_slots = _ALWAYS_READ
        self._by_key: dict[_Key, Autocluster] = {}
        self._by_job: dict[Job, Autocluster] = {}
        # As they were when they were added.
        self._spans: dict[Job, tuple[JobId, int]] = {}
        self._by_submitter: dict[str, dict[int, dict[Autocluster, None]]] = {}
        self._last_cluster: tuple[Cluster, set[str], _Key] | None = None

    def add(self, job: Job, submitter: str, size: int = 1) -> None:
        names, signature = self._signature(job)
        priority = job.ad.integer("JobPrio")
        key = (submitter, priority, *signature)
        group = self._by_key.get(key)
        if group is None:
            ad = ClassAd({name: value for name, value in job.ad.items() if name.lower() in names})
            group = Autocluster(next(self._ids), key, submitter, priority, ad, concurrency_limits(job.ad))
            self._by_key[key] = self.by_id[group.id] = group
            self._by_submitter.setdefault(submitter, {}).setdefault(priority, {})[group] = None
        if isinstance(job, JobRange):
            self._spans[job] = job.id, size
        group.size += size
        group.jobs[job.id] = job
        heapq.heappush(group.order, job.id)
        self._by_job[job] = group
        self.changed[group] = None

    def discard(self, job: Job) -> None:
        group = self._by_job.pop(job, None)
        if group is None:
            return
        job_id, size = self._spans.pop(job, (job.id, 1))
        # A span's old id may by now be that of a job or span that was taken off its front.
        if group.jobs.get(job_id) is job:
            del group.jobs[job_id]
        group.size -= size
        self.changed[group] = None
        if not group.size:
            del self._by_key[group.key], self.by_id[group.id]
            priorities = self._by_submitter[group.submitter]
            del priorities[group.priority][group]
            if not priorities[group.priority]:
                del priorities[group.priority]
            if not priorities:
                del self._by_submitter[group.submitter]

    def group_of(self, job: Job) -> Autocluster | None:
        return self._by_job.get(job)

    def candidates(self, submitter: str, matched: str) -> list[Autocluster]:
        """The submitter's foremost groups and the one that a claim was matched for, best first."""
        priorities = self._by_submitter.get(submitter, {})
        foremost = (
            group
            for priority in heapq.nlargest(_MOST_CANDIDATES, priorities)
            for group in priorities[priority]
        )
        groups = list(islice(foremost, _MOST_CANDIDATES))
        if (own := self.by_id.get(matched)) and own.submitter == submitter and own not in groups:
            groups.append(own)
        return sorted(groups, key=lambda group: (-group.priority, group.first().id))

    def read_also(self, names: Iterable[str]) -> None:
        """Slots read these job attributes, so jobs that differ in one of them belong apart."""
        widened = self._read_by_slots.union(names)
        if widened != self._read_by_slots:
            self._read_by_slots = widened
            self._last_cluster = None
            waiting = list(self._by_job.items())
            for job, _ in waiting:
                self.discard(job)
            # Whoever calls this files the spans again, since their jobs may now be told apart.
            for job, group in waiting:
                if not isinstance(job, JobRange):
                    self.add(job, group.submitter)

    def names_read(self, ad: ClassAd) -> set[str]:
        """The job's attributes on which a match depends, in lower case."""
        requests = (name for name in map(str.lower, ad) if name.startswith("request"))
        return referenced_closure(ad, self._read_by_slots.union(requests))

    def _signature(self, job: Job) -> tuple[set[str], _Key]:
        if self._last_cluster is None or self._last_cluster[0] is not job.cluster:
            self._last_cluster = (job.cluster, *self._signature_of(job.cluster.ad))
        _, names, signature = self._last_cluster
        own = [name.lower() for name in job.ad.own()]
        if isinstance(job, JobRange) or any(name in names or name.startswith("request") for name in own):
            return self._signature_of(job.ad)
        return names, signature

    def _signature_of(self, ad: ClassAd) -> tuple[set[str], _Key]:
        names = self.names_read(ad)
        present = {name: value for name in sorted(names) if (value := ad.find(name)) is not None}
        # To Python 1, 1.0 and True are equal, but not to `=?=`.
        return names, (_shared_shape(*present, *map(type, present.values())), *present.values())


@lru_cache(maxsize=256)
def _shared_shape(*names_and_types: object) -> _Key:
    """One tuple for the many groups that differ only in values."""
    return names_and_types
