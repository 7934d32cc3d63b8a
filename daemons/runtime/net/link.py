"""One connection of a daemon, carrying typed messages."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
from collections.abc import Awaitable, Callable, Iterable
from typing import Protocol, TypeVar

import structlog
import trio

from pybatchd.common.platform.daemon_process import allow_quick_rebind
from pybatchd.common.pool.home import LOOPBACK, Address
from pybatchd.common.protocol.frames import (
    MAX_FRAME_BYTES,
    MAX_GREETING_BYTES,
    Fields,
    FrameReader,
    ProtocolError,
)
from pybatchd.common.protocol.messages.session import Refusal
from pybatchd.common.protocol.rights import Permissions
from pybatchd.common.protocol.roles import Role
from pybatchd.common.protocol.schema import Message, decode, encode
from pybatchd.daemons.runtime.events import Peer

GREETING_TIMEOUT_S = 10.0
# A peer is dropped once this much waits to be sent to it, because it has stopped reading.
_MAX_UNSENT_BYTES = 2 * MAX_FRAME_BYTES
_RECEIVE_BYTES = 2**16
_CHUNK_RECEIVE_BYTES = 2**20
_RELAY_RECEIVE_BYTES = 2**17 - 2**12

_Expected = TypeVar("_Expected", bound=Message)
# This is long enough for pysubmit to expand a large file between two requests.
CLIENT_IDLE_TIMEOUT_S = 600.0
log = structlog.get_logger()


class LinkClosedError(Exception):
    """The connection is over, or could not be made."""


class LinkRefusedError(LinkClosedError):
    """The other end sent a Refusal."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(f"refused: {problem} {remedy}".rstrip())
        self.problem = problem
        self.remedy = remedy


class Cipher(Protocol):
    """Encrypts a link's traffic. Both methods may raise OSError."""

    def encrypt(self, data: bytes) -> bytes: ...
    def decrypt(self, data: bytes) -> bytes: ...


