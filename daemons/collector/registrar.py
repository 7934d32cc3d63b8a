"""Pool membership, once a pool is open to other hosts: invitations, joins, renewals and revocations."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable
from functools import cache

import structlog
import trio

from pybatchd.common.base.errors import UserError
from pybatchd.common.config.handout import digest_of
from pybatchd.common.pool.control.config_snapshot import read_snapshot
from pybatchd.common.pool.control.owners import refuse_super_users
from pybatchd.common.pool.pool_domain import SHARING_SETTING, PoolDomain, domain_handout
from pybatchd.common.pool.security.central_record import replaced_error
from pybatchd.common.pool.security.certificates import key_id_of
from pybatchd.common.pool.security.consent import check_consent
from pybatchd.common.pool.security.guests import SPONSORS_SETTING
from pybatchd.common.pool.security.storage import read_term
from pybatchd.common.pool.security.tokens import hash_of
from pybatchd.common.protocol.frames import ProtocolError
from pybatchd.common.protocol.messages import members as messages
from pybatchd.common.protocol.messages.fleet import AskHosts, HostAnswered, HostsAnswered
from pybatchd.common.protocol.messages.session import Done, Refusal
from pybatchd.common.protocol.roles import HostRole, Role
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.collector import catch_up, guests
from pybatchd.daemons.collector.ca import CertificateIssuer
from pybatchd.daemons.collector.contacts import Contacts
from pybatchd.daemons.collector.members import Member
from pybatchd.daemons.collector.own_host import own_row
from pybatchd.daemons.collector.subscribers import Subscriber, Subscribers
from pybatchd.daemons.runtime.auth.local_accounts import is_administrator
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.runtime.net.link import CLIENT_IDLE_TIMEOUT_S, Link, next_request
from pybatchd.daemons.runtime.net.network import Network
from pybatchd.daemons.runtime.net.remote.pool_membership import PoolMembership

_MAX_CHECK_INTERVAL_S = 10.0
_CONFIRMATION_TIMEOUT_S = 5.0
log = structlog.get_logger()


class Registrar:
    """Serves requests about membership, and keeps each member's certificate and handout current."""

    def __init__(self, network: Network, hosts: PoolMembership) -> None:
        self._network = network
        self._hosts = hosts
        self._issuer = CertificateIssuer(hosts.security_paths, hosts.membership)
        self._issuer.pool_domain = PoolDomain.of(network.config)
        self._subscribers = Subscribers()
        self._contacts = Contacts(network.home)
        network.on_outdated = self._contacts.refusals.__setitem__
        self._handout = self._read_handout()
        self._revocations = self._issuer.revocations()
        hosts.revoke(self._revocations)
        self._renew_own_certificate()
        network.nursery.start_soon(self._keep_certificates_fresh)
        network.nursery.start_soon(hosts.look_for_successor)

    @property
    def _lifetime_s(self) -> int:
        return self._network.config.integer("CERTIFICATE_LIFETIME")

    async def serve(self, link: Link) -> None:
        if link.peer.role is not Role.CLIENT:
            await self._serve_subscriber(link)
        while True:
            request = await next_request(link)
            try:
                link.send(await self._answer(link, request))
            except UserError as error:
                log.warning("request_refused", source=link.source, reason=error.problem)
                link.send(Refusal(error.problem, error.remedy))

    def reconfigure(self) -> None:
        domain, handout = PoolDomain.of(self._network.config), self._read_handout()
        if (domain, handout) != (self._issuer.pool_domain, self._handout):
            self._issuer.pool_domain, self._handout = domain, handout
            for subscriber in self._subscribers:
                self._hand_out(subscriber)
        self._renew_due(self._subscribers)
        for subscriber in self._subscribers:
            subscriber.link.send(self._locate())

    def _read_handout(self) -> dict[str, str] | None:
        """Return None until a configuration has been accepted, so that hosts keep the handout they have."""
        snapshot = read_snapshot(self._network.home)
        return snapshot.handout if snapshot else None

    async def _answer(self, link: Link, request: Message) -> Message:
        match request:
            case messages.ShowAuthority():
                return messages.AuthorityShown(self._hosts.membership.authority)
            case messages.Join():
                return self._join(request, link.source)
            case messages.RenewCertificate() if link.peer.is_remote_user:
                key_id = self._key_of(link)
                with self._issuer.changing():
                    return messages.Certificate(self._issuer.certify(key_id, self._lifetime_s))
            case messages.KeepGuests():
                return self._keep_guests(request, link.peer)
            case messages.Invite():
                return self._invite(request)
            case messages.ListMembers():
                return self.list_members()
            case messages.LocateCentral():
                if link.peer.host:
                    self._key_of(link)
                return self._locate()
            case messages.Revoke():
                return await self._revoke(request)
            case AskHosts():
                log.info("hosts_asked", task=request.task.kind, hosts=len(request.hosts))
                return HostsAnswered(await self._subscribers.ask_hosts(request))
            case messages.ForwardToStartd():
                return Done(await self._subscribers.order(request))
        raise UserError(f"the registrar does not answer {type(request).__name__}.")

    def _addresses(self) -> list[str]:
        listener = self._hosts.listener
        assert listener, "a collector always listens for other hosts"
        if self._hosts.is_replaced:
            raise replaced_error()
        listener.refresh()
        if listener.error:
            raise UserError(listener.error.problem, listener.error.remedy)
        return [str(address) for address in listener.addresses]

    def _locate(self) -> messages.CentralHost:
        own = self._hosts.listener.addresses if self._hosts.listener else []
        return messages.CentralHost([*map(str, own)], [*map(str, self._hosts.spares())])

    def _invite(self, request: messages.Invite) -> messages.Invited:
        check_consent(self._network.home, request.host_role, request.may_act_as_owner)
        addresses = self._addresses()
        config = self._network.config
        has_chosen_domain = config.is_default(SHARING_SETTING) and not config.is_default("UID_DOMAIN")
        if request.host_role is HostRole.SUBMIT and has_chosen_domain and not request.domain:
            request.domain = config.text("UID_DOMAIN") or ""
        with self._issuer.changing() as table:
            table.invite(request, time.time())
            refuse_super_users(self._network.home, config, table.invitations[request.secret_hash].users)
        log.info("invited", role=request.host_role, uses=request.uses, user=request.account)
        return messages.Invited(addresses)

    def _keep_guests(self, request: messages.KeepGuests, peer: Peer) -> messages.GuestsKept:
        is_sponsor = not peer.host and peer.account in self._network.config.words(SPONSORS_SETTING)
        if not (is_sponsor or is_administrator(self._network.home, peer)):
            remedy = f"The pool's administrator can add the account to {SPONSORS_SETTING}."
            raise UserError(f"{peer.account} may not add guest hosts to this pool.", remedy)
        party = f"{peer.account}/{request.party}"
        with self._issuer.changing() as table:
            guests.keep_guests(table, request, party, time.time())
        self._announce_revocations()
        return messages.GuestsKept(self._addresses(), [each.name for each in guests.guests_of(table, party)])

    def _expire_members(self) -> None:
        now = time.time()
        if guests.overdue_guests(self._issuer.table, now) or self._issuer.table.stale_keys(now):
            # If the table cannot be written, the next periodic check tries again.
            with contextlib.suppress(UserError), self._issuer.changing() as table:
                guests.expire_guests(table, now)
                for key_id in table.stale_keys(now):
                    del table.members[key_id]
            self._announce_revocations()

    def _join(self, request: messages.Join, source: str) -> messages.Joined:
        secret_hash = hash_of(request.secret)
        self._issuer.table.check_token(secret_hash, time.time())
        try:
            new_key = key_id_of(request.request)
            earlier_key = key_id_of(request.earlier_request) if request.earlier_request else ""
        except ValueError as error:
            raise UserError(f"the key cannot be certified: {error}.") from None
        reserved = (self._network.name, self._network.config.text("UID_DOMAIN") or "")
        with self._issuer.changing() as table:
            terms = table.redeem(secret_hash)
            newcomer = Member(
                request.name, terms.standing, terms.domain, terms.account, request.request, secret_hash
            )
            newcomer.users = terms.users
            if terms.visit:
                newcomer.name, newcomer.visit, newcomer.joined_at = terms.visit.name, terms.visit, time.time()
            key_id = table.admit(new_key, newcomer, earlier_key, reserved)
            certificate = self._issuer.certify(key_id, self._lifetime_s)
        member = table.members[key_id]
        self._announce_revocations()
        log.info("joined", name=member.name, role=member.standing, source=source)
        return messages.Joined(
            name=member.name,
            host_role=member.standing,
            domain=member.domain or member.vouches_for(self._issuer.pool_domain),
            central_name=self._network.name,
            certificate=certificate,
            keeps_key=key_id == earlier_key,
            handout={} if member.standing is HostRole.USER else self._handout_for(member),
            central=self._locate(),
            users=" ".join(member.users),
            follows_pool=not member.domain,
        )

    def list_members(self) -> messages.Members:
        listener, own = self._hosts.listener, own_row(self._network)
        own.address = listener.address.host if listener and listener.address else ""
        own.expires_at = read_term(self._hosts.security_paths).expires_at
        warnings = [str(listener.error)] if listener and listener.error else []
        if self._hosts.is_replaced:
            own.health = "replaced"
            warnings.append(str(replaced_error()))
        # Of a workstation's two daemons, the younger one speaks for it.
        by_age = sorted(self._subscribers, key=lambda each: each.status.started_at)
        subscribers = {subscriber.key_id: subscriber for subscriber in by_age}
        pool, digest = self._issuer.pool_domain, cache(lambda *kind: digest_of(self._handout_with(*kind)))
        rows = [
            self._contacts.row(
                key_id,
                member,
                subscribers.get(key_id),
                digest(member.standing, member.shared_domain(pool)),
                member.domain_in(pool),
            )
            for key_id, member in self._issuer.table.members.items()
            if not (member.is_forgotten or (member.visit and member.is_revoked))
        ]
        return messages.Members([own, *rows], warnings)

    async def _revoke(self, request: messages.Revoke) -> messages.Revoked:
        if request.name.lower() == self._network.name.lower():
            raise UserError(f"{request.name} is the central host.", "`pymaster stop` stops the pool.")
        named = self._issuer.table.named(request.name)
        heard_since = trio.current_time() - messages.SILENCE_S
        is_alive = any(
            each.key_id in named and each.link.heard_at > heard_since for each in self._subscribers
        )
        if request.forgets and is_alive:
            raise UserError(
                f"{request.name} is connected.", "Stop it there, or cut it off with `pymaster revoke`."
            )
        with self._issuer.changing() as table:
            revoked = table.revoke(request, time.time())
        log.info("forgotten" if request.forgets else "revoked", names=revoked.names)
        self._announce_revocations()
        count = len(table.revoked_keys())
        await self._subscribers.wait_for_revocations(count, _CONFIRMATION_TIMEOUT_S)
        schedds = (each for each in self._subscribers if each.link.peer.role is Role.SCHEDD)
        aware = {each.key_id for each in schedds if each.status.revoked_keys >= count}
        submit_hosts = {key: each for key, each in table.members.items() if each.standing.is_submit_host}
        unaware = [
            each.name for key, each in submit_hosts.items() if not each.is_revoked and key not in aware
        ]
        return revoked.replace(unaware=unaware)

    def _announce_revocations(self) -> None:
        """Send the revocations to every daemon, if they have changed."""
        latest = self._issuer.revocations()
        if (latest.keys, latest.hosts) != (self._revocations.keys, self._revocations.hosts):
            self._revocations = latest
            self._hosts.revoke(latest)
            for subscriber in self._subscribers:
                subscriber.link.send(latest)

    async def _serve_subscriber(self, link: Link) -> None:
        with trio.fail_after(CLIENT_IDLE_TIMEOUT_S):
            self._catch_up(link, await link.expect(messages.Revocations))
            status = await link.expect(messages.MemberStatus)
        subscriber = Subscriber(link, self._key_of(link) if link.peer.host else "", status, status.renew_at)
        subscriber.needs_new_epoch = self._is_from_earlier_epoch(link)
        subscriber.domain = link.peer.vouching.domain if link.peer.vouching else ""
        self._subscribers.add(subscriber)
        self._contacts.note(subscriber, is_news=True)
        try:
            link.send_all([self._revocations, self._locate()])
            self._hand_out(subscriber)
            self._renew_due([subscriber])
            while True:
                match await link.receive():
                    case messages.MemberStatus() as status:
                        self._subscribers.note_status(subscriber, status)
                        link.send(self._locate())
                    case HostAnswered() as answered:
                        subscriber.answers.note(answered)
                    case other:
                        raise ProtocolError(f"the registrar does not take {type(other).__name__}")
        finally:
            self._contacts.note(subscriber, is_news=True)
            self._subscribers.remove(subscriber)

    def _is_from_earlier_epoch(self, link: Link) -> bool:
        return bool(link.peer.host) and self._hosts.holders[link].epoch < self._hosts.membership.epoch

    def _catch_up(self, link: Link, known: messages.Revocations) -> None:
        is_news = self._is_from_earlier_epoch(link) and not self._hosts.revoked_keys.issuperset(known.keys)
        if is_news and self._issuer.is_genuine(known):
            with self._issuer.changing() as table:
                catch_up.revoke_keys(table, known.keys, time.time() + self._lifetime_s)
            self._announce_revocations()

    def _key_of(self, link: Link) -> str:
        """Return the caller's key id. If it joined after the restored backup, it is adopted first."""
        holder = self._hosts.holders[link]
        if holder.key_id not in self._issuer.table.members:
            with self._issuer.changing() as table:
                certificate, epoch = self._hosts.certificates[link], self._hosts.membership.epoch
                catch_up.adopt(table, holder, certificate, epoch, self._issuer.pool_domain)
            log.info("adopted", name=holder.name)
        return holder.key_id

    def _hand_out(self, subscriber: Subscriber) -> None:
        if (member := self._issuer.table.members.get(subscriber.key_id)) and self._handout is not None:
            subscriber.link.send(messages.Handout(self._handout_for(member)))

    def _handout_for(self, member: Member) -> dict[str, str]:
        return self._handout_with(member.standing, member.shared_domain(self._issuer.pool_domain))

    def _handout_with(self, role: HostRole, domain: str) -> dict[str, str]:
        return (self._handout or {}) | domain_handout(role, domain)

    def _has_old_domain(self, subscriber: Subscriber) -> bool:
        member = self._issuer.table.members[subscriber.key_id]
        return subscriber.domain != member.vouches_for(self._issuer.pool_domain)

    async def _keep_certificates_fresh(self) -> None:
        while True:
            await trio.sleep(min(self._lifetime_s / 10, _MAX_CHECK_INTERVAL_S))
            if time.time() >= read_term(self._hosts.security_paths).renew_at:
                self._renew_own_certificate()
            self._expire_members()
            self._contacts.save_if_due(self._subscribers, self._issuer.table.members)
            self._renew_due(self._subscribers)

    def _renew_own_certificate(self) -> None:
        try:
            self._issuer.certify_central(self._network.name, self._lifetime_s)
        except OSError as error:
            log.warning("certificate_not_renewed", reason=error.strerror)

    def _renew_due(self, subscribers: Iterable[Subscriber]) -> None:
        now, members = time.time(), self._issuer.table.members
        due = [
            each
            for each in subscribers
            if each.key_id in members and members[each.key_id].is_renewable
            if now >= max(each.renew_at, each.status.renew_at)
            or each.needs_new_epoch
            or self._has_old_domain(each)
        ]
        if not due:
            return
        try:
            with self._issuer.changing():
                texts = [self._issuer.certify(each.key_id, self._lifetime_s) for each in due]
        except UserError as error:
            log.warning("certificate_not_renewed", reason=error.problem)
            return
        for subscriber, text in zip(due, texts, strict=True):
            # A host that cannot store the certificate gets another later, but not at every check.
            term_s = self._issuer.table.members[subscriber.key_id].expires_at - now
            subscriber.renew_at, subscriber.needs_new_epoch = now + term_s / 100, False
            subscriber.link.send(messages.Certificate(text, self._has_old_domain(subscriber)))
            subscriber.domain = members[subscriber.key_id].vouches_for(self._issuer.pool_domain)
