"""The one port that a collector or schedd opens to other hosts."""

from __future__ import annotations

import fnmatch
import ipaddress
import random
import socket
from collections.abc import Awaitable, Callable

import structlog
import trio

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.control.firewall import FREE_PORTS
from pybatchd.common.pool.home import LOOPBACK, Address
from pybatchd.common.pool.security.membership import Membership, SecurityPaths
from pybatchd.common.pool.security.storage import save_secret
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.net.endpoint import Endpoint
from pybatchd.daemons.runtime.net.link import open_listener

_ALL_IPV4, _ALL_INTERFACES = "0.0.0.0", "::"
_REFRESH_INTERVAL_S = 3.0
# This many of each IP version.
_MAX_ADDRESSES = 4
_VIRTUAL_INTERFACES = ("docker", "virbr", "br-", "cni", "podman", "lxc")
log = structlog.get_logger()


def listener_name(role: Role) -> str:
    """Return the name under which the listener's address is published in the pool's folder."""
    return f"{role}-tls"


def _interface_addresses(interface: str) -> list[str]:
    """Return this machine's addresses that NETWORK_INTERFACE selects, the likeliest to be reachable first."""
    try:
        return [str(ipaddress.ip_address(interface.strip("[]")))]
    except ValueError:
        import psutil
    states = psutil.net_if_stats()
    patterns = interface.replace(",", " ").split()
    found = [
        (Address(each.address, 0).is_loopback, name.startswith(_VIRTUAL_INTERFACES), each.address)
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if each.family in (socket.AF_INET, socket.AF_INET6) and (name not in states or states[name].isup)
        # Another host cannot dial a link-local address without naming its own interface.
        if not each.address.lower().startswith("fe80:")
        if any(
            fnmatch.fnmatch(name, pattern) or fnmatch.fnmatch(each.address, pattern) for pattern in patterns
        )
    ]
    found.sort(key=lambda each: (*each[:2], ":" in each[2]))
    hosts = [host for is_loopback, _, host in found if is_loopback == found[0][0]]
    ipv4, ipv6 = ([host for host in hosts if (":" in host) == is_ipv6] for is_ipv6 in (False, True))
    return sorted(ipv4[:_MAX_ADDRESSES] + ipv6[:_MAX_ADDRESSES], key=hosts.index)


class TlsListener:
    """Follows the settings and the machine's addresses, and keeps trying while it cannot bind."""

    def __init__(
        self,
        endpoint: Endpoint,
        membership: Membership,
        accept: Callable[[socket.socket], Awaitable[None]],
        on_address_change: Callable[[], None],
    ) -> None:
        # Where other hosts may reach it. Empty while it is not listening.
        self.addresses: list[Address] = []
        self.error: UserError | None = None
        self._endpoint = endpoint
        self._membership = membership
        self._accept = accept
        self._on_address_change = on_address_change
        self._port_file = SecurityPaths(endpoint.home).folder / f"{endpoint.role}.port"
        self._bound: Address | None = None
        self._serving = trio.CancelScope()

    @property
    def address(self) -> Address | None:
        return self.addresses[0] if self.addresses else None

    @property
    def public_address(self) -> str:
        """The address for the collector. It replaces 0.0.0.0 by the address that it sees us call from."""
        if not (self.address and self._bound):
            return ""
        is_chosen = self._endpoint.config.text("TCP_FORWARDING_HOST") or not self._membership.addresses
        is_everywhere = self._bound.host in (_ALL_IPV4, _ALL_INTERFACES)
        return str(Address(_ALL_IPV4, self._bound.port) if is_everywhere and not is_chosen else self.address)

    def start(self) -> None:
        self.refresh()
        self._endpoint.nursery.start_soon(self._keep_open)

    async def _keep_open(self) -> None:
        while True:
            await trio.sleep(_REFRESH_INTERVAL_S)
            self.refresh()

    def refresh(self) -> None:
        """Listen where the settings now say. A failure is kept in `error`."""
        before = self.public_address
        try:
            self._open()
            self.error = None
        except UserError as error:
            if str(error) != str(self.error):
                log.warning("listener_not_opened", reason=str(error))
            self.error = error
        if self.public_address != before:
            log.info("listener_opened", address=str(self.address))
            self._on_address_change()

    def _open(self) -> None:
        config, setting = self._endpoint.config, f"{self._endpoint.role.upper()}_PORT"
        interface = self._interface()
        is_everywhere = interface in (_ALL_IPV4, _ALL_INTERFACES)
        hosts = _interface_addresses("*" if is_everywhere else interface)
        hosts = [host for host in hosts if interface != _ALL_IPV4 or ":" not in host]
        if not hosts:
            problem = f"NETWORK_INTERFACE = {interface} fits no address of this machine."
            raise UserError(problem, "Give an address or an interface's name, and run pyreconfig.")
        wanted = Address(interface if is_everywhere else hosts[0], config.integer(setting))
        try:
            port = wanted.port or self._saved_port(wanted.host)
            if (wanted := wanted._replace(port=port)) != self._bound:
                self._move_to(wanted)
            forwarded = config.text("TCP_FORWARDING_HOST")
            hosts = [forwarded.strip("[]")] if forwarded else hosts if is_everywhere else hosts[:1]
            self.addresses = [Address(host, port) for host in hosts]
            self._endpoint.home.publish_address(listener_name(self._endpoint.role), self.addresses[0])
        except OSError as error:
            problem = f"the {self._endpoint.role} cannot listen on {wanted}: {error.strerror}."
            raise UserError(problem, f"Set NETWORK_INTERFACE or {setting}, and run pyreconfig.") from None

    def _interface(self) -> str:
        interface = self._endpoint.config.text("NETWORK_INTERFACE") or "*"
        central = self._membership.addresses
        if interface not in ("*", _ALL_IPV4, _ALL_INTERFACES):
            return interface
        if central and all(each.is_loopback for each in central):
            # If the central host is on loopback, the whole pool is, and no other interface is opened.
            return "::1" if ":" in central[0].host else LOOPBACK
        return _ALL_INTERFACES if interface != _ALL_IPV4 and socket.has_dualstack_ipv6() else _ALL_IPV4

    def _saved_port(self, host: str) -> int:
        """Return the port that was used before. The first time, pick a free one and save it."""
        try:
            return int(self._port_file.read_bytes())
        except (FileNotFoundError, ValueError):
            pass
        *first_tries, port = random.sample(FREE_PORTS, 20)
        for candidate in first_tries:
            try:
                open_listener(Address(host, candidate)).close()
            except OSError:
                continue
            port = candidate
            break
        save_secret(self._port_file, str(port))
        return port

    def _move_to(self, address: Address) -> None:
        if self._bound:
            # If the old socket still holds the port, binding fails now and succeeds at the next refresh.
            self._serving.cancel()
            self._bound, self.addresses = None, []
        listener = open_listener(address)
        self._bound, self._serving = address, trio.CancelScope()
        self._endpoint.nursery.start_soon(self._serve, listener, self._serving)

    async def _serve(self, listener: socket.socket, scope: trio.CancelScope) -> None:
        with scope:
            await self._accept(listener)
