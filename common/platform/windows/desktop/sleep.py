"""Hearing from Windows that the machine is about to sleep, and making it wait."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Awaitable, Callable
from ctypes import wintypes

import trio

from pybatchd.common.platform.windows.api.win32 import function

_DEVICE_NOTIFY_CALLBACK = 2
_PBT_APMSUSPEND, _PBT_APMRESUMEAUTOMATIC = 4, 18
# Windows waits about this long for a callback.
_DELAY_S = 2.0
_Callback = ctypes.WINFUNCTYPE(wintypes.ULONG, wintypes.LPVOID, wintypes.ULONG, wintypes.LPVOID)
_register = function("powrprof.PowerRegisterSuspendResumeNotification", "ipp:i")
_unregister = function("powrprof.PowerUnregisterSuspendResumeNotification", "p:i")


class _Subscription(ctypes.Structure):
    _fields_ = (("callback", _Callback), ("context", wintypes.LPVOID))


async def watch_sleep(
    before_sleep: Callable[[float], Awaitable[None]], on_wake: Callable[[], None], warn: Callable[[str], None]
) -> None:
    """Sleep waits for `before_sleep`, for at most the seconds that it is given. Raises OSError."""
    token = trio.lowlevel.current_trio_token()

    async def take(event: int) -> None:
        if event == _PBT_APMSUSPEND:
            with trio.move_on_after(_DELAY_S):
                await before_sleep(_DELAY_S)
        elif event == _PBT_APMRESUMEAUTOMATIC:
            on_wake()

    def notify(_context: object, event: int, _setting: object) -> int:
        with contextlib.suppress(trio.RunFinishedError, trio.Cancelled):
            trio.from_thread.run(take, event, trio_token=token)
        return 0

    subscription, handle = _Subscription(_Callback(notify), None), wintypes.HANDLE()
    if status := _register(_DEVICE_NOTIFY_CALLBACK, ctypes.byref(subscription), ctypes.byref(handle)):
        raise ctypes.WinError(status)
    try:
        await trio.sleep_forever()
    finally:
        # This waits for a callback in progress, which in turn needs the event loop.
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(_unregister, handle)
