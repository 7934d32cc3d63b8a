"""Records the folders in which the shadow keeps drafts, so that the next shadow can delete what is left."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from pybatchd.common.transfer.names import DRAFT_PREFIX
from pybatchd.daemons.runtime.threads import Threads

_MAX_IDLE_ENTRIES = 256


class DraftRecordFile:
    """Each entry is a folder joined to a shadow's prefix, between NULs. `note` is thread-safe."""

    def __init__(self, path: Path) -> None:
        self.path = str(path)
        self.prefix = f"{DRAFT_PREFIX}{os.urandom(8).hex()}-"
        self._lock = threading.Lock()
        self._noted: set[str] = set()
        self._users = 0
        self._left_over: list[str] = []
        with contextlib.suppress(OSError):
            self._left_over = [os.fsdecode(entry) for entry in path.read_bytes().split(b"\0") if entry]

    def note(self, folder: str) -> bool:
        with self._lock:
            if folder in self._noted:
                return False
            # Outputs matter more than tidiness, so they are delivered even if the pool's disk is full.
            with contextlib.suppress(OSError), open(self.path, "ab") as file:
                file.write(b"\0" + os.fsencode(os.path.join(folder, self.prefix)) + b"\0")
            self._noted.add(folder)
            return True

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep the entries while the block runs. It must leave no draft, unless it is interrupted."""
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
        if len(self._noted) > _MAX_IDLE_ENTRIES:
            self._clear_if_idle()

    async def delete_left_over(self, threads: Threads) -> None:
        """Delete the drafts of earlier shadows."""
        if self._left_over:
            with self.in_use():
                for entry in self._left_over:
                    await threads.run(_delete_drafts, *os.path.split(entry))
                self._left_over = []
            self._clear_if_idle()

    def _clear_if_idle(self) -> None:
        if not (self._users or self._left_over):
            with self._lock, contextlib.suppress(OSError):
                self._noted.clear()
                os.unlink(self.path)


def _delete_drafts(folder: str, prefix: str) -> None:
    # An entry that a power loss has cut short must not match the user's files, or another shadow's drafts.
    if prefix.startswith(DRAFT_PREFIX) and prefix.endswith("-") and prefix != DRAFT_PREFIX:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(prefix):
                    with contextlib.suppress(OSError):
                        os.unlink(entry.path)
