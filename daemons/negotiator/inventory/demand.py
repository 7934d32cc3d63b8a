"""Each schedd's demand: its idle jobs, as autoclusters of jobs that no slot can tell apart."""

from __future__ import annotations

import math

import attrs

from pybatchd.common.base.backoff import backoff_s
from pybatchd.common.pool.security.vouching import is_user_of
from pybatchd.common.protocol.messages.claims import Demand, WatchDemand
from pybatchd.common.protocol.messages.explain import UnmatchedReason
from pybatchd.daemons.negotiator.inventory.match_cache import RepresentativeJob
from pybatchd.daemons.negotiator.settings import NegotiatorSettings
from pybatchd.daemons.runtime.events import Peer

_LONGEST_PAUSE_S = 30.0


@attrs.define
class Pause:
    """The time for which a slot or an address is avoided after failures, and the last failure's reason."""

    first_s: float = 0.05
    until: float = -math.inf
    count: int = 0
    reason: str = ""

    def extend(self, now: float) -> None:
        # Further failures during a pause belong to the same trouble, and do not lengthen it.
        if now >= self.until:
            self.until = now + backoff_s(self.count, self.first_s, _LONGEST_PAUSE_S)
            self.count += 1


@attrs.define
class Reservation:
    """An autocluster's wait for recalled claims to free room. See `matching/reservations.py`."""

    since: float
    # Claims with a serial up to this existed before the reservation.
    last_older_claim: int
    # Since when free resources have been kept from other jobs. None if they are not.
    withholding_since: float | None = None


@attrs.define(eq=False)
class Autocluster:
    """One submitter's idle jobs on one schedd that match the same slots."""

    id: str
    schedd: Schedd
    submitter: str
    job: RepresentativeJob
    idle: int = 0
    # Among one submitter's autoclusters, the lowest goes first: (minus JobPrio, first ClusterId).
    order: tuple[int, int] = (0, 0)
    # How often `idle` has changed.
    changes: int = 0
    # How many claims in a row left `idle` unchanged, and so started no job.
    unused_claims: int = 0
    # The slots to avoid for a while after a failed match, by name.
    back_offs: dict[str, Pause] = attrs.Factory(dict)
    reservation: Reservation | None = None
    # The inventory's version when no machine would take these jobs. Rounds skip them until it rises.
    unmatchable_at: int | None = None
    # Whether `fault`, an error in the job's own ad, has been looked for.
    is_checked: bool = False
    fault: str | None = None
    # The reason last sent to the schedd. If no machine fitted, the digest shows when that may change.
    reason: UnmatchedReason | None = None
    machines_digest: int = 0

    def avoids(self, slot: str, now: float) -> bool:
        return slot in self.back_offs and now < self.back_offs[slot].until


@attrs.define(eq=False)
class Schedd:
    """A schedd's connection and its last reported demand."""

    address: str
    # The name comes from an ad until the schedd connects and gives its own.
    name: str
    # Whether only manually advertised ads (`pyadvertise`) name this address.
    is_manual: bool = True
    peer: Peer | None = None
    is_dialled: bool = False
    redial: Pause = attrs.Factory(lambda: Pause(first_s=1.0))
    # Since when we have been waiting for its answer, on the steady clock.
    asked_at: float | None = None
    failure: str = ""
    # The prefix of the match ids that the schedd counts as current.
    epoch: str = ""
    # Only one WatchDemand is under way at a time, since the schedd would answer two with one Demand.
    needs_watch: bool = False
    owes_answer: bool = False
    autoclusters: dict[str, Autocluster] = attrs.Factory(dict)
    # By autocluster id, the submitters that its host may not vouch for. Their jobs get no match.
    foreign_submitters: dict[str, str] = attrs.Factory(dict)
    # The concurrency limits that its claims hold. None until it has reported.
    limits_in_use: dict[str, float] | None = None
    # The limits of matches that were given up. They count until the schedd answers under a new epoch.
    unconfirmed_limits: list[dict[str, float]] = attrs.Factory(list)

    @property
    def is_ready(self) -> bool:
        return self.peer is not None and not (self.needs_watch or self.owes_answer)

    def watch(self, attributes: set[str], now: float) -> WatchDemand:
        self.needs_watch, self.owes_answer = False, True
        if self.asked_at is None:
            self.asked_at = now
        return WatchDemand(self.epoch, sorted(attributes))

    def lose_link(self, now: float) -> None:
        self.peer, self.autoclusters, self.owes_answer, self.asked_at = None, {}, False, now

    def only_shrinks(self, demand: Demand) -> bool:
        """Return whether the report only lowers the idle counts of known autoclusters."""
        if demand.complete or demand.matches_seen or demand.limits_in_use != self.limits_in_use:
            return False
        known = self.autoclusters
        return all(each.id in known and each.idle <= known[each.id].idle for each in demand.autoclusters)

    def apply(self, demand: Demand, settings: NegotiatorSettings) -> None:
        known = self.autoclusters
        if demand.complete:
            self.autoclusters, self.owes_answer, self.asked_at, self.failure = {}, False, None, ""
            self.foreign_submitters = {}
            if not self.needs_watch:
                self.unconfirmed_limits.clear()
        self.limits_in_use = demand.limits_in_use
        for report in demand.autoclusters:
            self.foreign_submitters.pop(report.id, None)
            if self.peer and self.peer.domain and not is_user_of(report.submitter, self.peer.domain):
                if report.idle > 0:
                    self.foreign_submitters[report.id] = report.submitter
                continue
            autocluster = known.get(report.id)
            if report.idle > 0 and report.ad and not (autocluster and autocluster.job.ad == report.ad):
                job = RepresentativeJob(report.ad, settings)
                autocluster = Autocluster(report.id, self, report.submitter, job)
            if autocluster is None:
                # This autocluster is unknown and came without its ad. A complete Demand will bring it.
                self.needs_watch |= report.idle > 0 and not demand.complete
                continue
            autocluster.changes += autocluster.idle != report.idle
            autocluster.idle, autocluster.order = report.idle, (-report.priority, report.first_cluster)
            self.autoclusters[autocluster.id] = autocluster
            if autocluster.idle <= 0:
                del self.autoclusters[autocluster.id]
