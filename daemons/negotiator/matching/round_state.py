"""What is free and what is taken, with pending matches counted as if they were claims."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

import attrs

from pybatchd.daemons.negotiator.accounting.fair_share import FairShare
from pybatchd.daemons.negotiator.accounting.usage import UsageTable
from pybatchd.daemons.negotiator.inventory.demand import Autocluster, Schedd
from pybatchd.daemons.negotiator.inventory.slots import Amounts, Inventory, Slot, add, take
from pybatchd.daemons.negotiator.matching.pending import PendingMatches, Proposal
from pybatchd.daemons.negotiator.settings import NegotiatorSettings
from pybatchd.daemons.runtime.events import Now


@attrs.define(eq=False)
class Host:
    """A partitionable slot with its dynamic slots, or a static slot."""

    slot: Slot
    free: Amounts
    # With no claim on it.
    capacity: Amounts
    # Without those that are being preempted.
    claims: list[Slot]
    # The slot with its dynamic slots' GPUs listed as free again. It goes with `capacity`.
    emptied: Slot

    @property
    def has_room(self) -> bool:
        return self.free["Cpus"] >= 1


def find_hosts(inventory: Inventory, with_closed: bool = False) -> dict[str, Host]:
    hosts = {
        name: Host(slot, _on_offer(slot), slot.amounts, [], slot)
        for name, slot in inventory.slots.items()
        if not slot.parent and (slot.is_on_offer or slot.is_claimed or with_closed)
    }
    for slot in inventory.slots.values():
        if host := hosts.get(slot.parent or slot.name):
            if slot.parent:
                host.capacity = add(host.capacity, [slot.amounts])
                if slot.amounts.get("GPUs"):
                    host.emptied = host.emptied.with_gpus_of(slot)
            if slot.is_claimed and not slot.preempted_for:
                host.claims.append(slot)
    return hosts


def _on_offer(slot: Slot) -> Amounts:
    return slot.amounts.copy() if slot.is_on_offer else dict.fromkeys(slot.amounts, 0)


class RoundState:
    """Drawn up afresh for each round, so no error in them outlasts it."""

    def __init__(
        self,
        settings: NegotiatorSettings,
        inventory: Inventory,
        schedds: Iterable[Schedd],
        pending: PendingMatches,
        ledger: UsageTable,
        now: Now,
    ) -> None:
        self.settings = settings
        self.now = now
        self.last_serial = inventory.last_serial
        self.version = inventory.version
        # Otherwise some hosts are left out, or look smaller than they are.
        self.is_settled = not pending.unanswered and not any(match.awaits_startd for match in pending)
        self.made_for = pending.made_for
        self.standings = FairShare(settings, ledger, inventory.weight())
        self.hosts = find_hosts(inventory)
        # Idle jobs that a match is on its way for.
        self.promised: Counter[tuple[Schedd, str]] = Counter()
        # By name, once a job or a schedd has mentioned the limit. Negative after a limit was lowered.
        self.free_limits: Amounts = {}

        unreported = {share.schedd for share in inventory.shares}
        for schedd in schedds:
            for limits in (schedd.limits_in_use or {}, *schedd.unsettled_limits):
                self._take_limits(limits)
            if schedd.limits_in_use is not None:
                unreported.discard(schedd.name)
        # Until each schedd with claims has said what they hold, no limit is known to have room.
        self.knows_limits = not unreported
        for match in pending:
            if match.awaits_schedd:
                self._promise(match.proposal.group)
            if match.awaits_startd:
                self._carve(match.proposal, inventory.slots)
        victims = {
            victim.name for match in pending if match.awaits_startd for victim in match.proposal.victims
        }
        leaving = (slot for slot in map(inventory.slots.get, victims) if slot and slot.is_claimed)
        others = inventory.shares - Counter(claim.share for claim in leaving)
        for share, count in others.items():
            self.standings.charge(share.submitter, share.weight * count)
        # Submitters for whom an earlier negotiator is still evicting. Which job that is for is unknown.
        self.already_preempting = {share.preempted_for for share in others}
        if silent := pending.silent_startds:
            self.hosts = {name: host for name, host in self.hosts.items() if host.slot.startd not in silent}

    def claims(self) -> list[Slot]:
        return [claim for host in self.hosts.values() for claim in host.claims]

    def wanted(self, group: Autocluster) -> int:
        return group.idle - self.promised[group.schedd, group.id]

    def limits_of(self, claim: Slot) -> Mapping[str, float]:
        """An earlier negotiator's claims with limits are unknown here, but their schedd gives them up."""
        group = self.made_for.get(claim.match)
        return group.kind.limits if group else {}

    def open_limits(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.free_limits:
                self.free_limits[name] = self.settings.limit(name)

    def book(self, proposal: Proposal) -> None:
        self._promise(proposal.group)
        self._carve(proposal, {victim.name: victim for victim in proposal.victims})
        for victim in proposal.victims:
            self.standings.charge(victim.submitter, -victim.weight)

    def _promise(self, group: Autocluster) -> None:
        self.promised[group.schedd, group.id] += 1
        self._take_limits(group.kind.limits)

    def _take_limits(self, limits: Mapping[str, float]) -> None:
        self.open_limits(limits)
        for name, amount in limits.items():
            self.free_limits[name] -= amount

    def _carve(self, proposal: Proposal, slots: Mapping[str, Slot]) -> None:
        self.standings.charge(proposal.group.submitter, proposal.verdict.weight)
        if host := self.hosts.get(proposal.slot.name):
            victims = {victim.name for victim in proposal.victims}
            need = dict(proposal.verdict.takes)
            present = [slots[name] for name in victims if name in slots and slots[name].is_claimed]
            for victim in present:
                take(need, victim.amounts)
            # Once the startd is evicting, its own figures allow for the match.
            if not any(victim.preempted_for for victim in present):
                take(host.free, {name: need[name] for name in host.free if name in need})
            if victims:
                host.claims = [claim for claim in host.claims if claim.name not in victims]
