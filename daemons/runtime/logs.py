"""A daemon's log: one JSON object a line, in a file that is rotated."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import ClassVar

import structlog
from structlog.typing import EventDict

from pybatchd.common.config import Config
from pybatchd.common.platform.file_system import move_aside
from pybatchd.daemons.runtime.events import Log


class DaemonLog:
    """The logger behind structlog. It drops a line that it cannot write, so a full disk stops no daemon.

    The standard library's rotating handler and structlog's JSON renderer are not used, because they cost
    several times as much for a line, and every job logs some.
    """

    in_use: ClassVar[DaemonLog | None] = None

    def __init__(self, path: Path) -> None:
        self._path = path
        self._max_bytes = 0
        self._old_files = 1
        self._descriptor: int | None = None
        self._size = 0

    def configure(self, config: Config) -> None:
        self._max_bytes = config.integer("MAX_DEFAULT_LOG")
        self._old_files = config.integer("MAX_NUM_DEFAULT_LOG")

    def msg(self, line: bytes) -> None:
        with contextlib.suppress(OSError):
            if self._descriptor is None:
                self._descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
                self._size = os.fstat(self._descriptor).st_size
            self._size += os.write(self._descriptor, line)
            if 0 < self._max_bytes <= self._size:
                os.close(self._descriptor)
                self._descriptor = None
                self._rotate()

    debug = info = warning = error = exception = critical = msg

    def _rotate(self) -> None:
        for age in range(self._old_files - 1, 0, -1):
            with contextlib.suppress(FileNotFoundError):
                os.replace(f"{self._path}.{age}", f"{self._path}.{age + 1}")
        move_aside(self._path, f"{self._path}.1")


class RepeatedWarning:
    """A warning that may come again and again. It is logged only when its reason changes."""

    def __init__(self, event: str) -> None:
        self._event = event
        self._last_reason = ""

    def log(self, reason: str, **fields: object) -> None:
        if reason != self._last_reason:
            structlog.get_logger().warning(self._event, **fields, reason=reason)
        self._last_reason = reason


_to_json = json.JSONEncoder(default=str).encode


def _stamp() -> str:
    now = time.time()
    return f"{_whole_second(int(now))}.{int(now % 1 * 1000):03}"


@lru_cache(maxsize=1)
def _whole_second(second: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(second))


def _line(stamp: str, level: str, event: str, fields: Mapping[str, object]) -> bytes:
    return f"{_to_json({'time': stamp, 'level': level, 'event': event, **fields})}\n".encode()


def _render(_: object, level: str, fields: EventDict) -> bytes:
    return _line(_stamp(), level, fields.pop("event"), fields)


def write_lines(lines: Iterable[Log]) -> None:
    """Write the log lines of one step of a core, in one system call."""
    stamp = _stamp()
    if DaemonLog.in_use:
        rendered = (_line(stamp, "warning" if it.is_warning else "info", it.event, it.fields) for it in lines)
        DaemonLog.in_use.msg(b"".join(rendered))


def start_logging(path: Path) -> DaemonLog:
    file = DaemonLog.in_use = DaemonLog(path)
    structlog.configure(
        processors=[structlog.processors.format_exc_info, _render],
        logger_factory=lambda *_: file,
        cache_logger_on_first_use=True,
    )
    return file
