"""Making room without evicting: recalling claims, and holding back what they free for a large job.

A claim is reused for as long as its submitter has jobs, so only a recall lets anyone else in. Every claim
that could help is recalled, since nobody knows which job ends first. Those not needed are matched anew.

Resources are held back only once claims younger than the job's wait are all that is in its way. So small
jobs go on filling the gaps beside a job that never ends.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pybatchd.common.job.claim_reuse import wastes_slot
from pybatchd.daemons.negotiator.inventory.demand import Autocluster, Reservation
from pybatchd.daemons.negotiator.inventory.slots import Amounts, Slot, add, is_enough
from pybatchd.daemons.negotiator.matching.round_state import RoundState

# A hold that frees nothing for this long, and for twice the wait before it, lets small jobs in again.
SHORTEST_HOLD_S = 30.0

Holdings = dict[Slot, Mapping[str, float]]


class Shortage(NamedTuple):
    """Where a job needs room: on a host, in concurrency limits, or in quotas."""

    # The books' own figures.
    free: Amounts
    need: Mapping[str, float]
    holdings: Holdings

    def has_room_without(self, claims: Sequence[Slot]) -> bool:
        return is_enough(add(self.free, (self.holdings[claim] for claim in claims)), self.need)


def make_room(books: RoundState, waiting: Sequence[Autocluster], places: list[Shortage]) -> list[Slot]:
    """The claims to recall for the last of `waiting`. The others are the same submitter's, ahead of it."""
    group, now = waiting[-1], books.now.steady
    gives_way = _gives_way_to(books, waiting)
    options = ((place, _find_yielding(books, group.submitter, place, gives_way)) for place in places)
    helpful = [(place, claims) for place, claims in options if claims]
    if not helpful:
        group.wait = None
        return []
    wait = group.wait = group.wait or Reservation(now, books.last_serial)
    held_s = 0.0 if wait.holding_since is None else now - wait.holding_since
    if held_s > max(SHORTEST_HOLD_S, 2 * (now - wait.since - held_s)):
        wait.elders_up_to, wait.holding_since = books.last_serial, None

    recalls = [
        claim
        for place, claims in helpful
        for claim in claims
        if claim.serial <= wait.elders_up_to or place.has_room_without([claim])
    ]
    younger = [(place, [c for c in claims if c.serial > wait.elders_up_to]) for place, claims in helpful]
    ripe = [(place, claims) for place, claims in younger if place.has_room_without(claims)]
    if not ripe:
        wait.holding_since = None
        return recalls
    place, claims = min(ripe, key=lambda option: _shortfall(option[0]))
    for name, amount in place.need.items():
        place.free[name] -= max(min(amount, place.free[name]), 0)
    if wait.holding_since is None:
        wait.holding_since = now
    return recalls + claims


def _shortfall(place: Shortage) -> float:
    return sum(max(1 - place.free[name] / amount, 0) for name, amount in place.need.items() if amount)


def _find_yielding(
    books: RoundState, submitter: str, place: Shortage, gives_way: Callable[[Slot], bool]
) -> list[Slot]:
    """The claims here that should give way, or none if it is not fair to take enough of them."""
    yielding = list(filter(gives_way, place.holdings))
    if not yielding:
        return []
    short = [name for name, amount in place.need.items() if not is_enough(place.free, {name: amount})]
    yielding = [claim for claim in yielding if any(map(place.holdings[claim].get, short))]
    fair: list[Slot] = []
    taken: Amounts = defaultdict(float)
    for claim in yielding:
        if claim.submitter == submitter:
            fair.append(claim)
        elif books.standings.outranks(submitter, claim, taken, eagerly=True):
            fair.append(claim)
            for key, weight in books.standings.share_in(claim).items():
                taken[key] += weight
    return yielding if place.has_room_without(fair) else []


def _gives_way_to(books: RoundState, waiting: Sequence[Autocluster]) -> Callable[[Slot], bool]:
    """Judges each claim as if it were the only one taken."""
    submitter = waiting[-1].submitter
    is_outranked: dict[tuple[str, float], bool] = {}

    def gives_way(claim: Slot) -> bool:
        if claim.submitter == submitter:
            return not any(_serves(books, claim, group) for group in waiting)
        key = claim.submitter, claim.weight
        if key not in is_outranked:
            is_outranked[key] = books.standings.outranks(submitter, claim, {}, eagerly=True)
        return is_outranked[key]

    return gives_way


def _serves(books: RoundState, claim: Slot, group: Autocluster) -> bool:
    """Whether the schedd can run the group's jobs on this claim of the same submitter, wasting little."""
    made_for = books.made_for.get(claim.match)
    if claim.schedd != group.schedd.name:
        # Between a submitter's schedds, the earlier group wins.
        return made_for is not None and made_for.idle > 0 and made_for.place <= group.place
    if made_for is not None and made_for.id == group.id:
        return True
    verdict = group.kind.judge(claim, claim.amounts, books.now.wall)
    if verdict is None or books.limits_of(claim) != group.kind.limits:
        return False
    return not (claim.parent and wastes_slot(verdict.request, claim.amounts))
