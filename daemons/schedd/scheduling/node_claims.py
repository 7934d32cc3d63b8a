"""Gathers the claims of a parallel job's nodes, and starts the job once it has all of them.

The negotiator matches all nodes in one round, so their claims arrive together. If a startd refuses, the
negotiator matches that node again if it can. Otherwise the others are given back, so no job sits on half its
slots. A match is reported as seen only when its claim is used or given back. Until then the negotiator
counts it, and its concurrency limits.
"""

from __future__ import annotations

import attrs

from pybatchd.common.job.resources import resource_names
from pybatchd.common.protocol.messages.claims import ClaimGranted, ReleaseClaim, node_kind_id
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.model import StepContext
from pybatchd.daemons.schedd.scheduling.autoclusters import Autocluster, Autoclusters
from pybatchd.daemons.schedd.scheduling.demand import DemandReporter
from pybatchd.daemons.schedd.scheduling.run_start import ClaimedSlot, RunLauncher

# An incomplete set of claims is given back this long after its first one came.
GATHER_S = 10.0


@attrs.define
class _Gathering:
    give_up_at: float
    # By the startd and the claim's id.
    grants: dict[tuple[Peer, str], ClaimGranted] = attrs.Factory(dict)


@attrs.define
class NodeClaims:
    """The claims that wait for the other nodes of their jobs. None is stored, and each serves one run."""

    _context: StepContext
    _autoclusters: Autoclusters
    _launcher: RunLauncher
    _demand: DemandReporter
    # By the id of the job's autocluster.
    _gatherings: dict[str, _Gathering] = attrs.Factory(dict)

    def on_granted(self, startd: Peer, grant: ClaimGranted, autocluster: str) -> None:
        new = _Gathering(self._context.now.steady + GATHER_S)
        self._gatherings.setdefault(autocluster, new).grants[startd, grant.claim] = grant

    def on_closed(self, startd: Peer, claim: str) -> None:
        for gathering in self._gatherings.values():
            if grant := gathering.grants.pop((startd, claim), None):
                self._demand.see_match(grant.match)

    def disconnected(self, startd: Peer) -> None:
        for peer, claim in [key for each in self._gatherings.values() for key in each.grants]:
            if peer is startd:
                self.on_closed(startd, claim)

    def settle(self) -> None:
        for name, gathering in list(self._gatherings.items()):
            autocluster = None if self._context.is_winding_down else self._autoclusters.by_id.get(name)
            slots = self._slots_by_node(autocluster, gathering) if autocluster else []
            if autocluster and not slots and self._context.now.steady < gathering.give_up_at:
                self._context.wake_by(gathering.give_up_at)
                continue
            del self._gatherings[name]
            are_counted = [self._demand.see_match(grant.match) for grant in gathering.grants.values()]
            if autocluster and slots and (all(are_counted) or not any(slot.limits for slot in slots)):
                self._launcher.start_parallel(autocluster, slots)
            # A released claim that has a run lasts until that run ends.
            for startd, claim in gathering.grants:
                self._context.send(startd, ReleaseClaim(claim))

    def _slots_by_node(self, autocluster: Autocluster, gathering: _Gathering) -> list[ClaimedSlot]:
        """Return a slot for each node, in order, or none. Neighbouring nodes share a host where they can."""
        if len(gathering.grants) < sum(len(kind.numbers) for kind in autocluster.node_kinds):
            return []
        by_kind: dict[str, list[tuple[Peer, ClaimGranted]]] = {}
        for (startd, _), grant in sorted(gathering.grants.items(), key=lambda item: item[0][0].name):
            by_kind.setdefault(grant.autocluster, []).append((startd, grant))
        slots: dict[int, ClaimedSlot] = {}
        for index, kind in enumerate(autocluster.node_kinds):
            grants = by_kind.get(node_kind_id(autocluster.id, index), [])
            if len(grants) < len(kind.numbers):
                return []
            for number, (startd, grant) in zip(kind.numbers, grants, strict=False):
                resources = {name: grant.slot.integer(name) for name in resource_names(grant.slot)}
                slots[number] = ClaimedSlot(grant.claim, startd, grant.slot, resources, kind.limits)
        return [slots[number] for number in sorted(slots)]
