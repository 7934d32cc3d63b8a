"""Accepting connections: each caller is greeted, admitted, counted, and then served or relayed."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING

import structlog
import trio

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import Address
from pybatchd.common.pool.security.local_auth import take_proof
from pybatchd.common.pool.security.membership import CertificateHolder
from pybatchd.common.protocol.frames import PROTOCOL_VERSION, ProtocolError
from pybatchd.common.protocol.messages.session import Hello, Refusal, Welcome
from pybatchd.common.protocol.records import to_record
from pybatchd.common.protocol.rights import Permissions
from pybatchd.common.protocol.roles import HostRole, Role
from pybatchd.daemons.runtime.auth.authorization import authorize, authorize_workstation_user
from pybatchd.daemons.runtime.auth.local_accounts import admit_account, is_administrator
from pybatchd.daemons.runtime.auth.logins import Login, LoginStore
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.runtime.net.connection_limits import ConnectionLimits, Unauthenticated
from pybatchd.daemons.runtime.net.endpoint import Dial, Endpoint
from pybatchd.daemons.runtime.net.link import GREETING_TIMEOUT_S, Link, Session, next_request, run_session
from pybatchd.daemons.runtime.net.relay import relay

if TYPE_CHECKING:
    from pybatchd.daemons.runtime.net.remote.pool_membership import PoolMembership

# A daemon of another host needs two connections at most, so any more than this are stale.
_MAX_LINKS_OF_A_HOST = 8
# A listener of both IP versions sees an IPv4 address with this in front.
_IPV4_IN_IPV6 = "::ffff:"
# By the listening daemon and the Hello's `to`: the role that the caller wants to reach.
_REACHED_THROUGH = {
    (Role.SCHEDD, "shadow"): Role.SHADOW,
    (Role.SCHEDD, "stream"): Role.SCHEDD,
    (Role.SCHEDD, "files"): Role.SCHEDD,
    (Role.SCHEDD, "logins"): Role.SCHEDD,
    (Role.COLLECTOR, "logins"): Role.COLLECTOR,
    (Role.COLLECTOR, "negotiator"): Role.NEGOTIATOR,
    (Role.COLLECTOR, "registrar"): Role.COLLECTOR,
}
log = structlog.get_logger()


class Acceptor:
    """Serves all of a daemon's listeners, so that one limit covers a caller's connections to any of them."""

    def __init__(
        self, endpoint: Endpoint, session: Session, dial: Dial, find_pool: Callable[[], PoolMembership | None]
    ) -> None:
        self._endpoint = endpoint
        self._session = session
        self._dial = dial
        self._find_pool = find_pool
        self._limits = ConnectionLimits()

    async def accept(self, listener: socket.socket, pool: PoolMembership | None) -> None:
        """With a `pool`, accept TLS from other hosts. Without one, accept this host's accounts."""
        nursery, unauthenticated = self._endpoint.nursery, Unauthenticated()

        async def serve(link: Link) -> None:
            try:
                await self._serve(link, unauthenticated, pool)
            except UserError as error:
                log.warning("caller_refused", source=link.source, reason=error.problem, remedy=error.remedy)
                link.send(Refusal(error.problem, error.remedy))

        with listener:
            while True:
                await trio.lowlevel.wait_readable(listener)
                try:
                    connection, source = listener.accept()
                    link = Link(connection, nursery, source[0].removeprefix(_IPV4_IN_IPV6))
                except BlockingIOError:
                    continue
                except OSError as error:
                    log.warning("accept_failed", reason=str(error))
                    await trio.sleep(0.1)
                    continue
                nursery.start_soon(run_session, link, serve)

    async def _serve(self, link: Link, unauthenticated: Unauthenticated, pool: PoolMembership | None) -> None:
        with unauthenticated.waiting(link), trio.fail_after(GREETING_TIMEOUT_S):
            holder = await pool.accept_tls(link) if pool else None
            hello = await self._receive_hello(link, holder)
            if pool and holder:
                host_role: HostRole | None = self._admit_remote(link, hello, holder, pool)
            else:
                host_role = self._admit_local(link, hello)
            if hello.login and not hello.via:
                host_role = self._admit_login(link, hello, host_role)
            # A stranger is never authenticated, so its whole session stays under the greeting's limits.
            if host_role is HostRole.STRANGER:
                await self._route(link, hello, host_role)
                return
        with self._count(link, hello, host_role):
            await self._route(link, hello, host_role)

    async def _receive_hello(self, link: Link, holder: CertificateHolder | None) -> Hello:
        """The version is checked first, because another version's Hello may have other fields."""
        kind, fields = await link.receive_frame()
        if kind != Hello.__name__:
            raise ProtocolError(f"expected Hello, not {kind[:80]}")
        if type(version := fields.get("version")) is int and version != PROTOCOL_VERSION:
            if holder and holder.key_id:
                self._endpoint.on_outdated(
                    holder.key_id, f"speaks protocol {version}, not {PROTOCOL_VERSION}"
                )
            raise _version_mismatch(self._endpoint, version, holder and (holder.name or link.source))
        return to_record(Hello, fields)

    def _admit_local(self, link: Link, hello: Hello) -> HostRole | None:
        home = self._endpoint.home
        account = admit_account(home, hello.role, hello.name, take_proof(home, link.socket, hello.proof))
        # `pymaster invite` connects to each daemon, so that it notices here that the pool has been opened.
        self._find_pool()
        if hello.host_role is None:
            peer = Peer(hello.role, hello.name, account, public_address=hello.public_address)
            link.admit(peer, Permissions(hello.role, self._endpoint.role, None, is_administrator(home, peer)))
        else:
            link.admit(*authorize(CertificateHolder("", hello.host_role), hello.role, self._receiver(hello)))
        return hello.host_role

    def _admit_remote(
        self, link: Link, hello: Hello, holder: CertificateHolder, pool: PoolMembership
    ) -> HostRole:
        if hello.via:
            raise UserError("a daemon relays only the commands of its own host.")
        pool.refuse_if_revoked(holder)
        if hello.to == "shadow" or (hello.to == "stream" and hello.ticket):
            holder = CertificateHolder("", HostRole.TICKET)
        receiver = self._receiver(hello)
        if holder.host_role is HostRole.WORKSTATION and (hello.role, receiver) == (Role.CLIENT, Role.SCHEDD):
            link.admit(*authorize_workstation_user(holder, hello.account, self._endpoint.config))
        else:
            link.admit(*authorize(holder, hello.role, receiver, to_central=pool.is_central))
        source = f"[{link.source}]" if ":" in link.source else link.source
        link.peer.public_address = hello.public_address.replace("<0.0.0.0:", f"<{source}:")
        return holder.host_role

    def _admit_login(self, link: Link, hello: Hello, host_role: HostRole | None) -> HostRole | None:
        """Give the dashboard service the identity of the login's user, in place of its own."""
        home, pool = self._endpoint.home, self._find_pool()
        is_service = host_role is HostRole.CENTRAL or is_administrator(home, link.peer)
        takes_logins = hello.to in ("", "stream", "files", "registrar")
        if not (is_service and hello.role is Role.CLIENT and takes_logins):
            raise UserError("only the dashboard service may show a login.")
        login = LoginStore(home).find(hello.login, pool.revoked_keys if pool else frozenset())
        if login.holder is None:
            peer = Peer(Role.CLIENT, "", login.account)
            may_administer = host_role is None and is_administrator(home, peer)
            link.admit(peer, Permissions(Role.CLIENT, self._endpoint.role, None, may_administer))
            return None
        if pool and self._endpoint.role is Role.SCHEDD:
            return self._admit_remote(link, hello.replace(account=login.account), login.holder, pool)
        link.admit(*authorize(CertificateHolder("", HostRole.SUBMIT), Role.CLIENT, self._endpoint.role))
        return HostRole.SUBMIT

    async def _serve_logins(self, link: Link) -> None:
        store, pool = LoginStore(self._endpoint.home), self._find_pool()
        caller = Login(link.peer.account, pool.holders.get(link) if pool else None)
        while True:
            request = await next_request(link)
            lifetime_s = self._endpoint.config.number("DASHBOARD_LOGIN_LIFETIME")
            link.send(store.answer(caller, request, lifetime_s, pool.revoked_keys if pool else frozenset()))

    def _receiver(self, hello: Hello) -> Role:
        role = self._endpoint.role
        if hello.to in ("", role):
            return role
        if receiver := _REACHED_THROUGH.get((role, hello.to)):
            return receiver
        raise UserError(f"this is a {role}, which has no {hello.to[:40]!r}.", "Check the address.")

    def _count(
        self, link: Link, hello: Hello, host_role: HostRole | None
    ) -> contextlib.AbstractContextManager[None]:
        """Count the connection against the limit for its kind of caller, for as long as the context lasts."""
        peer, setting = link.peer, "MAX_CONNECTIONS_PER_HOST"
        if hello.host_role and not link.is_secure:
            # The daemon that relays this caller has counted it.
            return contextlib.nullcontext()
        if host_role is HostRole.TICKET and hello.to == "stream" and (streams := self._endpoint.streams):
            callers = f"streams from {link.source} for {streams.user_of(hello)}"
        elif hello.to == "stream":
            callers = f"{peer.role} streams of {peer.account or peer.host}"
        elif host_role is HostRole.TICKET:
            callers = f"transfers from {link.source} to the {self._shadow_for(hello)}"
        elif peer.role is Role.CLIENT and peer.account:
            callers, setting = f"commands of {peer.account}", "MAX_CONNECTIONS_PER_ACCOUNT"
        elif peer.role is Role.CLIENT:
            callers = f"commands from {peer.host}"
        elif peer.host:
            return self._limits.admit(link, f"the daemons of {peer.host}", _MAX_LINKS_OF_A_HOST, None)
        else:
            callers = f"the {peer.role}s of {peer.account}"
        # A silent stream is still in use: it may be a shell, whose end would also end an interactive job.
        limit = self._endpoint.config.integer(setting)
        return self._limits.admit(link, callers, limit, setting, keeps_silent=hello.to == "stream")

    async def _route(self, link: Link, hello: Hello, host_role: HostRole | None) -> None:
        """Relay the caller to the daemon that its Hello asks for, or run this daemon's session."""
        endpoint = self._endpoint
        onward = Hello(PROTOCOL_VERSION, hello.role, "")
        if hello.via:
            pool = self._find_pool()
            if pool is None:
                raise UserError("this pool has no other hosts.")
            onward = Hello(PROTOCOL_VERSION, Role.CLIENT, "", to=hello.to, run=hello.run, ticket=hello.ticket)
            onward.login = hello.login if is_administrator(endpoint.home, link.peer) else ""
            # If the target turns out to be on this host, the caller must not arrive under our account.
            onward.host_role = pool.membership.host_role
            if onward.host_role is HostRole.WORKSTATION:
                onward.account = link.peer.account
            await relay(link, self._dial, _parse_target(hello.via), onward)
        elif (receiver := self._receiver(hello)) is Role.SHADOW and hello.to:
            if hello.role not in (Role.STARTER, Role.CLIENT):
                raise UserError(f"a {hello.role} has no use for a ticket.")
            onward.host_role = HostRole.TICKET
            await relay(link, self._dial, self._shadow_for(hello), onward)
        elif receiver is not endpoint.role:
            onward.host_role = host_role or HostRole.STRANGER
            await relay(link, self._dial, receiver.value, onward)
        else:
            link.send(Welcome(endpoint.role, endpoint.name))
            await self._run_session(link, hello, host_role)

    async def _run_session(self, link: Link, hello: Hello, host_role: HostRole | None) -> None:
        endpoint = self._endpoint
        if hello.to == "stream" and endpoint.streams:
            await endpoint.streams.serve(link, hello)
        elif hello.to == "files" and endpoint.files:
            await endpoint.files(link)
        elif hello.to == "logins":
            await self._serve_logins(link)
        elif (hello.to == "registrar" or host_role is HostRole.STRANGER) and endpoint.registrar:
            await endpoint.registrar(link)
        else:
            await self._session(link)

    def _shadow_for(self, hello: Hello) -> str:
        if shadow := self._endpoint.on_ticket(hello.run, hello.ticket):
            return shadow
        raise UserError("the ticket is for a run that has ended.", "The job is over, or now runs elsewhere.")


def _version_mismatch(endpoint: Endpoint, version: int, caller_host: str | None) -> UserError:
    """Say which side to upgrade. `caller_host` is None for a caller on this host."""
    is_caller_older = version < PROTOCOL_VERSION
    problem = (
        f"{caller_host or 'the calling program'} runs {'an older' if is_caller_older else 'a newer'} pybatchd"
        f" than the {endpoint.role} on {endpoint.name}: protocol {version}, not {PROTOCOL_VERSION}."
    )
    if caller_host:
        outdated = caller_host if is_caller_older else endpoint.name
        return UserError(problem, f"Upgrade pybatchd on {outdated}, and run `pymaster restart` there.")
    remedy = "Upgrade that program's pybatchd, and start it again."
    return UserError(problem, remedy if is_caller_older else "Run `pymaster restart`.")


def _parse_target(via: str) -> str | Address:
    try:
        return via if via == "collector" else Address.parse(via)
    except ValueError as error:
        raise UserError(f"{error}.") from None
