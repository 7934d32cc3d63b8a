"""Putting into words what stopped each group in a round, and telling its schedd when that changes."""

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
from pybatchd.daemons.negotiator.matching.round_state import Host, RoundState, find_hosts
from pybatchd.daemons.negotiator.matching.rounds import Obstacle, Round
from pybatchd.daemons.runtime.events import Peer, Send

# A busy pool's reasons change with every claim, and nobody reads them that fast.
_INTERVAL_S = 1.0
# The work of one go, in looks at a host. Matching waits meanwhile.
_EFFORT = 10_000
_EFFORT_OF_A_GROUP = 10
_EFFORT_OF_AN_OFFER = 20
_MOST_NAMED = 3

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
    """New groups are judged at once. The others take turns, at most once in `_INTERVAL_S`."""

    def __init__(self) -> None:
        self.wake_at = math.inf
        # Something has happened since the last round.
        self.has_news = False
        self._next_pass_at = -math.inf
        # Those not judged since the pool last changed, longest first.
        self._stale: dict[Autocluster, None] = {}

    def doubt(self, group: Autocluster) -> None:
        """Time alone may have changed its reason."""
        self._stale[group] = None

    def record(
        self, matching: Round, books: RoundState, inventory: Inventory, groups: list[Autocluster]
    ) -> list[Send]:
        now, present = books.now.steady, dict.fromkeys(groups)
        self._stale = {group: None for group in self._stale if group in present}
        if self.has_news or matching.proposals:
            self._stale, self.has_news = self._stale | present, False
        # The newest come first, because their submitter may be waiting for the answer.
        due = [group for group in reversed(groups) if group.finding is None]
        if now >= self._next_pass_at:
            self._next_pass_at = now + _INTERVAL_S
            due += [group for group in self._stale if group.finding]
        judge = _Judge(matching, books, inventory, groups)
        news: dict[Peer, dict[str, UnmatchedReason]] = {}
        for group in takewhile(lambda _: judge.effort < _EFFORT, due):
            self._stale.pop(group, None)
            finding = judge.finding(group)
            if finding != group.finding and group.schedd.peer:
                group.finding = news.setdefault(group.schedd.peer, {})[group.id] = finding
        self.wake_at = self._next_pass_at if self._stale else math.inf
        return [Send(peer, UnmatchedReasons(by_group)) for peer, by_group in news.items()]


