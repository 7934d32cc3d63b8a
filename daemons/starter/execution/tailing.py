"""Reads a running job's output for pytail, and keeps the run until its followers have read it all."""

from __future__ import annotations

import errno
import math
import os
import stat

import trio

from pybatchd.common.platform.user_files import open_without_waiting
from pybatchd.common.protocol.messages.streams import JobFileRead, ReadJobFile
from pybatchd.common.transfer.packing import BATCH_BYTES
from pybatchd.daemons.starter.plan.launch_plan import LaunchPlan

# A follower asks four times a second, so one that is silent for this long has gone or is stuck.
_FOLLOWER_TIMEOUT_S = 3.0
# A second follower of the same file asks within this time.
_OTHER_FOLLOWERS_S = 0.3
_MAX_WAIT_S = 30.0


class Followers:
    """Tracks the files of a run that someone follows, so that the run does not end before they are read."""

    def __init__(self) -> None:
        # When each file that has not been read to its final end was last asked for.
        self._asked_at: dict[str, float] = {}
        self._waiting: trio.CancelScope | None = None

    def note_request(self, request: ReadJobFile) -> None:
        # A negative offset is a single read of a file's end, and does not make the reader a follower.
        if request.offset >= 0:
            self._asked_at[request.name] = trio.current_time()
        self._move_deadline()

    def note_answer(self, request: ReadJobFile, answer: JobFileRead) -> None:
        if answer.is_final and len(answer.data) < max(min(request.max_bytes, BATCH_BYTES), 1):
            self._asked_at.pop(request.name, None)
            self._move_deadline()
        else:
            self.note_request(request)

    def _move_deadline(self) -> None:
        if self._waiting:
            self._waiting.deadline = self._deadline()

    async def wait(self) -> None:
        """Wait until each followed file has been read to its end, or its follower has gone silent."""
        if self._asked_at and trio.current_time() < self._deadline():
            with trio.move_on_after(_MAX_WAIT_S):
                await trio.sleep(_OTHER_FOLLOWERS_S)
                with trio.move_on_at(self._deadline()) as self._waiting:
                    await trio.sleep_forever()

    def _deadline(self) -> float:
        return max(self._asked_at.values(), default=-math.inf) + _FOLLOWER_TIMEOUT_S


def read_output(request: ReadJobFile, plan: LaunchPlan, sandbox: str) -> JobFileRead:
    """Read the requested part of one of the job's files. It blocks, so it runs in a thread."""
    try:
        with open(_path(request.name, plan, sandbox), "rb", opener=open_without_waiting) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise OSError(errno.EINVAL, "It is not a plain file")
            start = _start_offset(request.offset, status.st_size)
            file.seek(start)
            data = file.read(min(max(request.max_bytes, 0), BATCH_BYTES))
    except (OSError, ValueError) as error:
        # The job may still make a file that is missing.
        is_lasting = not isinstance(error, FileNotFoundError)
        problem = f"cannot read the job's {request.name[:200]}: {getattr(error, 'strerror', error)}."
        return JobFileRead(problem=problem, is_lasting=is_lasting)
    return JobFileRead(data, start + len(data))


def _start_offset(offset: int, size: int) -> int:
    if offset < 0:
        return max(size + offset, 0)
    # A file that has shrunk was rewritten, so it is read from its start.
    return offset if offset <= size else 0


def _path(name: str, plan: LaunchPlan, sandbox: str) -> str:
    if name in ("stdout", "stderr"):
        path = plan.stdout if name == "stdout" else plan.stderr
        if not path:
            raise OSError(errno.EPERM, "The job does not keep it")
        if not path.startswith(os.path.join(sandbox, "")) or not sandbox:
            return path
    elif sandbox:
        path = os.path.join(sandbox, name)
    else:
        raise OSError(errno.EPERM, "The job has no sandbox, so only its output and error are shown")
    path = os.path.realpath(path)
    if not path.startswith(os.path.join(os.path.realpath(sandbox), "")):
        raise OSError(errno.EPERM, "It is outside the sandbox")
    return path
