"""The queues in which logs wait to be written, synced or tried again. A waiting log costs no task."""

from __future__ import annotations

import heapq
import itertools
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import trio

WORKERS = 8
# If no item is finished for this long, the workers count as stuck, and others join them.
_STUCK_AFTER_S = 0.05
_RETRY_SPACING_S = 0.05

_Item = TypeVar("_Item")


class WorkQueue(Generic[_Item]):
    """Serves a few items at a time, and more while those are stuck.

    It takes the oldest and the newest item in turn, so a newcomer does not wait behind thousands of others.
    """

    def __init__(self, serve: Callable[[_Item], Awaitable[None]], nursery: trio.Nursery) -> None:
        self._serve = serve
        self._nursery = nursery
        self._items: deque[_Item] = deque()
        self._takers = itertools.cycle((self._items.popleft, self._items.pop))
        self._workers = self._finished = 0
        self._is_watched = False

    def add(self, item: _Item) -> None:
        self._items.append(item)
        if self._workers < WORKERS:
            self._add_worker()
        elif not self._is_watched:
            self._is_watched = True
            self._nursery.start_soon(self._watch)

    def _add_worker(self) -> None:
        self._workers += 1
        self._nursery.start_soon(self._work, next(self._takers)())

    async def _work(self, item: _Item) -> None:
        while True:
            await self._serve(item)
            self._finished += 1
            # Extra workers leave only gradually, because the others may still be stuck.
            if not self._items or (self._workers > WORKERS and self._finished % WORKERS == 0):
                self._workers -= 1
                return
            item = next(self._takers)()

    async def _watch(self) -> None:
        while self._items:
            finished = self._finished
            await trio.sleep(_STUCK_AFTER_S)
            if finished == self._finished:
                for _ in range(min(len(self._items), WORKERS)):
                    self._add_worker()
        self._is_watched = False


class Retries:
    """Unwritable logs take turns, so that thousands of them cost no more CPU than a few."""

    def __init__(self) -> None:
        self._waiting: list[tuple[float, int, Callable[[], None]]] = []
        self._numbers = itertools.count()
        self._free_turns = 0
        self._pause = trio.CancelScope()

    def add(self, delay_s: float, retry: Callable[[], None]) -> None:
        heapq.heappush(self._waiting, (trio.current_time() + delay_s, next(self._numbers), retry))
        if self._waiting[0][2] is retry:
            self._pause.cancel()

    def note_success(self) -> None:
        """Let the next logs retry without a pause, since the cause may be gone for them too."""
        self._free_turns = min(self._free_turns + 2, WORKERS)
        self._pause.cancel()

    async def run(self) -> None:
        next_turn_at = 0.0
        while True:
            due_at = self._waiting[0][0] if self._waiting else float("inf")
            wake_at = due_at if self._free_turns else max(due_at, next_turn_at)
            with trio.CancelScope() as self._pause:
                await trio.sleep_until(wake_at)
                self._free_turns = max(self._free_turns - 1, 0)
                next_turn_at = trio.current_time() + _RETRY_SPACING_S
                heapq.heappop(self._waiting)[2]()
