"""Doing a task for the central host's administrator. `messages/fleet.py` describes its way."""

from __future__ import annotations

import contextlib
import itertools
import json
import subprocess
import sys
import tempfile

import trio

from pybatchd.common.protocol.messages.fleet import DoTask, HostAnswer, HostAnswered, HostTask
from pybatchd.common.protocol.messages.members import ForwardToStartd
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


class AwaitedAnswers:
    """Numbers the orders that are sent to one peer, and gives each answer to the task that waits for it."""

    def __init__(self) -> None:
        self._ids = itertools.count(1)
        self._waiting: dict[int, trio.MemorySendChannel[HostAnswer]] = {}

    async def ask(self, link: Link, order: DoTask | ForwardToStartd, timeout_s: float) -> HostAnswer | None:
        """Return the answer, or None if the time runs out or `give_up` is called."""
        number = next(self._ids)
        self._waiting[number], answers = trio.open_memory_channel[HostAnswer](1)
        link.send(order.replace(id=number))
        with trio.move_on_after(timeout_s), contextlib.suppress(trio.EndOfChannel):
            return await answers.receive()
        self._waiting.pop(number, None)
        return None

    def note(self, answered: HostAnswered) -> None:
        if waiting := self._waiting.pop(answered.id, None):
            waiting.send_nowait(answered.answer)

    def give_up(self) -> None:
        while self._waiting:
            self._waiting.popitem()[1].close()


class MasterTasks:
    """Passes a daemon's tasks to its master. Without a master, the daemon does what its account can."""

    def __init__(self) -> None:
        self.master: Link | None = None
        self.answers = AwaitedAnswers()

    async def perform(self, task: HostTask) -> HostAnswer:
        if self.master is None:
            return await run_task(task)
        answer = await self.answers.ask(self.master, DoTask(task), _TIMEOUT_S)
        return answer or HostAnswer(problem="the master did not answer.")
