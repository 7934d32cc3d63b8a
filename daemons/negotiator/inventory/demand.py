"""The schedds that the negotiator watches, and their idle jobs."""

from __future__ import annotations

import math

import attrs

from pybatchd.common.pool.security.vouching import is_user_of
from pybatchd.common.protocol.messages.claims import Demand, WatchDemand
from pybatchd.common.protocol.messages.explain import UnmatchedReason
from pybatchd.daemons.negotiator.inventory.match_cache import RepresentativeJob
from pybatchd.daemons.negotiator.settings import NegotiatorSettings
from pybatchd.daemons.runtime.events import Peer

_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 30.0


@attrs.define
class BackOff:
    """A pause that doubles."""

    until: float = -math.inf
    pause_s: float = _FIRST_PAUSE_S
    reason: str = ""

    def strike(self, now: float) -> None:
        # Failures that come together count once.
        if now >= self.until:
            self.until = now + self.pause_s
            self.pause_s = min(2 * self.pause_s, _LONGEST_PAUSE_S)


@attrs.define
class Reservation:
    """A group's wait for claims to make room."""

    since: float
    # Claims up to this serial were there first.
    elders_up_to: int
    holding_since: float | None = None


@attrs.define(eq=False)
class Autocluster:
    id: str
    schedd: Schedd
    submitter: str
    kind: RepresentativeJob
    idle: int = 0
    place: tuple[int, int] = (0, 0)
    # Counts the changes of `idle`.
    changes: int = 0
    # Claims in a row that left `idle` as it was.
    fruitless_claims: int = 0
    # By slot name.
    back_offs: dict[str, BackOff] = attrs.Factory(dict)
    wait: Reservation | None = None
    # The inventory's version at which no host would take it. Rounds pass it over while that lasts.
    unwanted_at: int | None = None
    is_checked: bool = False
    fault: str | None = None
    # What its schedd was last told, and a digest of the machines if none of them fitted.
    finding: UnmatchedReason | None = None
    misfit_basis: int = 0

    def avoids(self, slot: str, now: float) -> bool:
        return slot in self.back_offs and now < self.back_offs[slot].until


@attrs.define(eq=False)
class Schedd:
    address: str
    # From an ad, until it has said its name itself.
    name: str
    # Only ads by hand name it.
    is_hearsay: bool = True
    peer: Peer | None = None
    is_dialled: bool = False
    redial: BackOff = attrs.Factory(lambda: BackOff(pause_s=1.0))
    # Since when it owes an answer, on the steady clock.
    asked_at: float | None = None
    failure: str = ""
    epoch: str = ""
    # Only one WatchDemand is under way at a time, since the schedd would answer two with one Demand.
    needs_watch: bool = False
    owes_answer: bool = False
    groups: dict[str, Autocluster] = attrs.Factory(dict)
    # The submitters, by group, that its host may not vouch for. Their jobs get no match.
    foreigners: dict[str, str] = attrs.Factory(dict)
    # None until it has reported.
    limits_in_use: dict[str, float] | None = None
    # Of matches whose fate is unknown. They count until the schedd has answered under a new epoch.
    unsettled_limits: list[dict[str, float]] = attrs.Factory(list)

    @property
    def is_ready(self) -> bool:
        return self.peer is not None and not (self.needs_watch or self.owes_answer)

    def watch(self, attributes: set[str], now: float) -> WatchDemand:
        self.needs_watch, self.owes_answer = False, True
        if self.asked_at is None:
            self.asked_at = now
        return WatchDemand(self.epoch, sorted(attributes))

    def lose_link(self, now: float) -> None:
        self.peer, self.groups, self.owes_answer, self.asked_at = None, {}, False, now

    def only_shrinks(self, demand: Demand) -> bool:
        if demand.complete or demand.matches_seen or demand.limits_in_use != self.limits_in_use:
            return False
        return all(
            each.id in self.groups and each.idle <= self.groups[each.id].idle for each in demand.autoclusters
        )

    def apply(self, demand: Demand, settings: NegotiatorSettings) -> None:
        known = self.groups
        if demand.complete:
            self.groups, self.owes_answer, self.asked_at, self.failure = {}, False, None, ""
            self.foreigners = {}
            if not self.needs_watch:
                self.unsettled_limits.clear()
        self.limits_in_use = demand.limits_in_use
        for report in demand.autoclusters:
            self.foreigners.pop(report.id, None)
            if self.peer and self.peer.domain and not is_user_of(report.submitter, self.peer.domain):
                if report.idle > 0:
                    self.foreigners[report.id] = report.submitter
                continue
            group = known.get(report.id)
            if report.idle > 0 and report.ad and not (group and group.kind.ad == report.ad):
                group = Autocluster(report.id, self, report.submitter, RepresentativeJob(report.ad, settings))
            if group is None:
                # It came without its ad, which a complete Demand brings.
                self.needs_watch |= report.idle > 0 and not demand.complete
                continue
            group.changes += group.idle != report.idle
            group.idle, group.place = report.idle, (-report.priority, report.first_cluster)
            self.groups[group.id] = group
            if group.idle <= 0:
                del self.groups[group.id]
