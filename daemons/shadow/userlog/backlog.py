"""Tracks which events of one user log are waiting, written and synced. It does no I/O."""

from __future__ import annotations

from collections import deque

from pybatchd.common.protocol.messages.shadow import AppendLog
from pybatchd.daemons.shadow.userlog.log_file import LogEntry

_MAX_ENTRIES_PER_WRITE = 2000


class LogBacklog:
    """Follows events by their serial numbers. One write and one sync may be under way together."""

    def __init__(self) -> None:
        self.needs_sync = False
        # This is set if a user is waiting for that sync.
        self.is_urgent = False
        self._pending: list[LogEntry] = []
        self._being_written: int | None = None
        self._accepted = self._written = self._urgent_serial = -1

    @property
    def is_written(self) -> bool:
        return not self._pending and self._being_written is None

    @property
    def is_settled(self) -> bool:
        """Whether all events are on disk. The answer is valid only while no sync is under way."""
        return self.is_written and not self.needs_sync

    def add(self, request: AppendLog) -> None:
        if request.urgent:
            self._urgent_serial = request.serial
        if request.repeated and request.serial <= self._accepted:
            # The schedd may have missed our answer, so another sync makes us send it again.
            self.needs_sync |= request.serial <= self._written
        else:
            self._accepted = request.serial
            self._pending.append(LogEntry(request.serial, _encode(request.text), request.repeated))

    def begin_write(self) -> deque[LogEntry]:
        """Return the next entries to write. Unless there are none, call `end_write` once they are written."""
        batch = deque(self._pending[:_MAX_ENTRIES_PER_WRITE])
        del self._pending[:_MAX_ENTRIES_PER_WRITE]
        self._being_written = batch[-1].serial if batch else None
        return batch

    def end_write(self) -> None:
        assert self._being_written is not None
        self.is_urgent |= self._written < self._urgent_serial <= self._being_written
        self._written, self._being_written = self._being_written, None
        self.needs_sync = True

    def begin_sync(self) -> int:
        """Return the serial up to which the log will be on disk once this sync has ended."""
        self.needs_sync = self.is_urgent = False
        return self._written


def _encode(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return text.encode("utf-8", "replace")
