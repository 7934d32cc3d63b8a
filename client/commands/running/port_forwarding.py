"""Forwards ports of this host's loopback interface to those of a job, with one stream for each connection."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import sys
import threading
from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.daemon_process import allow_quick_rebind
from pybatchd.common.platform.shells import is_stranger, network_identity
from pybatchd.common.pool.home import LOOPBACK
from pybatchd.common.protocol.messages.streams import PART_BYTES, ConnectPort, StreamData, StreamUse
from pybatchd.jobs.streams import Pump, open_stream
from pybatchd.rpc.connect import ConnectionLostError, Target
from pybatchd.terminal.display import printable

_FORWARD = re.compile(r"(?:(\d{1,5}):(?:localhost:|127\.0\.0\.1:)?)?(\d{1,5})", re.ASCII)


class Forward(NamedTuple):
    local: int
    remote: int


def parse_forward(text: str) -> Forward:
    found = _FORWARD.fullmatch(text)
    if found and all(0 < int(port) < 2**16 for port in found.groups(found[2])):
        return Forward(*map(int, found.groups(found[2])))
    raise UserError(f'-L needs PORT or LOCAL_PORT:PORT, not "{text}".', "For example: -L 8888")


def start_forwarding(target: Target, job: str, forward: Forward, jobs_network: str) -> None:
    """Listen, and serve each connection in a thread, until this command exits."""
    if forward.local == forward.remote and jobs_network == network_identity():
        _say(f"job {job} runs on this host, so localhost:{forward.local} reaches it as it is.")
        return
    listener = socket.socket()
    try:
        allow_quick_rebind(listener)
        listener.bind((LOOPBACK, forward.local))
        listener.listen()
    except OSError as error:
        listener.close()
        remedy = f"Choose another, as in -L {20000 + forward.remote % 10000}:{forward.remote}."
        raise UserError(f"cannot listen on port {forward.local}: {error.strerror}.", remedy) from None
    _say(f"localhost:{forward.local} reaches port {forward.remote} of job {job}.")

    def accept() -> None:
        while True:
            arguments = (listener.accept()[0], target, job, forward.remote)
            threading.Thread(target=_serve, args=arguments, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()


def _serve(caller: socket.socket, target: Target, job: str, port: int) -> None:
    def write(part: StreamData) -> None:
        if not part.data:
            caller.shutdown(socket.SHUT_WR)
        elif not part.is_stderr:
            caller.sendall(part.data)

    # Either end may hang up at any time, which is no news to the user.
    with caller, contextlib.suppress(OSError):
        try:
            if is_stranger(caller):
                raise UserError(f"a connection for port {port} came from another account, and was closed.")
            caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection = open_stream(target, job, StreamUse.SHELL).connection
            pump = Pump(connection, lambda _: caller.recv(PART_BYTES), write)
            pump.send(ConnectPort(port))
            if pump.run().status:
                raise UserError(f"port {port} does not answer, or the container has neither python3 nor nc.")
        except UserError as error:
            if not isinstance(error, ConnectionLostError):
                _say(error.problem)
        finally:
            # This also wakes the thread that waits for the caller's data.
            caller.shutdown(socket.SHUT_RDWR)


def _say(text: str) -> None:
    # The terminal may be raw, and then needs the carriage return.
    print(
        f"pyssh_to_job: {printable(text)}", end="\r\n" if os.isatty(2) else "\n", file=sys.stderr, flush=True
    )
