"""A daemon's part in a pool of many hosts: its certificate, its TLS listener, and who is revoked."""

from __future__ import annotations

import contextlib
import socket
import ssl
import weakref
from collections.abc import Awaitable, Callable

import structlog
import trio

from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.keep_alive import keep_alive
from pybatchd.common.pool.home import Address
from pybatchd.common.pool.security.central_record import OUTDATED, CentralRecord, read_central, save_central
from pybatchd.common.pool.security.membership import (
    INVITE_AGAIN,
    CertificateHolder,
    Membership,
    SecurityPaths,
)
from pybatchd.common.pool.security.storage import CertificateTerm, read_term
from pybatchd.common.pool.security.tls import describe_failure, holder_of, member_context, refuse_if_expired
from pybatchd.common.pool.spare_hosts import spare_addresses
from pybatchd.common.protocol.messages.members import CentralHost, Revocations
from pybatchd.common.protocol.messages.session import Hello
from pybatchd.common.protocol.roles import HostRole, Role
from pybatchd.daemons.runtime.events import HostsRevoked
from pybatchd.daemons.runtime.logs import RepeatedWarning
from pybatchd.daemons.runtime.net.endpoint import Endpoint
from pybatchd.daemons.runtime.net.link import GREETING_TIMEOUT_S, Link, LinkClosedError, LinkRefusedError
from pybatchd.daemons.runtime.net.remote.schedd_addresses import note_schedd
from pybatchd.daemons.runtime.net.remote.tls_cipher import TlsCipher
from pybatchd.daemons.runtime.net.remote.tls_dial import connect_securely, dial_any, is_own_schedd
from pybatchd.daemons.runtime.net.remote.tls_listener import TlsListener

_SUCCESSOR_INTERVAL_S = 10.0

log = structlog.get_logger()


