"""Matches on their way, and what they hold until their fate is known."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import attrs

from pybatchd.daemons.negotiator.inventory.demand import Autocluster, BackOff, Schedd
from pybatchd.daemons.negotiator.inventory.match_cache import MatchResult
from pybatchd.daemons.negotiator.inventory.slots import Inventory, Slot
from pybatchd.daemons.negotiator.matching.cycle_timing import time_to_answer

# As many jobs may have been submitted as started, so a few such claims prove nothing.
_FRUITLESS_CLAIMS_ALLOWED = 3


@attrs.define(eq=False)
class Proposal:
    group: Autocluster
    slot: Slot
    verdict: MatchResult
    victims: list[Slot] = attrs.Factory(list)
    by_priority: bool = False


@attrs.define(eq=False)
class PendingMatch:
    proposal: Proposal
    proposed_at: float
    deadline: float
    group_changes: int
    # It holds resources and counts as usage until the slot ads show the outcome.
    awaits_startd: bool = True
    # It holds an idle job and concurrency limits until the schedd's figures allow for it.
    awaits_schedd: bool = True


class PendingMatches:
    def __init__(self) -> None:
        self._by_id: dict[str, PendingMatch] = {}
        # The group for which each claim was made, by match id.
        self.made_for: dict[str, Autocluster] = {}
        # The startd of each match that timed out. It gets no more until it is heard from.
        self.unanswered: dict[str, str] = {}
        self.silent_startds: set[str] = set()
        self._unsettled: dict[Schedd, None] = {}

    def __iter__(self) -> Iterator[PendingMatch]:
        return iter(self._by_id.values())

    def count_in_transit(self) -> Counter[Schedd]:
        """Those that wait for messages only, and not for a job to leave."""
        return Counter(each.proposal.group.schedd for each in self if not each.proposal.victims)

    def add(self, match: str, proposal: Proposal, now: float, timeout_s: float) -> None:
        deadline = now + time_to_answer(timeout_s, len(self._by_id))
        self._by_id[match] = PendingMatch(proposal, now, deadline, proposal.group.changes)
        self.made_for[match] = proposal.group

    def hear_from(self, startd: str) -> None:
        if startd in self.silent_startds:
            self.silent_startds.remove(startd)
            self.unanswered = {match: name for match, name in self.unanswered.items() if name != startd}

    def grant(self, match: str) -> float | None:
        """When it was proposed, unless this is no news."""
        pending = self._by_id.get(match)
        if pending is None or not pending.awaits_startd:
            return None
        pending.awaits_startd = False
        self._retire(match)
        return pending.proposed_at

    def refuse(self, match: str, reason: str, now: float) -> Proposal | None:
        pending = self._by_id.pop(match, None)
        if pending:
            _back_off(pending.proposal, reason, now)
        return pending.proposal if pending else None

    def see(self, match: str, now: float) -> None:
        """Call it once the schedd's new figures are applied."""
        pending = self._by_id.get(match)
        if pending is None or not pending.awaits_schedd:
            return
        pending.awaits_schedd = False
        self._retire(match)
        group = pending.proposal.group
        if group.changes != pending.group_changes:
            group.fruitless_claims = 0
            group.back_offs.pop(pending.proposal.slot.name, None)
            return
        group.fruitless_claims += 1
        if group.fruitless_claims > _FRUITLESS_CLAIMS_ALLOWED:
            _back_off(pending.proposal, "no job started on the claim", now)

    def lose_schedd(self, schedd: Schedd) -> None:
        for match, pending in list(self._by_id.items()):
            if pending.proposal.group.schedd is schedd:
                self._stop_awaiting_schedd(pending)
                self._retire(match)

    def give_up_lost(self, inventory: Inventory, now: float, timeout_s: float) -> list[Proposal]:
        """Drop the matches whose slot has gone or whose time is up, and return the latter."""
        timed_out = []
        for match, pending in list(self._by_id.items()):
            proposal = pending.proposal
            is_gone = pending.awaits_startd and proposal.slot.name not in inventory.slots
            if now >= pending.deadline and pending.awaits_startd and _is_evicting(proposal, inventory):
                # A retirement may last for days.
                pending.deadline = now + timeout_s
            if is_gone or now >= pending.deadline:
                del self._by_id[match]
                self._stop_awaiting_schedd(pending)
            if not is_gone and now >= pending.deadline:
                timed_out.append(proposal)
                _back_off(proposal, "it timed out", now)
                if pending.awaits_startd:
                    self.unanswered[match] = proposal.slot.startd
                    self.silent_startds.add(proposal.slot.startd)
        return timed_out

    def take_unsettled(self) -> list[Schedd]:
        """The schedds that must start a new epoch, because a match for them was given up."""
        unsettled, self._unsettled = self._unsettled, {}
        return list(unsettled)

    def forget_ended_claims(self, inventory: Inventory) -> None:
        alive = {slot.match for slot in inventory.claims()}.union(self._by_id)
        self.made_for = {match: group for match, group in self.made_for.items() if match in alive}

    def _stop_awaiting_schedd(self, pending: PendingMatch) -> None:
        """The claim may still arrive, so its limits stay taken until the schedd would refuse it."""
        group = pending.proposal.group
        if pending.awaits_schedd and group.kind.limits:
            group.schedd.unsettled_limits.append(group.kind.limits)
        # A granted claim that the schedd does not report shows that the schedd has stalled.
        if pending.awaits_schedd and (group.kind.limits or not pending.awaits_startd):
            self._unsettled[group.schedd] = None
        pending.awaits_schedd = False

    def _retire(self, match: str) -> None:
        pending = self._by_id[match]
        if not (pending.awaits_startd or pending.awaits_schedd):
            del self._by_id[match]


def _back_off(proposal: Proposal, reason: str, now: float) -> None:
    back_off = proposal.group.back_offs.setdefault(proposal.slot.name, BackOff())
    back_off.reason = reason
    back_off.strike(now)


def _is_evicting(proposal: Proposal, inventory: Inventory) -> bool:
    victims = (inventory.slots.get(victim.name) for victim in proposal.victims)
    return any(victim and victim.preempted_for for victim in victims)
