"""Says why each autocluster is still idle after a round, and tells its schedd when the reason changes."""

from __future__ import annotations

import math
from collections import Counter, OrderedDict
from collections.abc import Iterator
from functools import cached_property

from pybatchd.common.job.causes import Cause
from pybatchd.common.protocol.messages.explain import UnmatchedReason, UnmatchedReasons
from pybatchd.daemons.negotiator.explain.parallel import explain_parallel
from pybatchd.daemons.negotiator.explain.requirements import Offer, RequirementsAnalysis
from pybatchd.daemons.negotiator.explain.start import SlotRefusal, refusals_of
from pybatchd.daemons.negotiator.inventory.demand import Autocluster, Schedd, SubmitterQueue
from pybatchd.daemons.negotiator.inventory.match_cache import RepresentativeJob
from pybatchd.daemons.negotiator.inventory.slots import Inventory, is_enough
from pybatchd.daemons.negotiator.matching.round_state import Machine, RoundState, find_machines
from pybatchd.daemons.negotiator.matching.rounds import Obstacle, Round
from pybatchd.daemons.runtime.events import Peer, Send

# Reasons are refreshed at most this often. In a busy pool they change with every claim.
_INTERVAL_S = 1.0
# Matching waits while reasons are computed, so one pass is limited. The unit is one look at a machine.
_MAX_EFFORT = 10_000
_EFFORT_PER_AUTOCLUSTER = 40
_EFFORT_PER_OFFER = 40
_EFFORT_BETWEEN_BATCHES = 200
_PAUSE_BETWEEN_BATCHES_S = 0.1
# An error in the job's own ad shows against any machine, so a few are enough.
_MACHINES_TRIED_FOR_A_FAULT = 8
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
    """Explains new autoclusters at once. After the pool changes, it refreshes a few each second."""

    def __init__(self) -> None:
        self.wake_at = math.inf
        self._next_pass_at = self._next_batch_at = -math.inf
        self._changes_seen = -1
        # The queues that have stale reasons, in the order of their turns.
        self._stale: OrderedDict[SubmitterQueue, None] = OrderedDict()

    def record(
        self, explainer: Explainer, schedds: list[Schedd], pool_changes: int, now: float
    ) -> list[Send]:
        # While many autoclusters await their first reason, a round between two batches explains only a few.
        is_batch_due = now >= self._next_batch_at
        for schedd in schedds:
            limit = explainer.effort + (_MAX_EFFORT if is_batch_due else _EFFORT_BETWEEN_BATCHES)
            # The newest come first, because their submitter may be waiting for the answer.
            while schedd.unexplained and explainer.effort < limit:
                explainer.update(schedd.unexplained.popitem()[0])
        if now >= self._next_pass_at:
            self._next_pass_at, explainer.effort = now + _INTERVAL_S, 0
            self._refresh(explainer, schedds, pool_changes)
        self.wake_at = self._next_pass_at if self._stale or pool_changes != self._changes_seen else math.inf
        if any(schedd.unexplained for schedd in schedds):
            if is_batch_due:
                self._next_batch_at = now + _PAUSE_BETWEEN_BATCHES_S
            self.wake_at = self._next_batch_at
        return [Send(peer, UnmatchedReasons(reasons)) for peer, reasons in explainer.changed.items()]

    def _refresh(self, explainer: Explainer, schedds: list[Schedd], pool_changes: int) -> None:
        queues = dict.fromkeys(queue for schedd in schedds for queue in schedd.queues.values())
        self._stale = OrderedDict.fromkeys(queue for queue in self._stale if queue in queues)
        if pool_changes != self._changes_seen:
            self._changes_seen = pool_changes
            self._stale.update(queues)
            for queue in queues:
                queue.stale_reasons = len(queue.members)
        while self._stale and explainer.effort < _MAX_EFFORT:
            queue, _ = self._stale.popitem(last=False)
            autocluster = next(iter(queue.members))
            queue.members.move_to_end(autocluster)
            explainer.update(autocluster)
            queue.stale_reasons -= 1
            if queue.stale_reasons > 0:
                self._stale[queue] = None


