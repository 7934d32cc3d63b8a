"""`max_running`: which idle jobs of a capped cluster or DAG are offered to the slots.

A cap is the JobMaxRunning of a cluster's jobs. That of a DAG's manager caps all the jobs below it, except
managers and scripts. Only as many jobs are offered as may still start, so the negotiator lends no slot in
vain. Jobs that ask for different things queue apart, so that one which fits no machine blocks no other.
"""

from __future__ import annotations

import heapq
import sys
from collections.abc import Iterator
from itertools import count

import attrs

from pybatchd.common.job.causes import Cause
from pybatchd.common.job.ids import JobId
from pybatchd.common.job.outcome import is_counted
from pybatchd.common.protocol.messages.explain import UnmatchedReason
from pybatchd.daemons.schedd.model import Job, JobTable, QueueEntry

MAX_RUNNING = "JobMaxRunning"
_WHAT_JOBS_ASK_FOR = (
    *("JobUniverse", "Requirements", "ConcurrencyLimits", "StartFailedHosts"),
    *("RequestCpus", "RequestMemory", "RequestDisk", "RequestGPUs"),
)
# Under one outermost cap, only this many lanes offer jobs at a time.
_MAX_LANES = 32
# A lane offers at most this many jobs or ranges, since each step goes through them.
_MAX_OFFERED = 500

# The clusters whose caps apply to a job, from its own outwards.
_Caps = tuple[int, ...]


