"""Accounting groups: which one a submitter is in, and each one's part of the pool."""

from __future__ import annotations

import attrs

# HTCondor's name for the submitters outside all groups.
NO_GROUP = "<none>"


@attrs.frozen
class GroupSettings:
    name: str
    # Wins over `fraction`.
    static_quota: float | None
    fraction: float
    accepts_surplus: bool
    factor: float | None


@attrs.frozen
class Quota:
    # With its subgroups.
    whole: float
    # What its subgroups leave for its own submitters.
    own: float


class QuotaTree:
    def __init__(self, groups: list[GroupSettings], allows_oversubscription: bool) -> None:
        self.groups = {group.name.lower(): group for group in groups}
        self._allows_oversubscription = allows_oversubscription
        self._children: dict[str, list[GroupSettings]] = {}
        for key, group in self.groups.items():
            parent = self.groups.get(key.rpartition(".")[0])
            self._children.setdefault(parent.name if parent else NO_GROUP, []).append(group)

    def path_of(self, submitter: str) -> list[GroupSettings]:
        """The submitter's groups, outermost first: `a` and `a.b` for `a.b.user@domain`."""
        path = []
        key = ""
        for part in submitter.lower().partition("@")[0].split("."):
            key = f"{key}.{part}" if key else part
            if key not in self.groups:
                break
            path.append(self.groups[key])
        return path

    def quotas(self, pool_weight: float) -> dict[str, Quota]:
        """By group name. The whole pool is NO_GROUP's."""
        quotas: dict[str, Quota] = {}
        pending = [(NO_GROUP, pool_weight)]
        while pending:
            name, whole = pending.pop()
            parts = self._divide(whole, self._children.get(name, []))
            own = whole - sum(parts.values())
            quotas[name] = Quota(whole, max(round(own, 9), 0.0))
            pending += parts.items()
        return quotas

    def _divide(self, whole: float, groups: list[GroupSettings]) -> dict[str, float]:
        static = {group.name: group.static_quota for group in groups if group.static_quota is not None}
        asked = sum(static.values())
        scale = whole / asked if asked > whole and not self._allows_oversubscription else 1.0
        fractions = {group.name: group.fraction for group in groups if group.static_quota is None}
        for_each_unit = max(whole - asked, 0.0) / max(sum(fractions.values()), 1.0)
        return {
            **{name: quota * scale for name, quota in static.items()},
            **{name: fraction * for_each_unit for name, fraction in fractions.items()},
        }