class Explainer:
    """Works out reasons from the state in which a round ended, and counts its effort."""

    def __init__(self, matching: Round, state: RoundState, inventory: Inventory) -> None:
        # The reasons that each schedd must be told, by autocluster id.
        self.changed: dict[Peer, dict[str, UnmatchedReason]] = {}
        self._round = matching
        self.effort = 0
        self._state = state
        self._inventory = inventory

    @cached_property
    def _machines(self) -> list[Machine]:
        return list(find_machines(self._inventory, with_closed=True).values())

    @cached_property
    def _waiting(self) -> list[str]:
        """The submitters whose jobs lack only room, in the order of their turns."""
        obstacles = self._round.obstacles
        submitters = {each.submitter for each, why in obstacles.items() if why is Obstacle.NO_ROOM}
        return sorted(submitters, key=self._state.fair_share.turn_order)

    def update(self, autocluster: Autocluster) -> None:
        reason, peer = self._explain(autocluster), autocluster.schedd.peer
        if peer and reason != autocluster.reason:
            autocluster.reason = self.changed.setdefault(peer, {})[autocluster.id] = reason

    def _explain(self, autocluster: Autocluster) -> UnmatchedReason:
        autocluster.schedd.faults.pop(autocluster, None)
        state, job = self._state, autocluster.job
        if autocluster.node_kinds:
            self.effort += _EFFORT_PER_AUTOCLUSTER + 4 * len(self._machines) * len(autocluster.node_kinds)
            kept = self._round.parallel.kept.get(autocluster)
            return explain_parallel(autocluster, state, kept, self._explain, self._describe_refusals)
        if state.wanted(autocluster) <= 0:
            return _MATCHED
        self.effort += _EFFORT_PER_AUTOCLUSTER + len(self._machines)
        if not self._machines:
            return _NO_MACHINES
        fitting = self._fitting(job)
        if (fault := self._find_fault(job, fitting)) and not autocluster.is_node_kind:
            autocluster.schedd.faults[autocluster] = fault
        if fault or not fitting:
            return self._why_none_fits(job, fault)
        refusals = refusals_of(autocluster, fitting, state)
        willing = [machine for machine in fitting if machine not in refusals]
        summary = f"Machines in the pool: {len(self._machines)}. Fitting the job: {len(fitting)}."
        summary += f" Of those, willing to run it: {len(willing)}."
        reason = self._why_no_room(autocluster, willing) if willing else _all_refuse(refusals)
        details = [*reason.details, summary, *_list_refusals(refusals)]
        return UnmatchedReason(reason.cause, reason.brief, details, is_hopeless=reason.is_hopeless)

    def _fitting(self, job: RepresentativeJob) -> list[Machine]:
        wall = self._state.now.wall
        return [each for each in self._machines if job.suits(each.emptied, each.capacity, wall)]

    def _describe_refusals(self, kind: Autocluster) -> tuple[list[str], bool]:
        refusals = refusals_of(kind, self._fitting(kind.job), self._state)
        heading = ["These machines fit it, but do not take it:"] if refusals else []
        return [*heading, *_list_refusals(refusals)], all(each.is_lasting for each in refusals.values())

    def _find_fault(self, job: RepresentativeJob, fitting: list[Machine]) -> str | None:
        wall = self._state.now.wall
        if any(job.try_match(each.emptied, each.capacity, wall) for each in fitting):
            return None
        tried = self._machines[:_MACHINES_TRIED_FOR_A_FAULT]
        return next(filter(None, (job.find_fault(each.emptied, each.capacity, wall) for each in tried)), None)

    def _why_none_fits(self, job: RepresentativeJob, fault: str | None) -> UnmatchedReason:
        wall = self._state.now.wall
        alike: dict[object, list[Machine]] = {}
        for machine in self._machines:
            alike.setdefault(job.cache_key(machine.emptied, machine.capacity), []).append(machine)
        digest = hash((fault, *((key, len(machines)) for key, machines in alike.items())))
        if job.no_fit and job.no_fit[0] == digest:
            return job.no_fit[1]
        self.effort += _EFFORT_PER_OFFER * (len(alike) + 3)
        offers = [Offer(same[0].emptied.having(same[0].capacity), len(same)) for same in alike.values()]
        with job.eval_budget(wall):
            job.no_fit = digest, RequirementsAnalysis(job.ad, offers, wall).explain(fault)
        return job.no_fit[1]

    def _why_no_room(self, autocluster: Autocluster, willing: list[Machine]) -> UnmatchedReason:
        obstacle = self._round.obstacles.get(autocluster)
        self._state.open_limits(autocluster.job.limits)
        for name, amount in autocluster.job.limits.items():
            if not is_enough(self._state.free_limits, {name: amount}):
                return self._limit(name, amount)
        if not self._round.knows_limits_of(autocluster):
            return _LIMITS_UNKNOWN
        return self._quota(autocluster) if obstacle is Obstacle.QUOTA else self._busy(autocluster, willing)

    def _limit(self, name: str, amount: float) -> UnmatchedReason:
        limit, setting = self._state.settings.limit(name), f"{name[:80].upper()}_LIMIT"
        takes = f"It takes {amount:g} of the concurrency limit {name[:80]}"
        if amount > limit:
            brief = f"needs more than {setting} = {limit:g}"
            details = [f"{takes}, and {setting} is only {limit:g}."]
            return UnmatchedReason(Cause.LIMIT, brief, details, is_hopeless=True)
        details = [f"{takes}, and other jobs leave less than that."]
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
        if self._round.parallel.kept:
            details.append("Slots that become free are kept for a parallel job, until it has enough.")
            return UnmatchedReason(Cause.BUSY, "machines are busy, or kept for a parallel job", details)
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
