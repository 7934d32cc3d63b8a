"""The collector's part in an opened pool: invitations, joins, renewals, revocations and handouts."""

from __future__ import annotations

import contextlib
import time

import structlog
import trio

from pybatchd.common.base.errors import UserError
from pybatchd.common.config.handout import digest_of
from pybatchd.common.pool.control.config_snapshot import read_snapshot
from pybatchd.common.pool.security.certificates import key_id_of
from pybatchd.common.pool.security.consent import check_consent
from pybatchd.common.pool.security.storage import read_term
from pybatchd.common.pool.security.tokens import hash_of
from pybatchd.common.protocol.frames import ProtocolError
from pybatchd.common.protocol.messages import members as messages
from pybatchd.common.protocol.messages.session import Done, Refusal
from pybatchd.common.protocol.roles import HostRole, Role
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.collector.ca import CertificateIssuer
from pybatchd.daemons.collector.members import Member
from pybatchd.daemons.collector.subscribers import Subscriber, Subscribers
from pybatchd.daemons.runtime.auth.local_accounts import is_administrator
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.runtime.loop import CLIENT_IDLE_TIMEOUT_S, next_request
from pybatchd.daemons.runtime.net.link import Link
from pybatchd.daemons.runtime.net.network import Network
from pybatchd.daemons.runtime.net.remote.pool_membership import PoolMembership

_LONGEST_REVIEW_PAUSE_S = 10.0
_CONFIRMATION_TIMEOUT_S = 5.0
log = structlog.get_logger()


