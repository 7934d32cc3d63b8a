"""One command that runs inside a job, with a terminal or with pipes."""

from __future__ import annotations

import contextlib
import math
import os
from typing import NamedTuple

import trio

from pybatchd.common.platform.job_process import Command
from pybatchd.common.platform.pipe_streams import PipeStream
from pybatchd.common.platform.process_tracking.tracker import ProcessFamily
from pybatchd.common.platform.shells import open_pipe, open_terminal, resize_terminal
from pybatchd.common.platform.spawn import Child
from pybatchd.common.protocol.messages.streams import (
    PART_BYTES,
    CommandEnded,
    HangUp,
    ResizeTerminal,
    RunCommand,
)
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.runtime.net.link import Link
from pybatchd.daemons.runtime.threads import Threads
from pybatchd.daemons.starter.streams.channel import Channel

# What the command leaves in the background may hold its output open. After the command's exit, its output
# counts as ended once it has been silent for this long.
_PIPE_SILENCE_S, _TERMINAL_SILENCE_S = 2.0, 0.25
# After the command's exit, this many reads empty a terminal. Any further output comes from the background.
_LAST_TERMINAL_READS = 64
_END_OF_FILE_KEY = b"\x04"


class Entry(NamedTuple):
    """How a command is started so that it runs inside the job."""

    arguments: list[str]
    environment: dict[str, str]
    folder: str


class Session:
    """Starts the command in the job's process family, so that it is measured and killed with the job."""

    def __init__(self, family: ProcessFamily, threads: Threads, has_terminal: bool, is_lasting: bool) -> None:
        """A lasting session survives a broken link. HangUp kills it, with all that it has started."""
        self._family = family
        self._threads = threads
        self._has_terminal = has_terminal
        self._is_lasting = is_lasting
        self._channel = Channel()
        # Our ends of the input, of the output and, without a terminal, of standard error.
        self._ends: list[PipeStream] = []
        self._child: Child | None = None
        self._copying = trio.CancelScope()
        self._reads: set[trio.CancelScope] = set()
        self._silence_s = math.inf
        self._has_exited = trio.Event()

    async def start(self, entry: Entry, request: RunCommand) -> None:
        """Raises OSError, ValueError or FamilyEndedError."""
        with contextlib.ExitStack() as their_ends, contextlib.ExitStack() as on_failure:

            def keep(ours: int, theirs: int) -> int:
                their_ends.callback(os.close, theirs)
                self._ends.append(PipeStream(ours))
                on_failure.callback(self._ends[-1].close)
                return theirs

            if self._has_terminal:
                stdin = keep(*open_terminal())
                stdout = stderr = keep(os.dup(self._ends[0].fileno()), os.dup(stdin))
                resize_terminal(stdin, request.rows, request.columns)
            else:
                stdin, stdout, stderr = keep(*open_pipe()[::-1]), keep(*open_pipe()), keep(*os.pipe())
            self._child = await self._threads.run(self._family.enter, Command(*entry, stdin, stdout, stderr))
            on_failure.pop_all()

    async def run(self) -> None:
        """Copy the command's data until it has exited, and send its status."""
        child = self._child
        assert child
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._copy)
            await trio.lowlevel.wait_readable(child.handle)
            self._child, has_job_ended = None, self._family.has_ended
            self._has_exited.set()
            self._silence_s = _TERMINAL_SILENCE_S if self._has_terminal else _PIPE_SILENCE_S
            for read in self._reads:
                read.deadline = trio.current_time() + self._silence_s
            status, was_killed = self._family.collect_extra_process(child)
        self._channel.end(CommandEnded(status, has_job_ended and was_killed))

    async def carry(self, link: Link) -> None:
        try:
            await self._channel.carry(link, self._on_order)
        finally:
            if not self._is_lasting:
                self._hang_up()

    def give_up_if_detached(self) -> None:
        """Drop the output that nobody will come for, since the job has ended."""
        self._is_lasting = False
        if not self._channel.is_attached:
            self._copying.cancel()

    def _on_order(self, order: Message) -> None:
        if isinstance(order, HangUp):
            self._hang_up()
        elif isinstance(order, ResizeTerminal) and self._has_terminal and self._ends:
            resize_terminal(self._ends[0].fileno(), order.rows, order.columns)

    def _hang_up(self) -> None:
        self._copying.cancel()
        if self._child:
            self._family.hang_up(self._child, kills=self._is_lasting)

    async def _copy(self) -> None:
        sink, *sources = self._ends
        with self._copying:
            async with trio.open_nursery() as writing:
                writing.start_soon(self._write_input, sink)
                async with trio.open_nursery() as reading:
                    for source in sources:
                        reading.start_soon(self._read_output, source, source is not sources[0])
                # A command that has closed its output may still read its input.
                await self._has_exited.wait()
                writing.cancel_scope.cancel()
        while self._ends:
            self._ends.pop().close()

    async def _write_input(self, sink: PipeStream) -> None:
        await self._channel.write_input(sink)
        if self._has_terminal:
            with contextlib.suppress(trio.BrokenResourceError):
                await sink.send_all(_END_OF_FILE_KEY)
        else:
            sink.close()

    async def _read_output(self, source: PipeStream, is_stderr: bool) -> None:
        reads_left = _LAST_TERMINAL_READS
        while reads_left and (data := await self._read(source)):
            await self._channel.send_output(data, is_stderr)
            reads_left -= self._has_terminal and self._child is None

    async def _read(self, source: PipeStream) -> bytes:
        with trio.move_on_after(self._silence_s) as read:
            self._reads.add(read)
            try:
                return await source.receive_some(PART_BYTES)
            except trio.BrokenResourceError:
                # This is how a terminal says that no process has it open.
                pass
            finally:
                self._reads.remove(read)
        return b""
