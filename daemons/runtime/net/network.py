"""A daemon's one way to the network: it listens, dials, and dials again when a connection ends.

Daemons of one host talk over loopback, and prove their accounts to each other. Once `pymaster invite` has
opened the pool to other hosts, the daemons that hold the host's key also talk TLS (see `remote/`).
"""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING

import structlog
import trio

from pybatchd.common.base.backoff import backoff_s
from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.account import account_name
from pybatchd.common.pool.home import LOOPBACK, Address, Home
from pybatchd.common.pool.security.central_record import is_replaced
from pybatchd.common.pool.security.local_auth import AccountProof
from pybatchd.common.pool.security.membership import read_membership
from pybatchd.common.pool.worker_names import worker_name
from pybatchd.common.protocol.frames import PROTOCOL_VERSION, ProtocolError
from pybatchd.common.protocol.messages.session import Hello, Welcome
from pybatchd.common.protocol.rights import Permissions
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.runtime.net.acceptor import Acceptor
from pybatchd.daemons.runtime.net.endpoint import Endpoint
from pybatchd.daemons.runtime.net.link import (
    GREETING_TIMEOUT_S,
    Link,
    LinkClosedError,
    LinkRefusedError,
    Session,
    open_listener,
    run_session,
)

if TYPE_CHECKING:
    from pybatchd.daemons.runtime.net.remote.pool_membership import PoolMembership

_FIRST_PAUSE_S = 0.01
_LONGEST_PAUSE_S = 1.0
_PAUSE_AFTER_REFUSAL_S = 5.0
_ROLES_WITH_KEY = (Role.COLLECTOR, Role.NEGOTIATOR, Role.SCHEDD, Role.STARTD)
log = structlog.get_logger()


