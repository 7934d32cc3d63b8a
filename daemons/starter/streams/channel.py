"""Carries data between a stream and something in the job: a command, a port, or the job's standard input."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable

import trio

from pybatchd.common.protocol.frames import ProtocolError
from pybatchd.common.protocol.messages.streams import (
    PART_BYTES,
    WINDOW_BYTES,
    Attached,
    CommandEnded,
    MoreWanted,
    StreamData,
)
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.runtime.net.link import Link, LinkClosedError

# The other end gets this long to close. If we closed first, a reset could lose data that it has not read.
_CLOSE_PATIENCE_S = 60.0


class Channel:
    """The job's end of a stream. It may outlast its link, and a newer link replaces an older one."""

    def __init__(self) -> None:
        self._link: Link | None = None
        self._carrying = trio.CancelScope()
        self._parts_in, self._parts_out = trio.open_memory_channel[bytes](math.inf)
        self._received_bytes = 0
        self._has_input_ended = False
        self._input_limit = WINDOW_BYTES
        self._sent_bytes = self._output_limit = 0
        self._has_room = trio.lowlevel.ParkingLot()
        self._ending: CommandEnded | None = None

    @property
    def is_attached(self) -> bool:
        return self._link is not None

    async def carry(self, link: Link, on_order: Callable[[Message], None] = lambda order: None) -> None:
        """Serve the link until it closes or is replaced. `on_order` gets all messages that are not data."""
        self.detach()
        self._link, self._sent_bytes = link, 0
        link.send_all([Attached(self._received_bytes), MoreWanted(self._input_limit)])
        try:
            with trio.CancelScope() as self._carrying, contextlib.suppress(LinkClosedError):
                if self._ending:
                    self.end(self._ending)
                while True:
                    self._take(await link.receive(), on_order)
        finally:
            if self._link is link:
                self._link, self._output_limit = None, 0
            link.close()

    def detach(self) -> None:
        self._link, self._output_limit = None, 0
        self._carrying.cancel()

    def end(self, ending: CommandEnded) -> None:
        """Send the last message, now and on any later link."""
        self._ending = ending
        if self._link:
            self._link.send(ending)
            self._carrying.deadline = trio.current_time() + _CLOSE_PATIENCE_S

    async def write_input(self, sink: trio.abc.SendStream) -> None:
        """Pass the input on until it ends. If the job closes its end, no more input is asked for."""
        written_bytes = 0
        with contextlib.suppress(trio.BrokenResourceError):
            while data := await self._parts_out.receive():
                await sink.send_all(data)
                written_bytes += len(data)
                if self._input_limit - written_bytes <= WINDOW_BYTES // 2:
                    self._input_limit = written_bytes + WINDOW_BYTES
                    if self._link:
                        self._link.send(MoreWanted(self._input_limit))

    async def send_output(self, data: bytes, is_stderr: bool = False) -> None:
        """Send a part as soon as the other end wants it. An empty part ends the output."""
        while self._sent_bytes >= self._output_limit:
            await self._has_room.park()
        if link := self._link:
            self._sent_bytes += len(data)
            link.send(StreamData(data, is_stderr))
            with contextlib.suppress(LinkClosedError):
                await link.drain()

    def _take(self, message: Message, on_order: Callable[[Message], None]) -> None:
        if isinstance(message, StreamData):
            self._received_bytes += len(message.data)
            if self._received_bytes > self._input_limit + PART_BYTES:
                raise ProtocolError("it sent more input than was wanted")
            # Each new link repeats the empty part that ends the input.
            if not self._has_input_ended:
                self._parts_in.send_nowait(message.data)
                self._has_input_ended = not message.data
        elif isinstance(message, MoreWanted):
            self._output_limit = message.up_to
            self._has_room.unpark_all()
        else:
            on_order(message)
