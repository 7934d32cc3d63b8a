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
# Under one outermost cap, only this many lanes offer jobs at a time.
_MAX_LANES = 32
# A lane offers at most this many jobs or ranges, since each step goes through them.
_MAX_OFFERED = 500

# A user, and the cluster id or MaxRunningGroup under which that user's clusters are counted together.
_Group = tuple[str, int | str]


class _Cap(NamedTuple):
    group: _Group
    limit: int


# The caps that apply to a job, from its own outwards.
_Caps = tuple[_Cap, ...]


@attrs.define(eq=False)
class _Lane:
    """The idle jobs that have the same caps and priority, and ask for the same."""

    caps: _Caps
    key: tuple[object, ...]
    # How many slots each job or range would want without a cap.
    wanted: dict[QueueEntry, int] = attrs.Factory(dict)
    total_wanted: int = 0
    offered: dict[QueueEntry, int] = attrs.Factory(dict)
    # A heap of the jobs that are not offered. It may still name jobs that have left the lane.
    waiting: list[tuple[JobId, int, QueueEntry]] = attrs.Factory(list)


@attrs.define
class _Family:
    """The lanes under one outermost cap."""

    lanes: dict[tuple[object, ...], _Lane] = attrs.Factory(dict)
    # A heap by priority and age. It may still name lanes that are empty.
    turns: list[tuple[int, int, _Lane]] = attrs.Factory(list)
    offering: list[_Lane] = attrs.Factory(list)


