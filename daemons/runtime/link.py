"""One connection of a daemon, carrying typed messages."""

from __future__ import annotations

import socket
from collections.abc import Iterable
from typing import TypeVar

import trio

from pybatchd.common.wire.frames import MAX_FRAME_BYTES, MAX_GREETING_BYTES, FrameReader, ProtocolError
from pybatchd.common.wire.messages.session import Refusal
from pybatchd.common.wire.schema import Message, Role, decode, encode
from pybatchd.daemons.runtime.events import Peer

# A peer that lets this much pile up has stopped reading.
_MAX_UNSENT_BYTES = 2 * MAX_FRAME_BYTES
_RECEIVE_BYTES = 2**16
_CHUNK_RECEIVE_BYTES = 2**20

_Expected = TypeVar("_Expected", bound=Message)


class LinkClosedError(Exception):
    """The connection is over, or could not be made."""


class Link:
    """Sending never waits and never raises: a broken connection shows on receiving.

    One task at a time may receive. Cancelling it loses nothing.
    """

    def __init__(self, connection: socket.socket, nursery: trio.Nursery) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = connection
        self.peer = Peer(Role.CLIENT, name="", account="")
        self._nursery = nursery
        self._reader = FrameReader(MAX_GREETING_BYTES)
        self._receive_bytes = _RECEIVE_BYTES
        self._unsent = bytearray()
        self._drained: trio.Event | None = None
        self._closed_because = ""

    def __enter__(self) -> Link:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def admit(self, peer: Peer) -> None:
        self.peer = peer
        self._reader.limit = MAX_FRAME_BYTES

    def send(self, message: Message) -> None:
        self.send_all((message,))

    def send_all(self, messages: Iterable[Message]) -> None:
        """Many messages for the price of one write."""
        if self._closed_because:
            return
        for message in messages:
            self._unsent += encode(message)
        if self._drained is None:
            self._write()
            if self._unsent:
                self._drained = trio.Event()
                self._nursery.start_soon(self._write_rest, self._drained)
        elif len(self._unsent) > _MAX_UNSENT_BYTES:
            self.close("the peer stopped reading")

    async def drain(self) -> None:
        """Wait until the system has taken all that was sent. A bulk sender calls it between chunks."""
        if self._drained is not None:
            await self._drained.wait()
        else:
            await trio.lowlevel.checkpoint()
        if self._closed_because:
            raise LinkClosedError(self._closed_because)

    async def receive(self) -> Message:
        while (frame := self._reader.next_frame()) is None:
            await self._read()
        return decode(*frame, self.peer.role)

    async def receive_batch(self) -> list[Message]:
        """One message, and all others that have arrived with it."""
        messages = [await self.receive()]
        while (frame := self._reader.next_frame()) is not None:
            messages.append(decode(*frame, self.peer.role))
        return messages

    async def expect(self, kind: type[_Expected]) -> _Expected:
        message = await self.receive()
        if isinstance(message, kind):
            return message
        if isinstance(message, Refusal):
            raise LinkClosedError(f"refused: {message.problem}")
        raise ProtocolError(f"expected {kind.__name__}, not {type(message).__name__}")

    def close(self, reason: str = "closed here") -> None:
        if not self._closed_because:
            self._closed_because = reason
            self._unsent.clear()
            trio.lowlevel.notify_closing(self.socket)
            self.socket.close()

    async def _read(self) -> None:
        if self._closed_because:
            raise LinkClosedError(self._closed_because)
        try:
            await trio.lowlevel.wait_readable(self.socket)
            data = self.socket.recv(self._receive_bytes)
        except BlockingIOError:
            return
        except (OSError, trio.ClosedResourceError) as error:
            raise LinkClosedError(self._closed_because or str(error)) from None
        if not data:
            raise LinkClosedError("closed by the peer")
        # A large buffer costs a mapping for every read, so only bulk traffic gets one.
        self._receive_bytes = _CHUNK_RECEIVE_BYTES if len(data) >= _RECEIVE_BYTES else _RECEIVE_BYTES
        self._reader.feed(data)

    def _write(self) -> None:
        try:
            del self._unsent[: self.socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError as error:
            self.close(str(error))

    async def _write_rest(self, drained: trio.Event) -> None:
        try:
            while self._unsent:
                await trio.lowlevel.wait_writable(self.socket)
                self._write()
        except trio.ClosedResourceError:
            pass
        finally:
            self._drained = None
            drained.set()
