"""Each schedd's demand: its idle jobs, as autoclusters of jobs that no slot can tell apart."""

from __future__ import annotations

import itertools
import math
from bisect import bisect_left, insort
from collections import Counter, OrderedDict
from collections.abc import Iterator
from weakref import WeakValueDictionary

import attrs

from pybatchd.common.base.backoff import backoff_s
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.nodes import MAX_NODES
from pybatchd.common.protocol.messages.claims import Demand, WatchDemand, node_kind_id
from pybatchd.common.protocol.messages.explain import UnmatchedReason
from pybatchd.daemons.negotiator.inventory.match_cache import RepresentativeJob
from pybatchd.daemons.negotiator.settings import NegotiatorSettings
from pybatchd.daemons.runtime.events import Peer

_LONGEST_PAUSE_S = 30.0
# Machines and the time change constantly. So beyond this many, each of a submitter's autoclusters delays
# their next retry for a new kind of machine, and their next review.
_RETRIED_AT_ONCE = 100
_RETRY_PAUSE_EACH_S = 0.0005
_REVIEW_PAUSE_EACH_S = 0.005


@attrs.define
class BackOff:
    """The time for which a slot or an address is avoided after failures, and the last failure's reason."""

    first_s: float = 0.05
    until: float = -math.inf
    count: int = 0
    reason: str = ""

    def extend(self, now: float) -> None:
        # Further failures during a back-off belong to the same trouble, and do not lengthen it.
        if now >= self.until:
            self.until = now + backoff_s(self.count, self.first_s, _LONGEST_PAUSE_S)
            self.count += 1


@attrs.define
class Reservation:
    """An autocluster's wait for recalled claims to free room. See `matching/reservations.py`."""

    since: float
    # Claims with a serial up to this existed before the reservation.
    last_older_claim: int
    # Since when free resources have been kept from other jobs. None if they are not.
    withholding_since: float | None = None


@attrs.define(eq=False)
class Autocluster:
    """One submitter's idle jobs on one schedd that match the same slots."""

    id: str
    schedd: Schedd
    submitter: str
    job: RepresentativeJob
    # Autoclusters are numbered as they arrive, which breaks ties in `order`.
    serial: int
    idle: int = 0
    # Among one submitter's autoclusters, the lowest goes first: (minus JobPrio, first ClusterId).
    order: tuple[int, int] = (0, 0)
    # How often `idle` has changed.
    changes: int = 0
    # How many claims in a row left `idle` unchanged, and so started no job.
    unused_claims: int = 0
    # The slots to avoid for a while after a failed match, by name.
    back_offs: dict[str, BackOff] = attrs.Factory(dict)
    reservation: Reservation | None = None
    # The reason last sent to the schedd.
    reason: UnmatchedReason | None = None
    # For a parallel job, each kind of its nodes. These are matched in its place, and are in no queue.
    node_kinds: list[Autocluster] = attrs.Factory(list)
    is_node_kind: bool = False
    # Since when a parallel job has been earning a reservation.
    waiting_since: float | None = None

    @property
    def limit_names(self) -> set[str]:
        return {name for each in self.node_kinds or [self] for name in each.job.limits}

    def sort_key(self) -> tuple[int, int, int]:
        return *self.order, self.serial

    def avoids(self, slot: str, now: float) -> bool:
        return slot in self.back_offs and now < self.back_offs[slot].until


@attrs.define
class Unmatchable:
    """Autoclusters that read the same slot attributes, and that no machine would take even when empty."""

    # None of them matches any of these kinds of machine, so only a new kind is a reason to try them again.
    machine_kinds: frozenset[object]
    members: dict[Autocluster, None] = attrs.Factory(dict)
    retry_at: float = -math.inf