@attrs.define
class Throttles:
    """Counts the claims under each cap, and offers idle jobs while there is room."""

    _table: JobTable
    _cap_of: dict[int, _Cap] = attrs.Factory(dict)
    # How many of each group's jobs have a run on each claim. A local job stands for a claim of its own.
    _claims: dict[_Group, Counter[Hashable]] = attrs.Factory(dict)
    _counted: dict[QueueEntry, tuple[_Caps, Hashable]] = attrs.Factory(dict)
    _lane_of: dict[QueueEntry, _Lane] = attrs.Factory(dict)
    # The clusters of one group may have different limits, and each limit has a family.
    _families: dict[_Group, dict[int, _Family]] = attrs.Factory(dict)
    _stale: set[_Group] = attrs.Factory(set)
    _serials: Iterator[int] = attrs.Factory(count)

    def on_changed(self, job: QueueEntry, slots: int) -> int:
        """Take note of a job that wants this many slots, and return how many it is offered to."""
        if not (self._cap_of or self._lane_of or self._counted or MAX_RUNNING in job.ad):
            return slots
        self._read_cap(job)
        caps = self._caps_of(job) if job in self._table else ()
        self._count(job, caps if job.run else (), _claim_of(job))
        lane = self._lane_for(job, caps) if caps and slots else None
        if (former := self._lane_of.get(job)) is not lane:
            if former:
                self._leave(job, former)
            if lane:
                self._lane_of[job] = lane
                heapq.heappush(lane.waiting, (job.id, next(self._serials), job))
        if lane is None:
            return slots
        lane.total_wanted += slots - lane.wanted.get(job, 0)
        lane.wanted[job] = slots
        self._stale.add(caps[-1].group)
        return self.offer_to(job, slots)

    def offer_to(self, job: QueueEntry, slots: int) -> int:
        lane = self._lane_of.get(job)
        return min(slots, lane.offered.get(job, 0)) if lane else slots

    def count_held_back(self, autoclusters: list[Autocluster]) -> int:
        """Estimate how many jobs wait behind those that these autoclusters were offered."""
        if not self._lane_of:
            return 0
        lanes = {self._lane_of.get(each.first()) for each in autoclusters}
        return sum(max(lane.total_wanted - self._room(lane.caps), 0) for lane in lanes if lane)

    def has_room_for(self, job: QueueEntry, claim: Hashable) -> bool:
        """Whether this idle job's caps have room for the claim, or count it already."""
        lane = self._lane_of.get(job)
        return lane is None or all(
            self._room((cap,)) or claim in self._claims.get(cap.group, ()) for cap in lane.caps
        )

    def on_taken(self, source: QueueEntry, jobs: list[Job], claim: Hashable) -> None:
        """Count the jobs that are about to get runs, since more may be taken before the indexes see them."""
        if lane := self._lane_of.get(source):
            for job in jobs:
                self._count(job, lane.caps, claim or job)

    def offer_next(self, taken: Job) -> QueueEntry | None:
        """Offer the next job of the lane, so that it can join the same bundle. `settle` takes that back."""
        lane = self._lane_of.get(taken)
        if lane and (job := _pop_waiting(lane)):
            lane.offered[job] = 1
            return job
        return None

    def why_held_back(self, job: QueueEntry) -> UnmatchedReason | None:
        lane = self._lane_of.get(job)
        if lane is None or job in lane.offered:
            return None
        tightest = min(lane.caps, key=lambda cap: self._room((cap,)))
        if self._room(lane.caps) and lane.offered:
            ahead = next(iter(lane.offered)).id
            details = [
                f"Under max_running, job {ahead} is ahead of it, and waits too. See `pyq -why {ahead}`."
            ]
            return UnmatchedReason(Cause.LIMIT, f"behind {ahead} under max_running", details)
        cap = f"max_running = {tightest.limit}"
        cluster = next(each for each in self._chain_of(job) if self._cap_of.get(each) == tightest)
        details = [
            f"{'Cluster' if cluster == job.id.cluster else 'DAG'} {cluster} has {cap}, and "
            f"{len(self._claims.get(tightest.group, ()))} jobs run under that cap.",
            f"`pyqedit {cluster} max_running N` changes that.",
        ]
        return UnmatchedReason(Cause.LIMIT, f"waiting for {cap}", details)

    def settle(self) -> None:
        """Mark dirty the jobs whose offer changes, because room has grown or shrunk."""
        while self._stale:
            group = self._stale.pop()
            families = self._families.pop(group, {})
            for limit, family in families.items():
                self._choose_lanes(family, has_room=self._room((_Cap(group, limit),)) > 0)
            if left := {limit: family for limit, family in families.items() if family.lanes}:
                self._families[group] = left

    def validate(self, entries: list[QueueEntry]) -> None:
        counted = {job: (caps, _claim_of(job)) for job in entries if job.run and (caps := self._caps_of(job))}
        assert counted == self._counted, "the runs under a cap are miscounted"
        assert self._cap_of.keys() <= self._table.clusters.keys(), "the cap of an ended cluster is kept"
        assert all(job in self._table for job in self._lane_of), "a job that waits for a cap has left"
        for family in (each for families in self._families.values() for each in families.values()):
            has_room = any(self._room(lane.caps) for lane in family.lanes.values())
            assert has_room == any(lane.offered for lane in family.offering), "a cap's room is misjudged"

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
            self._cap_of[cluster] = _Cap(_group_of(job.cluster), limit)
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
        return max(min(limit - len(self._claims.get(group, ())) for group, limit in caps), 0)

    def _count(self, job: QueueEntry, caps: _Caps, claim: Hashable) -> None:
        former, former_claim = self._counted.pop(job, ((), None))
        if caps:
            self._counted[job] = caps, claim
        for group, _ in caps:
            self._claims.setdefault(group, Counter())[claim] += 1
        for group, _ in former:
            claims = self._claims[group]
            claims[former_claim] -= 1
            if not claims[former_claim]:
                del claims[former_claim]
            if not claims:
                del self._claims[group]
        self._stale.update(group for group, _ in (*former, *caps))

    def _lane_for(self, job: QueueEntry, caps: _Caps) -> _Lane:
        priority = job.ad.integer("JobPrio")
        key = (caps, priority, *map(job.ad.get, _WHAT_JOBS_ASK_FOR))
        family = self._families.setdefault(caps[-1].group, {}).setdefault(caps[-1].limit, _Family())
        if key not in family.lanes:
            family.lanes[key] = _Lane(caps, key)
            heapq.heappush(family.turns, (-priority, next(self._serials), family.lanes[key]))
        return family.lanes[key]

    def _leave(self, job: QueueEntry, lane: _Lane) -> None:
        del self._lane_of[job]
        lane.total_wanted -= lane.wanted.pop(job)
        lane.offered.pop(job, None)
        group, limit = lane.caps[-1]
        self._stale.add(group)
        if not lane.wanted:
            del self._families[group][limit].lanes[lane.key]

    def _choose_lanes(self, family: _Family, has_room: bool) -> None:
        seen, offering = [], list[_Lane]()
        while has_room and family.turns and len(offering) < _MAX_LANES:
            *_, lane = turn = heapq.heappop(family.turns)
            if lane.wanted:
                seen.append(turn)
                offering += [lane] if self._room(lane.caps) else []
        for turn in seen:
            heapq.heappush(family.turns, turn)
        for lane in dict.fromkeys([*family.offering, *offering]):
            self._offer(lane, self._room(lane.caps) if lane in offering else 0)
        family.offering = offering

    def _offer(self, lane: _Lane, room: int) -> None:
        """Have the lane's first jobs want `room` slots in all."""
        before, lane.offered = lane.offered, {}
        for job in before:
            if room:
                lane.offered[job] = min(lane.wanted[job], room)
                room -= lane.offered[job]
            else:
                heapq.heappush(lane.waiting, (job.id, next(self._serials), job))
        while room and len(lane.offered) < _MAX_OFFERED and (first := _pop_waiting(lane)):
            lane.offered[first] = min(lane.wanted[first], room)
            room -= lane.offered[first]
        for job in (*before, *lane.offered):
            if before.get(job) != lane.offered.get(job):
                self._table.mark_dirty(job)


def _pop_waiting(lane: _Lane) -> QueueEntry | None:
    while lane.waiting:
        *_, job = heapq.heappop(lane.waiting)
        if job in lane.wanted and job not in lane.offered:
            return job
    return None


def _group_of(cluster: Cluster) -> _Group:
    """A rerun is counted with its first cluster, and an executor's clusters with each other."""
    if cluster.parent is not None:
        return cluster.user, cluster.id
    ad = cluster.ad
    return cluster.user, ad.string("MaxRunningGroup") or ad.integer("RerunOfCluster") or cluster.id


def _claim_of(job: QueueEntry) -> Hashable:
    bundle = job.run.bundle if job.run else None
    return (bundle.executor, bundle.claim) if bundle and bundle.claim else job
