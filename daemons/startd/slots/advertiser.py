"""Decides when slot ads go to the collector."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.ads import AdKey, UpdateAds
from pybatchd.common.protocol.messages.claims import MatchAnswer
from pybatchd.daemons.startd.model.events import Context
from pybatchd.daemons.startd.model.records import Slot

# Jobs that come and go on a claim, and new measurements, are shown this often at most.
ACTIVITY_INTERVAL_S = 1.0
_REFRESHES_IN_A_LIFETIME = 4


class Advertiser:
    """Collects the slots whose ads have changed, and sends those ads at the end of a step."""

    def __init__(self, context: Context, refresh_interval_s: float) -> None:
        self._context = context
        self._refresh_interval_s = refresh_interval_s
        # Slot names, in dicts because their order is repeatable.
        self._changed: dict[str, None] = {}
        self._active: dict[str, None] = {}
        self._answers: list[MatchAnswer] = []
        self._activity_at = -math.inf
        self._refresh_at = -math.inf
        self._is_stopping = False
        self.wake_at = math.inf

    def changed(self, slot: Slot) -> None:
        """Send the slot's ad at the end of this step."""
        self._changed[slot.name] = None

    def active(self, slot: Slot) -> None:
        """Send the slot's ad within ACTIVITY_INTERVAL_S."""
        self._active[slot.name] = None

    def answer(self, answer: MatchAnswer) -> None:
        """Queue an answer to a match. It is sent after the ads that show its outcome."""
        self._answers.append(answer)

    def resend_all(self) -> None:
        self._refresh_at = -math.inf

    def set_stopping(self, is_stopping: bool) -> None:
        self._is_stopping = is_stopping
        self.resend_all()

    def refresh_every(self, interval_s: float) -> None:
        if interval_s != self._refresh_interval_s:
            self._refresh_interval_s = interval_s
            self.resend_all()

    def flush(self, slots: Mapping[str, Slot] | None, snapshot: Callable[[Slot], ClassAd]) -> None:
        """Send the ads that are due, and the answers. `slots` is None until the startd knows its runs."""
        context, now = self._context, self._context.now.steady
        self.wake_at = math.inf
        if slots is not None and context.collector:
            if now >= self._refresh_at:
                update = self._update([snapshot(slot) for slot in slots.values()], [])
                context.send(context.collector, update.replace(complete=True, sent_at=context.now.wall))
                self._refresh_at = now + self._refresh_interval_s
                self._active.clear()
            elif names := self._due(now):
                ads = [snapshot(slots[name]) for name in names if name in slots]
                gone = [AdKey("Machine", name) for name in names if name not in slots]
                context.send(context.collector, self._update(ads, gone))
            self.wake_at = min(self._refresh_at, self._activity_at) if self._active else self._refresh_at
        self._changed.clear()
        for answer in self._answers:
            context.send(context.collector, answer)
        self._answers.clear()

    def _update(self, ads: list[ClassAd], gone: list[AdKey]) -> UpdateAds:
        lifetime_s = _REFRESHES_IN_A_LIFETIME * self._refresh_interval_s
        return UpdateAds(ads, gone, lifetime_s, is_stopping=self._is_stopping)

    def _due(self, now: float) -> dict[str, None]:
        if self._active and now >= self._activity_at:
            self._changed |= self._active
            self._active.clear()
            self._activity_at = now + ACTIVITY_INTERVAL_S
        return self._changed
