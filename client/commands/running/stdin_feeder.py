"""Passes pyrun's standard input on to its job, as fast as the job reads it."""

from __future__ import annotations

import errno
import math
import os
import signal
import stat
import tempfile
import threading
import time
from pathlib import Path

from pybatchd.common.base.backoff import backoff_s
from pybatchd.common.base.errors import UserError
from pybatchd.common.protocol.messages.queue import FeedJob
from pybatchd.jobs.schedd_client import ScheddClient
from pybatchd.rpc.connect import RefusedError

_LARGE_PART_BYTES, _SMALL_PART_BYTES = 2**19, 2**12
_BYTES_AHEAD = 2**21
_SHORTEST_PAUSE_S, _MAX_PAUSE_S = 0.002, 8.0
_FOREGROUND_POLL_S = 0.2


def has_input() -> bool:
    """Whether standard input is open and is not the null device."""
    try:
        return not os.path.samestat(os.fstat(0), os.stat(os.devnull))
    except OSError:
        return False


def is_input_redirected() -> bool:
    """Whether standard input is a pipe, or a file that is not empty."""
    return has_input() and (stat.S_ISFIFO(os.fstat(0).st_mode) or os.fstat(0).st_size > 0)


class _FileInput:
    """Standard input that is a file. Its position is left as it is, for a `while read` loop around pyrun."""

    def __init__(self) -> None:
        self._start = os.lseek(0, 0, os.SEEK_CUR)

    def start(self) -> None:
        pass

    def part(self, offset: int, size: int) -> tuple[bytes, bool]:
        os.lseek(0, self._start + offset, os.SEEK_SET)
        try:
            data = os.read(0, size)
        finally:
            os.lseek(0, self._start, os.SEEK_SET)
        return data, not data


class _StreamInput:
    """Standard input that can be read only once. A copy is kept, in case the job has to start again."""

    def __init__(self, folder: Path) -> None:
        self._copy = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._changed = threading.Condition()
        self._size = self._wanted_size = 0
        self._has_ended = False
        self._error: OSError | None = None
        self._reader = threading.Thread(target=self._read, daemon=True)

    def start(self) -> None:
        if self._reader.ident is None:
            # With SIGTTIN ignored, reading the terminal from the background fails and does not stop pyrun.
            if number := signal.Signals.__members__.get("SIGTTIN"):
                signal.signal(number, signal.SIG_IGN)
            self._reader.start()

    def part(self, offset: int, size: int) -> tuple[bytes, bool]:
        with self._changed:
            if self._error:
                raise UserError(f"cannot pass standard input on: {self._error.strerror}.")
            self._wanted_size = offset + _BYTES_AHEAD
            self._changed.notify()
            self._copy.seek(offset)
            data = self._copy.read(size)
            return data, self._has_ended and offset + len(data) == self._size

    def _read(self) -> None:
        try:
            while data := _read_block():
                with self._changed:
                    self._copy.seek(self._size)
                    self._size += self._copy.write(data)
                    self._copy.flush()
                    self._changed.wait_for(lambda: self._size < self._wanted_size)
            self._has_ended = True
        except OSError as error:
            self._error = error


def _read_block() -> bytes:
    while True:
        try:
            return os.read(0, _LARGE_PART_BYTES)
        except OSError as error:
            # nohup leaves a standard input that is not open for reading.
            if error.errno == errno.EBADF:
                return b""
            if not (error.errno == errno.EAGAIN or (error.errno == errno.EIO and os.isatty(0))):
                raise
        time.sleep(_FOREGROUND_POLL_S)


class Feeder:
    """Sends standard input to the job through the schedd, one part at a time."""

    def __init__(self, client: ScheddClient, folder: Path) -> None:
        self._client = client
        self._input = _FileInput() if stat.S_ISREG(os.fstat(0).st_mode) else _StreamInput(folder)
        # How many bytes the job's current process has received, and whether that was all.
        self._offset = 0
        self._is_finished = False
        self._is_running = False
        self._had_input = False
        self._asked_at = 0.0
        self._idle_tries = 1
        self.pause_s = _SHORTEST_PAUSE_S

    def note_start(self) -> None:
        """End the pause, since the job seems to have started, for the first time or again."""
        self.pause_s, self._idle_tries, self._asked_at = 0.0, 0, -math.inf

    def is_due(self) -> bool:
        """Whether the pause should end early: the job has started, or it waits for input that has arrived."""
        is_waiting = self._is_running and not (self._is_finished or self._had_input)
        return not self.pause_s or (is_waiting and any(self._input.part(self._offset, 1)))

    def feed(self, job_id: str) -> None:
        """Send the next part, and set `pause_s` to how long to wait before the next call."""
        is_flowing = self.pause_s < 4 * _SHORTEST_PAUSE_S and self._is_running
        self.pause_s = backoff_s(self._idle_tries, _SHORTEST_PAUSE_S, _MAX_PAUSE_S, factor=1.5)
        self._idle_tries += 1
        data, is_last = self._input.part(self._offset, _LARGE_PART_BYTES if is_flowing else _SMALL_PART_BYTES)
        self._had_input = bool(data or is_last)
        # With nothing to send, an occasional request still shows whether the job has started again.
        is_idle = self._is_running and (self._is_finished or not self._had_input)
        if is_idle and time.monotonic() < self._asked_at + _MAX_PAUSE_S:
            return
        self._asked_at = time.monotonic()
        try:
            answer = self._client.ask(FeedJob(job_id, self._offset, data, is_last))
        except RefusedError:
            self._is_running = False
            return
        was_running, self._is_running = self._is_running, not answer.problem
        if self._is_running:
            # Nothing is taken from the input until there is a job to read it.
            self._input.start()
            if answer.offset != self._offset or not was_running:
                self.pause_s, self._idle_tries = 0.0, 0
            self._offset, self._is_finished = answer.offset, answer.is_final