class Link:
    """A connection whose `send` never waits and never raises. A break shows when receiving.

    Only one task at a time may receive. Cancelling that task loses no data.
    """

    def __init__(self, connection: socket.socket, nursery: trio.Nursery, source: str = LOOPBACK) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = connection
        self.peer = Peer(Role.CLIENT, name="", account="")
        # The IP address of the other end, and the time on trio's clock when it last sent something.
        self.source = source
        self.heard_at = trio.current_time()
        # This is called while a large frame arrives, and may raise ProtocolError.
        self.on_large_frame: Callable[[], None] | None = None
        # Both are None until the peer has been greeted. `check` sees every message, and may raise an error.
        self.permissions: Permissions | None = None
        self.check: Callable[[Message], None] | None = None
        self._cipher: Cipher | None = None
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

    @property
    def buffered_bytes(self) -> int:
        return len(self._reader)

    @property
    def is_secure(self) -> bool:
        return self._cipher is not None

    async def connect(self, address: Address) -> None:
        with contextlib.suppress(BlockingIOError):
            self.socket.connect(address)
        await trio.lowlevel.wait_writable(self.socket)
        if code := self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise ConnectionError(
                "nothing listens there" if code == errno.ECONNREFUSED else os.strerror(code)
            )
        # TCP can connect a socket to itself if nothing listens at the port, which would then stay taken.
        if self.socket.getsockname() == self.socket.getpeername():
            raise ConnectionRefusedError("nothing listens there")

    def secure(self, cipher: Cipher) -> None:
        """Pass all further traffic through the cipher, which may already hold some."""
        self._cipher = cipher
        self._reader.feed(cipher.decrypt(b""))

    def admit(
        self,
        peer: Peer,
        permissions: Permissions,
        check: Callable[[Message], None] | None = None,
        frame_limit: int = MAX_FRAME_BYTES,
    ) -> None:
        """End the greeting: the peer is now known, and may send what its permissions allow."""
        self.peer, self.permissions, self.check = peer, permissions, check
        self._reader.limit = frame_limit

    def send(self, message: Message) -> None:
        self.send_bytes(encode(message))

    def send_all(self, messages: Iterable[Message]) -> None:
        """Send the messages in one write."""
        self.send_bytes(b"".join(map(encode, messages)))

    def send_bytes(self, data: bytes) -> None:
        if self._closed_because or not data:
            return
        try:
            self._unsent += self._cipher.encrypt(data) if self._cipher else data
        except OSError as error:
            self.close(str(error))
            return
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
        return self._decode(*await self.receive_frame())

    async def receive_frame(self) -> tuple[str, Fields]:
        while (frame := self._reader.next_frame()) is None:
            data = await self._read(self._receive_bytes)
            # A large buffer costs an mmap for every read, so only bulk traffic gets one.
            self._receive_bytes = _CHUNK_RECEIVE_BYTES if len(data) >= _RECEIVE_BYTES // 2 else _RECEIVE_BYTES
            self._reader.feed(data)
            if self.on_large_frame and len(self._reader) > _CHUNK_RECEIVE_BYTES:
                self.on_large_frame()
        return frame

    async def receive_bytes(self) -> bytes:
        """Return the bytes that come next, without decoding them."""
        data = self._reader.take_rest()
        while not data:
            data = await self._read(_RELAY_RECEIVE_BYTES)
        return data

    async def receive_batch(self) -> list[Message]:
        """Wait for one message, and return it with all others that have arrived."""
        messages = [await self.receive()]
        while (frame := self._reader.next_frame()) is not None:
            messages.append(self._decode(*frame))
        return messages

    async def expect(self, kind: type[_Expected]) -> _Expected:
        """Return the next message, which must be of that kind. A Refusal raises LinkRefusedError."""
        message = await self.receive()
        if isinstance(message, kind):
            return message
        if isinstance(message, Refusal):
            raise LinkRefusedError(message.problem, message.remedy)
        raise ProtocolError(f"expected {kind.__name__}, not {type(message).__name__}")

    def close(self, reason: str = "closed here") -> None:
        if not self._closed_because:
            self._closed_because = reason
            self._unsent.clear()
            trio.lowlevel.notify_closing(self.socket)
            self.socket.close()

    def _decode(self, kind: str, fields: Fields) -> Message:
        # Once a revocation has closed the link, the frames that are already buffered are dropped too.
        if self._cipher and self._closed_because:
            raise LinkClosedError(self._closed_because)
        message = self.permissions.decode(kind, fields) if self.permissions else decode(kind, fields)
        if self.check:
            self.check(message)
        return message

    async def _read(self, most_bytes: int) -> bytes:
        """Wait for data and return it. The result may be empty, as after part of a TLS record."""
        if self._closed_because:
            raise LinkClosedError(self._closed_because)
        try:
            await trio.lowlevel.wait_readable(self.socket)
            data = self.socket.recv(most_bytes)
            if not data:
                raise LinkClosedError("closed by the peer")
            self.heard_at = trio.current_time()
            return self._cipher.decrypt(data) if self._cipher else data
        except BlockingIOError:
            return b""
        except (OSError, trio.ClosedResourceError) as error:
            raise LinkClosedError(self._closed_because or str(error)) from None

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


Session = Callable[[Link], Awaitable[None]]


def open_listener(address: Address) -> socket.socket:
    """The host :: takes connections of both IP versions."""
    listener = socket.socket(socket.AF_INET6 if ":" in address.host else socket.AF_INET)
    try:
        if listener.family == socket.AF_INET6:
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        allow_quick_rebind(listener)
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
    except OSError:
        listener.close()
        raise
    listener.setblocking(False)
    return listener


async def next_request(link: Link) -> Message:
    """Return a command's next request. One that only the administrator may make is refused to others."""
    while True:
        with trio.fail_after(CLIENT_IDLE_TIMEOUT_S):
            await link.drain()
            request = await link.receive()
        refusal = link.permissions.refuse_unless_administrator(request) if link.permissions else None
        if refusal is None:
            return request
        log.warning("request_refused", source=link.source, reason=refusal.problem)
        link.send(refusal)


async def run_session(link: Link, session: Session) -> None:
    """Run a session, close its link, and log any exception, which would otherwise end the whole daemon."""
    with link:
        try:
            await session(link)
        except* LinkClosedError:
            pass
        except* (ProtocolError, trio.TooSlowError) as group:
            reason = str(group.exceptions[0]) or "it was silent for too long"
            log.warning(
                "peer_dropped", peer=link.peer.role, host=link.peer.host or link.source, reason=reason
            )
            remedy = "Check the role that this host joined in." if link.peer.host else ""
            link.send(Refusal(f"the connection was dropped: {reason}.", remedy))
        except* Exception:
            log.exception("session_failed", peer=link.peer.role)
