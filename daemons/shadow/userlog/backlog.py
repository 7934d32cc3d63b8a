"""What one user log is still owed, and what may be said of it. Free of I/O."""

from __future__ import annotations

from collections import deque

from pybatchd.common.protocol.messages.shadow import AppendLog
from pybatchd.daemons.shadow.userlog.log_file import LogEntry

_MOST_ENTRIES_A_WRITE = 2000


class LogBacklog:
    """One write and one sync may be under way together."""

    def __init__(self) -> None:
        self.needs_sync = False
        # A user waits for that sync.
        self.is_urgent = False
        self._pending: deque[LogEntry] = deque()
        self._being_written: int | None = None
        self._accepted = self._written = self._wanted_at_once = -1

    @property
    def is_written(self) -> bool:
        return not self._pending and self._being_written is None

    @property
    def is_settled(self) -> bool:
        """Asked between syncs."""
        return self.is_written and not self.needs_sync

    def add(self, request: AppendLog) -> None:
        if request.urgent:
            self._wanted_at_once = request.serial
        if request.repeated and request.serial <= self._accepted:
            # The schedd may have missed our answer.
            self.needs_sync |= request.serial <= self._written
        else:
            self._accepted = request.serial
            self._pending.append(LogEntry(request.serial, _encode(request.text), request.repeated))

    def begin_write(self) -> deque[LogEntry]:
        """Empty if there is nothing to write. Otherwise follow it with `end_write`."""
        count = min(len(self._pending), _MOST_ENTRIES_A_WRITE)
        batch = deque(self._pending.popleft() for _ in range(count))
        self._being_written = batch[-1].serial if batch else None
        return batch

    def end_write(self) -> None:
        assert self._being_written is not None
        self.is_urgent |= self._written < self._wanted_at_once <= self._being_written
        self._written, self._being_written = self._being_written, None
        self.needs_sync = True

    def begin_sync(self) -> int:
        """The serial up to which the log is on disk once this sync has ended."""
        self.needs_sync = self.is_urgent = False
        return self._written


def _encode(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return text.encode("utf-8", "replace")
