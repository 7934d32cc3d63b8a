"""When a person last used this machine, and how loaded it is."""

import contextlib
import os
import re
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from pybatchd.common.platform.linux.desktop import input_helper
from pybatchd.common.platform.linux.desktop.watch import DesktopWatch
from pybatchd.common.platform.linux.process.clock import steady_time

_DEVICES = "/dev"
# A time of input that is worked out from an idle time differs a little at each reading.
_JITTER_S = 0.25
_TERMINAL = re.compile(r"(tty|pty)\w+")
_INPUT_INTERRUPT = re.compile(rb"^ *\d+:([ \d]+) .*(?:i8042|keyboard|mouse)", re.MULTILINE | re.IGNORECASE)


def load_average() -> float:
    """Return the load average over the last minute."""
    return os.getloadavg()[0]


def input_helper_command(folder: Path) -> list[str]:
    """Return the command of root's input helper, or nothing unless we are root.

    The helper loads only the standard library.
    """
    return [sys.executable, "-I", "-S", input_helper.__file__, str(folder)] if os.geteuid() == 0 else []


class InputWatch:
    """Watches the desktop's reports, reads from terminals, and the interrupts of PS/2 devices."""

    def __init__(self) -> None:
        self._interrupts = _input_interrupts()
        self._interrupted_at = 0.0
        self._desktop: DesktopWatch | None = None
        self._desktop_used_at = 0.0
        # Why a person may be at the desk unseen, as of the last `ask_desktop`.
        self.problem = ""

    def ask_desktop(self, helper_folder: Path, is_system_pool: bool) -> bool:
        """Return whether the keyboard or mouse was used since the last call. This can block."""
        self._desktop = self._desktop or DesktopWatch(helper_folder, is_system_pool)
        used_at, self.problem = self._desktop.look()
        now = time.time()
        is_new = self._desktop_used_at + _JITTER_S < used_at <= now + _JITTER_S
        # The clock may have been set back.
        self._desktop_used_at = min(used_at if is_new else self._desktop_used_at, now)
        return is_new

    def idle_seconds(self, console_devices: Iterable[str]) -> tuple[int, int]:
        """Return the seconds since any terminal or the console was used, and since the console was.

        Neither goes back beyond boot.
        """
        now = time.time()
        if self._interrupts is not None and (count := _input_interrupts()) != self._interrupts:
            self._interrupts, self._interrupted_at = count, now
        devices = (os.path.join(_DEVICES, name) for name in console_devices)
        console = max(now - steady_time(), self._interrupted_at, self._desktop_used_at, _last_read(devices))
        keyboard = max(console, _last_read(_terminals()))
        return max(int(now - keyboard), 0), max(int(now - console), 0)


def _terminals() -> list[str]:
    found = []
    with contextlib.suppress(OSError):
        found += [f"{_DEVICES}/{name}" for name in os.listdir(_DEVICES) if _TERMINAL.fullmatch(name)]
        found += [f"{_DEVICES}/pts/{name}" for name in os.listdir(f"{_DEVICES}/pts") if name.isdigit()]
    return found


def _last_read(paths: Iterable[str]) -> float:
    latest = 0.0
    for path in paths:
        with contextlib.suppress(OSError, ValueError):
            latest = max(latest, os.stat(path).st_atime)
    return latest


def _input_interrupts() -> int | None:
    try:
        with open("/proc/interrupts", "rb") as stream:
            lines = _INPUT_INTERRUPT.findall(stream.read())
    except OSError:
        return None
    return sum(int(count) for line in lines for count in line.split()) if lines else None
