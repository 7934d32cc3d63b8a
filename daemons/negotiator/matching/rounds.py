"""One round of matching: submitters take turns, by fair share, until none can get another match.

In its turn a submitter gets one match, for its first autocluster that can have one. A free slot is tried
first, then preemption. If both fail, room is reserved and the next autocluster is tried.
"""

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
from pybatchd.daemons.negotiator.matching.reservations import Shortage, reserve
from pybatchd.daemons.negotiator.matching.round_state import Machine, RoundState

# A submitter has at most this many reservations. Its later autoclusters get only what is free.
MAX_RESERVATIONS = 8

_Cost = tuple[float, float, float]


class Obstacle(Enum):
    """What kept an autocluster's next job from a match. Jobs that no machine would take have none."""

    LIMITS_UNKNOWN = auto()
    LIMIT = auto()
    QUOTA = auto()
    NO_ROOM = auto()


@attrs.define
class _SubmitterQueue:
    """One submitter's autoclusters, in the order of their job priority."""

    ahead: deque[Autocluster] = attrs.Factory(deque)
    # The autoclusters that have been tried, and would run if there were room.
    waiting: list[Autocluster] = attrs.Factory(list)


class Round:
    """Call `run`, then read `proposals`, `recalls` and `obstacles`."""

    def __init__(
        self, state: RoundState, autoclusters: Iterable[Autocluster], holders: LimitHolders, max_matches: int
    ) -> None:
        self.proposals: list[Proposal] = []
        self.recalls: list[Slot] = []
        self.obstacles: dict[Autocluster, Obstacle] = {}
        self._state = state
        self._max_matches = max_matches
        self._wall = state.now.wall
        self._open_machines = [machine for machine in state.machines.values() if machine.has_room]
        self._most_free = {
            name: max((machine.free[name] for machine in self._open_machines), default=-1)
            for name in STANDARD_RESOURCES
        }
        # For each autocluster, a heap of the open machines, best first by their last computed rank.
        self._choices: dict[Autocluster, list[tuple[_Cost, int]]] = {}
        self._queues: dict[str, _SubmitterQueue] = defaultdict(_SubmitterQueue)
        candidates = (each for each in autoclusters if each.unmatchable_at != state.version)
        for autocluster in sorted(candidates, key=lambda each: each.order):
            if not autocluster.job.limits or (state.knows_limits and holders.allows(autocluster)):
                self._queues[autocluster.submitter].ahead.append(autocluster)
            else:
                self.obstacles[autocluster] = Obstacle.LIMITS_UNKNOWN

    def run(self) -> None:
        while self._queues and len(self.proposals) < self._max_matches:
            submitter = min(self._queues, key=self._state.fair_share.turn_order)
            if proposal := self._take_turn(self._queues[submitter]):
                proposal.autocluster.reservation = None
                self._state.commit(proposal)
                self.proposals.append(proposal)
            else:
                del self._queues[submitter]
        self._recall_excess()

    def _take_turn(self, queue: _SubmitterQueue) -> Proposal | None:
        while queue.ahead:
            autocluster = queue.ahead[0]
            has_a_chance = len(queue.waiting) < MAX_RESERVATIONS or autocluster.job.might_fit(self._most_free)
            is_worth_trying = has_a_chance and self._state.wanted(autocluster) > 0
            if is_worth_trying and (proposal := self._match_or_reserve(autocluster, queue)):
                return proposal
            queue.ahead.popleft()
        return None

    def _match_or_reserve(self, autocluster: Autocluster, queue: _SubmitterQueue) -> Proposal | None:
        state = self._state
        state.open_limits(autocluster.job.limits)
        is_within_limits = is_enough(state.free_limits, autocluster.job.limits)
        if is_within_limits and (proposal := self._find_free_room(autocluster)):
            return proposal
        if len(queue.waiting) == MAX_RESERVATIONS:
            return None
        if not (machines := self._suitable_machines(autocluster)):
            if state.is_complete and is_within_limits and not (autocluster.back_offs or self.proposals):
                autocluster.unmatchable_at = state.version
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
        queue.waiting.append(autocluster)
        self._recall(reserve(state, queue.waiting, shortages))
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
        """Return the machines that would take the job if they were empty."""
        return [
            (machine, result)
            for name, machine in self._state.machines.items()
            if not autocluster.avoids(name, self._state.now.steady)
            and (result := autocluster.job.try_match(machine.emptied, machine.capacity, self._wall))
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