class Network(Endpoint):
    """Chooses between loopback and TLS for each connection, so that its users need not."""

    def __init__(self, home: Home, role: Role, name: str, nursery: trio.Nursery) -> None:
        super().__init__(home, role, name, nursery)
        # The collector sets this. It is called when the pool is opened, before the TLS listener starts.
        self.on_opened: Callable[[PoolMembership], None] = lambda pool: None
        self._account = account_name()
        self._acceptor: Acceptor | None = None
        self._pool: PoolMembership | None = None
        self._collector_link: Link | None = None

    @property
    def is_replaced(self) -> bool:
        """Whether this is a central host that has learnt of its successor."""
        return self._pool is not None and is_replaced(self.home, self._pool.membership)

    def listen(self, daemon: str, session: Session) -> Address:
        """Serve on loopback, and over TLS too once the pool is opened. Return the address to advertise."""
        # Peers find a restarted daemon soonest on its old port.
        last = self.home.address(daemon)
        try:
            listener = open_listener(Address(LOOPBACK, last.port if last else 0))
        except OSError:
            listener = open_listener(Address(LOOPBACK, 0))
        address = Address(*listener.getsockname())
        self._acceptor = Acceptor(self, session, self.dial, self._find_pool)
        pool = self._find_pool()
        self.home.publish_address(daemon, address)
        self.nursery.start_soon(self._acceptor.accept, listener, None)
        return (pool and pool.listener and pool.listener.address) or address

    async def dial(self, target: str | Address, hello: Hello | None = None) -> Link:
        """Connect to a daemon by name, or to a schedd by address. The caller closes the link."""
        hello = hello or self._hello(target)
        pool = self._find_pool()
        if pool and pool.is_remote(target):
            return await pool.dial(target, hello)
        daemon = "schedd" if isinstance(target, Address) else target
        address = target if isinstance(target, Address) and not pool else self.home.address(daemon)
        if address is None:
            raise LinkClosedError(f"the {target} has not started")
        if address.host != LOOPBACK:
            raise LinkClosedError(f"{address} is not on this host, and the pool is closed to others")
        return await self._dial_locally(daemon, address, hello, str(target))

    async def dial_shadow(self, schedd_address: str, run: str, ticket: str) -> Link:
        """Connect a starter to its run's shadow. An empty address means this host's schedd."""
        hello = Hello(PROTOCOL_VERSION, self.role, "", to="shadow", run=run, ticket=ticket)
        return await self._dial_with_ticket(schedd_address, hello)

    async def dial_stream(self, schedd_address: str, ticket: str) -> Link:
        """Connect a starter to the command that waits for it at the schedd."""
        hello = Hello(PROTOCOL_VERSION, self.role, "", to="stream", ticket=ticket)
        return await self._dial_with_ticket(schedd_address, hello)

    async def _dial_with_ticket(self, schedd_address: str, hello: Hello) -> Link:
        if schedd_address and (membership := read_membership(self.home)):
            from pybatchd.daemons.runtime.net.remote.tls_dial import dial_with_ticket, is_own_schedd

            if not is_own_schedd(self.home, address := Address.parse(schedd_address)):
                return await dial_with_ticket(self, membership, address, hello)
        if self.home.is_system or hello.to == "stream":
            return await self.dial("schedd", hello)
        return await self.dial(worker_name("shadow", "", is_system_pool=False))

    async def stay_linked(
        self,
        target: str | Address,
        session: Session,
        on_failure: Callable[[str], None] | None = None,
        hello: Hello | None = None,
    ) -> None:
        """Run `session` on a connection to the target, and again whenever that ends, until cancelled."""
        failures, last_failure = 0, ""
        while True:
            try:
                link = await self.dial(target, hello)
            except LinkClosedError as error:
                if on_failure:
                    on_failure(str(error))
                if self._pool and self._pool.is_remote(target) and str(error) != last_failure:
                    log.warning("cannot_reach", target=str(target), reason=(last_failure := str(error)))
                if isinstance(error, LinkRefusedError) and self._pool:
                    await trio.sleep(_PAUSE_AFTER_REFUSAL_S)
                    continue
            else:
                began, last_failure = trio.current_time(), ""
                if target == Role.COLLECTOR and hello is None:
                    self._collector_link = link
                await run_session(link, session)
                if trio.current_time() - began > _LONGEST_PAUSE_S:
                    failures = 0
            await trio.sleep(backoff_s(failures, _FIRST_PAUSE_S, _LONGEST_PAUSE_S, factor=1.1))
            failures += 1

    def _find_pool(self) -> PoolMembership | None:
        """Return None while the pool has only this host, and for a daemon that holds no key."""
        may_open = self._pool is None and self.role in _ROLES_WITH_KEY
        if may_open and self._acceptor and (membership := read_membership(self.home)):
            from pybatchd.daemons.runtime.net.remote.pool_membership import PoolMembership
            from pybatchd.daemons.runtime.net.remote.registration import Registration

            pool = PoolMembership(self, membership, self._acceptor.accept, self._redial_collector)
            self.on_opened(pool)
            self._pool = pool
            if self.role is not Role.COLLECTOR:
                hello = Hello(PROTOCOL_VERSION, self.role, "", self.name, to="registrar")
                session = Registration(self, pool, self.dial).follow
                self.nursery.start_soon(self.stay_linked, Role.COLLECTOR.value, session, None, hello)
            if pool.listener:
                pool.listener.start()
        return self._pool

    def _redial_collector(self) -> None:
        """The collector learns a schedd's public address only from its Hello."""
        if self._collector_link:
            self._collector_link.close("the public address has changed")

    def _hello(self, target: str | Address) -> Hello:
        pool = self._find_pool()
        address = pool.listener.public_address if pool and pool.listener and target == Role.COLLECTOR else ""
        name = self.home.owner if self.role is Role.DAGMAN and self.home.owner else self.name
        return Hello(PROTOCOL_VERSION, self.role, "", name, public_address=address)

    async def _dial_locally(self, daemon: str, address: Address, hello: Hello, dialled: str) -> Link:
        try:
            with contextlib.ExitStack() as on_failure, trio.fail_after(GREETING_TIMEOUT_S):
                link = on_failure.enter_context(Link(socket.socket(), self.nursery))
                await link.connect(address)
                with AccountProof(self.home, link.socket, daemon) as proof:
                    link.send(hello.replace(proof=proof.nonce))
                    welcome = await link.expect(Welcome)
                    if not proof.was_taken():
                        raise ProtocolError("it is not a daemon of this pool")
                peer = Peer(welcome.role, welcome.name, self._account, dialled)
                link.admit(peer, Permissions(welcome.role, hello.role))
                on_failure.pop_all()
        except trio.TooSlowError:
            raise LinkClosedError(f"{address} did not answer within {GREETING_TIMEOUT_S:g} s") from None
        except (OSError, ProtocolError, UserError) as error:
            raise LinkClosedError(f"{address}: {error}") from None
        return link
