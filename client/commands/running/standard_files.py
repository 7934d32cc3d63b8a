"""Reads and writes a command's standard files as plain bytes, even if they were left non-blocking."""

from __future__ import annotations

import errno
import os
import select
import time

from pybatchd.common.protocol.messages.streams import PART_BYTES, StreamData

_FOREGROUND_POLL_S = 0.2


def read_stdin() -> bytes:
    """Wait for the next part. An empty part ends the input."""
    while True:
        try:
            return os.read(0, PART_BYTES)
        except BlockingIOError:
            select.select([0], [], [])
        except OSError as error:
            # nohup leaves a standard input that is not open for reading.
            if error.errno == errno.EBADF:
                return b""
            # A terminal cannot be read from the background.
            if not (error.errno == errno.EIO and os.isatty(0)):
                raise
            time.sleep(_FOREGROUND_POLL_S)


def write_output(part: StreamData) -> None:
    descriptor, rest = 2 if part.is_stderr else 1, memoryview(part.data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
