"""A daemon's side of the network: where it listens, and how it reaches others."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING

import attrs
import structlog
import trio

from pybatchd.common.base.errors import UserError
from pybatchd.common.config import Config
from pybatchd.common.platform.account import account_name
from pybatchd.common.platform.daemon_process import allow_quick_rebind
from pybatchd.common.pool.home import LOOPBACK, Address, Home
from pybatchd.common.pool.security.local_auth import AccountProof
from pybatchd.common.pool.security.membership import read_membership
from pybatchd.common.pool.worker_names import worker_name
from pybatchd.common.protocol.frames import PROTOCOL_VERSION, ProtocolError
from pybatchd.common.protocol.messages.session import Hello, Welcome
from pybatchd.common.protocol.schema import Role
from pybatchd.daemons.runtime.events import HostsRevoked, Peer
from pybatchd.daemons.runtime.net.acceptor import Acceptor
from pybatchd.daemons.runtime.net.link import (
    GREETING_TIMEOUT_S,
    Link,
    LinkClosedError,
    LinkRefusedError,
    Session,
    run_session,
)

if TYPE_CHECKING:
    from pybatchd.daemons.runtime.net.remote.pool_membership import PoolMembership


_FIRST_PAUSE_S = 0.01
_LONGEST_PAUSE_S = 1.0
_PAUSE_AFTER_REFUSAL_S = 5.0
_ROLES_WITH_KEY = (Role.COLLECTOR, Role.NEGOTIATOR, Role.SCHEDD, Role.STARTD)
log = structlog.get_logger()


class Network:
    # Whoever listens, or dials other hosts, sets it and keeps it current.
    config: Config

    def __init__(self, home: Home, role: Role, name: str, nursery: trio.Nursery) -> None:
        self.home = home
        self.role = role
        self.name = name
        self.nursery = nursery
        self._account = account_name()
        self._entrance: Acceptor | None = None
        self._other_hosts: PoolMembership | None = None
        self._collector_link: Link | None = None

        # The schedd's: the name of the shadow that a run's ticket leads to, if the ticket is live.
        self.on_ticket: Callable[[str, str], str | None] = lambda run, ticket: None
        self.on_revoked: Callable[[HostsRevoked], None] = lambda revoked: None
        # The collector's: called before its door opens, and the session for callers of its registrar.
        self.on_opened: Callable[[PoolMembership], None] = lambda hosts: None
        self.registrar: Session | None = None

    def listen(self, daemon: str, session: Session) -> Address:
        """Serve on loopback, and at a door too once the pool is opened. Returns the address to advertise."""
        listener = socket.socket()
        allow_quick_rebind(listener)
        # Peers find a restarted daemon soonest on its old port.
        last = self.home.address(daemon)
        try:
            listener.bind((LOOPBACK, last.port if last else 0))
        except OSError:
            listener.bind((LOOPBACK, 0))
        listener.listen(socket.SOMAXCONN)
        listener.setblocking(False)
        address = Address(*listener.getsockname())
        self._entrance = Acceptor(self, session)
        hosts = self.other_hosts()
        self.home.publish_address(daemon, address)
        self.nursery.start_soon(self._entrance.accept, listener, False)
        return (hosts and hosts.door and hosts.door.address) or address

    def other_hosts(self) -> PoolMembership | None:
        """None while the pool is closed, and for a daemon that holds no key."""
        may_open = self._other_hosts is None and self.role in _ROLES_WITH_KEY
        if may_open and self._entrance and (membership := read_membership(self.home)):
            from pybatchd.daemons.runtime.net.remote.pool_membership import PoolMembership

            hosts = PoolMembership(self, membership, self._entrance)
            self.on_opened(hosts)
            self._other_hosts = hosts
            hosts.start()
        return self._other_hosts

    def greet_collector_again(self) -> None:
        if self._collector_link:
            self._collector_link.close("the door has moved")

    async def dial(self, target: str | Address, hello: Hello | None = None) -> Link:
        """Connect to a daemon by name, or to a schedd's address. The caller closes the link."""
        hello = hello or self._hello(target)
        hosts = self.other_hosts()
        if hosts and hosts.is_foreign(target):
            return await hosts.call(target, hello)
        daemon = "schedd" if isinstance(target, Address) else target
        address = target if isinstance(target, Address) and not hosts else self.home.address(daemon)
        if address is None:
            raise LinkClosedError(f"the {target} has not started")
        if address.host != LOOPBACK:
            raise LinkClosedError(f"{address} is not on this host, and the pool is closed to others")
        return await self._call_locally(daemon, address, hello, str(target))

    async def dial_shadow(self, schedd_address: str, run: str, ticket: str) -> Link:
        """For a starter. An empty address is this host's schedd."""
        hello = Hello(PROTOCOL_VERSION, self.role, "", to="shadow", run=run, ticket=ticket)
        if schedd_address and (membership := read_membership(self.home)):
            from pybatchd.daemons.runtime.net.remote.tls_dial import call_with_ticket, is_own_schedd

            if not is_own_schedd(self.home, address := Address.parse(schedd_address)):
                return await call_with_ticket(self, membership, address, hello)
        if self.home.is_system:
            return await self.dial("schedd", hello)
        return await self.dial(worker_name("shadow", "", is_system_pool=False))

    async def stay_linked(
        self,
        target: str | Address,
        session: Session,
        on_failure: Callable[[str], None] | None = None,
        hello: Hello | None = None,
    ) -> None:
        """Run `session` on a connection to the target, again whenever it ends, until cancelled."""
        pause_s, trouble = _FIRST_PAUSE_S, ""
        while True:
            try:
                link = await self.dial(target, hello)
            except LinkClosedError as error:
                if on_failure:
                    on_failure(str(error))
                if self._other_hosts and self._other_hosts.is_foreign(target) and str(error) != trouble:
                    log.warning("cannot_reach", target=str(target), reason=(trouble := str(error)))
                if isinstance(error, LinkRefusedError) and self._other_hosts:
                    pause_s = _PAUSE_AFTER_REFUSAL_S
            else:
                began, trouble = trio.current_time(), ""
                if target == Role.COLLECTOR and hello is None:
                    self._collector_link = link
                await run_session(link, session)
                if trio.current_time() - began > _LONGEST_PAUSE_S:
                    pause_s = _FIRST_PAUSE_S
            await trio.sleep(pause_s)
            pause_s = min(pause_s * 1.1, _LONGEST_PAUSE_S)

    def _hello(self, target: str | Address) -> Hello:
        hosts = self.other_hosts()
        door = hosts.door.announced if hosts and hosts.door and target == Role.COLLECTOR else ""
        name = self.home.owner if self.role is Role.DAGMAN and self.home.owner else self.name
        return Hello(PROTOCOL_VERSION, self.role, "", name, door=door)

    async def _call_locally(self, daemon: str, address: Address, hello: Hello, dialled: str) -> Link:
        try:
            with contextlib.ExitStack() as on_failure, trio.fail_after(GREETING_TIMEOUT_S):
                link = on_failure.enter_context(Link(socket.socket(), self.nursery))
                await link.connect(address)
                with AccountProof(self.home, link.socket, daemon) as proof:
                    link.send(attrs.evolve(hello, proof=proof.nonce))
                    welcome = await link.expect(Welcome)
                    if not proof.was_taken():
                        raise ProtocolError("it is not a daemon of this pool")
                link.admit(Peer(welcome.role, welcome.name, self._account, dialled))
                on_failure.pop_all()
        except trio.TooSlowError:
            raise LinkClosedError(f"{address} did not answer within {GREETING_TIMEOUT_S:g} s") from None
        except (OSError, ProtocolError, UserError) as error:
            raise LinkClosedError(f"{address}: {error}") from None
        return link
