"""Holds a parallel job's node back until all are ready, and tells it where the others are."""

from __future__ import annotations

import contextlib
import socket

import psutil
import trio

from pybatchd.common.job.nodes import node_number
from pybatchd.common.pool.home import LOOPBACK, Address, Home
from pybatchd.common.pool.security.central_record import read_central
from pybatchd.common.pool.security.membership import read_membership
from pybatchd.common.protocol.messages.nodes import NodeOrder, NodeReady
from pybatchd.daemons.starter.execution.active_run import ActiveRun
from pybatchd.daemons.starter.execution.context import ExecutionContext
from pybatchd.daemons.starter.execution.launch import check_program_exists
from pybatchd.daemons.starter.plan.launch_plan import base_plan
from pybatchd.daemons.starter.run_spec import RunSpec


class NodeGate:
    """Takes one node's NodeOrders."""

    def __init__(self, start: RunSpec, context: ExecutionContext) -> None:
        self._start = start
        self._context = context
        self._may_start = trio.Event()
        # Once the job is over, the time that the program has from its soft signal to its kill.
        self.ends_within_s: float | None = None
        self._exited_at: float | None = None

    def note_exit(self) -> None:
        self._exited_at = trio.current_time()

    @property
    def since_exit_s(self) -> float:
        return 0.0 if self._exited_at is None else trio.current_time() - self._exited_at

    def take(self, order: NodeOrder) -> None:
        self._start.job.update(order.attributes)
        self._may_start.set()
        if order.ends_within_s is not None:
            self.ends_within_s = order.ends_within_s

    async def check_program(self, active: ActiveRun) -> None:
        """Raise HoldError if this host lacks the node's program, so that no other node starts in vain."""
        if not (active.options.image or active.options.is_placeholder):
            sandbox = active.transfer.sandbox.path if active.transfer else ""
            plan = base_plan(self._start, sandbox, self._context.host)
            await self._context.threads.run(check_program_exists, plan)

    async def wait_for_the_others(self) -> None:
        """Report the node as ready, and return when it may start. Node 0 keeps a port free until then."""
        family, address, schedd_address = await self._context.threads.run(
            _route, self._context.home, self._start.schedd_address
        )
        with socket.socket(family) as placeholder:
            if node_number(self._start.job) == 0:
                placeholder.bind(("", 0))
                port = placeholder.getsockname()[1]
            else:
                port = 0
            self._context.post(NodeReady(self._start.run, address, schedd_address, port))
            await self._may_start.wait()
        job = self._start.job
        own = job.string("NodeAddresses").split(",")[node_number(job) :][:1]
        job["NodeInterface"] = await self._context.threads.run(_interface_with, "".join(own))


def _route(home: Home, schedd_address: str) -> tuple[socket.AddressFamily, str, str]:
    """Return this host's and the submit host's address on the route between them. It sends nothing."""
    places: list[Address] = []
    with contextlib.suppress(ValueError):
        places = [Address.parse(schedd_address)]
    if places and (membership := read_membership(home)):
        # This host may reach the central one by another IP version than that of its schedd's address.
        places = read_central(home, membership).places_of_schedd(places[0])
    for place in places:
        with contextlib.suppress(OSError, ValueError):
            for family, kind, _, _, target in socket.getaddrinfo(*place, type=socket.SOCK_DGRAM):
                with contextlib.suppress(OSError), socket.socket(family, kind) as probe:
                    probe.connect(target)
                    return family, probe.getsockname()[0], str(target[0])
    return socket.AF_INET, LOOPBACK, LOOPBACK


def _interface_with(address: str) -> str:
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, its in interfaces if any(each.address == address for each in its)), "")
