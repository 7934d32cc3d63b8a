"""Preemption: evicting jobs for one that the machine ranks higher, or for a submitter below its share."""

from __future__ import annotations

import operator
from collections import defaultdict

from pybatchd.common.classad import Attribute, ClassAd, holds
from pybatchd.common.job.gpus import GPUS
from pybatchd.daemons.negotiator.accounting.fair_share import FairShare
from pybatchd.daemons.negotiator.inventory.demand import Autocluster
from pybatchd.daemons.negotiator.inventory.match_cache import MatchResult, rank
from pybatchd.daemons.negotiator.inventory.slots import Amounts, Slot, add, is_enough
from pybatchd.daemons.negotiator.matching.gpu_needs import need_and_holdings
from pybatchd.daemons.negotiator.matching.pending import Proposal
from pybatchd.daemons.negotiator.matching.round_state import Machine, RoundState


def find_preemption(
    state: RoundState, autocluster: Autocluster, machines: list[tuple[Machine, MatchResult]]
) -> Proposal | None:
    """Return the best preemption for the job, if any. `machines` would take it if they were empty."""
    if not state.settings.considers_preemption or autocluster.submitter in state.already_preempting:
        return None
    proposals = filter(None, (_preempt_on(state, autocluster, *each) for each in machines))

    def preference(proposal: Proposal) -> tuple[object, ...]:
        worst = min(_preemption_rank(state, autocluster, victim) for victim in proposal.victims)
        return proposal.result.ranks[:2], not proposal.by_priority, -len(proposal.victims), worst

    return max(proposals, key=preference, default=None)


def _preempt_on(
    state: RoundState, autocluster: Autocluster, machine: Machine, when_empty: MatchResult
) -> Proposal | None:
    """Add victims on one machine, the least valued first, until the job fits."""
    new_rank = when_empty.machine_rank
    may_be_equal = state.settings.preemption_requirements is not False
    is_candidate = operator.le if may_be_equal else operator.lt
    candidates = [claim for claim in machine.claims if is_candidate(claim.current_rank, new_rank)]
    if not candidates:
        return None
    need, holdings = need_and_holdings(autocluster.job, machine, when_empty, state.now.wall)
    if is_enough(machine.free, need):
        return None
    candidates.sort(key=lambda claim: (claim.current_rank, -_preemption_rank(state, autocluster, claim)))
    victims: list[Slot] = []
    taken: Amounts = defaultdict(float)
    slot, free, of_use = machine.slot, machine.free, machine.free
    for claim in candidates:
        helps = any(of_use[name] < amount and holdings[claim].get(name) for name, amount in need.items())
        if not helps or not (
            claim.current_rank < new_rank or _yields_by_priority(state, autocluster, claim, taken)
        ):
            continue
        victims.append(claim)
        state.fair_share.add_usage(taken, claim)
        free, of_use = add(free, [claim.amounts]), add(of_use, [holdings[claim]])
        if claim.parent and claim.amounts.get(GPUS):
            slot = slot.with_gpus_of(claim)
        if result := autocluster.job.try_match(slot, free, state.now.wall):
            return Proposal(autocluster, machine.slot, result, victims, claim.current_rank == new_rank)
    return None


def _yields_by_priority(state: RoundState, autocluster: Autocluster, claim: Slot, taken: Amounts) -> bool:
    if not state.fair_share.outranks(autocluster.submitter, claim, taken, eagerly=False):
        return False
    return holds(state.settings.preemption_requirements, *_as_seen(state, autocluster, claim), state.now.wall)


def _preemption_rank(state: RoundState, autocluster: Autocluster, claim: Slot) -> float:
    return rank(state.settings.preemption_rank, *_as_seen(state, autocluster, claim), state.now.wall)


def _as_seen(state: RoundState, autocluster: Autocluster, claim: Slot) -> tuple[ClassAd, ClassAd]:
    """Return the slot's and the job's ads, with the attributes that only preemption policies see."""
    return (
        ClassAd(_about("Remote", claim.submitter, state.fair_share), parent=claim.ad),
        ClassAd(_about("Submitter", autocluster.submitter, state.fair_share), parent=autocluster.job.ad),
    )


def _about(side: str, submitter: str, fair_share: FairShare) -> dict[str, Attribute]:
    group = fair_share.group_of(submitter)
    return {
        f"{side}UserPrio": fair_share.priority(submitter),
        f"{side}UserResourcesInUse": fair_share.usage[submitter],
        f"{side}Group": group,
        f"{side}NegotiatingGroup": group,
        f"{side}GroupQuota": fair_share.quotas[group].own,
        f"{side}GroupResourcesInUse": fair_share.usage[f"{group}."],
    }