class PoolMembership:
    """Makes and accepts the TLS connections of a daemon that holds the host's key."""

    def __init__(
        self,
        endpoint: Endpoint,
        membership: Membership,
        accept: Callable[[socket.socket, PoolMembership], Awaitable[None]],
        on_address_change: Callable[[], None],
    ) -> None:
        self.membership = membership
        self.security_paths = SecurityPaths(endpoint.home)
        self.listener: TlsListener | None = None
        if endpoint.role in (Role.COLLECTOR, Role.SCHEDD):
            self.listener = TlsListener(endpoint, membership, lambda it: accept(it, self), on_address_change)
        self.revoked_keys: frozenset[str] = frozenset()
        # Who is at the other end of each TLS connection.
        self.holders: weakref.WeakKeyDictionary[Link, CertificateHolder] = weakref.WeakKeyDictionary()
        # The certificate of each caller, in PEM. Only the collector keeps these.
        self.certificates: weakref.WeakKeyDictionary[Link, str] = weakref.WeakKeyDictionary()
        self._endpoint = endpoint
        self._central = read_central(endpoint.home, membership)
        # By whether it is for the server's side.
        self._contexts: dict[bool, tuple[CertificateTerm, ssl.SSLContext]] = {}
        self._handshake_failure = RepeatedWarning("handshake_failed")

    @property
    def is_central(self) -> bool:
        return self.membership.host_role is HostRole.CENTRAL

    @property
    def is_replaced(self) -> bool:
        return self.is_central and self._central.epoch > self.membership.epoch

    def locate_central(self, link: Link, told: CentralHost) -> None:
        """Remember where the central host at the other end says that it and its spares are."""
        addresses, spares = ([*map(Address.parse, each)] for each in (told.addresses, told.spares))
        record = CentralRecord(self.holders[link].epoch, addresses, spares)
        self._update_central(record.reached_at(Address(link.source, link.socket.getpeername()[1])))

    def spares(self) -> list[Address]:
        """On the central host, return where its replacement may appear."""
        own = self.listener and self.listener.address
        return spare_addresses(self._endpoint.config, own.port) if own else []

    async def look_for_successor(self) -> None:
        """On the central host, try the spare addresses until a replacement has been seen."""
        while not self.is_replaced:
            async with trio.open_nursery() as nursery:
                for address in self.spares():
                    nursery.start_soon(self._read_epoch_at, address)
                await trio.sleep(_SUCCESSOR_INTERVAL_S)

    async def _read_epoch_at(self, address: Address) -> None:
        """Read the certificate of whoever answers there, in case it is of a later epoch."""
        with (
            contextlib.suppress(OSError, UnicodeError, UserError, LinkClosedError),
            trio.move_on_after(GREETING_TIMEOUT_S),
        ):
            link, holder = await connect_securely(self._endpoint, address, self._context(is_server=False))
            with link:
                self._note_holder(link, holder)

    def revoke(self, revocations: Revocations) -> None:
        """Replace the list of revoked keys, and close the connections of their holders."""
        self.revoked_keys = frozenset(revocations.keys)
        for link, holder in list(self.holders.items()):
            if holder.key_id in self.revoked_keys:
                link.close(f"{holder.name} is revoked")
        self._endpoint.on_revoked(HostsRevoked(frozenset(revocations.hosts)))

    def show_new_certificate(self) -> None:
        """Close the connections to other hosts' daemons, which go by the certificate that they first saw."""
        for link in list(self.holders):
            if link.peer.role in (Role.COLLECTOR, Role.NEGOTIATOR, Role.STARTD):
                link.close("this host vouches for another domain now")

    def refuse_if_revoked(self, holder: CertificateHolder) -> None:
        if holder.key_id in self.revoked_keys:
            raise UserError(f"{holder.name} was revoked, and no longer belongs to this pool.", INVITE_AGAIN)

    def is_remote(self, target: str | Address) -> bool:
        if isinstance(target, Address):
            return not is_own_schedd(self._endpoint.home, target)
        return target == Role.COLLECTOR and not self.is_central

    async def accept_tls(self, link: Link) -> CertificateHolder:
        """Do the server's side of the handshake, and return who the caller is."""
        cipher = TlsCipher(self._context(is_server=True), is_server=True)
        try:
            keep_alive(link.socket, self._endpoint.config.integer("DEAD_CONNECTION_TIMEOUT"))
            await cipher.shake_hands(link)
        except OSError as error:
            reason = describe_failure(error)
            self._handshake_failure.log(reason, source=link.source)
            raise LinkClosedError(reason) from None
        self._note_holder(link, holder := holder_of(cipher.session))
        if self._endpoint.role is Role.COLLECTOR and (certificate := cipher.session.getpeercert(True)):
            self.certificates[link] = ssl.DER_cert_to_PEM_cert(certificate)
        return holder

    async def dial(self, target: str | Address, hello: Hello) -> Link:
        """Connect to a schedd by its address, or else to the collector."""
        try:
            refuse_if_expired(self.membership, self.security_paths)
            context = self._context(is_server=False)
        except UserError as error:
            raise LinkRefusedError(error.problem, error.remedy) from None
        self._reread_central()
        addresses, role = self._central.places, Role.COLLECTOR
        if isinstance(target, Address):
            addresses, role = self._central.places_of_schedd(target), Role.SCHEDD
        role = {"shadow": Role.SHADOW, "negotiator": Role.NEGOTIATOR}.get(hello.to, role)
        link = await dial_any(
            self._endpoint, addresses, context, hello, role, self._note_answerer, self.is_central
        )
        link.peer.dialled = str(target)
        if hello.role is Role.STARTD and isinstance(target, Address):
            note_schedd(self._endpoint.home, link.peer.host, target)
        return link

    def _note_answerer(self, link: Link, holder: CertificateHolder) -> None:
        self._note_holder(link, holder)
        self.refuse_if_revoked(holder)

    def _note_holder(self, link: Link, holder: CertificateHolder) -> None:
        """Learn the certificate's epoch. Raise LinkClosedError if either end is a replaced central host."""
        if holder.epoch > self._central.epoch:
            self._update_central(self._central._replace(epoch=holder.epoch))
        if self.is_replaced:
            raise LinkClosedError("this central host has been replaced")
        if self._central.outdates(holder):
            raise LinkClosedError(OUTDATED)
        self.holders[link] = holder

    def _reread_central(self) -> None:
        """Take over what another daemon or `pymaster rejoin` has learnt."""
        self._adopt_central(read_central(self._endpoint.home, self.membership))

    def _update_central(self, record: CentralRecord) -> None:
        self._reread_central()
        if record != self._central and record.epoch >= self._central.epoch:
            self._adopt_central(record)
            try:
                save_central(self._endpoint.home, record)
            except OSError as error:
                log.warning("not_saved", what="the central host's epoch", reason=error.strerror)

    def _adopt_central(self, record: CentralRecord) -> None:
        known = self._central.epoch
        if record.epoch >= known:
            self._central = record
        if record.epoch > known:
            log.warning("central_host_replaced", epoch=record.epoch)
            for link, holder in list(self.holders.items()):
                if self.is_replaced or record.outdates(holder):
                    link.close("the central host has been replaced")

    def _context(self, is_server: bool) -> ssl.SSLContext:
        """The context is rebuilt when the certificate is renewed, which any daemon of this host may do."""
        term = read_term(self.security_paths)
        if is_server not in self._contexts or self._contexts[is_server][0] != term:
            context = member_context(self.membership, self.security_paths, is_server=is_server)
            self._contexts[is_server] = term, context
        return self._contexts[is_server][1]
