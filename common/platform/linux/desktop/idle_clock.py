"""What the ways of asking a desktop session have in common."""

from __future__ import annotations

import socket
from typing import Protocol

ANSWER_TIMEOUT_S = 2.0


class IdleClock(Protocol):
    """A connection to a desktop session. Opening one raises AbsentError or OSError."""

    def last_input(self) -> float:
        """Return seconds since the epoch, or 0 if no input is known. Raises OSError."""

    def close(self) -> None: ...


class AbsentError(OSError):
    """Nothing of that kind runs here, as opposed to something that runs and does not answer."""


def connect(path: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(ANSWER_TIMEOUT_S)
    try:
        connection.connect(path)
    except OSError as error:
        connection.close()
        if isinstance(error, FileNotFoundError | ConnectionRefusedError):
            raise AbsentError from None
        raise
    return connection


def receive(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (part := connection.recv(size - len(data))):
            raise ConnectionError("closed the connection")
        data += part
    return data


def padded(data: bytes) -> bytes:
    """Pad to a multiple of four bytes, as both X11 and Wayland do with strings."""
    return data + bytes(-len(data) % 4)
