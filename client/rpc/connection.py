"""A blocking connection for commands. It sends plain maps, which the daemon checks, and so starts fast."""

from __future__ import annotations

import socket
from collections.abc import Callable, Iterator
from typing import TypeVar

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import Address
from pybatchd.common.protocol.frames import (
    PROTOCOL_VERSION,
    Fields,
    FrameReader,
    FrameTooLargeError,
    ProtocolError,
    encode_frame,
)

CHECK_STATUS = "`pymaster status` shows how the daemons are doing."
ATTEMPTS = 5

_Answer = TypeVar("_Answer")


class ConnectionLostError(UserError):
    """The daemon went away, and may or may not have acted on the request."""


class RefusedError(UserError):
    """The daemon answered, and did nothing."""


class Connection:
    def __init__(self, daemon: str, connection: socket.socket) -> None:
        # The daemon's name in the pool, and where it is.
        self.name = ""
        self.address: Address | None = None
        self._daemon = daemon
        self._socket = connection
        self._reader = FrameReader()

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def greet(self, **fields: object) -> None:
        self.address = Address(*self._socket.getpeername()[:2])
        self.name = self.ask("Hello", version=PROTOCOL_VERSION, role="client", **fields)["name"]

    def ask(self, kind: str, /, **fields: object) -> Fields:
        """Send the message of that name and return the answer's fields. Ads come back as plain dicts."""
        self.send(kind, **fields)
        return self.receive()[1]

    def listed(self, kind: str, field: str, /, **fields: object) -> Iterator[Fields]:
        """The items in that field of each page of a query's answer."""
        cursor = ""
        while cursor is not None:
            page = self.ask(kind, **fields, cursor=cursor)
            yield from page[field]
            cursor = page["next"]

    def send(self, kind: str, /, **fields: object) -> None:
        try:
            self._socket.sendall(encode_frame(kind, fields))
        except FrameTooLargeError as error:
            raise UserError(f"the request is too large: {error}.", "Split it into smaller ones.") from None
        except OSError as error:
            if not isinstance(error, TimeoutError):
                # The daemon may have said why it hung up.
                self.receive()
            raise self._failure(error) from None

    def receive(self) -> tuple[str, Fields]:
        """The next message's name and fields. A Refusal is raised."""
        try:
            while (frame := self._reader.next_frame()) is None:
                data = self._socket.recv(2**18)
                if not data:
                    raise ConnectionResetError("it was closed")
                self._reader.feed(data)
        except (OSError, ProtocolError) as error:
            raise self._failure(error) from None
        if frame[0] == "Refusal":
            raise RefusedError(frame[1]["problem"], frame[1]["remedy"])
        return frame

    def _failure(self, error: Exception) -> UserError:
        if isinstance(error, TimeoutError):
            return UserError(f"the {self._daemon} did not answer in time.", CHECK_STATUS)
        return ConnectionLostError(f"the connection to the {self._daemon} broke: {error}.", CHECK_STATUS)


def retry(attempt: Callable[[], _Answer], attempts: int = ATTEMPTS) -> _Answer:
    """Try again when the connection breaks. `attempt` connects anew, and must be safe to repeat."""
    for _ in range(attempts - 1):
        try:
            return attempt()
        except ConnectionLostError:
            continue
    return attempt()
