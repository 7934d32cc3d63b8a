"""The ads that were rejected lately, and why, for `pystatus -rejected`."""

from __future__ import annotations

from pybatchd.common.protocol.messages.ads import AdKey
from pybatchd.common.protocol.messages.collector import MAX_REJECTIONS, Rejection


class RejectedAds:
    def __init__(self) -> None:
        # Oldest first, each with the time at which it leaves the list.
        self._kept: dict[AdKey, tuple[Rejection, float]] = {}

    def add(self, key: AdKey, rejection: Rejection, expires_at: float) -> bool:
        """Record a rejection. Return whether it is new, or has a new reason."""
        if not key.name:
            # Ads without a name can be told apart only by their flaws.
            key = AdKey(key.type, "", rejection.reason)
        earlier = self._kept.pop(key, None)
        self._kept[key] = rejection, expires_at
        if len(self._kept) > MAX_REJECTIONS:
            del self._kept[next(iter(self._kept))]
        return earlier is None or earlier[0].reason != rejection.reason

    def discard(self, key: AdKey) -> None:
        if self._kept:
            self._kept.pop(key, None)
            self._kept.pop(AdKey(key.type, key.name), None)

    def current(self, now: float) -> list[Rejection]:
        return [rejection for rejection, expires_at in self._kept.values() if expires_at > now]
