"""Limits how many large transfers run at once in one direction, and their total rate."""

from __future__ import annotations

import contextlib
from collections import Counter, deque
from collections.abc import AsyncIterator

import trio


class Throttle:
    """Gives the next turn to the user with the fewest transfers, and rotates among equals."""

    def __init__(self) -> None:
        self._max_transfers = 0
        self._bytes_per_s = 0.0
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, deque[trio.Event]] = {}
        self._busy_until = -float("inf")

    def configure(self, max_transfers: int, bytes_per_s: float) -> None:
        """Set the limits. For each, 0 means no limit."""
        self._max_transfers, self._bytes_per_s = max_transfers, bytes_per_s
        self._busy_until = -float("inf")
        self._grant()

    @property
    def is_full(self) -> bool:
        return 0 < self._max_transfers <= self._held.total()

    @contextlib.asynccontextmanager
    async def turn(self, user: str) -> AsyncIterator[None]:
        """Wait for a turn, and hold it while the block runs."""
        granted = trio.Event()
        self._waiting.setdefault(user, deque()).append(granted)
        self._grant()
        try:
            await granted.wait()
            yield
        finally:
            if granted.is_set():
                self._held -= Counter([user])
            else:
                self._waiting[user].remove(granted)
                if not self._waiting[user]:
                    del self._waiting[user]
            self._grant()

    async def pace(self, size: int) -> None:
        """Wait for as long as this many bytes take at the allowed rate, after those of earlier callers."""
        if self._bytes_per_s:
            self._busy_until = max(self._busy_until, trio.current_time()) + size / self._bytes_per_s
            await trio.sleep_until(self._busy_until)

    def _grant(self) -> None:
        while self._waiting and not self.is_full:
            user = min(self._waiting, key=self._held.__getitem__)
            queue = self._waiting.pop(user)
            queue.popleft().set()
            self._held[user] += 1
            if queue:
                self._waiting[user] = queue
