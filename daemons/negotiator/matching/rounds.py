"""One round of matching: submitters take turns, by fair share, until none can get another match.

In its turn a submitter gets one match, for its first autocluster that can have one. A free slot is tried
first, then preemption. If both fail, room is reserved and the next autocluster is tried. A parallel job
gets all of its matches in one turn: see `parallel.py`.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from operator import attrgetter

import attrs

from pybatchd.common.job.resources import STANDARD_RESOURCES
from pybatchd.daemons.negotiator.accounting.limit_holders import LimitHolders
from pybatchd.daemons.negotiator.inventory.demand import Autocluster, Schedd
from pybatchd.daemons.negotiator.inventory.match_cache import MatchResult
from pybatchd.daemons.negotiator.inventory.slots import Slot, is_enough
from pybatchd.daemons.negotiator.matching.backfill import Backfill
from pybatchd.daemons.negotiator.matching.gpu_needs import need_and_holdings
from pybatchd.daemons.negotiator.matching.node_placement import suitable_machines
from pybatchd.daemons.negotiator.matching.parallel import ParallelMatcher
from pybatchd.daemons.negotiator.matching.pending import Proposal
from pybatchd.daemons.negotiator.matching.preemption import find_preemption
from pybatchd.daemons.negotiator.matching.reservations import Shortage, reserve
from pybatchd.daemons.negotiator.matching.round_state import Machine, RoundState

# A submitter has at most this many reservations. Its later autoclusters get only what is free.
MAX_RESERVATIONS = 8

_Cost = tuple[float, float, float]


class Obstacle(Enum):
    """What kept an autocluster's next job from a match. Jobs that no machine would take have none."""

    LIMIT = auto()
    QUOTA = auto()
    NO_ROOM = auto()


@attrs.define
class _Turn:
    """How far one submitter has come in this round."""

    ahead: Iterator[Autocluster]
    current: Autocluster | None = None
    # The autoclusters that have been tried, and would run if there were room.
    waiting: list[Autocluster] = attrs.Factory(list)


