"""Records where in each user log the shadow's recent writes began.

After a crash this says from where to look for repeated events, so that an older event with the same text is
not mistaken for one. It is only a hint, and is never synced: without it, the log's tail is searched.
"""

from __future__ import annotations

import contextlib
import os
import threading
from pathlib import Path
from typing import NamedTuple

import msgpack

from pybatchd.common.protocol.frames import pack

_GENERATION_BYTES = 2**19


class LogWrite(NamedTuple):
    """One append to a user log: which events it held, and where they went."""

    first_serial: int
    last_serial: int
    inode: int
    # The log's size just before the write. Another writer may still append first.
    offset: int
    size: int


class LogJournal:
    """Keeps the last two generations of writes, in memory and on disk. It is thread-safe."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._old_path = path.with_suffix(".old")
        self._lock = threading.Lock()
        self._old, self._new = _load(self._old_path), _load(path)
        self._descriptor: int | None = None
        self._size = 0

    def note(self, log: str, write: LogWrite) -> None:
        with self._lock:
            with contextlib.suppress(OSError):
                if self._descriptor is None:
                    self._descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
                    self._size = os.fstat(self._descriptor).st_size
                os.write(self._descriptor, pack((log, *write)))
            self._new.setdefault(log, []).append(write)
            self._size += len(log) + 32
            if self._size > _GENERATION_BYTES:
                self._rotate()

    def writes(self, log: str) -> list[LogWrite]:
        """Return the known writes to this log, the oldest first."""
        with self._lock:
            return self._old.get(log, []) + self._new.get(log, [])

    def _rotate(self) -> None:
        self._old, self._new, self._size = self._new, {}, 0
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(descriptor)
                self._path.replace(self._old_path)


def _load(path: Path) -> dict[str, list[LogWrite]]:
    """Read a journal file, as far as it is undamaged."""
    writes: dict[str, list[LogWrite]] = {}
    with (
        contextlib.suppress(OSError, ValueError, TypeError, msgpack.UnpackException),
        path.open("rb") as file,
    ):
        for log, *numbers in msgpack.Unpacker(file, unicode_errors="surrogatepass"):
            writes.setdefault(log, []).append(LogWrite(*map(int, numbers)))
    return writes
