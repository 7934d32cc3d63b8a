"""Matches that have been sent, and what they hold until their outcome is known."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator

import attrs

from pybatchd.daemons.negotiator.inventory.demand import Autocluster, BackOff, Schedd
from pybatchd.daemons.negotiator.inventory.match_cache import MatchResult
from pybatchd.daemons.negotiator.inventory.slots import Inventory, Slot
from pybatchd.daemons.negotiator.matching.round_timing import time_to_answer

# An unchanged idle count may only mean that a new job replaced the one that started, so allow a few.
_UNUSED_CLAIMS_ALLOWED = 3


@attrs.define(eq=False)
class Proposal:
    """A match that a round has decided on. `victims` are the claims that it preempts."""

    autocluster: Autocluster
    slot: Slot
    result: MatchResult
    victims: list[Slot] = attrs.Factory(list)
    by_priority: bool = False


@attrs.define(eq=False)
class PendingMatch:
    """A match that was sent. It is finished once both the startd and the schedd have reported it."""

    proposal: Proposal
    proposed_at: float
    deadline: float
    idle_changes: int
    # It holds resources and counts as usage until the slot ads show the outcome.
    awaits_startd: bool = True
    # It holds an idle job and concurrency limits until the schedd's figures allow for it.
    awaits_schedd: bool = True


class PendingMatches:
    """The pending matches by id, and the startds that have stopped answering."""

    def __init__(self) -> None:
        self._by_id: dict[str, PendingMatch] = {}
        # The autocluster for which each claim was made, by match id.
        self.made_for: dict[str, Autocluster] = {}
        # The startd of each match that timed out. It gets no more matches until it is heard from.
        self.unanswered: dict[str, str] = {}
        self.silent_startds: set[str] = set()
        self._out_of_sync: dict[Schedd, None] = {}
        # A heap of the times at which back-offs end.
        self.back_off_ends: list[float] = []

    def __iter__(self) -> Iterator[PendingMatch]:
        return iter(self._by_id.values())

    def count_in_transit(self) -> Counter[Schedd]:
        """Count each schedd's pending matches, except those that wait for a preempted job to leave."""
        return Counter(each.proposal.autocluster.schedd for each in self if not each.proposal.victims)

    def add(self, match: str, proposal: Proposal, now: float, timeout_s: float) -> None:
        deadline = now + time_to_answer(timeout_s, len(self._by_id))
        self._by_id[match] = PendingMatch(proposal, now, deadline, proposal.autocluster.changes)
        self.made_for[match] = proposal.autocluster

    def hear_from(self, startd: str) -> None:
        if startd in self.silent_startds:
            self.silent_startds.remove(startd)
            self.unanswered = {match: name for match, name in self.unanswered.items() if name != startd}

    def grant(self, match: str) -> float | None:
        """Note that the startd granted the match.

        Return when it was proposed, or None if this is a repeat.
        """
        pending = self._by_id.get(match)
        if pending is None or not pending.awaits_startd:
            return None
        pending.awaits_startd = False
        self._retire(match)
        return pending.proposed_at

    def refuse(self, match: str, reason: str, now: float) -> Proposal | None:
        pending = self._by_id.pop(match, None)
        if pending:
            self._back_off(pending.proposal, reason, now)
        return pending.proposal if pending else None

    def confirm_by_schedd(self, match: str, now: float) -> None:
        """Note that the schedd has seen the claim. Call this after applying the schedd's new figures."""
        pending = self._by_id.get(match)
        if pending is None or not pending.awaits_schedd:
            return
        pending.awaits_schedd = False
        self._retire(match)
        autocluster = pending.proposal.autocluster
        if autocluster.changes != pending.idle_changes:
            autocluster.unused_claims = 0
            autocluster.back_offs.pop(pending.proposal.slot.name, None)
            return
        autocluster.unused_claims += 1
        if autocluster.unused_claims > _UNUSED_CLAIMS_ALLOWED:
            self._back_off(pending.proposal, "no job started on the claim", now)

    def lose_schedd(self, schedd: Schedd) -> None:
        for match, pending in list(self._by_id.items()):
            if pending.proposal.autocluster.schedd is schedd:
                self._stop_awaiting_schedd(pending)
                self._retire(match)

    def give_up_lost(self, inventory: Inventory, now: float, timeout_s: float) -> list[Proposal]:
        """Drop the matches whose slot has gone or whose time is up, and return the latter."""
        timed_out = []
        for match, pending in list(self._by_id.items()):
            proposal = pending.proposal
            is_gone = pending.awaits_startd and proposal.slot.name not in inventory.slots
            if now >= pending.deadline and pending.awaits_startd and _is_evicting(proposal, inventory):
                # The preempted job's retirement time may last for days.
                pending.deadline = now + timeout_s
            if is_gone or now >= pending.deadline:
                del self._by_id[match]
                self._stop_awaiting_schedd(pending)
            if not is_gone and now >= pending.deadline:
                timed_out.append(proposal)
                self._back_off(proposal, "it timed out", now)
                if pending.awaits_startd:
                    self.unanswered[match] = proposal.slot.startd
                    self.silent_startds.add(proposal.slot.startd)
        return timed_out

    def end_back_offs(self, now: float) -> bool:
        """Return whether a back-off has ended since the last call."""
        count = len(self.back_off_ends)
        while self.back_off_ends and self.back_off_ends[0] <= now:
            heapq.heappop(self.back_off_ends)
        return len(self.back_off_ends) < count

    def take_out_of_sync(self) -> list[Schedd]:
        """Return the schedds that need a new epoch, because a match for them was given up."""
        schedds, self._out_of_sync = self._out_of_sync, {}
        return list(schedds)

    def forget_ended_claims(self, inventory: Inventory) -> None:
        alive = {slot.match for slot in inventory.claims()}.union(self._by_id)
        self.made_for = {match: autocluster for match, autocluster in self.made_for.items() if match in alive}

    def validate(self) -> None:
        assert self.silent_startds == set(self.unanswered.values())
        for match, pending in self._by_id.items():
            assert pending.awaits_startd or pending.awaits_schedd, f"match {match} is finished but kept"
            assert self.made_for.get(match) is pending.proposal.autocluster
            assert match not in self.unanswered, f"match {match} has timed out but is kept"

    def _stop_awaiting_schedd(self, pending: PendingMatch) -> None:
        """Keep the match's limits taken until the schedd's new epoch, since the claim may still arrive."""
        autocluster = pending.proposal.autocluster
        if pending.awaits_schedd and autocluster.job.limits:
            autocluster.schedd.unconfirmed_limits.append(autocluster.job.limits)
        # A granted claim that the schedd does not report shows that the schedd has stalled.
        if pending.awaits_schedd and (autocluster.job.limits or not pending.awaits_startd):
            self._out_of_sync[autocluster.schedd] = None
        pending.awaits_schedd = False

    def _back_off(self, proposal: Proposal, reason: str, now: float) -> None:
        back_off = proposal.autocluster.back_offs.setdefault(proposal.slot.name, BackOff())
        back_off.reason = reason
        back_off.extend(now)
        heapq.heappush(self.back_off_ends, back_off.until)

    def _retire(self, match: str) -> None:
        pending = self._by_id[match]
        if not (pending.awaits_startd or pending.awaits_schedd):
            del self._by_id[match]


def _is_evicting(proposal: Proposal, inventory: Inventory) -> bool:
    victims = (inventory.slots.get(victim.name) for victim in proposal.victims)
    return any(victim and victim.preempted_for for victim in victims)
