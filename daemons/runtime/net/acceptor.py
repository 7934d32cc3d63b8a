"""Taking connections: the greeting, the limits, and leading each caller to whom it asks for."""

from __future__ import annotations

import contextlib
import socket
from typing import TYPE_CHECKING

import structlog
import trio

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import Address
from pybatchd.common.pool.security.local_auth import take_proof
from pybatchd.common.pool.security.membership import HostRole
from pybatchd.common.protocol.frames import PROTOCOL_VERSION
from pybatchd.common.protocol.messages.session import Hello, Refusal, Welcome
from pybatchd.common.protocol.schema import Role
from pybatchd.daemons.runtime.auth.authorization import RemotePeer, admit_by_grant
from pybatchd.daemons.runtime.auth.local_accounts import acting_for, refuse_local
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.runtime.net.connection_limits import ConnectionLimits, Unauthenticated
from pybatchd.daemons.runtime.net.link import GREETING_TIMEOUT_S, Link, Session, run_session
from pybatchd.daemons.runtime.net.relay import pass_on

if TYPE_CHECKING:
    from pybatchd.daemons.runtime.net.network import Network

# A daemon of another host needs two at most. The rest are stale.
_MOST_LINKS_OF_A_DAEMON = 8
_INNER_ROLES = {
    (Role.SCHEDD, "shadow"): Role.SHADOW,
    (Role.COLLECTOR, "negotiator"): Role.NEGOTIATOR,
    (Role.COLLECTOR, "registrar"): Role.COLLECTOR,
}
log = structlog.get_logger()


