"""When a person last used the desktop that we run on, and how loaded the machine is."""

import ctypes
import math
import os
from collections.abc import Iterable
from ctypes import wintypes

from pybatchd.common.platform.clock import steady_time
from pybatchd.common.platform.win32 import function

_AVERAGING_S = 60.0
_last_input = function("user32.GetLastInputInfo", "p:i")
_system_times = function("kernel32.GetSystemTimes", "ppp:i")


class _Load:
    """Windows keeps no load average. This is the number of busy processors, smoothed in the same way."""

    def __init__(self) -> None:
        self._average = 0.0
        self._at, self._ticks = steady_time(), _idle_and_all_ticks()

    def average(self) -> float:
        now, ticks = steady_time(), _idle_and_all_ticks()
        idle, total = (new - old for new, old in zip(ticks, self._ticks, strict=True))
        if total > 0:
            busy = max(1 - idle / total, 0.0) * (os.cpu_count() or 1)
            self._average = busy + (self._average - busy) * math.exp((self._at - now) / _AVERAGING_S)
            self._at, self._ticks = now, ticks
        return self._average


def _idle_and_all_ticks() -> tuple[int, int]:
    idle, kernel, user = (ctypes.c_uint64() for _ in range(3))
    _system_times(*map(ctypes.byref, (idle, kernel, user)))
    # Kernel time includes idle time.
    return idle.value, kernel.value + user.value


load_average = _Load().average


class InputWatch:
    def idle_seconds(self, console_devices: Iterable[str]) -> tuple[int, int]:
        """Since the keyboard or mouse was used, twice: Windows has no other terminals. At most since boot."""
        record = (wintypes.DWORD * 2)(8, 0)
        _last_input(record)
        # The time of the last input wraps round after 49 days, and may lie a tick ahead of ours.
        idle_s = max((round(steady_time() * 1000) - record[1] + 1000) % 2**32 // 1000 - 1, 0)
        return idle_s, idle_s
