"""Which schedds may hold which concurrency limits, kept on disk for the next negotiator.

A schedd is recorded before it gets its first match with a limit. After a restart nobody gets that limit until
every recorded schedd has reported what it holds.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import attrs

from pybatchd.daemons.negotiator.inventory.demand import Autocluster, Schedd

# A schedd that does not report is forgotten after this. By then the default lease has ended its runs.
SILENCE_S = 3600.0
# An unused record is kept this long, so that a chain of jobs does not cause a write for each.
_LINGER_S = 10.0

# (schedd name, limit name)
Holding = tuple[str, str]


@attrs.frozen
class SaveHolders:
    """Asks the shell to write the holdings. It answers with HoldersSaved."""

    holdings: list[Holding]


@attrs.frozen
class HoldersSaved:
    request: SaveHolders


class LimitHolders:
    """Keeps the stored holdings in step with what the schedds use and ask for."""

    def __init__(self, stored: Iterable[Holding] = ()) -> None:
        self.wake_at = math.inf
        # For each holding, since when its schedd has not needed it. None while it does.
        self._unneeded_since: dict[Holding, float | None] = dict.fromkeys(stored)
        self._written = set(self._unneeded_since)
        self._is_saving = False
        self._unknown_limits: set[str] = set()

    def allows(self, autocluster: Autocluster) -> bool:
        """Return whether all limits of these jobs are fully counted, and recorded for their schedd."""
        return all(
            name not in self._unknown_limits and (autocluster.schedd.name, name) in self._written
            for name in autocluster.job.limits
        )

    def update(self, schedds: Iterable[Schedd], now: float) -> list[SaveHolders]:
        reporting = [schedd for schedd in schedds if schedd.limits_in_use is not None]
        needed = {(schedd.name, limit) for schedd in reporting for limit in _limits_of(schedd)}
        heard = {schedd.name for schedd in reporting}
        self.wake_at, self._unknown_limits = math.inf, set()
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
                self._unknown_limits.add(holding[1])
        if self._is_saving or self._unneeded_since.keys() == self._written:
            return []
        self._is_saving = True
        self._written.intersection_update(self._unneeded_since)
        return [SaveHolders(sorted(self._unneeded_since))]

    def finish_save(self, saved: HoldersSaved) -> None:
        """Count the holdings as written even after a failure, since a full disk must not stop matching."""
        self._is_saving, self._written = False, set(saved.request.holdings)


def _limits_of(schedd: Schedd) -> set[str]:
    in_use = {name for name, amount in (schedd.limits_in_use or {}).items() if amount > 1e-9}
    return in_use.union(*schedd.unconfirmed_limits, schedd.limits_wanted)
