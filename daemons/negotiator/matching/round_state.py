"""What is free and what is taken during one round, with pending matches counted as claims."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property

import attrs

from pybatchd.daemons.negotiator.accounting.fair_share import FairShare
from pybatchd.daemons.negotiator.accounting.usage import UsageTable
from pybatchd.daemons.negotiator.inventory.demand import Autocluster, Schedd
from pybatchd.daemons.negotiator.inventory.slots import Amounts, Inventory, Slot, add, take
from pybatchd.daemons.negotiator.matching.pending import PendingMatches, Proposal
from pybatchd.daemons.negotiator.settings import NegotiatorSettings
from pybatchd.daemons.runtime.events import Now


@attrs.define(eq=False)
class Machine:
    """A partitionable slot with its dynamic slots, or a static slot."""

    slot: Slot
    free: Amounts
    # The resources that it would have with no claims.
    capacity: Amounts
    # Its claims, except those that are being preempted.
    claims: list[Slot]
    # The slot with all its GPUs listed as available, for matching against `capacity`.
    emptied: Slot

    @property
    def has_room(self) -> bool:
        return self.free["Cpus"] >= 1


def find_machines(inventory: Inventory, with_closed: bool = False) -> dict[str, Machine]:
    """Return the machines by slot name. `with_closed` includes those that offer nothing, as when drained."""
    machines = {
        name: Machine(slot, _on_offer(slot), slot.amounts, [], slot)
        for name, slot in inventory.slots.items()
        if not slot.parent and (slot.is_on_offer or slot.is_claimed or with_closed)
    }
    for slot in inventory.slots.values():
        if machine := machines.get(slot.parent or slot.name):
            if slot.parent:
                machine.capacity = add(machine.capacity, [slot.amounts])
                if slot.amounts.get("GPUs"):
                    machine.emptied = machine.emptied.with_gpus_of(slot)
            if slot.is_claimed and not slot.preempted_for:
                machine.claims.append(slot)
    return machines


def _on_offer(slot: Slot) -> Amounts:
    return slot.amounts.copy() if slot.is_on_offer else dict.fromkeys(slot.amounts, 0)


class RoundState:
    """Free resources, limits and fair share. It is built anew for each round, so no error outlasts one."""

    def __init__(
        self,
        settings: NegotiatorSettings,
        inventory: Inventory,
        schedds: Iterable[Schedd],
        pending: PendingMatches,
        usage_table: UsageTable,
        now: Now,
    ) -> None:
        self.settings = settings
        self.now = now
        self.last_serial = inventory.last_serial
        self.made_for = pending.made_for
        self.fair_share = FairShare(settings, usage_table, inventory.weight())
        self.machines = find_machines(inventory)
        self._kinds: dict[frozenset[str], frozenset[object]] = {}
        # How many idle jobs of each autocluster already have a match.
        self.promised: Counter[tuple[Schedd, str]] = Counter()
        # What is left of each concurrency limit seen so far. It is negative after a limit was lowered.
        self.free_limits: Amounts = {}

        unreported = {usage.schedd for usage in inventory.claim_counts}
        for schedd in schedds:
            for limits in (schedd.limits_in_use or {}, *schedd.unconfirmed_limits):
                self._take_limits(limits)
            if schedd.limits_in_use is not None:
                unreported.discard(schedd.name)
        # Until each schedd with claims has said what they hold, no limit is known to have room.
        self.knows_limits = not unreported
        for match in pending:
            if match.awaits_schedd:
                self._promise(match.proposal.autocluster)
            if match.awaits_startd:
                self._carve(match.proposal, inventory.slots)
        victims = {
            victim.name for match in pending if match.awaits_startd for victim in match.proposal.victims
        }
        leaving = (slot for slot in map(inventory.slots.get, victims) if slot and slot.is_claimed)
        others = inventory.claim_counts - Counter(claim.usage for claim in leaving)
        for usage, count in others.items():
            self.fair_share.charge(usage.submitter, usage.weight * count)
        # An earlier negotiator is still preempting for these submitters, for jobs that we cannot identify.
        self.already_preempting = {usage.preempted_for for usage in others}
        if silent := pending.silent_startds:
            self.machines = {name: m for name, m in self.machines.items() if m.slot.startd not in silent}

    @cached_property
    def free_cpus(self) -> float:
        """An upper bound of the free CPUs, since it is added up only once."""
        return sum(machine.free["Cpus"] for machine in self.machines.values())

    def claims(self) -> list[Slot]:
        return [claim for machine in self.machines.values() for claim in machine.claims]

    def machine_kinds(self, reads: frozenset[str]) -> frozenset[object]:
        """Return a key for each kind of empty machine that jobs which read these names can tell apart."""
        if reads not in self._kinds:
            self._kinds[reads] = frozenset(
                (each.emptied.view(reads).signature, *each.capacity.values())
                for each in self.machines.values()
            )
        return self._kinds[reads]

    def wanted(self, autocluster: Autocluster) -> int:
        """Return how many of the autocluster's jobs still need a match."""
        return autocluster.idle - self.promised[autocluster.schedd, autocluster.id]

    def limits_of(self, claim: Slot) -> Mapping[str, float]:
        """Return the limits that a claim holds. They are unknown for an earlier negotiator's claims."""
        autocluster = self.made_for.get(claim.match)
        return autocluster.job.limits if autocluster else {}

    def open_limits(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.free_limits:
                self.free_limits[name] = self.settings.limit(name)

    def commit(self, proposal: Proposal) -> None:
        """Take the proposal's job, limits and resources, and charge its submitter."""
        self._promise(proposal.autocluster)
        self._carve(proposal, {victim.name: victim for victim in proposal.victims})
        for victim in proposal.victims:
            self.fair_share.charge(victim.submitter, -victim.weight)

    def _promise(self, autocluster: Autocluster) -> None:
        self.promised[autocluster.schedd, autocluster.id] += 1
        self._take_limits(autocluster.job.limits)

    def _take_limits(self, limits: Mapping[str, float]) -> None:
        self.open_limits(limits)
        for name, amount in limits.items():
            self.free_limits[name] -= amount

    def _carve(self, proposal: Proposal, slots: Mapping[str, Slot]) -> None:
        self.fair_share.charge(proposal.autocluster.submitter, proposal.result.weight)
        if machine := self.machines.get(proposal.slot.name):
            victims = {victim.name for victim in proposal.victims}
            need = dict(proposal.result.takes)
            present = [slots[name] for name in victims if name in slots and slots[name].is_claimed]
            for victim in present:
                take(need, victim.amounts)
            # Once the startd is evicting, its ad already accounts for the match.
            if not any(victim.preempted_for for victim in present):
                take(machine.free, {name: need[name] for name in machine.free if name in need})
            if victims:
                machine.claims = [claim for claim in machine.claims if claim.name not in victims]
