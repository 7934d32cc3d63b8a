"""A blocking connection for commands. It sends plain maps, which the daemon checks, and so starts fast."""

from __future__ import annotations

import socket
import time

from pybatchd.common.errors import UserError
from pybatchd.common.home import Home, NoPoolError
from pybatchd.common.wire.frames import (
    PROTOCOL_VERSION,
    Fields,
    FrameReader,
    FrameTooLargeError,
    ProtocolError,
    encode_frame,
)
from pybatchd.common.wire.proof import Proof

ANSWER_TIMEOUT_S = 120.0
# How long to wait for the master to bring a dead daemon back.
_RESTART_WAIT_S = 15.0
_RETRY_PAUSE_S = 0.02
_CHECK_STATUS = "`pymaster status` shows how the daemons are doing."


class ConnectionLostError(UserError):
    """The daemon went away, and may or may not have acted on the request."""


class RefusedError(UserError):
    """The daemon answered, and did nothing."""


class Connection:
    """One request at a time, each with one answer."""

    def __init__(self, daemon: str, connection: socket.socket) -> None:
        self._daemon = daemon
        self._socket = connection
        self._reader = FrameReader()

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()

    def ask(self, kind: str, /, **fields: object) -> Fields:
        """Send the message of that name and return the answer's fields. Ads come back as plain dicts."""
        try:
            self._socket.sendall(encode_frame(kind, fields))
            answer_kind, answer = self._receive()
        except FrameTooLargeError as error:
            raise UserError(f"the request is too large: {error}.", "Split it into smaller ones.") from None
        except TimeoutError:
            raise UserError(f"the {self._daemon} did not answer in time.", _CHECK_STATUS) from None
        except (OSError, ProtocolError) as error:
            problem = f"the connection to the {self._daemon} broke: {error}."
            raise ConnectionLostError(problem, _CHECK_STATUS) from None
        if answer_kind == "Refusal":
            raise RefusedError(answer["problem"], answer["remedy"])
        return answer

    def _receive(self) -> tuple[str, Fields]:
        while (frame := self._reader.next_frame()) is None:
            data = self._socket.recv(2**18)
            if not data:
                raise ConnectionResetError("it was closed")
            self._reader.feed(data)
        return frame


def connect(home: Home, daemon: str, timeout_s: float = ANSWER_TIMEOUT_S) -> Connection:
    """Reach a daemon of the pool, waiting a little if the master is restarting it."""
    deadline = time.monotonic() + min(_RESTART_WAIT_S, timeout_s)
    while True:
        try:
            return _greet(home, daemon, timeout_s)
        except PermissionError:
            raise UserError(
                f"the pool in {home.path} admits only its owner.",
                "Start your own with `pymaster start`, with PYBATCHD_HOME unset or naming your own folder.",
            ) from None
        except (ConnectionError, TimeoutError, ConnectionLostError):
            if home.pid("master") is None and home.pid(daemon) is None:
                raise NoPoolError(home) from None
            if time.monotonic() > deadline:
                raise UserError(f"the {daemon} is not running.", _CHECK_STATUS) from None
        time.sleep(_RETRY_PAUSE_S)


def _greet(home: Home, daemon: str, timeout_s: float) -> Connection:
    address = home.address(daemon)
    if address is None or home.pid(daemon) is None:
        raise ConnectionRefusedError
    raw = socket.socket()
    connection = Connection(daemon, raw)
    try:
        raw.settimeout(timeout_s)
        raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # As bytes, the host does not load the IDNA codec.
        raw.connect((address.host.encode("ascii"), address.port))
        with Proof(home, raw) as proof:
            connection.ask("Hello", version=PROTOCOL_VERSION, role="client", proof=proof.nonce)
            if not proof.was_taken():
                raise ConnectionRefusedError
    except BaseException:
        raw.close()
        raise
    return connection
