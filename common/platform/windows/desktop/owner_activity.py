"""When a person last used the desktop, and how loaded the machine is."""

import ctypes
import math
import os
from collections.abc import Iterable
from ctypes import wintypes
from pathlib import Path

from pybatchd.common.platform.windows.api.access import create_event
from pybatchd.common.platform.windows.api.clock import steady_time
from pybatchd.common.platform.windows.api.service_record import HOME_VARIABLE, installed_folder
from pybatchd.common.platform.windows.api.win32 import function

INPUT_EVENT = "pybatchd-desktop-input"
_AVERAGING_S = 60.0
_last_input = function("user32.GetLastInputInfo", "p:i")
_system_times = function("kernel32.GetSystemTimes", "ppp:i")


class _Load:
    """The number of busy processors, smoothed like a load average, which Windows does not keep."""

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


def last_input_ms() -> int:
    """Return the time of our session's last input, counted from boot. It wraps round after 49 days."""
    record = (wintypes.DWORD * 2)(8, 0)
    _last_input(record)
    return int(record[1])


def input_helper_command(folder: Path) -> list[str]:
    """Return no command, because Windows itself starts a desktop helper at each logon."""
    return []


class InputWatch:
    """Watches for input. A service has no desktop, so the desktop helpers set an event for it."""

    def __init__(self) -> None:
        is_service = os.environ.get(HOME_VARIABLE, "") == installed_folder()
        self._reports = create_event(INPUT_EVENT, for_desktop_users=True) if is_service else None
        self._reported_at = steady_time()
        self.problem = ""

    def ask_desktop(self, helper_folder: Path, is_system_pool: bool) -> bool:
        """Return whether the keyboard or mouse was used just now."""
        return self.idle_seconds(())[0] <= 1

    def idle_seconds(self, console_devices: Iterable[str]) -> tuple[int, int]:
        """Return the seconds since the last input, twice, because Windows has no other terminals."""
        if self._reports is None:
            # The last input may lie a tick ahead of our clock.
            idle_s = max((round(steady_time() * 1000) - last_input_ms() + 1000) % 2**32 // 1000 - 1, 0)
        else:
            if self._reports.wait(0):
                self._reported_at = steady_time()
            idle_s = int(steady_time() - self._reported_at)
        return idle_s, idle_s
