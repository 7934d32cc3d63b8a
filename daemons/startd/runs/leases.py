"""Forwards lease renewals between starters and schedds, and keeps the startd's own count of each lease."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import attrs

from pybatchd.common.protocol.messages.runs import LeasesRenewed, RenewLeases
from pybatchd.daemons.startd.model.events import Context
from pybatchd.daemons.startd.model.records import Bundle, ids_by_starter


@attrs.define
class Leases:
    _bundles: Mapping[str, Bundle]
    _context: Context

    def send_heartbeats(self, schedds: Iterable[str]) -> None:
        """Show these schedds that the host is alive. Only a starter's request renews a lease."""
        for schedd in dict.fromkeys(schedds):
            self._context.tell_schedd(schedd, RenewLeases(self._context.now.steady, []))

    def forward_request(self, starter: str, request: RenewLeases) -> None:
        context = self._context
        sent_at = min(context.now.steady, request.sent_at) if context.is_system_pool else request.sent_at
        by_schedd: dict[str, list[str]] = {}
        for bundle in map(self._bundles.get, request.bundles):
            if bundle and bundle.starter == starter:
                by_schedd.setdefault(bundle.claim.schedd, []).append(bundle.id)
        for schedd, names in by_schedd.items():
            context.tell_schedd(schedd, RenewLeases(sent_at, names))

    def extend(self, schedd: str, answer: LeasesRenewed) -> None:
        bundles = [b for b in map(self._bundles.get, answer.bundles) if b and b.claim.schedd == schedd]
        for bundle in bundles:
            bundle.lease_ends_at = max(bundle.lease_ends_at, answer.sent_at + bundle.start.lease_s)
        for starter, names in ids_by_starter(bundles).items():
            self._context.tell_starter(starter, LeasesRenewed(answer.sent_at, names))