@attrs.define(eq=False)
class SubmitterQueue:
    """One submitter's autoclusters on one schedd, kept so that a round need not look at them all."""

    # All of them. The one whose reason was checked longest ago is first.
    members: OrderedDict[Autocluster, None] = attrs.Factory(OrderedDict)
    # How many of the first members have not had their reason checked since the pool last changed.
    stale_reasons: int = 0
    # Each member is either a candidate for a match, in the order of `sort_key`, or is unmatchable.
    candidates: list[Autocluster] = attrs.Factory(list)
    unmatchable: dict[frozenset[str], Unmatchable] = attrs.Factory(dict)
    # The members that are parallel jobs, in the same order.
    parallel: list[Autocluster] = attrs.Factory(list)
    # A long list of candidates is searched over several rounds. See `matching/backfill.py`.
    cursor: tuple[int, int, int] | None = None
    resume_at: float = -math.inf
    # The pool's count of changes when the current search began, and when the last finished one did.
    search_began: int = -1
    searched: int = -1
    reviewed_at: float = -math.inf

    def add(self, autocluster: Autocluster) -> None:
        self.members[autocluster] = None
        insort(self.candidates, autocluster, key=Autocluster.sort_key)
        if autocluster.node_kinds:
            insort(self.parallel, autocluster, key=Autocluster.sort_key)

    def remove(self, autocluster: Autocluster) -> None:
        del self.members[autocluster]
        if autocluster.node_kinds:
            del self.parallel[bisect_left(self.parallel, autocluster.sort_key(), key=Autocluster.sort_key)]
        group = self.unmatchable.get(autocluster.job.reads)
        if group and autocluster in group.members:
            del group.members[autocluster]
            if not group.members:
                del self.unmatchable[autocluster.job.reads]
        else:
            self._remove_candidate(autocluster)

    def set_unmatchable(self, autocluster: Autocluster, kinds: frozenset[object], now: float) -> None:
        self._remove_candidate(autocluster)
        group = self.unmatchable.setdefault(autocluster.job.reads, Unmatchable(kinds))
        if group.machine_kinds is not kinds:
            group.machine_kinds = kinds if kinds <= group.machine_kinds else kinds & group.machine_kinds
        group.members[autocluster] = None
        group.retry_at = now + (len(group.members) - _RETRIED_AT_ONCE) * _RETRY_PAUSE_EACH_S

    def retry_unmatchable(self, reads: frozenset[str]) -> None:
        self.candidates += self.unmatchable.pop(reads).members
        self.candidates.sort(key=Autocluster.sort_key)
        self.cursor, self.searched = None, -1

    def review(self, slots: int, now: float) -> None:
        """Try all members afresh, unless there are so many that the last review is still too recent."""
        if now >= self.reviewed_at + (len(self.members) - _RETRIED_AT_ONCE) * _REVIEW_PAUSE_EACH_S:
            self.reviewed_at = now
            for autocluster in self.members:
                for each in (autocluster, *autocluster.node_kinds):
                    each.job.forget_stale(slots)
            for reads in list(self.unmatchable):
                self.retry_unmatchable(reads)

    def validate(self) -> None:
        assert self.candidates == sorted(self.candidates, key=Autocluster.sort_key), "out of order"
        assert self.parallel == [each for each in self.candidates if each.node_kinds], (
            "a parallel job is lost"
        )
        listed = Counter(self.candidates)
        for reads, group in self.unmatchable.items():
            assert group.members and all(each.job.reads == reads for each in group.members)
            listed.update(group.members.keys())
        assert self.members and listed == Counter(self.members.keys()), "an autocluster would never be tried"

    def _remove_candidate(self, autocluster: Autocluster) -> None:
        del self.candidates[bisect_left(self.candidates, autocluster.sort_key(), key=Autocluster.sort_key)]


