"""When a person last used this machine, and how loaded it is."""

import contextlib
import os
import re
import time
from collections.abc import Iterable

from pybatchd.common.platform.clock import steady_time

_DEVICES = "/dev"
_TERMINAL = re.compile(r"(tty|pty)\w+")
_INPUT_INTERRUPT = re.compile(rb"^ *\d+:([ \d]+) .*(?:i8042|keyboard|mouse)", re.MULTILINE | re.IGNORECASE)


def load_average() -> float:
    """Over the last minute."""
    return os.getloadavg()[0]


class InputWatch:
    """Reading from a terminal sets its access time. A PS/2 keyboard or mouse also shows in the interrupts."""

    def __init__(self) -> None:
        self._interrupts = _input_interrupts()
        self._interrupted_at = 0.0

    def idle_seconds(self, console_devices: Iterable[str]) -> tuple[int, int]:
        """Since any terminal or the console was used, and since the console was. At most since boot."""
        now = time.time()
        if self._interrupts is not None and (count := _input_interrupts()) != self._interrupts:
            self._interrupts, self._interrupted_at = count, now
        devices = (os.path.join(_DEVICES, name) for name in console_devices)
        console = max(now - steady_time(), self._interrupted_at, _last_read(devices))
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