class Registrar:
    def __init__(self, network: Network, hosts: PoolMembership) -> None:
        self._network = network
        self._hosts = hosts
        self._certifier = CertificateIssuer(hosts.security_paths, hosts.membership)
        self._followers = Subscribers()
        # None until a configuration has been accepted, so that hosts keep what they have.
        self._handout: dict[str, str] | None = None
        self._renew_own_certificate()
        self._announce_revocations()
        self.reread_handout()
        network.nursery.start_soon(self._keep_certificates_fresh)

    @property
    def _lifetime_s(self) -> int:
        return self._network.config.integer("CERTIFICATE_LIFETIME")

    async def serve(self, link: Link) -> None:
        if link.peer.role is not Role.CLIENT:
            await self._lead(link)
        while True:
            request = await next_request(link)
            try:
                link.send(await self._answer(link, request))
            except UserError as error:
                log.warning("request_refused", source=link.source, reason=error.problem)
                link.send(Refusal(error.problem, error.remedy))

    def reread_handout(self) -> None:
        """Only files that `pyreconfig` or `pymaster start` has checked are handed out."""
        snapshot = read_snapshot(self._network.home)
        handout = snapshot.handout if snapshot else None
        if handout != self._handout:
            self._handout = handout
            for follower in self._followers:
                self._hand_out(follower)

    async def _answer(self, link: Link, request: Message) -> Message:
        match request:
            case messages.ShowAuthority():
                return messages.AuthorityShown(self._hosts.membership.authority)
            case messages.Join():
                return self._join(request, link.source)
            case messages.RenewCertificate() if link.peer.is_remote_user:
                with self._certifier.changing():
                    text = self._certifier.certify(self._key_of(link), self._lifetime_s)
                return messages.Certificate(text)
            case messages.KeepGuests():
                return self._keep_guests(request, link.peer)
            case messages.Invite():
                return self._invite(request)
            case messages.ListMembers():
                return self._list()
            case messages.Revoke(name):
                return await self._revoke(name)
            case messages.ForwardToStartd():
                return Done(await self._followers.order(request))
        raise UserError(f"the registrar does not answer {type(request).__name__}.")

    def _addresses(self) -> list[str]:
        listener = self._hosts.listener
        assert listener, "a collector has one"
        listener.refresh()
        if listener.error:
            raise UserError(listener.error.problem, listener.error.remedy)
        return [str(address) for address in listener.addresses]

    def _invite(self, request: messages.Invite) -> messages.Invited:
        check_consent(self._network.home, request.host_role, request.may_act_as_owner)
        addresses = self._addresses()
        config = self._network.config
        if (
            request.host_role is HostRole.SUBMIT
            and not request.domain
            and not config.is_default("UID_DOMAIN")
        ):
            request.domain = config.text("UID_DOMAIN") or ""
        with self._certifier.changing() as roster:
            roster.invite(request, time.time())
        log.info("invited", role=request.host_role, uses=request.uses, user=request.account)
        return messages.Invited(addresses)

    def _keep_guests(self, request: messages.KeepGuests, peer: Peer) -> messages.GuestsKept:
        is_borrower = not peer.host and peer.account in self._network.config.words("OVERFLOW_BORROWERS")
        if not (is_borrower or is_administrator(self._network.home, peer)):
            remedy = "The pool's administrator can add the account to OVERFLOW_BORROWERS."
            raise UserError(f"{peer.account} may not add borrowed hosts to this pool.", remedy)
        party, revoked = f"{peer.account}/{request.party}", self._certifier.roster.revoked_keys()
        with self._certifier.changing() as roster:
            roster.keep_guests(request, party, time.time())
        if roster.revoked_keys() != revoked:
            self._announce_revocations()
        return messages.GuestsKept(self._addresses(), [each.name for each in roster.guests_of(party)])

    def _see_guests_out(self) -> None:
        if self._certifier.roster.overdue_guests(now := time.time()):
            # A roster that cannot be written is tried again at the next review.
            with contextlib.suppress(UserError), self._certifier.changing() as roster:
                roster.expire_guests(now)
            self._announce_revocations()

    def _join(self, request: messages.Join, source: str) -> messages.Joined:
        secret_hash = hash_of(request.secret)
        self._certifier.roster.check_token(secret_hash, time.time())
        try:
            new_key = key_id_of(request.request)
            earlier_key = key_id_of(request.earlier_request) if request.earlier_request else ""
        except ValueError as error:
            raise UserError(f"the key cannot be certified: {error}.") from None
        reserved = (self._network.name, self._network.config.text("UID_DOMAIN") or "")
        with self._certifier.changing() as roster:
            terms = roster.redeem(secret_hash)
            newcomer = Member(
                request.name, terms.standing, terms.domain, terms.account, request.request, secret_hash
            )
            if terms.visit:
                newcomer.name, newcomer.visit, newcomer.joined_at = terms.visit.name, terms.visit, time.time()
            key_id = roster.admit(new_key, newcomer, earlier_key, reserved)
            certificate = self._certifier.certify(key_id, self._lifetime_s)
        member = roster.members[key_id]
        if roster.revoked_keys():
            self._announce_revocations()
        log.info("joined", name=member.name, role=member.standing, source=source)
        return messages.Joined(
            name=member.name,
            host_role=member.standing,
            domain=member.vouches_for or member.domain,
            central_name=self._network.name,
            certificate=certificate,
            keeps_key=key_id == earlier_key,
            handout={} if member.standing is HostRole.USER else self._handout or {},
        )

    def _list(self) -> messages.Members:
        listener, now = self._hosts.listener, time.time()
        address = listener.address.host if listener and listener.address else ""
        domain, term = self._network.config.text("UID_DOMAIN") or "", read_term(self._hosts.security_paths)
        rows = [
            messages.MemberRow(
                self._network.name, "central", "connected", address, domain, term.expires_at, ""
            )
        ]
        followers = {follower.key_id: follower for follower in self._followers}
        digest = digest_of(self._handout or {})
        for key_id, member in self._certifier.roster.members.items():
            if member.visit and member.is_revoked:
                continue
            follower = None if member.is_revoked else followers.get(key_id)
            rows.append(_describe(member, follower, digest, now))
        return messages.Members(rows, [str(listener.error)] if listener and listener.error else [])

    async def _revoke(self, name: str) -> messages.Revoked:
        if name.lower() == self._network.name.lower():
            raise UserError(f"{name} is the central host.", "`pymaster stop` stops the pool.")
        with self._certifier.changing() as roster:
            names = roster.revoke(name)
        log.info("revoked", names=names)
        self._announce_revocations()
        count = len(roster.revoked_keys())
        await self._followers.until_aware(count, _CONFIRMATION_TIMEOUT_S)
        aware = {each.key_id for each in self._followers if each.status.revoked_keys >= count}
        submit_hosts = {key: each for key, each in roster.members.items() if each.standing is HostRole.SUBMIT}
        unaware = [
            each.name for key, each in submit_hosts.items() if not each.is_revoked and key not in aware
        ]
        return messages.Revoked(names, unaware)

    def _announce_revocations(self) -> None:
        roster = self._certifier.roster
        self._revocations = messages.Revocations(roster.revoked_keys(), roster.revoked_hosts())
        self._hosts.revoke(self._revocations)
        for follower in self._followers:
            follower.link.send(self._revocations)

    async def _lead(self, link: Link) -> None:
        with trio.fail_after(CLIENT_IDLE_TIMEOUT_S):
            status = await link.expect(messages.MemberStatus)
        follower = Subscriber(link, self._key_of(link) if link.peer.host else "", status, status.renew_at)
        self._followers.add(follower)
        try:
            link.send(self._revocations)
            self._hand_out(follower)
            self._renew_due([follower])
            while True:
                message = await link.receive()
                if not isinstance(message, messages.MemberStatus | messages.StartdAnswered):
                    raise ProtocolError(f"the registrar does not take {type(message).__name__}")
                self._followers.hear(follower, message)
        finally:
            self._followers.remove(follower)

    def _key_of(self, link: Link) -> str:
        key_id = self._hosts.holders[link].key_id
        if key_id not in self._certifier.roster.members:
            raise UserError(f"{link.peer.host} is not on the pool's roster.", "It has to join again.")
        return key_id

    def _hand_out(self, follower: Subscriber) -> None:
        if follower.key_id and self._handout is not None:
            follower.link.send(messages.Handout(self._handout))

    async def _keep_certificates_fresh(self) -> None:
        while True:
            await trio.sleep(min(self._lifetime_s / 10, _LONGEST_REVIEW_PAUSE_S))
            if time.time() >= read_term(self._hosts.security_paths).renew_at:
                self._renew_own_certificate()
            self._see_guests_out()
            self._renew_due(list(self._followers))

    def _renew_own_certificate(self) -> None:
        try:
            self._certifier.certify_central(self._network.name, self._lifetime_s)
        except OSError as error:
            log.warning("certificate_not_renewed", reason=error.strerror)

    def _renew_due(self, followers: list[Subscriber]) -> None:
        now, members = time.time(), self._certifier.roster.members
        due = [
            each
            for each in followers
            if each.key_id in members and members[each.key_id].is_renewable
            if now >= max(each.renew_at, each.status.renew_at)
        ]
        if not due:
            return
        try:
            with self._certifier.changing():
                texts = [self._certifier.certify(each.key_id, self._lifetime_s) for each in due]
        except UserError as error:
            log.warning("certificate_not_renewed", reason=error.problem)
            return
        for follower, text in zip(due, texts, strict=True):
            # A host that cannot store it gets another, but not at every review.
            follower.renew_at = now + (self._certifier.roster.members[follower.key_id].expires_at - now) / 100
            follower.link.send(messages.Certificate(text))


def _describe(member: Member, follower: Subscriber | None, digest: str, now: float) -> messages.MemberRow:
    address = config = ""
    if follower:
        state, address, status = "connected", follower.link.source, follower.status
        config = (status.handout_problem[:1000] or "current") if status.handout == digest else "pending"
    elif member.is_revoked:
        state = "revoked"
    elif now >= member.expires_at:
        state = "expired"
    else:
        state = "valid" if member.standing is HostRole.USER else "away"
    domain = member.vouches_for or member.domain
    return messages.MemberRow(
        member.name, member.standing.value, state, address, domain, member.expires_at, config
    )
