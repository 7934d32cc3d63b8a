"""Threads for calls that may never return, such as an `open` on a hung mount."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Generic, TypeVar, TypeVarTuple

import trio

# If no call returns for this long, the running calls count as stuck, and no longer count towards the width.
_STUCK_AFTER_S = 0.05

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")


class _Call(Generic[_Result]):
    """One function call, and the trio task that waits for it."""

    __slots__ = ("error", "function", "result", "waiter")
    result: _Result

    def __init__(self, function: Callable[[], _Result]) -> None:
        self.function = function
        self.error: BaseException | None = None
        self.waiter: trio.lowlevel.Task | None = trio.lowlevel.current_task()

    def abandon(self, _: object) -> trio.lowlevel.Abort:
        self.waiter = None
        return trio.lowlevel.Abort.SUCCEEDED


_Inbox = SimpleQueue[_Call[object] | None]


class Threads:
    """Runs about `width` calls at once. A cancelled call is abandoned, and a stuck one delays no other.

    Unlike trio's threads, these can be told to end. A cgroup cannot be removed while a thread is in it.
    """

    def __init__(self, width: int) -> None:
        self._width = self._most_idle = width
        self._token = trio.lowlevel.current_trio_token()
        self._all: set[_Inbox] = set()
        self._idle: list[_Inbox] = []
        self._busy: set[_Inbox] = set()
        self._queue = trio.StrictFIFOLock()
        self._freed = trio.lowlevel.ParkingLot()

    async def run(self, function: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
        if len(self._busy) >= self._width:
            await self._wait_for_place()
        await trio.lowlevel.checkpoint_if_cancelled()
        inbox = self._idle.pop() if self._idle else self._start_thread()
        self._busy.add(inbox)
        call = _Call(lambda: function(*arguments))
        inbox.put(call)  # type: ignore[arg-type]
        await trio.lowlevel.wait_task_rescheduled(call.abandon)
        if call.error:
            raise call.error
        return call.result

    def close(self) -> None:
        """End each thread as soon as its call returns."""
        self._most_idle = 0
        self._idle.clear()
        for inbox in self._all:
            inbox.put(None)

    async def _wait_for_place(self) -> None:
        async with self._queue:
            if len(self._busy) >= self._width:
                with trio.move_on_after(_STUCK_AFTER_S) as timeout:
                    await self._freed.park()
                if timeout.cancelled_caught:
                    self._busy.clear()

    def _start_thread(self) -> _Inbox:
        inbox = _Inbox()
        threading.Thread(target=self._work, args=(inbox,), daemon=True).start()
        self._all.add(inbox)
        return inbox

    def _work(self, inbox: _Inbox) -> None:
        while call := inbox.get():
            try:
                call.result = call.function()
            except BaseException as error:
                call.error = error
            with contextlib.suppress(trio.RunFinishedError):
                self._token.run_sync_soon(self._returned, inbox, call)
            del call

    def _returned(self, inbox: _Inbox, call: _Call[object]) -> None:
        self._busy.discard(inbox)
        self._freed.unpark()
        if len(self._idle) < self._most_idle:
            self._idle.append(inbox)
        else:
            self._all.remove(inbox)
            inbox.put(None)
        if call.waiter:
            trio.lowlevel.reschedule(call.waiter)
