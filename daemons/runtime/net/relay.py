"""Passing a caller on to another daemon, byte for byte."""

from __future__ import annotations

from typing import TYPE_CHECKING

import trio

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import Address
from pybatchd.common.protocol.messages.session import Hello, Welcome
from pybatchd.daemons.runtime.net.link import Link, LinkClosedError, LinkRefusedError

if TYPE_CHECKING:
    from pybatchd.daemons.runtime.net.network import Network

# For a daemon that is just starting.
_PATIENCE_S = 10.0
_RETRY_PAUSE_S = 0.1


async def pass_on(link: Link, network: Network, target: str | Address, hello: Hello) -> None:
    with await _reach(network, target, hello) as onward:
        link.send(Welcome(onward.peer.role, onward.peer.name))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_pump, link, onward, nursery.cancel_scope)
            nursery.start_soon(_pump, onward, link, nursery.cancel_scope)


async def _reach(network: Network, target: str | Address, hello: Hello) -> Link:
    deadline = trio.current_time() + _PATIENCE_S
    while True:
        try:
            return await network.dial(target, hello)
        except LinkRefusedError as error:
            raise UserError(error.problem, error.remedy) from None
        except LinkClosedError as error:
            if trio.current_time() > deadline:
                daemon = "schedd" if isinstance(target, Address) else target
                remedy = "Check that it runs, and that no firewall blocks its port."
                raise UserError(f"cannot reach the {daemon}: {error}.", remedy) from None
        await trio.sleep(_RETRY_PAUSE_S)


async def _pump(source: Link, sink: Link, both: trio.CancelScope) -> None:
    """It holds one small read at a time, and other tasks run between any two."""
    try:
        while True:
            sink.send_bytes(await source.receive_bytes())
            await sink.drain()
    except LinkClosedError:
        both.cancel()
