"""How a central host finds out that it has been replaced: it looks for a successor at its spare addresses."""

from __future__ import annotations

import trio

from pybatchd.common.pool.home import Address
from pybatchd.common.pool.spare_hosts import spare_addresses
from pybatchd.daemons.runtime.net.endpoint import Endpoint
from pybatchd.daemons.runtime.net.remote.pool_membership import PoolMembership

_LOOK_INTERVAL_S = 10.0


def spares_of(endpoint: Endpoint, pool: PoolMembership) -> list[Address]:
    own = pool.listener and pool.listener.address
    return spare_addresses(endpoint.config, own.port) if own else []


async def look_for_successor(endpoint: Endpoint, pool: PoolMembership) -> None:
    while not pool.is_replaced:
        async with trio.open_nursery() as nursery:
            for address in spares_of(endpoint, pool):
                nursery.start_soon(pool.look_at, address)
            await trio.sleep(_LOOK_INTERVAL_S)