class Acceptor:
    def __init__(self, network: Network, session: Session) -> None:
        self._network = network
        self._session = session
        self._crowd = ConnectionLimits()

    async def accept(self, listener: socket.socket, is_door: bool) -> None:
        """A door takes TLS from other hosts. Any other listener takes this host's accounts."""
        nursery, strangers = self._network.nursery, Unauthenticated()

        async def serve(link: Link) -> None:
            try:
                await self._serve(link, strangers, is_door)
            except UserError as error:
                log.warning("caller_refused", source=link.source, reason=error.problem)
                link.send(Refusal(error.problem, error.remedy))

        with listener:
            while True:
                await trio.lowlevel.wait_readable(listener)
                try:
                    connection, source = listener.accept()
                    link = Link(connection, nursery, source[0])
                except BlockingIOError:
                    continue
                except OSError as error:
                    log.warning("accept_failed", reason=str(error))
                    await trio.sleep(0.1)
                    continue
                nursery.start_soon(run_session, link, serve)

    async def _serve(self, link: Link, strangers: Unauthenticated, is_door: bool) -> None:
        with strangers.waiting(link, link.source), trio.fail_after(GREETING_TIMEOUT_S):
            hosts = self._network.other_hosts() if is_door else None
            caller = await hosts.take_call(link) if hosts else None
            hello = await link.expect(Hello)
            self._check_version(hello)
            if caller is None:
                standing = self._admit_local(link, hello)
            else:
                standing = self._admit_foreign(link, hello, caller)
            if standing is HostRole.STRANGER:
                await self._lead(link, hello, standing)
                return
        with self._seat(link, hello, standing):
            await self._lead(link, hello, standing)

    def _check_version(self, hello: Hello) -> None:
        if hello.version != PROTOCOL_VERSION:
            raise UserError(
                f"the {self._network.role} speaks protocol {PROTOCOL_VERSION}, not {hello.version}.",
                "Give all hosts the same version of pybatchd. After an upgrade, run `pymaster restart`.",
            )

    def _admit_local(self, link: Link, hello: Hello) -> HostRole | None:
        home = self._network.home
        account = take_proof(home, link.socket, hello.proof)
        if refusal := refuse_local(home, hello.role, hello.name, account):
            raise UserError(refusal.problem, refusal.remedy)
        # `pymaster invite` calls on each daemon, which then finds the pool opened.
        self._network.other_hosts()
        if hello.standing is None:
            account = acting_for(home, hello.role, hello.name, account or "")
            link.admit(Peer(hello.role, hello.name, account, door=hello.door))
        else:
            admit_by_grant(link, RemotePeer(hello.standing), hello.role, self._receiver(hello))
        return hello.standing

    def _admit_foreign(self, link: Link, hello: Hello, caller: RemotePeer) -> HostRole:
        if hello.via:
            raise UserError("a daemon passes on only the commands of its own host.")
        if hosts := self._network.other_hosts():
            hosts.refuse_if_revoked(link)
        if hello.to == "shadow":
            caller = RemotePeer(HostRole.TICKET)
        admit_by_grant(link, caller, hello.role, self._receiver(hello))
        link.peer.door = hello.door.replace("<0.0.0.0:", f"<{link.source}:")
        return caller.standing

    def _receiver(self, hello: Hello) -> Role:
        role = self._network.role
        if hello.to in ("", role):
            return role
        if inner := _INNER_ROLES.get((role, hello.to)):
            return inner
        raise UserError(f"this is a {role}, which has no {hello.to[:40]!r}.", "Check the address.")

    def _seat(
        self, link: Link, hello: Hello, standing: HostRole | None
    ) -> contextlib.AbstractContextManager[None]:
        peer, config = link.peer, self._network.config
        setting = "MAX_CONNECTIONS_PER_HOST"
        if hello.standing and not link.is_secure:
            # The daemon that passed it on has counted it.
            return contextlib.nullcontext()
        if standing is HostRole.TICKET:
            party = f"transfers from {link.source} to the {self._shadow_for(hello)}"
        elif peer.role is Role.CLIENT and peer.account:
            party, setting = f"commands of {peer.account}", "MAX_CONNECTIONS_PER_ACCOUNT"
        elif peer.role is Role.CLIENT:
            party = f"commands from {peer.host}"
        elif peer.host:
            return self._crowd.seat(link, f"the daemons of {peer.host}", _MOST_LINKS_OF_A_DAEMON, None)
        else:
            party = f"the {peer.role}s of {peer.account}"
        return self._crowd.seat(link, party, config.integer(setting), setting)

    async def _lead(self, link: Link, hello: Hello, standing: HostRole | None) -> None:
        network = self._network
        onward = Hello(PROTOCOL_VERSION, hello.role, "")
        if hello.via:
            hosts = network.other_hosts()
            if hosts is None:
                raise UserError("this pool has no other hosts.")
            onward = Hello(PROTOCOL_VERSION, Role.CLIENT, "", to=hello.to, run=hello.run, ticket=hello.ticket)
            # Should the way lead back to this host, the caller must not arrive under our account.
            onward.standing = hosts.membership.standing
            await pass_on(link, network, _foreign_target(hello.via), onward)
        elif (receiver := self._receiver(hello)) is Role.SHADOW and hello.to:
            if hello.role not in (Role.STARTER, Role.CLIENT):
                raise UserError(f"a {hello.role} has no use for a ticket.")
            onward.standing = HostRole.TICKET
            await pass_on(link, network, self._shadow_for(hello), onward)
        elif receiver is not network.role:
            onward.standing = standing or HostRole.STRANGER
            await pass_on(link, network, receiver.value, onward)
        else:
            link.send(Welcome(network.role, network.name))
            is_for_registrar = hello.to == "registrar" or standing is HostRole.STRANGER
            await (network.registrar if is_for_registrar and network.registrar else self._session)(link)

    def _shadow_for(self, hello: Hello) -> str:
        if shadow := self._network.on_ticket(hello.run, hello.ticket):
            return shadow
        raise UserError("the ticket opens no run here.", "The job has ended, or runs elsewhere by now.")


def _foreign_target(via: str) -> str | Address:
    try:
        return via if via == "collector" else Address.parse(via)
    except ValueError as error:
        raise UserError(f"{error}.") from None
