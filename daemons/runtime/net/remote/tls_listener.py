"""The one port that a collector or schedd opens to other hosts."""

from __future__ import annotations

import fnmatch
import ipaddress
import random
import socket
from typing import TYPE_CHECKING

import structlog
import trio

from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.daemon_process import allow_quick_rebind
from pybatchd.common.pool.control.firewall import FREE_PORTS
from pybatchd.common.pool.home import LOOPBACK, Address
from pybatchd.common.pool.security.membership import Membership, SecurityPaths
from pybatchd.common.pool.security.storage import save_secret
from pybatchd.common.protocol.schema import Role

if TYPE_CHECKING:
    from pybatchd.daemons.runtime.net.acceptor import Acceptor
    from pybatchd.daemons.runtime.net.network import Network

EVERYWHERE = "0.0.0.0"
_REVIEW_INTERVAL_S = 3.0
_MOST_HOSTS = 4
_INNER_INTERFACES = ("docker", "virbr", "br-", "cni", "podman", "lxc")
log = structlog.get_logger()


def door_name(role: Role) -> str:
    """Its address is published under this name."""
    return f"{role}-door"


def find_hosts(interface: str) -> list[str]:
    """This machine's addresses that NETWORK_INTERFACE picks, the likeliest first."""
    try:
        return [str(ipaddress.IPv4Address(interface))]
    except ValueError:
        import psutil
    states = psutil.net_if_stats()
    patterns = interface.replace(",", " ").split()
    found = [
        (each.address.startswith("127."), name.startswith(_INNER_INTERFACES), each.address)
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if each.family == socket.AF_INET and (name not in states or states[name].isup)
        if any(
            fnmatch.fnmatch(name, pattern) or fnmatch.fnmatch(each.address, pattern) for pattern in patterns
        )
    ]
    found.sort(key=lambda each: each[:2])
    return [host for is_loopback, _, host in found if is_loopback == found[0][0]][:_MOST_HOSTS]


class TlsListener:
    """Follows the settings and the machine's addresses, and keeps trying while it cannot open."""

    def __init__(self, network: Network, membership: Membership, entrance: Acceptor) -> None:
        # Where other hosts may reach it. Empty while it is shut.
        self.addresses: list[Address] = []
        self.trouble: UserError | None = None
        self._network = network
        self._membership = membership
        self._entrance = entrance
        self._port_file = SecurityPaths(network.home).folder / f"{network.role}.port"
        self._bound: Address | None = None
        self._serving = trio.CancelScope()

    @property
    def address(self) -> Address | None:
        return self.addresses[0] if self.addresses else None

    @property
    def announced(self) -> str:
        """For the collector, which sees better than we do which of our addresses leads to the pool."""
        if not (self.address and self._bound):
            return ""
        is_chosen = self._network.config.text("TCP_FORWARDING_HOST") or not self._membership.addresses
        return str(self.address if is_chosen else self._bound)

    async def keep_open(self) -> None:
        while True:
            await trio.sleep(_REVIEW_INTERVAL_S)
            self.review()

    def review(self) -> None:
        before = self.announced
        try:
            self._open()
            self.trouble = None
        except UserError as error:
            if str(error) != str(self.trouble):
                log.warning("door_not_opened", reason=str(error))
            self.trouble = error
        if self.announced != before:
            log.info("door_opened", address=str(self.address))
            self._network.greet_collector_again()

    def _open(self) -> None:
        config, setting = self._network.config, f"{self._network.role.upper()}_PORT"
        interface = self._interface()
        hosts = find_hosts(interface)
        if not hosts:
            problem = f"NETWORK_INTERFACE = {interface} fits no IPv4 address of this machine."
            raise UserError(problem, "Give an address or an interface's name, and run pyreconfig.")
        wanted = Address(EVERYWHERE if interface == "*" else hosts[0], config.integer(setting))
        try:
            port = wanted.port or self._kept_port(wanted.host)
            if (wanted := wanted._replace(port=port)) != self._bound:
                self._move_to(wanted)
            forwarded = config.text("TCP_FORWARDING_HOST")
            hosts = [forwarded] if forwarded else hosts if interface == "*" else hosts[:1]
            self.addresses = [Address(host, port) for host in hosts]
            self._network.home.publish_address(door_name(self._network.role), self.addresses[0])
        except OSError as error:
            problem = f"the {self._network.role} cannot listen on {wanted}: {error.strerror}."
            raise UserError(problem, f"Set NETWORK_INTERFACE or {setting}, and run pyreconfig.") from None

    def _interface(self) -> str:
        interface = self._network.config.text("NETWORK_INTERFACE") or "*"
        central = self._membership.addresses
        if interface in ("*", EVERYWHERE):
            # A pool that lives on loopback stays there.
            return LOOPBACK if central and all(each.host.startswith("127.") for each in central) else "*"
        return interface

    def _kept_port(self, host: str) -> int:
        try:
            return int(self._port_file.read_bytes())
        except (FileNotFoundError, ValueError):
            pass
        *first_tries, port = random.sample(FREE_PORTS, 20)
        for candidate in first_tries:
            try:
                _listen(Address(host, candidate)).close()
            except OSError:
                continue
            port = candidate
            break
        save_secret(self._port_file, str(port))
        return port

    def _move_to(self, address: Address) -> None:
        if self._bound:
            # The old listener may be in the way, and is gone by the next review.
            self._serving.cancel()
            self._bound, self.addresses = None, []
        listener = _listen(address)
        self._bound, self._serving = address, trio.CancelScope()
        self._network.nursery.start_soon(self._serve, listener, self._serving)

    async def _serve(self, listener: socket.socket, scope: trio.CancelScope) -> None:
        with scope:
            await self._entrance.accept(listener, is_door=True)


def _listen(address: Address) -> socket.socket:
    listener = socket.socket()
    try:
        allow_quick_rebind(listener)
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
    except OSError:
        listener.close()
        raise
    listener.setblocking(False)
    return listener