class _Judge:
    def __init__(
        self, matching: Round, books: RoundState, inventory: Inventory, groups: list[Autocluster]
    ) -> None:
        self.effort = 0
        self._stops = matching.stops
        self._books = books
        self._inventory = inventory
        self._groups = groups

    @cached_property
    def _hosts(self) -> list[Host]:
        return list(find_hosts(self._inventory, with_closed=True).values())

    @cached_property
    def _waiting(self) -> list[str]:
        """The submitters whose jobs lack only room, in the order of their turns."""
        submitters = {group.submitter for group in self._groups if self._stops.get(group) is Obstacle.NO_ROOM}
        return sorted(submitters, key=self._books.standings.turn)

    def finding(self, group: Autocluster) -> UnmatchedReason:
        books, wall = self._books, self._books.now.wall
        if books.wanted(group) <= 0:
            return _MATCHED
        self.effort += _EFFORT_OF_A_GROUP + len(self._hosts)
        if not self._hosts:
            return _NO_MACHINES
        fitting = [host for host in self._hosts if group.kind.suits(host.emptied, host.capacity, wall)]
        if not fitting or group.fault:
            return self._misfit(group)
        refusals = {host: refusal for host in fitting if (refusal := refusal_of(group, host, books))}
        willing = [host for host in fitting if host not in refusals]
        census = f"Machines in the pool: {len(self._hosts)}. Fitting the job: {len(fitting)}."
        census += f" Of those, willing to run it: {len(willing)}."
        finding = self._why_no_room(group, willing) if willing else _all_refuse(refusals)
        story = [*finding.details, census, *_list_refusals(refusals)]
        return UnmatchedReason(finding.cause, finding.brief, story, is_hopeless=finding.is_hopeless)

    def _misfit(self, group: Autocluster) -> UnmatchedReason:
        kind, wall = group.kind, self._books.now.wall
        alike: dict[object, list[Host]] = {}
        for host in self._hosts:
            alike.setdefault(kind.view_of(host.emptied, host.capacity), []).append(host)
        basis = hash((group.fault, *((view, len(hosts)) for view, hosts in alike.items())))
        if group.finding and group.finding.cause is Cause.NO_FIT and group.misfit_basis == basis:
            return group.finding
        group.misfit_basis = basis
        self.effort += _EFFORT_OF_AN_OFFER * (len(alike) + 3)
        offers = [Offer(hosts[0].emptied.having(hosts[0].capacity), len(hosts)) for hosts in alike.values()]
        with kind.allowance(wall):
            return RequirementsAnalysis(kind.ad, offers, wall).finding(group.fault)

    def _why_no_room(self, group: Autocluster, willing: list[Host]) -> UnmatchedReason:
        stop = self._stops.get(group)
        self._books.open_limits(group.kind.limits)
        for name, amount in group.kind.limits.items():
            if not is_enough(self._books.free_limits, {name: amount}):
                return self._limit(name, amount)
        if stop is Obstacle.LIMITS_UNKNOWN:
            return _LIMITS_UNKNOWN
        return self._quota(group) if stop is Obstacle.QUOTA else self._busy(group, willing)

    def _limit(self, name: str, amount: float) -> UnmatchedReason:
        limit, setting = self._books.settings.limit(name), f"{name[:80].upper()}_LIMIT"
        if amount > limit:
            story = [
                f"It takes {amount:g} of the concurrency limit {name[:80]}, and {setting} is only {limit:g}."
            ]
            return UnmatchedReason(
                Cause.LIMIT, f"needs more than {setting} = {limit:g}", story, is_hopeless=True
            )
        story = [
            f"It takes {amount:g} of the concurrency limit {name[:80]}, and other jobs leave less than that."
        ]
        story.append(f"The limit is {limit:g}. An administrator sets it with {setting}.")
        return UnmatchedReason(Cause.LIMIT, f"concurrency limit {name[:80]} ({limit:g}) is reached", story)

    def _quota(self, group: Autocluster) -> UnmatchedReason:
        standings = self._books.standings
        name = min(standings.against_quotas(group.submitter, 0), key=standings.headroom.__getitem__)
        quota, used = standings.quotas[name].whole, standings.usage[name]
        story = [
            f"Its accounting group {name} uses {used:g} of a quota of {quota:g}, which the job would pass.",
            f"The group takes no surplus. An administrator allows it with GROUP_ACCEPT_SURPLUS_{name}.",
        ]
        return UnmatchedReason(Cause.QUOTA, f"group {name} is at its quota", story)

    def _busy(self, group: Autocluster, willing: list[Host]) -> UnmatchedReason:
        holders: Counter[str] = Counter()
        for claim in (claim for host in willing for claim in host.claims):
            holders[claim.submitter] += int(claim.amounts["Cpus"])
        story = ["Every machine that would run it is too busy to have room for it."]
        if holders:
            listed = ", ".join(f"{name} {cpus}" for name, cpus in holders.most_common(_MOST_NAMED))
            story.append(f"CPUs in use there: {listed}.")
        if group.wait:
            story.append("Room is being made: claims in its way are given up as their present jobs end.")
            return UnmatchedReason(Cause.BUSY, "machines are busy, room is being made", story)
        turn = self._books.standings.turn
        ahead = [
            name for name in self._waiting if name != group.submitter and turn(name) < turn(group.submitter)
        ]
        keepers = [name for name in holders if name != group.submitter and name in self._waiting]
        if rivals := list(dict.fromkeys(ahead + keepers))[:_MOST_NAMED]:
            story.append(f"By fair share, the next free room goes to {', '.join(rivals)}.")
            story.append("`pyuserprio` shows each submitter's usage and priority.")
            return UnmatchedReason(Cause.FAIR_SHARE, f"fair share: behind {rivals[0]}", story)
        return UnmatchedReason(Cause.BUSY, "machines are busy", story)


def _all_refuse(refusals: dict[Host, SlotRefusal]) -> UnmatchedReason:
    """The refusal that ends soonest matters most."""
    first = min(refusals.values(), key=lambda refusal: refusal.is_lasting)
    story = ["No machine that fits it takes it now."]
    return UnmatchedReason(first.cause, first.brief, story, is_hopeless=first.is_lasting)


def _list_refusals(refusals: dict[Host, SlotRefusal]) -> Iterator[str]:
    by_detail: dict[str, list[str]] = {}
    for host, refusal in refusals.items():
        by_detail.setdefault(refusal.detail, []).append(host.slot.name)
    for detail, names in sorted(by_detail.items(), key=lambda item: -len(item[1]))[: 2 * _MOST_NAMED]:
        more = f" and {len(names) - 1} more" if len(names) > 1 else ""
        yield f"  {min(names)}{more}: {detail}"
