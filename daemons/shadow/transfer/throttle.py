"""How many large transfers run at once in one direction, whose turn is next, and how fast they go."""

from __future__ import annotations

import contextlib
from collections import Counter, deque
from collections.abc import AsyncIterator

import trio


class Throttle:
    """A free place goes to the user with the fewest, and among equals to each in turn."""

    def __init__(self) -> None:
        self._most = 0
        self._bytes_per_s = 0.0
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, deque[trio.Event]] = {}
        self._busy_until = -float("inf")

    def configure(self, most: int, bytes_per_s: float) -> None:
        """0 is no limit."""
        self._most, self._bytes_per_s = most, bytes_per_s
        self._busy_until = -float("inf")
        self._grant()

    @property
    def is_full(self) -> bool:
        return 0 < self._most <= self._held.total()

    @contextlib.asynccontextmanager
    async def place(self, user: str) -> AsyncIterator[None]:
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
        """Wait for as long as that many bytes take, after those that asked before."""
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
