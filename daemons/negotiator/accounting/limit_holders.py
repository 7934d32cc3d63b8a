"""Which schedds may hold which concurrency limits, kept on disk for the next negotiator.

A schedd is written down before it gets its first match with a limit. Until a schedd that is written down has
said what it holds, nobody gets that limit.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import attrs

from pybatchd.daemons.negotiator.inventory.demand import Autocluster, Schedd

# Longer than a job's default lease, after which the runs of a dead schedd are over.
SILENCE_S = 3600.0
# Spares a write for each job of a chain.
_LINGER_S = 10.0

# A schedd's name and a limit's.
Holding = tuple[str, str]


@attrs.frozen
class SaveHolders:
    """Answered by HoldersSaved."""

    holdings: list[Holding]


@attrs.frozen
class HoldersSaved:
    request: SaveHolders


class LimitHolders:
    def __init__(self, stored: Iterable[Holding] = ()) -> None:
        self.wake_at = math.inf
        # Since when no schedd has shown a need for each. None while one does.
        self._unneeded_since: dict[Holding, float | None] = dict.fromkeys(stored)
        self._written = set(self._unneeded_since)
        self._is_saving = False
        self._in_doubt: set[str] = set()

    def allows(self, group: Autocluster) -> bool:
        return all(
            name not in self._in_doubt and (group.schedd.name, name) in self._written
            for name in group.kind.limits
        )

    def update(self, schedds: Iterable[Schedd], now: float) -> list[SaveHolders]:
        reporting = [schedd for schedd in schedds if schedd.limits_in_use is not None]
        needed = {(schedd.name, limit) for schedd in reporting for limit in _limits_of(schedd)}
        heard = {schedd.name for schedd in reporting}
        self.wake_at, self._in_doubt = math.inf, set()
        self._unneeded_since |= dict.fromkeys(needed)
        for holding, since in list(self._unneeded_since.items()):
            if holding in needed:
                continue
            since = self._unneeded_since[holding] = now if since is None else since
            ends_at = since + (_LINGER_S if holding[0] in heard else SILENCE_S)
            if now >= ends_at:
                del self._unneeded_since[holding]
                continue
            self.wake_at = min(self.wake_at, ends_at)
            if holding[0] not in heard:
                self._in_doubt.add(holding[1])
        if self._is_saving or self._unneeded_since.keys() == self._written:
            return []
        self._is_saving = True
        self._written.intersection_update(self._unneeded_since)
        return [SaveHolders(sorted(self._unneeded_since))]

    def finish_save(self, saved: HoldersSaved) -> None:
        """Also after a failure, since a full disk must not stop matching."""
        self._is_saving, self._written = False, set(saved.request.holdings)


def _limits_of(schedd: Schedd) -> set[str]:
    in_use = {name for name, amount in (schedd.limits_in_use or {}).items() if amount > 1e-9}
    return in_use.union(*schedd.unsettled_limits, *(group.kind.limits for group in schedd.groups.values()))
