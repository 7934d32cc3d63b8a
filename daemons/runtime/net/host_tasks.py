"""Doing a task for the central host's administrator. `messages/fleet.py` describes its way."""

from __future__ import annotations

import contextlib
import json
import subprocess
import sys
import tempfile

import trio

from pybatchd.common.protocol.messages.fleet import DoTask, HostAnswer, HostAnswered, HostTask
from pybatchd.daemons.runtime.net.link import Link

_TIMEOUT_S = 120.0


async def run_task(task: HostTask) -> HostAnswer:
    """Do the task in a process of its own. A cancel leaves it running, since a restart ends its parent."""
    command = [sys.executable, "-P", "-m", "pybatchd.commands.master.host_task", json.dumps(vars(task))]
    try:
        with tempfile.TemporaryFile() as output:
            process = await trio.lowlevel.open_process(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
            with trio.move_on_after(_TIMEOUT_S):
                await process.wait()
            process.kill()
            await process.wait()
            output.seek(0)
            last_line = b"".join(output.read().splitlines()[-1:]).decode("utf-8", "replace")
    except OSError as error:
        return HostAnswer(problem=f"the task could not be started: {error}.")
    if not process.returncode:
        # Python may print a warning as it exits, after the answer.
        with contextlib.suppress(ValueError, TypeError):
            return HostAnswer(**json.loads(last_line))
    return HostAnswer(problem=f"the task failed: {last_line or 'it was killed'}.")


class MasterTasks:
    """Passes a daemon's tasks to its master. Without a master, the daemon does what its account can."""

    def __init__(self) -> None:
        self.master: Link | None = None
        self._last_id = 0
        self._waiting: dict[int, trio.MemorySendChannel[HostAnswer]] = {}

    async def perform(self, task: HostTask) -> HostAnswer:
        if self.master is None:
            return await run_task(task)
        number = self._last_id = self._last_id + 1
        self._waiting[number], answers = trio.open_memory_channel[HostAnswer](1)
        self.master.send(DoTask(task, number))
        with trio.move_on_after(_TIMEOUT_S):
            return await answers.receive()
        self._waiting.pop(number, None)
        return HostAnswer(problem="the master did not answer.")

    def note_answer(self, answered: HostAnswered) -> None:
        if waiting := self._waiting.pop(answered.id, None):
            waiting.send_nowait(answered.answer)