@attrs.define(eq=False)
class _Lane:
    """The idle jobs that have the same caps and priority, and ask for the same."""

    caps: _Caps
    key: tuple[object, ...]
    # How many slots each job or range would want without a cap.
    wanted: dict[QueueEntry, int] = attrs.Factory(dict)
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
    """Counts the runs under each cap, and offers idle jobs while there is room."""

    _table: JobTable
    _limits: dict[int, int] = attrs.Factory(dict)
    # The jobs that have a run, under each cap. A run that waits in a bundle counts too.
    _running: dict[int, set[QueueEntry]] = attrs.Factory(dict)
    _counted_under: dict[QueueEntry, _Caps] = attrs.Factory(dict)
    _lane_of: dict[QueueEntry, _Lane] = attrs.Factory(dict)
    _families: dict[int, _Family] = attrs.Factory(dict)
    _stale: set[int] = attrs.Factory(set)
    _serials: Iterator[int] = attrs.Factory(count)

    def on_changed(self, job: QueueEntry, slots: int) -> int:
        """Take note of a job that wants this many slots, and return how many it is offered to."""
        if not (self._limits or self._lane_of or self._counted_under or MAX_RUNNING in job.ad):
            return slots
        self._read_limit(job)
        caps = self._caps_of(job) if job in self._table else ()
        self._count(job, caps if job.run else ())
        lane = self._lane_for(job, caps) if caps and slots else None
        if (former := self._lane_of.get(job)) is not lane:
            if former:
                self._leave(job, former)
            if lane:
                self._lane_of[job] = lane
                heapq.heappush(lane.waiting, (job.id, next(self._serials), job))
        if lane is None:
            return slots
        lane.wanted[job] = slots
        self._stale.add(caps[-1])
        return self.offer_to(job, slots)

    def offer_to(self, job: QueueEntry, slots: int) -> int:
        lane = self._lane_of.get(job)
        return min(slots, lane.offered.get(job, 0)) if lane else slots

    def room_for(self, job: QueueEntry) -> int:
        """Return how many more jobs may start under this idle job's caps."""
        lane = self._lane_of.get(job)
        return self._room(lane.caps) if lane else sys.maxsize

    def on_taken(self, source: QueueEntry, jobs: list[Job]) -> None:
        """Count the jobs that are about to get runs, since more may be taken before the indexes see them."""
        if lane := self._lane_of.get(source):
            for job in jobs:
                self._count(job, lane.caps)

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
        cap = f"max_running = {self._limits[tightest]}"
        details = [
            f"{'Cluster' if tightest == job.id.cluster else 'DAG'} {tightest} has {cap}, and "
            f"{len(self._running.get(tightest, ()))} of its jobs run.",
            f"`pyqedit {tightest} max_running N` changes that.",
        ]
        return UnmatchedReason(Cause.LIMIT, f"waiting for {cap}", details)

    def settle(self) -> None:
        """Mark dirty the jobs whose offer changes, because room has grown or shrunk."""
        while self._stale:
            outermost = self._stale.pop()
            if family := self._families.get(outermost):
                self._choose_lanes(family, has_room=self._room((outermost,)) > 0)
                if not family.lanes:
                    del self._families[outermost]

    def validate(self, entries: list[QueueEntry]) -> None:
        counted = {job: caps for job in entries if job.run and (caps := self._caps_of(job))}
        assert counted == self._counted_under, "the runs under a cap are miscounted"
        assert self._limits.keys() <= self._table.clusters.keys(), "the cap of an ended cluster is kept"
        assert all(job in self._table for job in self._lane_of), "a job that waits for a cap has left"
        for family in self._families.values():
            has_room = any(self._room(lane.caps) for lane in family.lanes.values())
            assert has_room == any(lane.offered for lane in family.offering), "a cap's room is misjudged"

    def _read_limit(self, job: QueueEntry) -> None:
        cluster = job.id.cluster
        has_ended = cluster not in self._table.clusters
        if job not in self._table and not has_ended:
            return
        stated, before = job.ad.get(MAX_RUNNING), self._limits.get(cluster, -1)
        limit = max(stated, -1) if type(stated) is int and not has_ended else -1
        if limit == before:
            return
        if limit >= 0:
            self._limits[cluster] = limit
        else:
            del self._limits[cluster]
        if min(limit, before) < 0:
            self._table.dirty.update(dict.fromkeys(self._table.descendants(cluster)))
        self._stale.add((self._caps_above(job) or (cluster,))[-1])

    def _caps_of(self, job: QueueEntry) -> _Caps:
        return self._caps_above(job) if is_counted(job.ad) else ()

    def _caps_above(self, job: QueueEntry) -> _Caps:
        chain, clusters = [job.cluster], self._table.clusters
        while (parent := chain[-1].parent) in clusters:
            chain.append(clusters[parent or 0])
        return tuple(cluster.id for cluster in chain if cluster.id in self._limits)

    def _room(self, caps: _Caps) -> int:
        rooms = (self._limits.get(cap, sys.maxsize) - len(self._running.get(cap, ())) for cap in caps)
        return max(min(rooms), 0)

    def _count(self, job: QueueEntry, caps: _Caps) -> None:
        former = self._counted_under.pop(job, ())
        if caps:
            self._counted_under[job] = caps
        if caps == former:
            return
        for cap in former:
            self._running[cap].remove(job)
            if not self._running[cap]:
                del self._running[cap]
        for cap in caps:
            self._running.setdefault(cap, set()).add(job)
        self._stale.update(former[-1:], caps[-1:])

    def _lane_for(self, job: QueueEntry, caps: _Caps) -> _Lane:
        priority = job.ad.integer("JobPrio")
        key = (caps, priority, *map(job.ad.get, _WHAT_JOBS_ASK_FOR))
        family = self._families.get(caps[-1]) or self._families.setdefault(caps[-1], _Family())
        if key not in family.lanes:
            family.lanes[key] = _Lane(caps, key)
            heapq.heappush(family.turns, (-priority, next(self._serials), family.lanes[key]))
        return family.lanes[key]

    def _leave(self, job: QueueEntry, lane: _Lane) -> None:
        del self._lane_of[job], lane.wanted[job]
        lane.offered.pop(job, None)
        self._stale.add(lane.caps[-1])
        if not lane.wanted:
            del self._families[lane.caps[-1]].lanes[lane.key]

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
        while room and lane.waiting and len(lane.offered) < _MAX_OFFERED:
            *_, job = heapq.heappop(lane.waiting)
            if job in lane.wanted and job not in lane.offered:
                lane.offered[job] = min(lane.wanted[job], room)
                room -= lane.offered[job]
        for job in (*before, *lane.offered):
            if before.get(job) != lane.offered.get(job):
                self._table.mark_dirty(job)
