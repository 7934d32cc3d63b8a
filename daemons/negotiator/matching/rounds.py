"""One round of matching: submitters take turns until nothing more can be done."""

from __future__ import annotations

import heapq
from collections import defaultdict, deque
from collections.abc import Iterable
from enum import Enum, auto

import attrs

from pybatchd.common.job.resources import STANDARD_RESOURCES
from pybatchd.daemons.negotiator.accounting.limit_holders import LimitHolders
from pybatchd.daemons.negotiator.inventory.demand import Autocluster
from pybatchd.daemons.negotiator.inventory.match_cache import MatchResult
from pybatchd.daemons.negotiator.inventory.slots import Slot, is_enough
from pybatchd.daemons.negotiator.matching.gpu_needs import need_and_holdings
from pybatchd.daemons.negotiator.matching.pending import Proposal
from pybatchd.daemons.negotiator.matching.preemption import find_preemption
from pybatchd.daemons.negotiator.matching.reservations import Shortage, make_room
from pybatchd.daemons.negotiator.matching.round_state import Host, RoundState

# Room is made for this many of a submitter's groups. Later ones get only what is free.
MAX_RESERVATIONS = 8

_Cost = tuple[float, float, float]


class Obstacle(Enum):
    """What kept a group's next job from a match. None is noted where no host would take it anyway."""

    LIMITS_UNKNOWN = auto()
    LIMIT = auto()
    QUOTA = auto()
    NO_ROOM = auto()


@attrs.define
class _Line:
    """A submitter's groups, in its own order."""

    ahead: deque[Autocluster] = attrs.Factory(deque)
    # Those that could run, but found no room.
    waiting: list[Autocluster] = attrs.Factory(list)


class Round:
    def __init__(
        self, books: RoundState, groups: Iterable[Autocluster], holders: LimitHolders, most_matches: int
    ) -> None:
        self.proposals: list[Proposal] = []
        self.recalls: list[Slot] = []
        self.stops: dict[Autocluster, Obstacle] = {}
        self._books = books
        self._most_matches = most_matches
        self._wall = books.now.wall
        self._open_hosts = [host for host in books.hosts.values() if host.has_room]
        self._most_free = {
            name: max((host.free[name] for host in self._open_hosts), default=-1)
            for name in STANDARD_RESOURCES
        }
        # For each group a heap of the open hosts, best first, as they were when last judged.
        self._choices: dict[Autocluster, list[tuple[_Cost, int]]] = {}
        self._lines: dict[str, _Line] = defaultdict(_Line)
        hopeful = (group for group in groups if group.unwanted_at != books.version)
        for group in sorted(hopeful, key=lambda group: group.place):
            if not group.kind.limits or (books.knows_limits and holders.allows(group)):
                self._lines[group.submitter].ahead.append(group)
            else:
                self.stops[group] = Obstacle.LIMITS_UNKNOWN

    def run(self) -> None:
        while self._lines and len(self.proposals) < self._most_matches:
            submitter = min(self._lines, key=self._books.standings.turn)
            if proposal := self._take_turn(self._lines[submitter]):
                proposal.group.wait = None
                self._books.book(proposal)
                self.proposals.append(proposal)
            else:
                del self._lines[submitter]
        self._recall_excess()

    def _take_turn(self, line: _Line) -> Proposal | None:
        while line.ahead:
            group = line.ahead[0]
            has_a_chance = len(line.waiting) < MAX_RESERVATIONS or group.kind.might_fit(self._most_free)
            if has_a_chance and self._books.wanted(group) > 0 and (proposal := self._place(group, line)):
                return proposal
            line.ahead.popleft()
        return None

    def _place(self, group: Autocluster, line: _Line) -> Proposal | None:
        books = self._books
        books.open_limits(group.kind.limits)
        is_within_limits = is_enough(books.free_limits, group.kind.limits)
        if is_within_limits and (proposal := self._find_free_room(group)):
            return proposal
        if len(line.waiting) == MAX_RESERVATIONS:
            return None
        if not (hosts := self._suitable_hosts(group)):
            if books.is_settled and is_within_limits and not (group.back_offs or self.proposals):
                group.unwanted_at = books.version
            return None
        lightest = min(verdict.weight for _, verdict in hosts)
        if not is_within_limits:
            self.stops[group] = Obstacle.LIMIT
            holdings = {claim: books.limits_of(claim) for claim in books.claims()}
            places = [Shortage(books.free_limits, group.kind.limits, holdings)]
        elif not self._is_within_quota(group, lightest):
            self.stops[group] = Obstacle.QUOTA
            places = [self._place_in_quotas(group, lightest)]
        else:
            hosts = [
                (host, verdict) for host, verdict in hosts if self._is_within_quota(group, verdict.weight)
            ]
            if proposal := find_preemption(books, group, hosts):
                return proposal
            self.stops[group] = Obstacle.NO_ROOM
            places = [Shortage(h.free, *need_and_holdings(group.kind, h, v, self._wall)) for h, v in hosts]
        line.waiting.append(group)
        self._recall(make_room(books, line.waiting, places))
        return None

    def _find_free_room(self, group: Autocluster) -> Proposal | None:
        if group not in self._choices:
            verdicts = enumerate(self._judge_as_it_is(group, host) for host in self._open_hosts)
            self._choices[group] = sorted((_cost(verdict), index) for index, verdict in verdicts if verdict)
        choices = self._choices[group]
        while choices:
            cost, index = choices[0]
            host = self._open_hosts[index]
            verdict = self._judge_as_it_is(group, host)
            if verdict is None or not self._is_within_quota(group, verdict.weight):
                heapq.heappop(choices)
            elif _cost(verdict) != cost:
                heapq.heapreplace(choices, (_cost(verdict), index))
            else:
                return Proposal(group, host.slot, verdict)
        return None

    def _judge_as_it_is(self, group: Autocluster, host: Host) -> MatchResult | None:
        if not host.has_room or group.avoids(host.slot.name, self._books.now.steady):
            return None
        return group.kind.judge(host.slot, host.free, self._wall)

    def _suitable_hosts(self, group: Autocluster) -> list[tuple[Host, MatchResult]]:
        """Those that would take the job if they were empty."""
        return [
            (host, verdict)
            for name, host in self._books.hosts.items()
            if not group.avoids(name, self._books.now.steady)
            and (verdict := group.kind.judge(host.emptied, host.capacity, self._wall))
        ]

    def _is_within_quota(self, group: Autocluster, weight: float) -> bool:
        standings = self._books.standings
        return is_enough(standings.headroom, standings.against_quotas(group.submitter, weight))

    def _place_in_quotas(self, group: Autocluster, weight: float) -> Shortage:
        standings = self._books.standings
        return Shortage(
            standings.headroom,
            standings.against_quotas(group.submitter, weight),
            {
                claim: standings.against_quotas(claim.submitter, claim.weight)
                for claim in self._books.claims()
            },
        )

    def _recall_excess(self) -> None:
        """A quota or a limit can fall below what is in use."""
        books = self._books
        overdrawn = {name for name, free in books.free_limits.items() if free < -1e-9}
        if overdrawn or books.standings.is_any_over_quota():
            self._recall(
                claim
                for claim in books.claims()
                if books.standings.is_over_quota(claim.submitter)
                or not overdrawn.isdisjoint(books.limits_of(claim))
            )

    def _recall(self, claims: Iterable[Slot]) -> None:
        for claim in claims:
            if not claim.is_recalled:
                claim.is_recalled = True
                self.recalls.append(claim)


def _cost(verdict: MatchResult) -> _Cost:
    before, own, after = verdict.ranks
    return -before, -own, -after
