"""Autoclusters: sets of idle jobs that no machine can tell apart, and that are therefore matched as one."""

from __future__ import annotations

import heapq
import re
from bisect import bisect_left, insort
from collections.abc import Iterable
from itertools import count, islice

import attrs

from pybatchd.common.classad import Attribute, ClassAd, Expr, evaluate, referenced_closure
from pybatchd.common.job.concurrency import concurrency_limits
from pybatchd.common.job.ids import JobId
from pybatchd.common.job.nodes import is_parallel
from pybatchd.daemons.schedd.model import Job, JobRange, QueueEntry
from pybatchd.daemons.schedd.model.indexes import Index
from pybatchd.daemons.schedd.model.interning import interned
from pybatchd.daemons.schedd.model.job import Cluster

_ALWAYS_READ = frozenset(
    "requirements rank concurrencylimits jobuniverse owner user accountinggroup acctgroup niceuser".split()
)
# A free claim looks at only this many autoclusters, so that a queue of all different jobs stays quick.
_MAX_CANDIDATES = 32

_MAX_SIGNATURES = 256
_ARITHMETIC = re.compile(r"[-+*/%().\d\s]{1,200}")

_Key = tuple[object, ...]


@attrs.define
class NodeKind:
    """The nodes of a parallel job that agree in every attribute that matching reads."""

    ad: ClassAd
    limits: dict[str, float]
    numbers: list[int]


@attrs.define(eq=False)
class Autocluster:
    """Idle jobs of one submitter and priority that agree in every attribute that matching reads."""

    id: str
    key: _Key
    submitter: str
    priority: int
    # The attributes that matching reads.
    ad: ClassAd
    # The names that matching reads, in lower case. The jobs may lack some of them.
    names: frozenset[str]
    limits: dict[str, float]
    jobs: dict[JobId, QueueEntry] = attrs.Factory(dict)
    # This heap may still name jobs that have left the autocluster.
    id_heap: list[JobId] = attrs.Factory(list)
    # How many slots it wants. A range among its jobs wants many.
    size: int = 0
    # A parallel job is alone in its autocluster, and wants a slot for each of these nodes.
    node_kinds: list[NodeKind] = attrs.Factory(list)

    def first(self) -> QueueEntry:
        """Return the job with the lowest id, which is the next to run."""
        while self.id_heap[0] not in self.jobs:
            heapq.heappop(self.id_heap)
        return self.jobs[self.id_heap[0]]

    def turn(self) -> tuple[int, JobId, Autocluster]:
        """Return a key that sorts autoclusters by whose job runs next."""
        return -self.priority, self.first().id, self


