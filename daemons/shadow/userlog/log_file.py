"""Appends to one user log, without doubling events that are repeated. It blocks, so it runs in threads."""

from __future__ import annotations

import contextlib
import os
import stat
from collections import deque
from typing import BinaryIO, NamedTuple

from pybatchd.common.base import paths
from pybatchd.common.platform.user_files import open_without_waiting, sync_path
from pybatchd.daemons.shadow.userlog.journal import LogJournal, LogWrite

_EVENT_END = b"\n...\n"
_SUBMIT_EVENTS = (b"000 ", b"035 ")
# How far back a repeated event is looked for when the journal knows nothing of it.
_SEARCHED_TAIL_BYTES = 64 * 2**20
_SEARCH_STEP_BYTES = 2**18


class LogEntry(NamedTuple):
    """The text of one AppendLog request, which may hold several events."""

    serial: int
    text: bytes
    # The entry is a repeat, so all or part of it may be in the file already.
    may_be_written: bool
    # If part of the entry is written and `text` is the remainder, the entry begins at or after this offset.
    begun_at: int | None = None


class UserLogFile:
    """An open user log, which is opened again if the user deletes or replaces it."""

    def __init__(self, path: str, journal: LogJournal, makes_folder: bool = False) -> None:
        # A pipe must stay open between writes, or its reader sees the end.
        self.is_special = False
        self._makes_folder = makes_folder
        self._path = path
        self._journal = journal
        self._descriptor: int | None = None
        self._inode = 0
        self._is_new = False
        # The offset just past the last repeated event that was found.
        self._searched_to = 0

    @property
    def is_open(self) -> bool:
        return self._descriptor is not None

    def append(self, entries: deque[LogEntry]) -> None:
        """Write the entries, removing each from `entries` once written. After an OSError, call it again."""
        status = self._open(entries)
        assert self._descriptor is not None
        if stat.S_ISREG(status.st_mode):
            self._drop_written(entries, status.st_size)
            if entries:
                self._note_write(entries, status.st_size)
        offset = status.st_size
        while entries:
            try:
                written = os.write(self._descriptor, b"".join(entry.text for entry in entries))
            except BrokenPipeError:
                self.close()
                raise
            while entries and written >= len(entries[0].text):
                size = len(entries.popleft().text)
                written, offset = written - size, offset + size
            if written:
                entries[0] = _with_remainder(entries[0], entries[0].text[written:], offset)
                offset += written

    def sync(self) -> None:
        """Put the log on disk. Another thread may be appending meanwhile."""
        with contextlib.suppress(FileNotFoundError):
            if os.path.isfile(self._path):
                sync_path(self._path)
                if self._is_new:
                    sync_path(paths.folder_of(self._path))
                    self._is_new = False

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(descriptor)

    def _open(self, entries: deque[LogEntry]) -> os.stat_result:
        """Return the log's status, opening the log first if it is closed, deleted or replaced."""
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                if (status := os.stat(self._path)).st_ino == self._inode:
                    return status
            self.close()
        if self._makes_folder:
            os.makedirs(paths.folder_of(self._path), 0o700, exist_ok=True)
        elif any(entry.text.startswith(_SUBMIT_EVENTS) for entry in entries):
            # Only a new job makes the log's folder. One that the user deletes later is not brought back.
            os.makedirs(paths.folder_of(self._path), exist_ok=True)
        self._descriptor = open_without_waiting(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        status = os.fstat(self._descriptor)
        if status.st_ino != self._inode or status.st_size < self._searched_to:
            self._inode, self._searched_to = status.st_ino, 0
        self.is_special = not stat.S_ISREG(status.st_mode)
        self._is_new |= status.st_size == 0
        return status

    def _note_write(self, entries: deque[LogEntry], size: int) -> None:
        first, end = entries[0], size + sum(len(entry.text) for entry in entries)
        offset = size if first.begun_at is None else min(first.begun_at, size)
        write = LogWrite(first.serial, entries[-1].serial, self._inode, offset, end - offset)
        self._journal.note(self._path, write)

    def _drop_written(self, entries: deque[LogEntry], size: int) -> None:
        """Remove the entries that the file has already. Writes are in order, so these are the first ones."""
        if not entries[0].may_be_written:
            return
        writes = [each for each in self._journal.writes(self._path) if each.inode == self._inode]
        with contextlib.suppress(PermissionError), open(self._path, "rb", buffering=0) as file:
            while entries and entries[0].may_be_written:
                entry = entries[0]
                start = max(self._searched_to, _earliest_offset(writes, entry.serial, size))
                remainder, self._searched_to = _unwritten_part(file, entry.text, min(start, size))
                if remainder:
                    entries[0] = _with_remainder(entry, remainder, start if remainder != entry.text else None)
                    self._searched_to = size
                else:
                    entries.popleft()


def _with_remainder(entry: LogEntry, remainder: bytes, begun_at: int | None) -> LogEntry:
    return LogEntry(entry.serial, remainder, False, begun_at if entry.begun_at is None else entry.begun_at)


def _earliest_offset(writes: list[LogWrite], serial: int, size: int) -> int:
    """Return the offset from which to search the log for the event with this serial."""
    for write in reversed(writes):
        if write.first_serial <= serial and write.offset <= size:
            return write.offset if serial <= write.last_serial else write.offset + write.size
    return max(size - _SEARCHED_TAIL_BYTES, 0)


def _unwritten_part(file: BinaryIO, text: bytes, start: int) -> tuple[bytes, int]:
    """Return the part of the text that the file lacks after `start`, and where the part it has ends."""
    while text:
        head, end, remainder = text.partition(_EVENT_END)
        found = _find(file, head + end, start)
        if found is None:
            return text[_partial_event_length(file, head + end, start) :], start
        text, start = remainder, found + len(head + end)
    return b"", start


def _find(file: BinaryIO, event: bytes, start: int) -> int | None:
    step = 1
    while True:
        file.seek(start)
        window = file.read(step + len(event) - 1)
        if (index := window.find(event)) >= 0:
            return start + index
        if len(window) < step + len(event) - 1:
            return None
        start += step
        step = min(step * 64, _SEARCH_STEP_BYTES)


def _partial_event_length(file: BinaryIO, event: bytes, start: int) -> int:
    """Return how many of the event's first bytes the file ends with, after its last whole event."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(start, size - len(event) - len(_EVENT_END)))
    torn = file.read().rpartition(_EVENT_END)[2]
    return len(torn) if event.startswith(torn) else 0
