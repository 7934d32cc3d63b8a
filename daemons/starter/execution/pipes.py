"""The pipe that stands in for a job's output file when its data must flow while the job runs."""

from __future__ import annotations

import contextlib
import os
import threading

from pybatchd.common.job.codes import HoldCode
from pybatchd.common.platform.pipe_hang_up import CAN_SEE_HANG_UP, has_hung_up
from pybatchd.common.platform.user_files import write_all
from pybatchd.common.transfer.errors import hold_for

_BLOCK_BYTES = 2**16
_END_TIMEOUT_S = 1.0
# Another job's process holds the pipe for a moment, between its fork and its exec.
_HANG_UP_WAIT_MS = 20


class OutputPipe:
    """Copies a job's streamed output to its file.

    If the job had the file itself, each `echo > /dev/stderr` would open that file again and empty it.
    """

    def __init__(self, path: str, file: int) -> None:
        """Open the pipe. The caller gives `job_end` to the job and then closes it.

        The pipe holds all of most short jobs' output, so no thread copies it until `start` or `finish`.
        """
        self._path = path
        self._error: OSError | None = None
        self._is_writing = False
        self._begun = threading.Lock()
        self._ended = threading.Event()
        with contextlib.ExitStack() as on_failure:
            self._file = os.dup(file)
            on_failure.callback(os.close, self._file)
            self._our_end, self.job_end = os.pipe()
            on_failure.pop_all()
        if not CAN_SEE_HANG_UP:
            self.start()

    def start(self) -> None:
        """Copy in a thread from now on, unless the copying has begun already."""
        if self._begun.acquire(blocking=False):
            threading.Thread(target=self._copy, daemon=True).start()

    def copy_if_closed(self) -> bool:
        """Copy the output in this thread if no writer is left. Return whether the copying has begun."""
        is_closed = not self._begun.locked() and has_hung_up(self._our_end, _HANG_UP_WAIT_MS)
        if is_closed and self._begun.acquire(blocking=False):
            self._copy()
        return self._begun.locked()

    def finish(self) -> None:
        """Block until all that the ended job wrote is in the file. Raise HoldError if some of it was lost."""
        self.start()
        # A process outside the job, such as a shared ssh connection, may keep the pipe open for ever.
        while not self._ended.wait(_END_TIMEOUT_S) and self._is_writing:
            pass
        if self._error:
            action = f"Failed to write the job's output to '{self._path}'"
            remedy = "Check the free space there, and release the job."
            raise hold_for(HoldCode.UNABLE_TO_OPEN_OUTPUT, action, self._error, remedy)

    def _copy(self) -> None:
        try:
            while data := os.read(self._our_end, _BLOCK_BYTES):
                self._is_writing = True
                write_all(self._file, data)
                self._is_writing = False
        except OSError as error:
            self._error = error
        os.close(self._our_end)
        try:
            os.close(self._file)
        except OSError as error:
            # A file server may report a failed write only now.
            self._error = error
        self._ended.set()