class Round:
    """Call `run`, then read `proposals`, `recalls` and `obstacles`."""

    def __init__(
        self, state: RoundState, backfill: Backfill, holders: LimitHolders, max_matches: int
    ) -> None:
        self.proposals: list[Proposal] = []
        self.recalls: list[Slot] = []
        self.obstacles: dict[Autocluster, Obstacle] = {}
        self.parallel = ParallelMatcher(state, self.knows_limits_of)
        self._state = state
        self._backfill = backfill
        self._holders = holders
        self._max_matches = max_matches
        self._wall = state.now.wall
        self._open_machines = [machine for machine in state.machines.values() if machine.has_room]
        # The open machines that may still have room.
        self._unfilled = self._open_machines.copy()
        self._most_free = {
            name: max((machine.free[name] for machine in self._open_machines), default=-1)
            for name in STANDARD_RESOURCES
        }
        # For each autocluster, a heap of the open machines, best first by their last computed rank.
        self._choices: dict[Autocluster, list[tuple[_Cost, int]]] = {}

    def run(self, schedds: list[Schedd]) -> None:
        for job in self.parallel.reserved_jobs([queue for each in schedds for queue in each.queues.values()]):
            self._commit(self.parallel.match(job))
            self._recall(self.parallel.make_room(job))
        queues: dict[str, list[Iterator[Autocluster]]] = defaultdict(list)
        for schedd in schedds:
            for submitter, queue in schedd.queues.items():
                self._backfill.retry_unmatchable(queue)
                if queue.candidates:
                    queues[submitter].append(self._backfill.candidates(queue))
        turns = {name: _Turn(heapq.merge(*each, key=attrgetter("order"))) for name, each in queues.items()}
        while turns and len(self.proposals) < self._max_matches:
            # Only a match changes whose turn it is.
            for submitter in sorted(turns, key=self._state.fair_share.turn_order):
                if proposals := self._take_turn(turns[submitter]):
                    self._commit(proposals)
                    break
                del turns[submitter]
        self._backfill.finish()
        self._recall_excess()

    def knows_limits_of(self, autocluster: Autocluster) -> bool:
        return not autocluster.job.limits or (self._state.knows_limits and self._holders.allows(autocluster))

    def _commit(self, proposals: list[Proposal]) -> None:
        for proposal in proposals:
            proposal.autocluster.reservation = None
            self._state.commit(proposal)
        self.proposals += proposals

    def _take_turn(self, turn: _Turn) -> list[Proposal]:
        while autocluster := turn.current or next(turn.ahead, None):
            turn.current = autocluster
            may_reserve = len(turn.waiting) < MAX_RESERVATIONS
            if not (may_reserve or self._is_any_room_left()):
                break
            has_a_chance = may_reserve or autocluster.job.might_fit(self._most_free)
            is_worth_trying = has_a_chance and self._state.wanted(autocluster) > 0
            if is_worth_trying and autocluster.node_kinds:
                if proposals := self.parallel.match(autocluster):
                    return proposals
            elif is_worth_trying and (proposal := self._match_or_reserve(autocluster, turn)):
                return [proposal]
            turn.current = None
        return []

    def _is_any_room_left(self) -> bool:
        while self._unfilled and not self._unfilled[-1].has_room:
            self._unfilled.pop()
        return bool(self._unfilled)

    def _match_or_reserve(self, autocluster: Autocluster, turn: _Turn) -> Proposal | None:
        state = self._state
        if not self.knows_limits_of(autocluster):
            return None
        state.open_limits(autocluster.job.limits)
        is_within_limits = is_enough(state.free_limits, autocluster.job.limits)
        if is_within_limits and (proposal := self._find_free_room(autocluster)):
            return proposal
        if len(turn.waiting) == MAX_RESERVATIONS:
            return None
        if not (machines := self._suitable_machines(autocluster)):
            if not autocluster.back_offs:
                self._backfill.unmatchable[autocluster] = None
            return None
        lightest = min(result.weight for _, result in machines)
        if not is_within_limits:
            self.obstacles[autocluster] = Obstacle.LIMIT
            holdings = {claim: state.limits_of(claim) for claim in state.claims()}
            shortages = [Shortage(state.free_limits, autocluster.job.limits, holdings)]
        elif not self._is_within_quota(autocluster, lightest):
            self.obstacles[autocluster] = Obstacle.QUOTA
            shortages = [self._quota_shortage(autocluster, lightest)]
        else:
            machines = [each for each in machines if self._is_within_quota(autocluster, each[1].weight)]
            if proposal := find_preemption(state, autocluster, machines):
                return proposal
            self.obstacles[autocluster] = Obstacle.NO_ROOM
            shortages = [
                Shortage(machine.free, *need_and_holdings(autocluster.job, machine, result, self._wall))
                for machine, result in machines
            ]
        turn.waiting.append(autocluster)
        self._recall(reserve(state, turn.waiting, shortages))
        return None

    def _find_free_room(self, autocluster: Autocluster) -> Proposal | None:
        if autocluster not in self._choices:
            results = enumerate(self._match_now(autocluster, machine) for machine in self._open_machines)
            self._choices[autocluster] = sorted((_cost(result), index) for index, result in results if result)
        choices = self._choices[autocluster]
        while choices:
            cost, index = choices[0]
            machine = self._open_machines[index]
            result = self._match_now(autocluster, machine)
            if result is None or not self._is_within_quota(autocluster, result.weight):
                heapq.heappop(choices)
            elif _cost(result) != cost:
                heapq.heapreplace(choices, (_cost(result), index))
            else:
                return Proposal(autocluster, machine.slot, result)
        return None

    def _match_now(self, autocluster: Autocluster, machine: Machine) -> MatchResult | None:
        if not machine.has_room or autocluster.avoids(machine.slot.name, self._state.now.steady):
            return None
        return autocluster.job.try_match(machine.slot, machine.free, self._wall)

    def _suitable_machines(self, autocluster: Autocluster) -> list[tuple[Machine, MatchResult]]:
        suitable, now = suitable_machines(self._state, autocluster), self._state.now.steady
        return [
            (each, result) for each, result in suitable.items() if not autocluster.avoids(each.slot.name, now)
        ]

    def _is_within_quota(self, autocluster: Autocluster, weight: float) -> bool:
        fair_share = self._state.fair_share
        return is_enough(fair_share.headroom, fair_share.against_quotas(autocluster.submitter, weight))

    def _quota_shortage(self, autocluster: Autocluster, weight: float) -> Shortage:
        fair_share = self._state.fair_share
        return Shortage(
            fair_share.headroom,
            fair_share.against_quotas(autocluster.submitter, weight),
            {
                claim: fair_share.against_quotas(claim.submitter, claim.weight)
                for claim in self._state.claims()
            },
        )

    def _recall_excess(self) -> None:
        """Recall the claims under a quota or a limit that has fallen below what is in use."""
        state = self._state
        overdrawn = {name for name, free in state.free_limits.items() if free < -1e-9}
        if overdrawn or state.fair_share.is_any_over_quota():
            self._recall(
                claim
                for claim in state.claims()
                if state.fair_share.is_over_quota(claim.submitter)
                or not overdrawn.isdisjoint(state.limits_of(claim))
            )

    def _recall(self, claims: Iterable[Slot]) -> None:
        for claim in claims:
            if not claim.is_recalled:
                claim.is_recalled = True
                self.recalls.append(claim)


def _cost(result: MatchResult) -> _Cost:
    before, own, after = result.ranks
    return -before, -own, -after