@attrs.define(eq=False)
class Schedd:
    """A schedd's connection and its last reported demand."""

    address: str
    # The name comes from an ad until the schedd connects and gives its own.
    name: str
    # Whether only manually advertised ads (`pyadvertise`) name this address.
    is_manual: bool = True
    peer: Peer | None = None
    is_dialled: bool = False
    redial: BackOff = attrs.Factory(lambda: BackOff(first_s=1.0))
    # Since when we have been waiting for its answer, on the steady clock.
    asked_at: float | None = None
    failure: str = ""
    # The prefix of the match ids that the schedd counts as current.
    epoch: str = ""
    # Only one WatchDemand is under way at a time, since the schedd would answer two with one Demand.
    needs_watch: bool = False
    owes_answer: bool = False
    autoclusters: dict[str, Autocluster] = attrs.Factory(dict)
    # Indexes of the autoclusters: by submitter, those that await a reason, the errors in their own ads, and
    # how many use each concurrency limit.
    queues: dict[str, SubmitterQueue] = attrs.Factory(dict)
    unexplained: dict[Autocluster, None] = attrs.Factory(dict)
    faults: dict[Autocluster, str] = attrs.Factory(dict)
    limits_wanted: Counter[str] = attrs.Factory(Counter)
    # The lower-case names that its jobs have read.
    reads: set[str] = attrs.Factory(set)
    # By autocluster id, the submitters that its host may not vouch for. Their jobs get no match.
    foreign_submitters: dict[str, str] = attrs.Factory(dict)
    # The concurrency limits that its claims hold. None until it has reported.
    limits_in_use: dict[str, float] | None = None
    # The limits of matches that were given up. They count until the schedd answers under a new epoch.
    unconfirmed_limits: list[dict[str, float]] = attrs.Factory(list)
    # Autoclusters that differ only in priority or submitter share one job, and so its cached results.
    _jobs: WeakValueDictionary[object, RepresentativeJob] = attrs.Factory(WeakValueDictionary)
    _serials: Iterator[int] = attrs.Factory(itertools.count)

    @property
    def is_ready(self) -> bool:
        return self.peer is not None and not (self.needs_watch or self.owes_answer)

    def watch(self, attributes: set[str], now: float) -> WatchDemand:
        self.needs_watch, self.owes_answer = False, True
        if self.asked_at is None:
            self.asked_at = now
        return WatchDemand(self.epoch, sorted(attributes))

    def lose_link(self, now: float) -> None:
        self.peer, self.owes_answer, self.asked_at = None, False, now
        self._take_all()

    def only_shrinks(self, demand: Demand) -> bool:
        """Return whether the report only lowers the idle counts of known autoclusters."""
        if demand.complete or demand.matches_seen or demand.limits_in_use != self.limits_in_use:
            return False
        known = self.autoclusters
        return all(each.id in known and each.idle <= known[each.id].idle for each in demand.autoclusters)

    def apply(self, demand: Demand, settings: NegotiatorSettings) -> None:
        known = self.autoclusters
        if demand.complete:
            known, self.owes_answer, self.asked_at, self.failure = self._take_all(), False, None, ""
            self.foreign_submitters = {}
            if not self.needs_watch:
                self.unconfirmed_limits.clear()
        self.limits_in_use = demand.limits_in_use
        for report in demand.autoclusters:
            self.foreign_submitters.pop(report.id, None)
            if self.peer and self.peer.vouching and not self.peer.vouching.covers_submitter(report.submitter):
                if report.idle > 0:
                    self.foreign_submitters[report.id] = report.submitter
                continue
            autocluster = known.get(report.id)
            if report.idle > 0 and report.ad and not (autocluster and autocluster.job.ad == report.ad):
                job = self._job_for(report.ad, settings)
                autocluster = Autocluster(report.id, self, report.submitter, job, next(self._serials))
                for index, nodes in enumerate(report.node_kinds):
                    name, job = node_kind_id(report.id, index), self._job_for(nodes.ad, settings)
                    count = min(max(nodes.count, 1), MAX_NODES)
                    kind = Autocluster(name, self, report.submitter, job, 0, count, is_node_kind=True)
                    kind.order = (-report.priority, report.first_cluster)
                    autocluster.node_kinds.append(kind)
            if autocluster:
                self._update(autocluster, report.idle, (-report.priority, report.first_cluster))
            else:
                # This autocluster is unknown and came without its ad. A complete Demand will bring it.
                self.needs_watch |= report.idle > 0 and not demand.complete

    def reconfigure(self, settings: NegotiatorSettings) -> None:
        self._jobs.clear()
        for autocluster in self._take_all().values():
            for each in (autocluster, *autocluster.node_kinds):
                each.job = self._job_for(each.job.ad, settings)
            self._add(autocluster)

    def validate(self) -> None:
        assert self.peer or not self.autoclusters, f"{self.name} has demand but no connection"
        every = set(self.autoclusters.values())
        for key, each in self.autoclusters.items():
            assert (each.id, each.schedd) == (key, self) and each.idle > 0
            assert each in self.queues[each.submitter].members and each.job.reads <= self.reads
            assert each.reason or each in self.unexplained, f"{key} would never get a reason"
        for queue in self.queues.values():
            queue.validate()
            assert queue.members.keys() <= every
        assert self.unexplained.keys() | self.faults.keys() <= every
        assert dict(self.limits_wanted) == Counter(name for each in every for name in each.limit_names)

    def _job_for(self, ad: ClassAd, settings: NegotiatorSettings) -> RepresentativeJob:
        # The key is text, because 1, 1.0 and True are equal in Python but not to `=?=`.
        key = repr(ad.flat())
        if (job := self._jobs.get(key)) is None:
            job = self._jobs[key] = RepresentativeJob(ad, settings)
            self.reads |= job.reads
        return job

    def _update(self, autocluster: Autocluster, idle: int, order: tuple[int, int]) -> None:
        listed = self.autoclusters.get(autocluster.id)
        stays = listed is autocluster and idle > 0 and order == autocluster.order
        if listed and not stays:
            self._remove(listed)
        autocluster.changes += autocluster.idle != idle
        autocluster.idle, autocluster.order = idle, order
        if idle > 0 and not stays:
            self._add(autocluster)

    def _add(self, autocluster: Autocluster) -> None:
        self.autoclusters[autocluster.id] = autocluster
        if autocluster.submitter not in self.queues:
            self.queues[autocluster.submitter] = SubmitterQueue()
        self.queues[autocluster.submitter].add(autocluster)
        self.unexplained[autocluster] = None
        for name in autocluster.limit_names:
            self.limits_wanted[name] += 1

    def _remove(self, autocluster: Autocluster) -> None:
        del self.autoclusters[autocluster.id]
        queue = self.queues[autocluster.submitter]
        queue.remove(autocluster)
        if not queue.members:
            del self.queues[autocluster.submitter]
        self.unexplained.pop(autocluster, None)
        self.faults.pop(autocluster, None)
        for name in autocluster.limit_names:
            self.limits_wanted[name] -= 1
            if not self.limits_wanted[name]:
                del self.limits_wanted[name]

    def _take_all(self) -> dict[str, Autocluster]:
        """Empty the autoclusters and their indexes, and return what they held."""
        known, self.autoclusters = self.autoclusters, {}
        self.queues, self.unexplained, self.faults, self.limits_wanted = {}, {}, {}, Counter()
        return known
