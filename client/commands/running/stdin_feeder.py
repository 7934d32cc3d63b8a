"""Passes pyrun's standard input on to its job, as fast as the job reads it."""

from __future__ import annotations

import contextlib
import os
import signal
import stat
import tempfile
import threading
from pathlib import Path

from pybatchd.commands.running.standard_files import read_stdin
from pybatchd.common.base.backoff import backoff_s
from pybatchd.common.base.errors import UserError
from pybatchd.common.protocol.messages.streams import PART_BYTES, StreamUse
from pybatchd.jobs.streams import Pump, open_stream
from pybatchd.rpc.connect import Target

# A job that starts within this time gets its input at once. For a later one no connection is kept open.
_START_WAIT_S = 1.0
_FIRST_PAUSE_S, _MAX_PAUSE_S, _TRIES_TO_MAX_PAUSE = 0.1, 8.0, 11


def has_input() -> bool:
    """Whether standard input is open and is not the null device."""
    try:
        status = os.fstat(0)
        # On Windows a pipe has the same numbers as the null device.
        return not (stat.S_ISCHR(status.st_mode) and os.path.samestat(status, os.stat(os.devnull)))
    except OSError:
        return False


def is_input_redirected() -> bool:
    """Whether standard input is a pipe, or a file that is not empty."""
    return has_input() and (stat.S_ISFIFO(os.fstat(0).st_mode) or os.fstat(0).st_size > 0)


class _FileInput:
    """Standard input that is a file. Its position is left as it is, for a `while read` loop around pyrun."""

    def __init__(self) -> None:
        self._start = os.lseek(0, 0, os.SEEK_CUR)
        self._lock = threading.Lock()

    def read(self, offset: int) -> bytes:
        with self._lock:
            os.lseek(0, self._start + offset, os.SEEK_SET)
            try:
                return os.read(0, PART_BYTES)
            finally:
                os.lseek(0, self._start, os.SEEK_SET)

    def close(self) -> None:
        """Keep the lock for ever, so that pyrun cannot exit while a read has moved the position."""
        self._lock.acquire()


class _StreamInput:
    """Standard input that can be read only once. A copy is kept, in case the job has to start again."""

    def __init__(self, folder: Path) -> None:
        self._copy = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._size = 0
        self._has_ended = False
        # The thread of a broken stream may still wait for input while that of the next one reads the copy.
        self._reading, self._copying = threading.Lock(), threading.Lock()
        # With SIGTTIN ignored, reading the terminal from the background fails and does not stop pyrun.
        if number := signal.Signals.__members__.get("SIGTTIN"):
            signal.signal(number, signal.SIG_IGN)

    def read(self, offset: int) -> bytes:
        if offset == self._size:
            with self._reading:
                if offset == self._size and not self._has_ended:
                    return self._keep(read_stdin())
        with self._copying:
            self._copy.seek(offset)
            return self._copy.read(PART_BYTES)

    def close(self) -> None:
        """Do nothing, since the copy goes with pyrun."""

    def _keep(self, data: bytes) -> bytes:
        with self._copying:
            self._copy.seek(self._size)
            self._copy.write(data)
            self._copy.flush()
            self._size, self._has_ended = self._size + len(data), not data
        return data


class Feeder:
    """Streams standard input to each run of the job. Nothing is read until there is a run to take it."""

    def __init__(self, target: Target, folder: Path) -> None:
        self._target = target
        self._input = _FileInput() if stat.S_ISREG(os.fstat(0).st_mode) else _StreamInput(folder)
        self._may_have_started = threading.Event()
        self.error: UserError | None = None

    def start(self, job_id: str) -> None:
        threading.Thread(target=self._feed, args=(job_id,), daemon=True).start()

    def note_start(self) -> None:
        """End the pause, since the job seems to have started, for the first time or again."""
        self._may_have_started.set()

    def close(self) -> None:
        self._input.close()

    def _feed(self, job_id: str) -> None:
        wait_s, tries = _START_WAIT_S, 0
        while self.error is None:
            # This fails if the run is over or the pool is away. pyrun's main thread tells of both.
            with contextlib.suppress(UserError, OSError):
                stream = open_stream(self._target, job_id, StreamUse.INPUT, wait_s)
                tries = 0
                Pump(stream.connection, self._read, lambda part: None).run()
                # All input has arrived, and only a restart of the job would need it again.
                tries = _TRIES_TO_MAX_PAUSE
            has_started = self._may_have_started.wait(backoff_s(tries, _FIRST_PAUSE_S, _MAX_PAUSE_S, 1.5))
            self._may_have_started.clear()
            wait_s, tries = (_START_WAIT_S, 0) if has_started else (0.0, tries + 1)

    def _read(self, offset: int) -> bytes:
        try:
            return self._input.read(offset)
        except OSError as error:
            self.error = UserError(f"cannot pass standard input on: {error.strerror}.")
            raise
