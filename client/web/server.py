"""Runs Hypercorn on trio, and samples the pool's use beside it."""

from __future__ import annotations

import signal
import socket
import time
from collections.abc import Sequence
from typing import cast
from urllib.parse import quote

import hypercorn.trio
import trio
from hypercorn.config import Config, Sockets
from hypercorn.typing import ASGIFramework

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import LOOPBACK
from pybatchd.rpc.connect import Target
from pybatchd.web.authorization import Guard
from pybatchd.web.pool_client import PoolClient
from pybatchd.web.routes import make_app
from pybatchd.web.tokens import Tokens
from pybatchd.web.usage import SAMPLE_INTERVAL_S, UsageHistory


class _Settings(Config):
    include_server_header = False
    loglevel = "WARNING"
    graceful_timeout = 1.0

    def __init__(self, listener: socket.socket) -> None:
        super().__init__()
        self._listener = listener

    def create_sockets(self) -> Sockets:
        return Sockets([], [self._listener], [])


def listen(ports: Sequence[int]) -> socket.socket:
    """Listen on the first of the ports that is free."""
    for port in ports:
        try:
            return socket.create_server((LOOPBACK, port))
        except OSError as error:
            cause = str(error.strerror).partition(" (while")[0]
    raise UserError(f"cannot listen on port {port}: {cause}.", "Give another with -port.")


def serve(target: Target, tokens: Tokens, listener: socket.socket) -> None:
    """Serve until SIGINT or SIGTERM."""
    trio.run(_serve, PoolClient(target), tokens, listener)


async def _serve(pool: PoolClient, tokens: Tokens, listener: socket.socket) -> None:
    usage = UsageHistory()
    app = cast(ASGIFramework, Guard(make_app(pool, usage), tokens))
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:

        async def told_to_stop() -> None:
            await anext(signals)

        port, token = listener.getsockname()[1], quote(tokens.full, safe="")
        print(f"http://{LOOPBACK}:{port}/?token={token}", flush=True)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_keep_sampling, pool, usage)
            await hypercorn.trio.serve(app, _Settings(listener), shutdown_trigger=told_to_stop, mode="asgi")
            nursery.cancel_scope.cancel()


async def _keep_sampling(pool: PoolClient, usage: UsageHistory) -> None:
    while True:
        await trio.to_thread.run_sync(usage.sample, pool, time.time(), abandon_on_cancel=True)
        await trio.sleep(SAMPLE_INTERVAL_S)
