"""Each submitter's and accounting group's usage, which decays with PRIORITY_HALFLIFE."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from pybatchd.daemons.runtime.events import Now

BEST_PRIORITY = 0.5


@attrs.frozen
class Account:
    """The usage of one submitter or group. These fields are stored in usage.json."""

    # The slot weight in use, averaged with the half-life. Lower is better.
    real_priority: float = BEST_PRIORITY
    # The priority factor that `pyuserprio` set. None means the configured one.
    factor: float | None = None
    weighted_seconds: float = 0.0
    # Seconds since the epoch, or 0 for never.
    first_used: float = 0.0
    last_used: float = 0.0


_UNUSED = Account()


class UsageTable:
    """All accounts, by submitter or group name."""

    def __init__(self, accounts: dict[str, Account], as_of: float) -> None:
        """`as_of` is on the steady clock, so setting the date changes no priority."""
        self.accounts = accounts
        self.has_unsaved_usage = False
        self._as_of = as_of

    def account(self, name: str) -> Account:
        return self.accounts.get(name, _UNUSED)

    def advance(self, now: Now, halflife_s: float, in_use: Mapping[str, float]) -> None:
        """Charge for the time since the last call, during which `in_use` was held."""
        elapsed_s = now.steady - self._as_of
        if elapsed_s <= 0:
            return
        self._as_of = now.steady
        kept = 0.5 ** (elapsed_s / halflife_s)
        fading = [name for name, account in self.accounts.items() if account.real_priority > BEST_PRIORITY]
        for name in dict.fromkeys([*fading, *in_use]):
            account, weight = self.account(name), in_use.get(name, 0.0)
            self.accounts[name] = Account(
                max(BEST_PRIORITY, kept * account.real_priority + (1 - kept) * weight),
                account.factor,
                account.weighted_seconds + weight * elapsed_s,
                account.first_used or (now.wall - elapsed_s if weight else 0.0),
                now.wall if weight else account.last_used,
            )
        self.has_unsaved_usage |= bool(in_use)