class Autoclusters:
    """Sorts jobs into autoclusters, and finds those of a submitter."""

    def __init__(self, id_prefix: str) -> None:
        self.by_id: dict[str, Autocluster] = {}
        # These have gained or lost a job since their reader last emptied this.
        self.changed: dict[Autocluster, None] = {}
        self._ids = (f"{id_prefix}-{number}" for number in count(1))
        self._read_by_slots = _ALWAYS_READ
        self._by_key: dict[_Key, Autocluster] = {}
        self._by_job: dict[QueueEntry, Autocluster] = {}
        # The id and size of each range as they were when it was added.
        self._ranges: dict[QueueEntry, tuple[JobId, int]] = {}
        self._by_submitter: dict[str, Index[int, Autocluster]] = {}
        # The priorities that each submitter's autoclusters have, lowest first.
        self._priorities: dict[str, list[int]] = {}
        self._last_cluster: Cluster | None = None
        # The signatures of the jobs that inherit from the latest base, by their other attributes that
        # matching reads. A base is a cluster's ad, or the ad that clusters of one job share.
        self._base: ClassAd | None = None
        self._signatures: dict[_Key, tuple[set[str], _Key]] = {}

    def add(self, job: QueueEntry, submitter: str, size: int = 1) -> None:
        """Add a job, or move one that has changed. An autocluster keeps its id while it has a job."""
        names, signature = self._signature(job)
        priority = job.ad.integer("JobPrio")
        key = (submitter, priority, *signature)
        autocluster = self._by_key.get(key)
        if autocluster is None:
            ad, limits = _cut_down(job.ad, names), concurrency_limits(job.ad)
            shared_names = interned(frozenset(names))
            autocluster = Autocluster(next(self._ids), key, submitter, priority, ad, shared_names, limits)
            if isinstance(job, Job) and is_parallel(job.cluster.ad):
                autocluster.node_kinds = list(self._node_kinds(job).values())
            self._by_key[key] = self.by_id[autocluster.id] = autocluster
            by_priority = self._by_submitter.setdefault(submitter, Index())
            if priority not in by_priority:
                insort(self._priorities.setdefault(submitter, []), priority)
            by_priority.add(priority, autocluster)
        former = self._take_out(job)
        if isinstance(job, JobRange):
            self._ranges[job] = job.id, size
        autocluster.size += size
        autocluster.jobs[job.id] = job
        heapq.heappush(autocluster.id_heap, job.id)
        self._by_job[job] = autocluster
        self.changed[autocluster] = None
        if former and not former.size:
            self._drop(former)

    def discard(self, job: QueueEntry) -> None:
        if job in self._by_job and (autocluster := self._take_out(job)) and not autocluster.size:
            self._drop(autocluster)

    def _take_out(self, job: QueueEntry) -> Autocluster | None:
        autocluster = self._by_job.pop(job, None)
        if autocluster:
            job_id, size = self._ranges.pop(job, (job.id, 1))
            # A range's old id may by now belong to a job or range that was taken off its front.
            if autocluster.jobs.get(job_id) is job:
                del autocluster.jobs[job_id]
            autocluster.size -= size
            self.changed[autocluster] = None
        return autocluster

    def _drop(self, autocluster: Autocluster) -> None:
        del self._by_key[autocluster.key], self.by_id[autocluster.id]
        priorities = self._by_submitter[autocluster.submitter]
        priorities.discard(autocluster.priority, autocluster)
        if autocluster.priority not in priorities:
            ordered = self._priorities[autocluster.submitter]
            del ordered[bisect_left(ordered, autocluster.priority)]
        if not priorities:
            del self._by_submitter[autocluster.submitter], self._priorities[autocluster.submitter]

    def autocluster_of(self, job: QueueEntry) -> Autocluster | None:
        return self._by_job.get(job)

    def candidates(self, submitter: str, matched: str) -> list[Autocluster]:
        """Return the submitter's first autoclusters and the one that a claim was matched for, best first."""
        foremost = (
            autocluster
            for priority in reversed(self._priorities.get(submitter, ()))
            for autocluster in self._by_submitter[submitter][priority]
        )
        autoclusters = list(islice(foremost, _MAX_CANDIDATES))
        if (own := self.by_id.get(matched)) and own.submitter == submitter and own not in autoclusters:
            autoclusters.append(own)
        return sorted(autoclusters, key=Autocluster.turn)

    def estimate_idle(self, candidates: list[Autocluster]) -> int:
        """Estimate the submitter's idle jobs from its candidates, which may be only the first of many."""
        unseen = len(self.by_id) - len(candidates) if len(candidates) >= _MAX_CANDIDATES else 0
        return sum(each.size for each in candidates) + unseen

    def read_also(self, names: Iterable[str]) -> None:
        """Add job attributes that slots read, and separate the jobs that differ in them."""
        widened = self._read_by_slots.union(names)
        if widened != self._read_by_slots:
            self._read_by_slots = widened
            self._base = None
            waiting = list(self._by_job.items())
            for job, _ in waiting:
                self.discard(job)
            # The caller adds the ranges again, since they may no longer be uniform.
            for job, autocluster in waiting:
                if not isinstance(job, JobRange):
                    self.add(job, autocluster.submitter)

    def names_read(self, ad: ClassAd) -> set[str]:
        """Return the job's attributes on which a match depends, in lower case."""
        requests = (name for name in map(str.lower, ad) if name.startswith("request"))
        return referenced_closure(ad, self._read_by_slots.union(requests))

    def _signature(self, job: QueueEntry) -> tuple[set[str], _Key]:
        """Return the names that matching reads and a key of their values. Most jobs share their cluster's."""
        if isinstance(job, JobRange):
            return self._signature_of(job.ad)
        if self._last_cluster is not job.cluster and is_parallel(job.cluster.ad):
            kinds = ((key, tuple(kind.numbers)) for key, kind in self._node_kinds(job).items())
            return self.names_read(job.ad), (job.id, *kinds)
        self._last_cluster, shared = job.cluster, job.cluster.ad
        base = shared.parent or shared
        if self._base is not base or len(self._signatures) > _MAX_SIGNATURES:
            self._base, self._signatures = base, {(): self._signature_of(base)}
        names = self._signatures[()][0]
        own = tuple(
            (key, type(value := _folded(given)), value)
            for name, given in (job.ad.stored if base is shared else shared.stored | job.ad.stored).items()
            if (key := name.lower()) in names or key.startswith("request")
        )
        signature = self._signatures.get(own) or self._signature_of(job.ad)
        if signature[0] is not names and signature[0] <= names:
            self._signatures[own] = signature
        return signature

    def _node_kinds(self, job: Job) -> dict[_Key, NodeKind]:
        kinds: dict[_Key, NodeKind] = {}
        for number in range(job.cluster.ad.integer("MaxHosts")):
            ad = job.node_ad(number)
            names, key = self._signature_of(ad)
            if key not in kinds:
                kinds[key] = NodeKind(_cut_down(ad, names), concurrency_limits(ad), [])
            kinds[key].numbers.append(number)
        return kinds

    def _signature_of(self, ad: ClassAd) -> tuple[set[str], _Key]:
        names = self.names_read(ad)
        present = {name: _folded(value) for name in sorted(names) if (value := ad.find(name)) is not None}
        # The types are part of the key, because 1, 1.0 and True are equal in Python but not to `=?=`.
        return names, (interned((*present, *map(type, present.values()))), *present.values())

    def validate(self, slots: dict[QueueEntry, int]) -> None:
        """Check that it holds exactly these jobs, each with the number of slots that it wants."""
        strays = [str(job.id) for job in self._by_job.keys() ^ slots.keys()]
        assert not strays, f"these jobs are wrongly in or out of an autocluster: {strays}"
        placed = {job: each for each in self.by_id.values() for job in each.jobs.values()}
        assert placed == self._by_job, "the autoclusters and their index of jobs differ"
        assert self._by_key == {each.key: each for each in self.by_id.values()}, "the index of keys is wrong"
        listed = {
            each: (submitter, priority)
            for submitter, priorities in self._by_submitter.items()
            for priority, autoclusters in priorities.items()
            for each in autoclusters
        }
        assert listed == {each: each.key[:2] for each in self.by_id.values()}, (
            "the index of submitters is wrong"
        )
        ordered = {submitter: sorted(priorities) for submitter, priorities in self._by_submitter.items()}
        assert self._priorities == ordered, "the order of priorities is wrong"
        for each in self.by_id.values():
            assert 0 < each.size == sum(map(slots.__getitem__, each.jobs.values())), (
                f"{each.id} is miscounted"
            )
            assert each.jobs.keys() <= set(each.id_heap), f"a job of {each.id} would never be first"
            for job_id, job in each.jobs.items():
                assert job.id == job_id and each.key[2:] == self._signature(job)[1], f"{job.id} is misplaced"


def _cut_down(ad: ClassAd, names: set[str]) -> ClassAd:
    return ClassAd({name: value for name, value in ad.items() if name.lower() in names})


def _folded(value: Attribute) -> Attribute:
    """Return the value of plain arithmetic, so that `100 + 3 % 7` and `100 + 10 % 7` count as equal."""
    if type(value) is Expr and _ARITHMETIC.fullmatch(value.text):
        return number if isinstance(number := evaluate(value, None), int | float) else value
    return value
