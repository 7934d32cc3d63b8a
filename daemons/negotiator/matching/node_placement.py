"""Finds a slot for each node of a parallel job, in a copy of the round's free resources."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Collection

from pybatchd.common.job.gpus import GPUS
from pybatchd.daemons.negotiator.inventory.demand import Autocluster
from pybatchd.daemons.negotiator.inventory.match_cache import MatchResult
from pybatchd.daemons.negotiator.inventory.slots import Slot, add, is_enough, take
from pybatchd.daemons.negotiator.matching.pending import Proposal
from pybatchd.daemons.negotiator.matching.round_state import Machine, RoundState

_MAX_ORDERS_TRIED = 4


class Placement:
    """Where a job's nodes would go. It changes nothing in the round, and may be incomplete."""

    def __init__(self, state: RoundState, job: Autocluster, ending: Collection[Slot] | None = ()) -> None:
        """Place the nodes that have no match, as if the `ending` claims were gone.

        With None, place all nodes as if the pool were empty.
        """
        self._state, self._ending = state, ending
        self._counts = {kind: kind.idle if ending is None else state.wanted(kind) for kind in job.node_kinds}
        self._suitable = {kind: suitable_machines(state, kind) for kind in job.node_kinds}
        self._submitter = job.submitter
        self.proposals: list[Proposal] = []
        # The first kind of node that found no place, and the limit or the group whose quota was in its way.
        self.unplaced: Autocluster | None = None
        self.limit = self.group = ""
        # The most particular nodes choose first. Packing is greedy, so one that finds no place moves up.
        kinds = sorted(job.node_kinds, key=lambda kind: (len(self._suitable[kind]), -self._size(kind)))
        for _ in range(min(len(kinds), _MAX_ORDERS_TRIED)):
            self._place(kinds)
            if self.unplaced in (None, kinds[0]):
                break
            kinds.sort(key=lambda kind: kind is not self.unplaced)

    def _size(self, kind: Autocluster) -> float:
        return max((result.weight for result in self._suitable[kind].values()), default=0.0)

    def _place(self, kinds: list[Autocluster]) -> None:
        state, ending = self._state, self._ending
        self.proposals, self.unplaced, self.limit, self.group = [], None, "", ""
        self._taken: dict[Machine, Counter[str]] = {}
        for kind in kinds:
            state.open_limits(kind.job.limits)
        if ending is None:
            self._limits = {name: state.settings.limit(name) for name in state.free_limits}
            self._headroom = dict(state.fair_share.caps)
        else:
            self._limits = add(state.free_limits, map(state.limits_of, ending))
            held = (state.fair_share.against_quotas(claim.submitter, claim.weight) for claim in ending)
            self._headroom = add(state.fair_share.headroom, held)
        for index, kind in enumerate(kinds):
            wanted_later = Counter(
                machine for later in kinds[index + 1 :] for machine in self._suitable[later]
            )
            if not self._place_kind(kind, wanted_later):
                self.unplaced = self.unplaced or kind

    def _place_kind(self, kind: Autocluster, wanted_later: Counter[Machine]) -> bool:
        machines = list(self._suitable[kind])

        def cost(machine: Machine, result: MatchResult) -> tuple[float, ...]:
            # Where claims must end first, the machine with the most room now is likely to be ready soonest.
            room_now = (
                machine.free["Cpus"] - self._taken.get(machine, Counter())["Cpus"] if self._ending else 0
            )
            return wanted_later[machine], -room_now, *(-rank for rank in result.ranks)

        if self._ending == ():
            results = [self._match(kind, machine) for machine in machines]
        else:
            results = list(self._suitable[kind].values())
        choices = [(cost(machines[index], result), index) for index, result in enumerate(results) if result]
        heapq.heapify(choices)
        for _ in range(self._counts[kind]):
            short = [name for name, n in kind.job.limits.items() if not is_enough(self._limits, {name: n})]
            if short:
                self.limit = short[0]
                return False
            while choices and not (result := self._match(kind, machines[choices[0][1]])):
                heapq.heappop(choices)
            if not (choices and result):
                return False
            machine = machines[choices[0][1]]
            self._take(kind, machine, result)
            heapq.heapreplace(choices, (cost(machine, self._match(kind, machine) or result), choices[0][1]))
        return True

    def _match(self, kind: Autocluster, machine: Machine) -> MatchResult | None:
        state, ending, taken = self._state, self._ending, self._taken.get(machine, Counter())
        if ending is None:
            slot, free = machine.emptied, dict(machine.capacity)
        elif freed := [claim.amounts for claim in machine.claims if claim in ending]:
            slot, free = machine.emptied, add(machine.free, freed)
        else:
            slot, free = machine.slot, dict(machine.free)
        take(free, taken)
        if free["Cpus"] < 1 or (ending is not None and kind.avoids(slot.name, state.now.steady)):
            return None
        result = kind.job.try_match(slot, free, state.now.wall)
        if result is None:
            return None
        # The slot's ad still lists the GPUs that earlier nodes would take.
        gpus = taken[GPUS] + result.takes.get(GPUS, 0)
        is_particular = taken[GPUS] and "RequireGPUs" in kind.job.ad
        if is_particular and gpus > kind.job.suitable_gpus(slot, state.now.wall):
            return None
        for group, weight in state.fair_share.against_quotas(self._submitter, result.weight).items():
            if not is_enough(self._headroom, {group: weight}):
                self.group = group
                return None
        return result

    def _take(self, kind: Autocluster, machine: Machine, result: MatchResult) -> None:
        self.proposals.append(Proposal(kind, machine.slot, result))
        self._taken.setdefault(machine, Counter()).update({name: int(n) for name, n in result.takes.items()})
        take(self._limits, kind.job.limits)
        take(self._headroom, self._state.fair_share.against_quotas(self._submitter, result.weight))


def suitable_machines(state: RoundState, autocluster: Autocluster) -> dict[Machine, MatchResult]:
    """Return the machines that would take the job if they were empty."""
    return {
        machine: result
        for machine in state.machines.values()
        if (result := autocluster.job.try_match(machine.emptied, machine.capacity, state.now.wall))
    }
