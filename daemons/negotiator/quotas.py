"""Accounting groups: which one a submitter is in, and each one's part of the pool."""

from __future__ import annotations

import attrs

# HTCondor's name for the submitters outside all groups.
NO_GROUP = "<none>"


@attrs.frozen
class GroupSettings:
    """One accounting group's GROUP_* settings."""

    name: str
    # A static quota takes precedence over `fraction`, the dynamic quota.
    static_quota: float | None
    fraction: float
    accepts_surplus: bool
    factor: float | None


@attrs.frozen
class Quota:
    """A group's part of the pool, in slot weight."""

    # The quota of the group together with its subgroups.
    whole: float
    # What its subgroups leave for its own submitters.
    own: float


class QuotaTree:
    """The accounting groups, which divide the pool's weight level by level."""

    def __init__(self, groups: list[GroupSettings], allows_oversubscription: bool) -> None:
        self.groups = {group.name.lower(): group for group in groups}
        self._allows_oversubscription = allows_oversubscription
        self._children: dict[str, list[GroupSettings]] = {}
        for key, group in self.groups.items():
            parent = self.groups.get(key.rpartition(".")[0])
            self._children.setdefault(parent.name if parent else NO_GROUP, []).append(group)

    def path_of(self, submitter: str) -> list[GroupSettings]:
        """Return the submitter's groups, outermost first: `a` and `a.b` for `a.b.user@domain`."""
        path = []
        key = ""
        for part in submitter.lower().partition("@")[0].split("."):
            key = f"{key}.{part}" if key else part
            if key not in self.groups:
                break
            path.append(self.groups[key])
        return path

    def quotas(self, pool_weight: float) -> dict[str, Quota]:
        """Return each group's quota by name. NO_GROUP is the root, and has the whole pool."""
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
