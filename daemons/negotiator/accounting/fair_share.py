"""Fair share: which submitter gets the next slot, within the quotas of the accounting groups.

At each level of the group tree, the next slot goes to the group that uses the smallest part of its quota.
Within a group it goes to the submitter with the lowest usage times effective priority. That fills the pool in
HTCondor's proportions, and gives others what a submitter leaves unused.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from pybatchd.daemons.negotiator.accounting.usage import UsageTable
from pybatchd.daemons.negotiator.inventory.slots import Amounts, ClaimUsage, Slot, take
from pybatchd.daemons.negotiator.quotas import NO_GROUP
from pybatchd.daemons.negotiator.settings import NegotiatorSettings

# A claim changes hands only if scores differ by this factor, because priorities drift all the time.
MARGIN = 1.05
_AFTER_ALL_QUOTAS = 1e12


class _Level(NamedTuple):
    """A group or a submitter, competing with its siblings for the resources of their parent."""

    # Its key in `FairShare.usage`.
    key: str
    account: str
    # None for a submitter.
    quota: float | None


def usage_by_account(claim_counts: Mapping[ClaimUsage, int], settings: NegotiatorSettings) -> Amounts:
    """Return the weight in use by each submitter, and by each group with its subgroups."""
    by_submitter: Amounts = defaultdict(float)
    for claim, count in claim_counts.items():
        by_submitter[claim.submitter] += claim.weight * count
    usage = dict(by_submitter)
    for submitter, weight in by_submitter.items():
        for group in [group.name for group in settings.groups.path_of(submitter)] or [NO_GROUP]:
            usage[group] = usage.get(group, 0.0) + weight
    return usage


def priority_factor(submitter: str, usage_table: UsageTable, settings: NegotiatorSettings) -> float:
    return usage_table.account(submitter).factor or settings.factor_of(submitter)


class FairShare:
    """Usage and quotas during one round. Each match is charged at once, which changes who is next."""

    def __init__(self, settings: NegotiatorSettings, usage_table: UsageTable, pool_weight: float) -> None:
        self._settings = settings
        self._usage_table = usage_table
        self.quotas = settings.groups.quotas(pool_weight)
        self.usage: Amounts = defaultdict(float)
        self.caps = {
            group.name: _rounded(self.quotas[group.name].whole)
            for group in settings.groups.groups.values()
            if not group.accepts_surplus
        }
        # The weight that each group without surplus may still claim.
        self.headroom: Amounts = dict(self.caps)
        self._levels: dict[str, list[_Level]] = {}
        self._priorities: Amounts = {}

    def charge(self, submitter: str, weight: float) -> None:
        for level in self._levels_of(submitter):
            self.usage[level.key] += weight
        take(self.headroom, self.against_quotas(submitter, weight))

    def against_quotas(self, submitter: str, weight: float) -> Amounts:
        """Return what a claim of this weight takes from `headroom`."""
        return {level.key: weight for level in self._levels_of(submitter) if level.key in self.caps}

    def is_over_quota(self, submitter: str) -> bool:
        return any(map(self._is_over_cap, self.against_quotas(submitter, 0)))

    def is_any_over_quota(self) -> bool:
        return any(map(self._is_over_cap, self.caps))

    def group_of(self, submitter: str) -> str:
        return self._levels_of(submitter)[-2].account

    def priority(self, submitter: str) -> float:
        """Return the effective priority. Lower is better."""
        if submitter not in self._priorities:
            factor = priority_factor(submitter, self._usage_table, self._settings)
            self._priorities[submitter] = self._usage_table.account(submitter).real_priority * factor
        return self._priorities[submitter]

    def turn_order(self, submitter: str) -> list[tuple[float, float, str]]:
        """Return a sort key. The submitter with the lowest gets the next slot."""
        return [
            (*self._score(level, self.usage[level.key]), level.key) for level in self._levels_of(submitter)
        ]

    def add_usage(self, total: Amounts, claim: Slot) -> None:
        """Add to `total` what the claim adds to `usage`."""
        for level in self._levels_of(claim.submitter):
            total[level.key] += claim.weight

    def outranks(self, submitter: str, claim: Slot, taken: Mapping[str, float], eagerly: bool) -> bool:
        """Return whether `submitter` would still come before the claim's holder after it lost the claim.

        `taken` is what holders lose already. With `eagerly`, a submitter that holds nothing needs no MARGIN.
        """
        for ours, theirs in zip(self._levels_of(submitter), self._levels_of(claim.submitter), strict=False):
            if ours.key == theirs.key:
                continue
            margin = 1.0 if eagerly and not self.usage[ours.key] else MARGIN
            left = max(self.usage[theirs.key] - taken.get(theirs.key, 0.0) - claim.weight, 0.0)
            first, second = self._score(ours, self.usage[ours.key])
            if ours.quota is None:
                first *= margin
            return (first, second * margin) < self._score(theirs, left)
        return False

    def _is_over_cap(self, group: str) -> bool:
        return self.usage[group] > self.caps[group] + 1e-9

    def _score(self, level: _Level, usage: float) -> tuple[float, float]:
        if level.quota is None:
            # Adding a half rounds shares to the nearest slot, and lets priority decide among those with none.
            return (usage + 0.5) * self.priority(level.account), self.priority(level.account)
        filled = usage / level.quota if level.quota else _AFTER_ALL_QUOTAS + usage
        return filled, self._usage_table.account(level.account).real_priority

    def _levels_of(self, submitter: str) -> list[_Level]:
        if submitter not in self._levels:
            groups = [group.name for group in self._settings.groups.path_of(submitter)]
            innermost = groups[-1] if groups else NO_GROUP
            self._levels[submitter] = [
                *(_Level(name, name, self.quotas[name].whole) for name in groups),
                # A group's own submitters together compete with its subgroups.
                _Level(f"{innermost}.", innermost, self.quotas[innermost].own),
                _Level(submitter, submitter, None),
            ]
        return self._levels[submitter]


def _rounded(quota: float) -> float:
    return max(math.floor(quota + 0.5), 1) if quota else 0
