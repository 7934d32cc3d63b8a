"""Relaying a caller's connection to another daemon, byte for byte."""

from __future__ import annotations

import trio

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import Address
from pybatchd.common.protocol.messages.session import Hello, Welcome
from pybatchd.daemons.runtime.net.endpoint import Dial
from pybatchd.daemons.runtime.net.link import Link, LinkClosedError, LinkRefusedError

# The target may be just starting, so it is tried for this long.
_DIAL_TIMEOUT_S = 10.0
_RETRY_PAUSE_S = 0.1


async def relay(link: Link, dial: Dial, target: str | Address, hello: Hello) -> None:
    """Greet the target with `hello`, then copy bytes both ways until either side closes."""
    with await dial_patiently(dial, target, hello) as onward:
        link.send(Welcome(onward.peer.role, onward.peer.name))
        await copy_both_ways(link, onward)


async def copy_both_ways(one: Link, other: Link) -> None:
    """Return when either side closes."""
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_copy, one, other, nursery.cancel_scope)
        nursery.start_soon(_copy, other, one, nursery.cancel_scope)


async def dial_patiently(dial: Dial, target: str | Address, hello: Hello) -> Link:
    deadline = trio.current_time() + _DIAL_TIMEOUT_S
    while True:
        try:
            return await dial(target, hello)
        except LinkRefusedError as error:
            raise UserError(error.problem, error.remedy) from None
        except LinkClosedError as error:
            if trio.current_time() > deadline:
                daemon = "schedd" if isinstance(target, Address) else target
                remedy = "Check that it runs, and that no firewall blocks its port."
                raise UserError(f"cannot reach the {daemon}: {error}.", remedy) from None
        await trio.sleep(_RETRY_PAUSE_S)


async def _copy(source: Link, sink: Link, both_directions: trio.CancelScope) -> None:
    """Copy one small read at a time, which bounds memory and lets other tasks run in between."""
    try:
        while True:
            sink.send_bytes(await source.receive_bytes())
            await sink.drain()
    except LinkClosedError:
        both_directions.cancel()
