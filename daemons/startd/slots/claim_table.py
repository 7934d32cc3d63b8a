"""Opens, recalls and closes the claims on this machine."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from pybatchd.common.protocol.messages.claims import ClaimClosed
from pybatchd.common.protocol.messages.runs import RecallBundle
from pybatchd.daemons.startd.model.events import Context
from pybatchd.daemons.startd.model.records import Claim, SlotKind
from pybatchd.daemons.startd.model.slot_states import Trigger
from pybatchd.daemons.startd.slots import claim_snapshot, slot_ads
from pybatchd.daemons.startd.slots.advertiser import Advertiser
from pybatchd.daemons.startd.slots.machine import Machine


class Claims:
    """The open claims, by id."""

    def __init__(self, machine: Machine, ads: Advertiser, context: Context) -> None:
        self.by_id: dict[str, Claim] = {}
        self._machine = machine
        self._ads = ads
        self._context = context

    def open(self, claim: Claim) -> None:
        slot = claim.slot
        claim.cores = claim.cores or free_cores(
            slot.size["Cpus"], (each.cores for each in self.by_id.values())
        )
        self._machine.change_state(slot, Trigger.CLAIM)
        self.by_id[claim.id] = slot.claim = claim
        slot.ad.update(slot_ads.claim_attributes(claim))
        claim.snapshot = claim_snapshot.of_claim(claim, self._machine.host)

    def recall(self, claim: Claim, reason: str) -> None:
        """Let the claim finish its present job, or run its first, and then end."""
        if not claim.recalled_because:
            claim.recalled_because = reason
            self._ads.changed(claim.slot)
        self.break_off(claim)

    def break_off(self, claim: Claim) -> None:
        """Have the starter return the claim's waiting runs, and announce the one that holds the slot."""
        unannounced = sum(len(bundle.open_runs) for bundle in claim.bundles) - bool(claim.run)
        if unannounced and not (last := claim.bundles[-1]).is_recalled:
            last.is_recalled, claim.broken_off = True, last.id
            self._context.tell_starter(last.starter, RecallBundle(last.id))

    def close(self, claim: Claim, reason: str) -> None:
        """End a claim that has no run, and tell its schedd."""
        self.discard(claim)
        self._context.tell_schedd(claim.schedd, ClaimClosed(claim.id))
        self._context.log("claim_ended", slot=claim.slot.name, jobs=claim.jobs, reason=reason)

    def discard(self, claim: Claim) -> None:
        slot = claim.slot
        del self.by_id[claim.id]
        slot.claim = None
        slot_ads.clear_claim(slot.ad)
        self._machine.change_state(slot, Trigger.RELEASE)
        if slot.kind is SlotKind.DYNAMIC:
            self._machine.remove(slot)


def free_cores(count: int, taken: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    """Return the lowest `count` positions that no other claim has, for ASSIGN_CPU_AFFINITY.

    The startd chooses them because the starters of different owners know nothing of each other.
    """
    used = set(itertools.chain.from_iterable(taken))
    return tuple(itertools.islice((core for core in itertools.count() if core not in used), count))
