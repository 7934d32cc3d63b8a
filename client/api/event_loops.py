"""The few things that `AsyncPool` needs of an event loop, for whichever of asyncio and trio is running."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from typing import TypeVar

import sniffio

_Result = TypeVar("_Result")


def _is_trio() -> bool:
    return sniffio.current_async_library() == "trio"


async def sleep(duration_s: float) -> None:
    if _is_trio():
        import trio

        await trio.sleep(duration_s)
    else:
        await asyncio.sleep(duration_s)


async def in_thread(function: Callable[[], _Result]) -> _Result:
    """Call the function in a thread, which a cancellation abandons."""
    if _is_trio():
        import trio

        return await trio.to_thread.run_sync(function, abandon_on_cancel=True)
    return await asyncio.to_thread(function)


async def to_the_end(
    function: Callable[[], _Result], undo: Callable[[_Result], object] | None = None, *, shield: bool = False
) -> _Result:
    """Call the function in a thread, and wait for it even if cancelled. With `shield`, always call it.

    Trio returns the result, and cancels the next step. Under asyncio the cancellation must be raised here,
    so the result that the caller will never see is given to `undo`.
    """
    if _is_trio():
        import trio

        with trio.CancelScope(shield=shield):
            return await trio.to_thread.run_sync(function)
    running = asyncio.get_running_loop().run_in_executor(None, function)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        while not running.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([running])
        if running.exception() is None and undo:
            await to_the_end(lambda: undo(running.result()))
        raise


async def is_readable_within(descriptor: int, timeout_s: float) -> bool:
    if _is_trio():
        import trio

        with trio.move_on_after(timeout_s) as waiting:
            await trio.lowlevel.wait_readable(descriptor)
        return not waiting.cancelled_caught
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    try:
        loop.add_reader(descriptor, readable.set)
    except NotImplementedError:
        # The default loop on Windows cannot watch a socket, so the caller's read waits in its thread.
        return True
    try:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await readable.wait()
    finally:
        loop.remove_reader(descriptor)
    return readable.is_set()
