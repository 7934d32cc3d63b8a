"""A command's connection to a daemon. It blocks, so that commands need not import trio."""

from __future__ import annotations

import socket
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import Address
from pybatchd.common.protocol.frames import (
    PROTOCOL_VERSION,
    FrameReader,
    FrameTooLargeError,
    ProtocolError,
)
from pybatchd.common.protocol.messages.session import Hello, Refusal, Welcome
from pybatchd.common.protocol.roles import Role
from pybatchd.common.protocol.schema import Message, Reply, Request, decode, encode

CHECK_STATUS = "`pymaster status` shows how the daemons are doing."
ATTEMPTS = 5

_Answer = TypeVar("_Answer")


class UnreachableError(UserError):
    """The daemon is not running, or does not answer."""


class ConnectionLostError(UnreachableError):
    """The daemon went away, and may or may not have acted on the request."""


class RefusedError(UserError):
    """The daemon refused the request, and changed nothing."""


class DeniedError(RefusedError):
    """The daemon refused the request because the caller does not own the job."""


class Connection:
    """Sends typed requests and returns their typed replies. A failure is raised as a UserError."""

    def __init__(self, daemon: str, connection: socket.socket) -> None:
        # The daemon's name in the pool and its address, once it has been greeted.
        self.name = ""
        self.address: Address | None = None
        # The epoch in the daemon's certificate, if the command itself speaks TLS.
        self.epoch = 0
        self._daemon = daemon
        self._socket = connection
        self._reader = FrameReader()

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def fileno(self) -> int:
        return self._socket.fileno()

    @property
    def has_unread(self) -> bool:
        """Whether a message has begun to arrive, so that `select` may never tell of it."""
        return len(self._reader) > 0

    def close(self) -> None:
        self._socket.close()

    def greet(self, **fields: Any) -> None:
        """Say Hello with these fields, and note who answers."""
        self.address = Address(*self._socket.getpeername()[:2])
        self.send(Hello(PROTOCOL_VERSION, Role.CLIENT, **fields))
        self.name = self.expect(Welcome).name

    def ask(self, request: Request[Reply]) -> Reply:
        """Send the request and return its reply. A Refusal is raised as RefusedError."""
        self.send(request)
        return self.expect(request.reply_type())

    def pages(self, query: Request[Reply]) -> Iterator[Reply]:
        """Yield each page of the answer to a query that has a `cursor`, such as QueryAds or QueryJobs."""
        return pages(self.ask, query)

    def send(self, message: Message) -> None:
        try:
            self._socket.sendall(encode(message))
        except FrameTooLargeError as error:
            raise UserError(f"the request is too large: {error}.", "Split it into smaller ones.") from None
        except OSError as error:
            if not isinstance(error, TimeoutError):
                # The daemon may have said why it hung up.
                self.receive()
            raise self._failure(error) from None

    def expect(self, kind: type[Reply]) -> Reply:
        """Return the next message, which must be of that kind."""
        message = self.receive()
        if not isinstance(message, kind):
            raise self._failure(ProtocolError(f"expected {kind.__name__}, not {type(message).__name__}"))
        return message

    def receive(self) -> Message:
        """Return the next message. A Refusal is raised as RefusedError."""
        try:
            while (frame := self._reader.next_frame()) is None:
                data = self._socket.recv(2**18)
                if not data:
                    raise ConnectionResetError("it was closed")
                self._reader.feed(data)
            message = decode(*frame)
        except (OSError, ProtocolError) as error:
            raise self._failure(error) from None
        if isinstance(message, Refusal):
            raise (DeniedError if message.is_denied else RefusedError)(message.problem, message.remedy)
        return message

    def _failure(self, error: Exception) -> UserError:
        if isinstance(error, TimeoutError):
            return UnreachableError(f"the {self._daemon} did not answer in time.", CHECK_STATUS)
        return ConnectionLostError(f"the connection to the {self._daemon} broke: {error}.", CHECK_STATUS)


def pages(ask: Callable[[Request[Reply]], Reply], query: Request[Reply]) -> Iterator[Reply]:
    """Ask for one page after another. Each page's `next` is the `cursor` of the following query."""
    while True:
        yield (page := ask(query))
        if (cursor := vars(page)["next"]) is None:
            return
        query = query.replace(cursor=cursor)


def retry(attempt: Callable[[], _Answer], attempts: int = ATTEMPTS) -> _Answer:
    """Call `attempt` again whenever its connection breaks. It must connect anew, and be safe to repeat."""
    for _ in range(attempts - 1):
        try:
            return attempt()
        except ConnectionLostError:
            continue
    return attempt()
