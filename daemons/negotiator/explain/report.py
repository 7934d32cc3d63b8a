"""Says why each autocluster is still idle after a round, and tells its schedd when the reason changes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile

from pybatchd.common.job.causes import Cause
from pybatchd.common.protocol.messages.explain import UnmatchedReason, UnmatchedReasons
from pybatchd.daemons.negotiator.explain.requirements import Offer, RequirementsAnalysis
from pybatchd.daemons.negotiator.explain.start import SlotRefusal, refusal_of
from pybatchd.daemons.negotiator.inventory.demand import Autocluster
from pybatchd.daemons.negotiator.inventory.slots import Inventory, is_enough
from pybatchd.daemons.negotiator.matching.round_state import Machine, RoundState, find_machines
from pybatchd.daemons.negotiator.matching.rounds import Obstacle, Round
from pybatchd.daemons.runtime.events import Peer, Send

# Reasons are refreshed at most this often. In a busy pool they change with every claim.
_INTERVAL_S = 1.0
# Matching waits while reasons are computed, so one pass is limited. The unit is one look at a machine.
_MAX_EFFORT = 10_000
_EFFORT_PER_AUTOCLUSTER = 10
_EFFORT_PER_OFFER = 20
_MAX_NAMES_SHOWN = 3

_MATCHED = UnmatchedReason(
    Cause.MATCHED, "matched, about to start", ["It is matched with a machine, and about to start."]
)
_NO_MACHINES = UnmatchedReason(
    Cause.NO_MACHINES,
    "the pool has no machines",
    ["No machine offers slots to the pool at present.", "`pymaster doctor` looks for the cause."],
)
_LIMITS_UNKNOWN = UnmatchedReason(
    Cause.LIMIT,
    "concurrency limits are not counted yet",
    ["It uses a concurrency limit, and a submit host that may hold some of it has not reported yet."],
)


class ReasonReporter:
    """Explains new autoclusters at once, and refreshes the others in turn."""

    def __init__(self) -> None:
        self.wake_at = math.inf
        # Whether any event has arrived since the last round.
        self.has_changes = False
        self._next_pass_at = -math.inf
        # The autoclusters not explained since the pool last changed, oldest first.
        self._stale: dict[Autocluster, None] = {}

    def mark_stale(self, autocluster: Autocluster) -> None:
        """Explain the autocluster again, because time alone may have changed its reason."""
        self._stale[autocluster] = None

    def record(
        self, matching: Round, state: RoundState, inventory: Inventory, autoclusters: list[Autocluster]
    ) -> list[Send]:
        now, present = state.now.steady, dict.fromkeys(autoclusters)
        self._stale = {autocluster: None for autocluster in self._stale if autocluster in present}
        if self.has_changes or matching.proposals:
            self._stale, self.has_changes = self._stale | present, False
        # The newest come first, because their submitter may be waiting for the answer.
        due = [autocluster for autocluster in reversed(autoclusters) if autocluster.reason is None]
        if now >= self._next_pass_at:
            self._next_pass_at = now + _INTERVAL_S
            due += [autocluster for autocluster in self._stale if autocluster.reason]
        explainer = _Explainer(matching, state, inventory)
        news: dict[Peer, dict[str, UnmatchedReason]] = {}
        for autocluster in takewhile(lambda _: explainer.effort < _MAX_EFFORT, due):
            self._stale.pop(autocluster, None)
            reason = explainer.explain(autocluster)
            if reason != autocluster.reason and autocluster.schedd.peer:
                autocluster.reason = news.setdefault(autocluster.schedd.peer, {})[autocluster.id] = reason
        self.wake_at = self._next_pass_at if self._stale else math.inf
        return [Send(peer, UnmatchedReasons(by_autocluster)) for peer, by_autocluster in news.items()]


class _Explainer:
    """Works out reasons from the state in which a round ended, and counts its effort."""

    def __init__(self, matching: Round, state: RoundState, inventory: Inventory) -> None:
        self.effort = 0
        self._obstacles = matching.obstacles
        self._state = state
        self._inventory = inventory

    @cached_property
    def _machines(self) -> list[Machine]:
        return list(find_machines(self._inventory, with_closed=True).values())

    @cached_property
    def _waiting(self) -> list[str]:
        """The submitters whose jobs lack only room, in the order of their turns."""
        submitters = {each.submitter for each, why in self._obstacles.items() if why is Obstacle.NO_ROOM}
        return sorted(submitters, key=self._state.fair_share.turn_order)

    def explain(self, autocluster: Autocluster) -> UnmatchedReason:
        state, wall, job = self._state, self._state.now.wall, autocluster.job
        if state.wanted(autocluster) <= 0:
            return _MATCHED
        self.effort += _EFFORT_PER_AUTOCLUSTER + len(self._machines)
        if not self._machines:
            return _NO_MACHINES
        fitting = [each for each in self._machines if job.suits(each.emptied, each.capacity, wall)]
        if not fitting or autocluster.fault:
            return self._why_none_fits(autocluster)
        refusals = {each: refusal for each in fitting if (refusal := refusal_of(autocluster, each, state))}
        willing = [machine for machine in fitting if machine not in refusals]
        summary = f"Machines in the pool: {len(self._machines)}. Fitting the job: {len(fitting)}."
        summary += f" Of those, willing to run it: {len(willing)}."
        reason = self._why_no_room(autocluster, willing) if willing else _all_refuse(refusals)
        details = [*reason.details, summary, *_list_refusals(refusals)]
        return UnmatchedReason(reason.cause, reason.brief, details, is_hopeless=reason.is_hopeless)

    def _why_none_fits(self, autocluster: Autocluster) -> UnmatchedReason:
        job, wall = autocluster.job, self._state.now.wall
        alike: dict[object, list[Machine]] = {}
        for machine in self._machines:
            alike.setdefault(job.cache_key(machine.emptied, machine.capacity), []).append(machine)
        digest = hash((autocluster.fault, *((key, len(machines)) for key, machines in alike.items())))
        known = autocluster.reason
        if known and known.cause is Cause.NO_FIT and autocluster.machines_digest == digest:
            return known
        autocluster.machines_digest = digest
        self.effort += _EFFORT_PER_OFFER * (len(alike) + 3)
        offers = [Offer(same[0].emptied.having(same[0].capacity), len(same)) for same in alike.values()]
        with job.eval_budget(wall):
            return RequirementsAnalysis(job.ad, offers, wall).explain(autocluster.fault)

    def _why_no_room(self, autocluster: Autocluster, willing: list[Machine]) -> UnmatchedReason:
        obstacle = self._obstacles.get(autocluster)
        self._state.open_limits(autocluster.job.limits)
        for name, amount in autocluster.job.limits.items():
            if not is_enough(self._state.free_limits, {name: amount}):
                return self._limit(name, amount)
        if obstacle is Obstacle.LIMITS_UNKNOWN:
            return _LIMITS_UNKNOWN
        return self._quota(autocluster) if obstacle is Obstacle.QUOTA else self._busy(autocluster, willing)

    def _limit(self, name: str, amount: float) -> UnmatchedReason:
        limit, setting = self._state.settings.limit(name), f"{name[:80].upper()}_LIMIT"
        if amount > limit:
            details = [
                f"It takes {amount:g} of the concurrency limit {name[:80]}, and {setting} is only {limit:g}."
            ]
            return UnmatchedReason(
                Cause.LIMIT, f"needs more than {setting} = {limit:g}", details, is_hopeless=True
            )
        details = [
            f"It takes {amount:g} of the concurrency limit {name[:80]}, and other jobs leave less than that."
        ]
        details.append(f"The limit is {limit:g}. An administrator sets it with {setting}.")
        return UnmatchedReason(Cause.LIMIT, f"concurrency limit {name[:80]} ({limit:g}) is reached", details)

    def _quota(self, autocluster: Autocluster) -> UnmatchedReason:
        fair_share = self._state.fair_share
        name = min(fair_share.against_quotas(autocluster.submitter, 0), key=fair_share.headroom.__getitem__)
        quota, used = fair_share.quotas[name].whole, fair_share.usage[name]
        details = [
            f"Its accounting group {name} uses {used:g} of a quota of {quota:g}, which the job would pass.",
            f"The group takes no surplus. An administrator allows it with GROUP_ACCEPT_SURPLUS_{name}.",
        ]
        return UnmatchedReason(Cause.QUOTA, f"group {name} is at its quota", details)

    def _busy(self, autocluster: Autocluster, willing: list[Machine]) -> UnmatchedReason:
        holders: Counter[str] = Counter()
        for claim in (claim for machine in willing for claim in machine.claims):
            holders[claim.submitter] += int(claim.amounts["Cpus"])
        details = ["Every machine that would run it is too busy to have room for it."]
        if holders:
            listed = ", ".join(f"{name} {cpus}" for name, cpus in holders.most_common(_MAX_NAMES_SHOWN))
            details.append(f"CPUs in use there: {listed}.")
        if autocluster.reservation:
            details.append("Room is being made: claims in its way are given up as their present jobs end.")
            return UnmatchedReason(Cause.BUSY, "machines are busy, room is being made", details)
        turn_order, own = self._state.fair_share.turn_order, autocluster.submitter
        ahead = [name for name in self._waiting if turn_order(name) < turn_order(own)]
        keepers = [name for name in holders if name != own and name in self._waiting]
        if rivals := list(dict.fromkeys(ahead + keepers))[:_MAX_NAMES_SHOWN]:
            details.append(f"By fair share, the next free room goes to {', '.join(rivals)}.")
            details.append("`pyuserprio` shows each submitter's usage and priority.")
            return UnmatchedReason(Cause.FAIR_SHARE, f"fair share: behind {rivals[0]}", details)
        return UnmatchedReason(Cause.BUSY, "machines are busy", details)


def _all_refuse(refusals: dict[Machine, SlotRefusal]) -> UnmatchedReason:
    """Report a temporary refusal in preference to a lasting one, since the job can then still run."""
    first = min(refusals.values(), key=lambda refusal: refusal.is_lasting)
    details = ["No machine that fits it takes it now."]
    return UnmatchedReason(first.cause, first.brief, details, is_hopeless=first.is_lasting)


def _list_refusals(refusals: dict[Machine, SlotRefusal]) -> Iterator[str]:
    by_detail: dict[str, list[str]] = {}
    for machine, refusal in refusals.items():
        by_detail.setdefault(refusal.detail, []).append(machine.slot.name)
    for detail, names in sorted(by_detail.items(), key=lambda item: -len(item[1]))[: 2 * _MAX_NAMES_SHOWN]:
        more = f" and {len(names) - 1} more" if len(names) > 1 else ""
        yield f"  {min(names)}{more}: {detail}"
