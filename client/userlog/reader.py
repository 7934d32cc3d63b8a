"""Follows a log file as it grows, is cut short, or is replaced."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Iterator
from typing import BinaryIO, Self

from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.file_system import open_to_follow
from pybatchd.common.userlog.events import Event
from pybatchd.userlog.records import Record, RecordSplitter

# The log is polled, because that works on shared file systems too and costs only microseconds.
LOOK_INTERVAL_S = 0.02
_BLOCK_BYTES = 1024 * 1024
_REMEMBERED_BYTES = 4096


class LogReader:
    """Returns, at each call, the complete events that are new since the last. A missing file has none.

    A file that was truncated, rewritten or replaced is read again from its start, so events may repeat.
    `Outcomes` ignores the repeats. Calls block on the file system.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.fspath(path)
        self._file: BinaryIO | None = None
        self._rewind()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None
        self._rewind()

    def events(self) -> Iterator[Event]:
        return (record.event() for record in self.records())

    def records(self) -> Iterator[Record]:
        """Like `events`, but leaves the details unparsed, which is several times quicker."""
        # Take the file's status before reading, so that what is written just before a replacement is still
        # read.
        try:
            named = os.stat(self._path)
        except FileNotFoundError:
            named = None
        if self._file:
            yield from self._read_on(self._file)
            if named is None or os.path.samestat(named, os.fstat(self._file.fileno())):
                return
            self.close()
        if named and (file := self._open(named)):
            self._file = file
            yield from self._read_on(file)

    def _open(self, named: os.stat_result) -> BinaryIO | None:
        if not stat.S_ISREG(named.st_mode):
            raise UserError(f"{self._path} is not a plain file.", "Give the file that `log =` names.")
        try:
            return open_to_follow(self._path)
        except FileNotFoundError:
            return None

    def _rewind(self) -> None:
        self._offset = 0
        self._last_bytes = b""
        self._splitter = RecordSplitter()
        self._undelivered: Iterator[Record] = iter(())

    def _read_on(self, file: BinaryIO) -> Iterator[Record]:
        yield from self._undelivered
        # Compare the last bytes, since the size alone would miss a file that was truncated and has grown
        # again.
        file.seek(self._offset - len(self._last_bytes))
        if file.read(len(self._last_bytes)) != self._last_bytes:
            self._rewind()
            file.seek(0)
        while block := file.read(_BLOCK_BYTES):
            self._offset += len(block)
            self._last_bytes = (self._last_bytes + block[-_REMEMBERED_BYTES:])[-_REMEMBERED_BYTES:]
            self._undelivered = iter(self._splitter.feed(block, time.time()))
            yield from self._undelivered
