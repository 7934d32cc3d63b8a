"""Evicting running jobs: for a job that the machine ranks higher, or for a submitter under its share."""

from __future__ import annotations

from collections import defaultdict

from pybatchd.common.classad import Attribute, ClassAd, holds
from pybatchd.common.job.gpus import GPUS
from pybatchd.daemons.negotiator.accounting.fair_share import FairShare
from pybatchd.daemons.negotiator.inventory.demand import Autocluster
from pybatchd.daemons.negotiator.inventory.match_cache import MatchResult, rank
from pybatchd.daemons.negotiator.inventory.slots import Amounts, Slot, add, is_enough
from pybatchd.daemons.negotiator.matching.gpu_needs import need_and_holdings
from pybatchd.daemons.negotiator.matching.pending import Proposal
from pybatchd.daemons.negotiator.matching.round_state import Host, RoundState


def find_preemption(
    books: RoundState, group: Autocluster, hosts: list[tuple[Host, MatchResult]]
) -> Proposal | None:
    """`hosts` are those that would take the job if they were empty."""
    if not books.settings.considers_preemption or group.submitter in books.already_preempting:
        return None
    proposals = [
        proposal for host, verdict in hosts if (proposal := _preempt_on(books, group, host, verdict))
    ]

    def merit(proposal: Proposal) -> tuple[object, ...]:
        worst = min(_preemption_rank(books, group, victim) for victim in proposal.victims)
        return proposal.verdict.ranks[:2], not proposal.by_priority, -len(proposal.victims), worst

    return max(proposals, key=merit, default=None)


def _preempt_on(
    books: RoundState, group: Autocluster, host: Host, when_empty: MatchResult
) -> Proposal | None:
    new_rank = when_empty.machine_rank
    may_be_equal = books.settings.preemption_requirements is not False
    candidates = [
        c for c in host.claims if c.current_rank < new_rank or (may_be_equal and c.current_rank == new_rank)
    ]
    if not candidates:
        return None
    need, holdings = need_and_holdings(group.kind, host, when_empty, books.now.wall)
    if is_enough(host.free, need):
        return None
    candidates.sort(key=lambda claim: (claim.current_rank, -_preemption_rank(books, group, claim)))
    victims: list[Slot] = []
    taken: Amounts = defaultdict(float)
    slot, free, of_use = host.slot, host.free, host.free
    for claim in candidates:
        helps = any(of_use[name] < amount and holdings[claim].get(name) for name, amount in need.items())
        if not helps or not (
            claim.current_rank < new_rank or _yields_by_priority(books, group, claim, taken)
        ):
            continue
        victims.append(claim)
        for key, weight in books.standings.share_in(claim).items():
            taken[key] += weight
        free, of_use = add(free, [claim.amounts]), add(of_use, [holdings[claim]])
        if claim.parent and claim.amounts.get(GPUS):
            slot = slot.with_gpus_of(claim)
        if verdict := group.kind.judge(slot, free, books.now.wall):
            return Proposal(group, host.slot, verdict, victims, by_priority=claim.current_rank == new_rank)
    return None


def _yields_by_priority(books: RoundState, group: Autocluster, claim: Slot, taken: Amounts) -> bool:
    if not books.standings.outranks(group.submitter, claim, taken, eagerly=False):
        return False
    return holds(books.settings.preemption_requirements, *_as_seen(books, group, claim), books.now.wall)


def _preemption_rank(books: RoundState, group: Autocluster, claim: Slot) -> float:
    return rank(books.settings.preemption_rank, *_as_seen(books, group, claim), books.now.wall)


def _as_seen(books: RoundState, group: Autocluster, claim: Slot) -> tuple[ClassAd, ClassAd]:
    """The slot and the job, with the attributes about their submitters that only these policies see."""
    return (
        ClassAd(_about("Remote", claim.submitter, books.standings), parent=claim.ad),
        ClassAd(_about("Submitter", group.submitter, books.standings), parent=group.kind.ad),
    )


def _about(side: str, submitter: str, standings: FairShare) -> dict[str, Attribute]:
    group = standings.group_of(submitter)
    return {
        f"{side}UserPrio": standings.priority(submitter),
        f"{side}UserResourcesInUse": standings.usage[submitter],
        f"{side}Group": group,
        f"{side}NegotiatingGroup": group,
        f"{side}GroupQuota": standings.quotas[group].own,
        f"{side}GroupResourcesInUse": standings.usage[f"{group}."],
    }
