"""A daemon's dealings with other hosts: its certificate, its door, and who is revoked."""

from __future__ import annotations

import ssl
import weakref
from typing import TYPE_CHECKING

import structlog

from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.keep_alive import keep_alive
from pybatchd.common.pool.home import Address
from pybatchd.common.pool.security.membership import INVITE_AGAIN, HostRole, Membership, SecurityPaths
from pybatchd.common.pool.security.storage import CertificateTerm, read_term
from pybatchd.common.pool.security.tls import (
    CertificateHolder,
    describe_failure,
    holder_of,
    member_context,
    refuse_if_expired,
)
from pybatchd.common.protocol.messages.members import Revocations
from pybatchd.common.protocol.messages.session import Hello
from pybatchd.common.protocol.schema import Role, to_record
from pybatchd.daemons.runtime.auth.authorization import RemotePeer
from pybatchd.daemons.runtime.events import HostsRevoked
from pybatchd.daemons.runtime.net.link import Link, LinkClosedError, LinkRefusedError
from pybatchd.daemons.runtime.net.remote.registration import Registration
from pybatchd.daemons.runtime.net.remote.schedd_addresses import note_schedd
from pybatchd.daemons.runtime.net.remote.tls_cipher import TlsCipher
from pybatchd.daemons.runtime.net.remote.tls_dial import call_any, is_own_schedd
from pybatchd.daemons.runtime.net.remote.tls_listener import TlsListener
from pybatchd.daemons.runtime.stored_files import read_or_set_aside
from pybatchd.rpc.tls import addresses_to_try

if TYPE_CHECKING:
    from pybatchd.daemons.runtime.net.acceptor import Acceptor
    from pybatchd.daemons.runtime.net.network import Network

_LIST_COMES_AGAIN = "Revoked hosts can call here until the central host has sent the list again."
log = structlog.get_logger()


def _as_revocations(stored: list[object]) -> Revocations:
    return to_record(Revocations, dict(zip(("keys", "hosts"), stored, strict=True)))


class PoolMembership:
    def __init__(self, network: Network, membership: Membership, entrance: Acceptor) -> None:
        self.membership = membership
        self.security_paths = SecurityPaths(network.home)
        has_door = network.role in (Role.COLLECTOR, Role.SCHEDD)
        self.door = TlsListener(network, membership, entrance) if has_door else None
        self.revoked_keys: frozenset[str] = frozenset()
        # Who is at the other end of each TLS connection.
        self.holders: weakref.WeakKeyDictionary[Link, CertificateHolder] = weakref.WeakKeyDictionary()
        self._network = network
        self._contexts: dict[bool, tuple[CertificateTerm, ssl.SSLContext]] = {}
        self._last_failure = ""

    def start(self) -> None:
        nursery = self._network.nursery
        if self._network.role is not Role.COLLECTOR:
            # The central host may be out of reach, and must not have to be there for this to hold.
            if kept := read_or_set_aside(self.security_paths.revoked, _as_revocations, _LIST_COMES_AGAIN):
                self.revoke(kept)
            nursery.start_soon(Registration(self._network, self).keep)
        if self.door:
            self.door.review()
            nursery.start_soon(self.door.keep_open)

    def revoke(self, revocations: Revocations) -> None:
        self.revoked_keys = frozenset(revocations.keys)
        for link, holder in list(self.holders.items()):
            if holder.key_id in self.revoked_keys:
                link.close(f"{holder.name} is revoked")
        self._network.on_revoked(HostsRevoked(frozenset(revocations.hosts)))

    def refuse_if_revoked(self, link: Link) -> None:
        holder = self.holders[link]
        if holder.key_id in self.revoked_keys:
            raise UserError(f"{holder.name} was revoked, and no longer belongs to this pool.", INVITE_AGAIN)

    def is_foreign(self, target: str | Address) -> bool:
        if isinstance(target, Address):
            return not is_own_schedd(self._network.home, target)
        return target == Role.COLLECTOR and self.membership.standing is not HostRole.CENTRAL

    async def take_call(self, link: Link) -> RemotePeer:
        cipher = TlsCipher(self._context(is_server=True), is_server=True)
        try:
            keep_alive(link.socket, self._network.config.integer("DEAD_CONNECTION_TIMEOUT"))
            await cipher.shake_hands(link)
        except OSError as error:
            if (reason := describe_failure(error)) != self._last_failure:
                self._last_failure = reason
                log.warning("handshake_failed", source=link.source, reason=reason)
            raise LinkClosedError(reason) from None
        self.holders[link] = holder = holder_of(cipher.session)
        return RemotePeer(holder.standing, holder.name, holder.domain, holder.account, holder.users)

    async def call(self, target: str | Address, hello: Hello) -> Link:
        try:
            refuse_if_expired(self.membership, self.security_paths)
            context = self._context(is_server=False)
        except UserError as error:
            raise LinkRefusedError(error.problem, error.remedy) from None
        central = self.membership.addresses
        addresses, role = (
            (addresses_to_try(target, central), Role.SCHEDD)
            if isinstance(target, Address)
            else (central, Role.COLLECTOR)
        )
        role = {"shadow": Role.SHADOW, "negotiator": Role.NEGOTIATOR}.get(hello.to, role)
        link = await call_any(self._network, addresses, context, hello, role, self._note_answerer)
        link.peer.dialled = str(target)
        if hello.role is Role.STARTD and isinstance(target, Address):
            note_schedd(self._network.home, link.peer.host, target)
        return link

    def _note_answerer(self, link: Link, holder: CertificateHolder) -> None:
        self.holders[link] = holder
        self.refuse_if_revoked(link)

    def _context(self, is_server: bool) -> ssl.SSLContext:
        """Another daemon of this host may have renewed the certificate."""
        term = read_term(self.security_paths)
        if is_server not in self._contexts or self._contexts[is_server][0] != term:
            self._contexts[is_server] = (
                term,
                member_context(self.membership, self.security_paths, is_server=is_server),
            )
        return self._contexts[is_server][1]
