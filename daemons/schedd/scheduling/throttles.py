"""`max_running`: which idle jobs of a capped cluster or DAG are offered to the slots.

A cap is the JobMaxRunning of a cluster's jobs. That of a DAG's manager caps all the jobs below it, except
managers and scripts. Only as many jobs are offered as may still start, so the negotiator lends no slot in
vain. Jobs that ask for different things queue apart, so that one which fits no machine blocks no other.

A cap counts claims and not runs, since a claim runs its jobs one at a time. So short jobs keep their bundles.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import count
from typing import NamedTuple

import attrs

from pybatchd.common.job.causes import Cause
from pybatchd.common.job.ids import JobId
from pybatchd.common.job.outcome import is_counted
from pybatchd.common.protocol.messages.explain import UnmatchedReason
from pybatchd.daemons.schedd.model import Job, JobTable, QueueEntry
from pybatchd.daemons.schedd.model.job import Cluster
from pybatchd.daemons.schedd.scheduling.autoclusters import Autocluster

MAX_RUNNING = "JobMaxRunning"
_WHAT_JOBS_ASK_FOR = (
    *("JobUniverse", "Requirements", "ConcurrencyLimits", "StartFailedHosts"),
    *("RequestCpus", "RequestMemory", "RequestDisk", "RequestGPUs"),
)
# Under one outermost cap, only this many wait lists offer jobs at a time.
_MAX_WAIT_LISTS = 32
# A wait list offers at most this many jobs or ranges, since each step goes through them.
_MAX_OFFERED = 500

# A user, and the cluster id or MaxRunningGroup under which that user's clusters are counted together.
_Scope = tuple[str, int | str]


class _Cap(NamedTuple):
    scope: _Scope
    limit: int


# The caps that apply to a job, from its own outwards.
_Caps = tuple[_Cap, ...]


@attrs.define(eq=False)
class _WaitList:
    """The idle jobs that have the same caps and priority, and ask for the same."""

    caps: _Caps
    key: tuple[object, ...]
    # How many slots each job or range would want without a cap.
    wanted: dict[QueueEntry, int] = attrs.Factory(dict)
    total_wanted: int = 0
    offered: dict[QueueEntry, int] = attrs.Factory(dict)
    # A heap of the jobs that are not offered. It may still name jobs that have left the wait list.
    waiting: list[tuple[JobId, int, QueueEntry]] = attrs.Factory(list)


@attrs.define
class _CapQueue:
    """The wait lists under one outermost cap."""

    lists: dict[tuple[object, ...], _WaitList] = attrs.Factory(dict)
    # A heap by priority and age. It may still name wait lists that are empty.
    turns: list[tuple[int, int, _WaitList]] = attrs.Factory(list)
    offering: list[_WaitList] = attrs.Factory(list)


@attrs.define
class Throttles:
    """Counts the claims under each cap, and offers idle jobs while there is room."""

    _table: JobTable
    _cap_of: dict[int, _Cap] = attrs.Factory(dict)
    # How many of each scope's jobs have a run on each claim. A local job stands for a claim of its own.
    _claims: dict[_Scope, Counter[Hashable]] = attrs.Factory(dict)
    _counted: dict[QueueEntry, tuple[_Caps, Hashable]] = attrs.Factory(dict)
    _list_of: dict[QueueEntry, _WaitList] = attrs.Factory(dict)
    # The clusters of one scope may have different limits, so these are by scope and then by limit.
    _queues: dict[_Scope, dict[int, _CapQueue]] = attrs.Factory(dict)
    _stale: set[_Scope] = attrs.Factory(set)
    _serials: Iterator[int] = attrs.Factory(count)

    def on_changed(self, job: QueueEntry, slots: int) -> int:
        """Take note of a job that wants this many slots, and return how many it is offered to."""
        if not (self._cap_of or self._list_of or self._counted or MAX_RUNNING in job.ad):
            return slots
        self._read_cap(job)
        caps = self._caps_of(job) if job in self._table else ()
        self._count(job, caps if job.run else (), _claim_of(job))
        wait_list = self._list_for(job, caps) if caps and slots else None
        if (former := self._list_of.get(job)) is not wait_list:
            if former:
                self._leave(job, former)
            if wait_list:
                self._list_of[job] = wait_list
                heapq.heappush(wait_list.waiting, (job.id, next(self._serials), job))
        if wait_list is None:
            return slots
        wait_list.total_wanted += slots - wait_list.wanted.get(job, 0)
        wait_list.wanted[job] = slots
        self._stale.add(caps[-1].scope)
        return self.offer_to(job, slots)

    def offer_to(self, job: QueueEntry, slots: int) -> int:
        wait_list = self._list_of.get(job)
        return min(slots, wait_list.offered.get(job, 0)) if wait_list else slots

    def count_held_back(self, autoclusters: list[Autocluster]) -> int:
        """Estimate how many jobs wait behind those that these autoclusters were offered."""
        if not self._list_of:
            return 0
        lists = {self._list_of.get(each.first()) for each in autoclusters}
        return sum(
            max(wait_list.total_wanted - self._room(wait_list.caps), 0) for wait_list in lists if wait_list
        )

    def has_room_for(self, job: QueueEntry, claim: Hashable) -> bool:
        """Whether this idle job's caps have room for the claim, or count it already."""
        wait_list = self._list_of.get(job)
        return wait_list is None or all(
            self._room((cap,)) or claim in self._claims.get(cap.scope, ()) for cap in wait_list.caps
        )

    def on_taken(self, source: QueueEntry, jobs: list[Job], claim: Hashable) -> None:
        """Count the jobs that are about to get runs, since more may be taken before the indexes see them."""
        if wait_list := self._list_of.get(source):
            for job in jobs:
                self._count(job, wait_list.caps, claim or job)

    def offer_next(self, taken: Job) -> QueueEntry | None:
        """Offer the next waiting job, so that it can join the same bundle. `settle` takes that back."""
        wait_list = self._list_of.get(taken)
        if wait_list and (job := _pop_waiting(wait_list)):
            wait_list.offered[job] = 1
            return job
        return None

    def why_held_back(self, job: QueueEntry) -> UnmatchedReason | None:
        wait_list = self._list_of.get(job)
        if wait_list is None or job in wait_list.offered:
            return None
        tightest = min(wait_list.caps, key=lambda cap: self._room((cap,)))
        if self._room(wait_list.caps) and wait_list.offered:
            ahead = next(iter(wait_list.offered)).id
            details = [
                f"Under max_running, job {ahead} is ahead of it, and waits too. See `pyq -why {ahead}`."
            ]
            return UnmatchedReason(Cause.LIMIT, f"behind {ahead} under max_running", details)
        cap = f"max_running = {tightest.limit}"
        cluster = next(each for each in self._chain_of(job) if self._cap_of.get(each) == tightest)
        details = [
            f"{'Cluster' if cluster == job.id.cluster else 'DAG'} {cluster} has {cap}, and "
            f"{len(self._claims.get(tightest.scope, ()))} jobs run under that cap.",
            f"`pyqedit {cluster} max_running N` changes that.",
        ]
        return UnmatchedReason(Cause.LIMIT, f"waiting for {cap}", details)

    def settle(self) -> None:
        """Mark dirty the jobs whose offer changes, because room has grown or shrunk."""
        while self._stale:
            scope = self._stale.pop()
            queues = self._queues.pop(scope, {})
            for limit, queue in queues.items():
                self._choose_lists(queue, has_room=self._room((_Cap(scope, limit),)) > 0)
            if left := {limit: queue for limit, queue in queues.items() if queue.lists}:
                self._queues[scope] = left

    def validate(self, entries: list[QueueEntry]) -> None:
        counted = {job: (caps, _claim_of(job)) for job in entries if job.run and (caps := self._caps_of(job))}
        assert counted == self._counted, "the runs under a cap are miscounted"
        assert self._cap_of.keys() <= self._table.clusters.keys(), "the cap of an ended cluster is kept"
        assert all(job in self._table for job in self._list_of), "a job that waits for a cap has left"
        for queue in (each for queues in self._queues.values() for each in queues.values()):
            has_room = any(self._room(wait_list.caps) for wait_list in queue.lists.values())
            assert has_room == any(wait_list.offered for wait_list in queue.offering), (
                "a cap's room is misjudged"
            )

    def _read_cap(self, job: QueueEntry) -> None:
        cluster = job.id.cluster
        has_ended = cluster not in self._table.clusters
        if (job.is_finished or job not in self._table) and not has_ended:
            # An edit of the cap does not reach a job that has ended.
            return
        limit, before = job.ad.get(MAX_RUNNING), self._cap_of.get(cluster)
        if has_ended or type(limit) is not int or limit < 0:
            if self._cap_of.pop(cluster, None) is None:
                return
        elif before and before.limit == limit:
            return
        else:
            self._cap_of[cluster] = _Cap(_scope_of(job.cluster), limit)
        stopping = (each for each in job.cluster.jobs.values() if each.is_finished and each.run)
        self._table.dirty.update(dict.fromkeys([*stopping, *self._table.descendants(cluster)]))

    def _caps_of(self, job: QueueEntry) -> _Caps:
        return tuple(filter(None, map(self._cap_of.get, self._chain_of(job)))) if is_counted(job.ad) else ()

    def _chain_of(self, job: QueueEntry) -> list[int]:
        """Return the job's cluster, and the queued DAGs above it."""
        chain, clusters = [job.cluster], self._table.clusters
        while (parent := chain[-1].parent) in clusters:
            chain.append(clusters[parent or 0])
        return [cluster.id for cluster in chain]

    def _room(self, caps: _Caps) -> int:
        return max(min(limit - len(self._claims.get(scope, ())) for scope, limit in caps), 0)

    def _count(self, job: QueueEntry, caps: _Caps, claim: Hashable) -> None:
        former, former_claim = self._counted.pop(job, ((), None))
        if caps:
            self._counted[job] = caps, claim
        for scope, _ in caps:
            self._claims.setdefault(scope, Counter())[claim] += 1
        for scope, _ in former:
            claims = self._claims[scope]
            claims[former_claim] -= 1
            if not claims[former_claim]:
                del claims[former_claim]
            if not claims:
                del self._claims[scope]
        self._stale.update(scope for scope, _ in (*former, *caps))

    def _list_for(self, job: QueueEntry, caps: _Caps) -> _WaitList:
        priority = job.ad.integer("JobPrio")
        key = (caps, priority, *map(job.ad.get, _WHAT_JOBS_ASK_FOR))
        queue = self._queues.setdefault(caps[-1].scope, {}).setdefault(caps[-1].limit, _CapQueue())
        if key not in queue.lists:
            queue.lists[key] = _WaitList(caps, key)
            heapq.heappush(queue.turns, (-priority, next(self._serials), queue.lists[key]))
        return queue.lists[key]

    def _leave(self, job: QueueEntry, wait_list: _WaitList) -> None:
        del self._list_of[job]
        wait_list.total_wanted -= wait_list.wanted.pop(job)
        wait_list.offered.pop(job, None)
        scope, limit = wait_list.caps[-1]
        self._stale.add(scope)
        if not wait_list.wanted:
            del self._queues[scope][limit].lists[wait_list.key]

    def _choose_lists(self, queue: _CapQueue, has_room: bool) -> None:
        seen, offering = [], list[_WaitList]()
        while has_room and queue.turns and len(offering) < _MAX_WAIT_LISTS:
            *_, wait_list = turn = heapq.heappop(queue.turns)
            if wait_list.wanted:
                seen.append(turn)
                offering += [wait_list] if self._room(wait_list.caps) else []
        for turn in seen:
            heapq.heappush(queue.turns, turn)
        for wait_list in dict.fromkeys([*queue.offering, *offering]):
            self._offer(wait_list, self._room(wait_list.caps) if wait_list in offering else 0)
        queue.offering = offering

    def _offer(self, wait_list: _WaitList, room: int) -> None:
        """Have the wait list's first jobs want `room` slots in all."""
        before, wait_list.offered = wait_list.offered, {}
        for job in before:
            if room:
                wait_list.offered[job] = min(wait_list.wanted[job], room)
                room -= wait_list.offered[job]
            else:
                heapq.heappush(wait_list.waiting, (job.id, next(self._serials), job))
        while room and len(wait_list.offered) < _MAX_OFFERED and (first := _pop_waiting(wait_list)):
            wait_list.offered[first] = min(wait_list.wanted[first], room)
            room -= wait_list.offered[first]
        for job in (*before, *wait_list.offered):
            if before.get(job) != wait_list.offered.get(job):
                self._table.mark_dirty(job)


def _pop_waiting(wait_list: _WaitList) -> QueueEntry | None:
    while wait_list.waiting:
        *_, job = heapq.heappop(wait_list.waiting)
        if job in wait_list.wanted and job not in wait_list.offered:
            return job
    return None


def _scope_of(cluster: Cluster) -> _Scope:
    """A rerun is counted with its first cluster, and an executor's clusters with each other."""
    if cluster.parent is not None:
        return cluster.user, cluster.id
    ad = cluster.ad
    return cluster.user, ad.string("MaxRunningGroup") or ad.integer("RerunOfCluster") or cluster.id


def _claim_of(job: QueueEntry) -> Hashable:
    bundle = job.run.bundle if job.run else None
    return (bundle.executor, bundle.claim) if bundle and bundle.claim else job
