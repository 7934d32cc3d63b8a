"""Runs Hypercorn on trio."""

from __future__ import annotations

import signal
import socket
import ssl
from collections.abc import Sequence
from typing import cast
from urllib.parse import quote

import hypercorn.trio
import trio
from hypercorn.config import Config, Sockets
from hypercorn.typing import ASGIFramework

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.dashboard_settings import ALL_ADDRESSES
from pybatchd.common.pool.home import LOOPBACK
from pybatchd.rpc.connect import Target
from pybatchd.web.authorization import Access, Guard, TokenAccess
from pybatchd.web.routes import make_app
from pybatchd.web.tokens import Tokens


class _Settings(Config):
    include_server_header = False
    loglevel = "WARNING"
    graceful_timeout = 1.0
    ssl_handshake_timeout = 10.0
    backlog = socket.SOMAXCONN

    def __init__(self, listener: socket.socket, tls: ssl.SSLContext | None) -> None:
        super().__init__()
        self._listener, self._tls = listener, tls

    def create_sockets(self) -> Sockets:
        # Hypercorn closes the socket that it is given.
        own = [self._listener.dup()]
        return Sockets(own, [], []) if self._tls else Sockets([], own, [])

    def create_ssl_context(self) -> ssl.SSLContext | None:
        return self._tls


def listen(address: str, ports: Sequence[int], chosen_by: str) -> socket.socket:
    """Listen on the first of the ports that is free. `chosen_by` names the flag or the setting."""
    is_dual = address == ALL_ADDRESSES and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if is_dual or ":" in address else socket.AF_INET
    host = "" if address == ALL_ADDRESSES else address
    for port in ports:
        try:
            return socket.create_server((host, port), family=family, dualstack_ipv6=is_dual)
        except OSError as error:
            cause = str(error.strerror).partition(" (while")[0]
    raise UserError(f"cannot listen on port {port} of {address}: {cause}.", f"Give another with {chosen_by}.")


async def serve(access: Access, listener: socket.socket, tls: ssl.SSLContext | None = None) -> None:
    """Serve until cancelled."""
    app = cast(ASGIFramework, Guard(make_app(), access))
    await hypercorn.trio.serve(app, _Settings(listener, tls), mode="asgi")


def serve_own(target: Target, tokens: Tokens, listener: socket.socket) -> None:
    """Serve with the rights of this account, until SIGINT or SIGTERM."""

    async def run() -> None:
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            port, token = listener.getsockname()[1], quote(tokens.full, safe="")
            print(f"http://{LOOPBACK}:{port}/?token={token}", flush=True)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(serve, TokenAccess(target, tokens), listener)
                await anext(signals)
                nursery.cancel_scope.cancel()

    trio.run(run)
