"""Reservations: making room for a job without evicting, by recalling claims and withholding what they free.

A schedd reuses a claim for as long as its submitter has jobs. A recalled claim is given up when its present
job ends, which lets another job in. Every claim that could help is recalled, since nobody knows which job
will end first. Those that turn out not to be needed are matched again.

Free resources are withheld from smaller jobs only once all claims in the way are younger than the
reservation. So small jobs keep filling the gaps beside a job that never ends.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pybatchd.common.job.claim_reuse import wastes_slot
from pybatchd.daemons.negotiator.inventory.demand import Autocluster, Reservation
from pybatchd.daemons.negotiator.inventory.slots import Amounts, Slot, add, is_enough, withhold
from pybatchd.daemons.negotiator.matching.round_state import RoundState

# Withholding ends if the job still has no room after this long, and after twice the wait before it.
MIN_WITHHOLDING_S = 30.0

Holdings = dict[Slot, Mapping[str, float]]


class Shortage(NamedTuple):
    """One place where a job lacks room: a machine, the concurrency limits, or the quotas."""

    # This is the round's own dictionary, so lowering it withholds resources from later jobs.
    free: Amounts
    need: Mapping[str, float]
    holdings: Holdings

    def has_room_without(self, claims: Sequence[Slot]) -> bool:
        return is_enough(add(self.free, (self.holdings[claim] for claim in claims)), self.need)


def reserve(state: RoundState, waiting: Sequence[Autocluster], shortages: list[Shortage]) -> list[Slot]:
    """Return the claims to recall for the last of `waiting`. The others are its submitter's earlier jobs."""
    autocluster, now = waiting[-1], state.now.steady
    gives_way = _gives_way_to(state, waiting)
    options = ((each, _claims_to_recall(state, autocluster.submitter, each, gives_way)) for each in shortages)
    helpful = [(shortage, claims) for shortage, claims in options if claims]
    if not helpful:
        autocluster.reservation = None
        return []
    reservation = autocluster.reservation = autocluster.reservation or Reservation(now, state.last_serial)
    renew_if_stale(reservation, state)
    last_older = reservation.last_older_claim
    recalls = [
        claim
        for shortage, claims in helpful
        for claim in claims
        if claim.serial <= last_older or shortage.has_room_without([claim])
    ]
    younger = [(shortage, [c for c in claims if c.serial > last_older]) for shortage, claims in helpful]
    reachable = [(shortage, claims) for shortage, claims in younger if shortage.has_room_without(claims)]
    if not reachable:
        reservation.withholding_since = None
        return recalls
    shortage, claims = min(reachable, key=lambda option: _shortfall(option[0]))
    withhold(shortage.free, shortage.need)
    if reservation.withholding_since is None:
        reservation.withholding_since = now
    return recalls + claims


def renew_if_stale(reservation: Reservation, state: RoundState) -> None:
    """End a withholding that has lasted too long, and count all present claims as older again."""
    now = state.now.steady
    withheld_s = 0.0 if reservation.withholding_since is None else now - reservation.withholding_since
    if withheld_s > max(MIN_WITHHOLDING_S, 2 * (now - reservation.since - withheld_s)):
        reservation.last_older_claim, reservation.withholding_since = state.last_serial, None


def _shortfall(shortage: Shortage) -> float:
    return sum(max(1 - shortage.free[name] / amount, 0) for name, amount in shortage.need.items() if amount)


def _claims_to_recall(
    state: RoundState, submitter: str, shortage: Shortage, gives_way: Callable[[Slot], bool]
) -> list[Slot]:
    """Return the claims to recall here, or none if fair share does not allow taking enough of them."""
    yielding = list(filter(gives_way, shortage.holdings))
    if not yielding:
        return []
    short = [name for name, amount in shortage.need.items() if not is_enough(shortage.free, {name: amount})]
    yielding = [claim for claim in yielding if any(map(shortage.holdings[claim].get, short))]
    fair: list[Slot] = []
    taken: Amounts = defaultdict(float)
    for claim in yielding:
        if claim.submitter == submitter:
            fair.append(claim)
        elif state.fair_share.outranks(submitter, claim, taken, eagerly=True):
            fair.append(claim)
            state.fair_share.add_usage(taken, claim)
    return yielding if shortage.has_room_without(fair) else []


def _gives_way_to(state: RoundState, waiting: Sequence[Autocluster]) -> Callable[[Slot], bool]:
    """Return a test of whether a claim must give way, if it were the only one taken."""
    submitter = waiting[-1].submitter
    is_outranked: dict[tuple[str, float], bool] = {}

    def gives_way(claim: Slot) -> bool:
        if claim.submitter == submitter:
            return not any(_serves(state, claim, autocluster) for autocluster in waiting)
        key = claim.submitter, claim.weight
        if key not in is_outranked:
            is_outranked[key] = state.fair_share.outranks(submitter, claim, {}, eagerly=True)
        return is_outranked[key]

    return gives_way


def _serves(state: RoundState, claim: Slot, autocluster: Autocluster) -> bool:
    """Return whether the autocluster's jobs can reuse this claim of their submitter without much waste."""
    made_for = state.made_for.get(claim.match)
    if claim.schedd != autocluster.schedd.name:
        # A claim cannot move between a submitter's schedds, so the earlier autocluster keeps it.
        return made_for is not None and made_for.idle > 0 and made_for.order <= autocluster.order
    if made_for is not None and made_for.id == autocluster.id:
        return True
    result = autocluster.job.try_match(claim, claim.amounts, state.now.wall)
    if result is None or state.limits_of(claim) != autocluster.job.limits:
        return False
    return not (claim.parent and wastes_slot(result.request, claim.amounts))
