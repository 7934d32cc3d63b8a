"""Accepts connections, and has Hypercorn speak HTTP on each.

Hypercorn's own `serve` takes any number of connections, ends when it fails on one of them, and cannot be
cancelled while a client leaves an answer unread.
"""

from __future__ import annotations

import contextlib
import signal
import socket
import ssl
from collections.abc import Iterator, Sequence
from typing import Any, cast
from urllib.parse import quote

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ASGIFramework

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.dashboard_settings import ALL_ADDRESSES
from pybatchd.common.pool.home import LOOPBACK
from pybatchd.rpc.connect import Target
from pybatchd.web.authorization import Access, Guard, TokenAccess
from pybatchd.web.routes import make_app
from pybatchd.web.tokens import Tokens

MAX_CONNECTIONS = 512


class _Settings(Config):
    include_server_header = False
    loglevel = "WARNING"
    ssl_handshake_timeout = 10.0
    # This also bounds the requests that one connection can start at once, by switching to HTTP/2.
    keep_alive_max_requests = 100


class _Connections:
    """The open connections. When there are too many, the address that has the most loses its oldest."""

    def __init__(self) -> None:
        self._by_address: dict[str, dict[trio.CancelScope, None]] = {}

    @contextlib.contextmanager
    def counting(self, scope: trio.CancelScope, address: str) -> Iterator[None]:
        own = self._by_address.setdefault(address, {})
        own[scope] = None
        if sum(map(len, self._by_address.values())) > MAX_CONNECTIONS:
            busiest = max(self._by_address.values(), key=len)
            oldest = next(iter(busiest))
            del busiest[oldest]
            oldest.cancel()
        try:
            yield
        finally:
            own.pop(scope, None)
            if not own and self._by_address.get(address) is own:
                del self._by_address[address]


def listen(address: str, ports: Sequence[int], chosen_by: str) -> socket.socket:
    """Listen on the first of the ports that is free. `chosen_by` names the flag or the setting."""
    is_dual = address == ALL_ADDRESSES and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if is_dual or ":" in address else socket.AF_INET
    host = "" if address == ALL_ADDRESSES else address
    for port in ports:
        try:
            return socket.create_server(
                (host, port), family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=is_dual
            )
        except OSError as error:
            cause = str(error.strerror).partition(" (while")[0]
    raise UserError(f"cannot listen on port {port} of {address}: {cause}.", f"Give another with {chosen_by}.")


async def serve(access: Access, listener: socket.socket, tls: ssl.SSLContext | None = None) -> None:
    """Serve until cancelled."""
    app = ASGIWrapper(cast(ASGIFramework, Guard(make_app(), access)))
    settings, context, connections = _Settings(), WorkerContext(None), _Connections()

    async def speak_http(plain: trio.SocketStream, scope: trio.CancelScope) -> None:
        stream = trio.SSLStream(plain, tls, server_side=True, https_compatible=True) if tls else plain
        await TCPServer(app, settings, context, {}, cast(Any, stream)).run()
        scope.cancel()

    async def serve_one(stream: trio.SocketStream) -> None:
        try:
            address = stream.socket.getpeername()[0]
            async with trio.open_nursery() as nursery:
                nursery.start_soon(speak_http, stream, nursery.cancel_scope)
                # Hypercorn shields its writes from cancellation, so only closing the socket ends one.
                with contextlib.closing(stream.socket), connections.counting(nursery.cancel_scope, address):
                    await trio.sleep_forever()
        except* (OSError, trio.BrokenResourceError, trio.ClosedResourceError):
            pass
        except* Exception:
            await settings.log.exception("A connection failed.")

    await trio.serve_listeners(serve_one, [trio.SocketListener(trio.socket.from_stdlib_socket(listener))])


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
