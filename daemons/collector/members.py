"""Who belongs to the pool, and which tokens are open. Nothing here does I/O."""

from __future__ import annotations

import re
from collections.abc import Collection

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.security.guests import MAX_GUESTS_OF_A_PARTY, MAX_USERS_OF_A_GUEST
from pybatchd.common.protocol.messages.members import Invite, KeepGuests
from pybatchd.common.protocol.roles import HostRole

MAX_MEMBERS = 10_000
MAX_INVITATIONS = 1000
_HOST_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}")
_ACCOUNT_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}")
# A spent token is remembered for this long, to tell its holder what is wrong with it.
_REMEMBERED_S = 7 * 86400
_ASK_AGAIN = "Run `pymaster invite` on the central host for a new one."
GUEST_TOKEN_S = 600
# A guest that has left is on the list of the revoked until its certificate ends, so that is short.
GUEST_CERTIFICATE_S = 3600
# Another host's clock may be behind, and still take the certificate.
GUEST_REMEMBERED_S = 600
_USER = re.compile(r"[!-?A-~]{1,64}@[!-?A-~]{1,200}")


@attrs.frozen
class GuestLease:
    """The terms of a guest."""

    # `account/party`, so that no borrower can touch another's guests.
    party: str
    name: str
    users: list[str]
    stay_s: float


@attrs.define
class Invitation:
    standing: HostRole
    uses_left: int
    expires_at: float
    domain: str
    account: str
    visit: GuestLease | None = None


@attrs.define
class Member:
    name: str
    standing: HostRole
    # As its invitation named it. Empty if the host is a domain of its own.
    domain: str
    account: str
    # The signing request, which holds the public key.
    request: str
    secret_hash: str
    expires_at: float = 0.0
    is_revoked: bool = False
    visit: GuestLease | None = None
    joined_at: float = 0.0

    def next_term_s(self, usual_s: float, now: float) -> float:
        """How long a certificate that is made now lasts."""
        if self.visit is None:
            return usual_s
        return max(min(usual_s, GUEST_CERTIFICATE_S, self.joined_at + self.visit.stay_s - now), 0.0)

    @property
    def is_renewable(self) -> bool:
        has_its_last = self.visit is not None and self.expires_at + 1 >= self.joined_at + self.visit.stay_s
        return not (self.is_revoked or has_its_last)

    @property
    def vouches_for(self) -> str:
        return (self.domain or self.name) if self.standing is HostRole.SUBMIT else ""


@attrs.define
class MemberTable:
    # By key id, and by the hash of the token's secret.
    members: dict[str, Member] = attrs.Factory(dict)
    invitations: dict[str, Invitation] = attrs.Factory(dict)

    def invite(self, request: Invite, now: float) -> None:
        if request.host_role not in (HostRole.EXECUTE, HostRole.SUBMIT, HostRole.USER):
            raise UserError(f"nobody can be invited as {request.host_role.in_words}.")
        if request.host_role is HostRole.USER or request.account:
            _check_name(request.account, _ACCOUNT_NAME, "a user's")
        if request.domain:
            _check_name(request.domain, _HOST_NAME, "a domain's")
        expires_at = now + request.lifetime_s
        invitation = Invitation(request.host_role, request.uses, expires_at, request.domain, request.account)
        self._add_invitation(request.secret_hash, invitation, now)

    def keep_guests(self, request: KeepGuests, party: str, now: float) -> None:
        _check_guests(request)
        for member in self.guests_of(party):
            member.is_revoked |= member.name not in request.guests
        joined = {member.name for member in self.guests_of(party)}
        expected = {key: name for name, key in request.guests.items() if key and name not in joined}
        self.invitations = {
            key: each
            for key, each in self.invitations.items()
            if key in expected or not (each.visit and each.visit.party == party)
        }
        for key, name in expected.items():
            visit, known = GuestLease(party, name, request.users, request.stay_s), self.invitations.get(key)
            if known is None:
                invitation = Invitation(HostRole.EXECUTE, 1, now + GUEST_TOKEN_S, "", "", visit)
                self._add_invitation(key, invitation, now)
            elif known.visit == visit and known.expires_at < now + GUEST_TOKEN_S / 2:
                known.expires_at = now + GUEST_TOKEN_S

    def guests_of(self, party: str) -> list[Member]:
        return [each for each in self.members.values() if each.visit and each.visit.party == party]

    def overdue_guests(self, now: float) -> list[str]:
        """The keys of those that are to be cut off, or have been and can be forgotten."""
        return [
            key_id
            for key_id, each in self.members.items()
            if each.visit and now >= each.expires_at + GUEST_REMEMBERED_S * each.is_revoked
        ]

    def expire_guests(self, now: float) -> None:
        for key_id in self.overdue_guests(now):
            self.invitations.pop(self.members[key_id].secret_hash, None)
            if self.members[key_id].is_revoked:
                del self.members[key_id]
            else:
                self.members[key_id].is_revoked = True

    def _add_invitation(self, secret_hash: str, invitation: Invitation, now: float) -> None:
        kept = {key: each for key, each in self.invitations.items() if now < each.expires_at + _REMEMBERED_S}
        if len(kept) >= MAX_INVITATIONS:
            kept = {key: each for key, each in kept.items() if each.uses_left and now < each.expires_at}
        if len(kept) >= MAX_INVITATIONS:
            raise UserError(f"{MAX_INVITATIONS} tokens are open.", "Invite many hosts at once with --uses.")
        self.invitations = kept | {secret_hash: invitation}

    def check_token(self, secret_hash: str, now: float) -> None:
        invitation = self.invitations.get(secret_hash)
        if invitation is None:
            raise UserError("the pool does not know this token, or has withdrawn it.", _ASK_AGAIN)
        if invitation.uses_left < 1:
            raise UserError("this token has already been used.", _ASK_AGAIN)
        if now >= invitation.expires_at:
            raise UserError("this token has expired.", _ASK_AGAIN)

    def redeem(self, secret_hash: str) -> Invitation:
        invitation = self.invitations[secret_hash]
        invitation.uses_left -= 1
        return invitation

    def admit(self, key_id: str, newcomer: Member, earlier_key_id: str, reserved: Collection[str]) -> str:
        """Returns the id of the key to certify. `reserved` are the central host's name and domain."""
        _check_name(newcomer.name, _HOST_NAME, "a host's")
        if (earlier := self.members.get(earlier_key_id)) and not earlier.is_revoked:
            terms = [(each.standing, each.domain, each.account) for each in (earlier, newcomer)]
            if terms[0] == terms[1] and not (earlier.visit or newcomer.visit):
                return earlier_key_id
            # Its old certificate would go on granting the old role.
            earlier.is_revoked = True
        if key_id in self.members:
            raise UserError(
                "this key has joined before.", "Run `pymaster join` again, which makes a new one."
            )
        if len(self.members) >= MAX_MEMBERS:
            raise UserError(f"the pool has its limit of {MAX_MEMBERS:,} hosts and users.")
        wanted = f"{newcomer.account}@{newcomer.name}" if newcomer.account else newcomer.name
        newcomer.name = self._free_name(wanted, reserved)
        if newcomer.visit and newcomer.name != wanted:
            raise UserError(f"another host is named {wanted}.")
        self.members[key_id] = newcomer
        return key_id

    def revoke(self, name: str) -> list[str]:
        """A token that let one of them in is withdrawn, since its holder could come back with it."""
        named = [each for each in self.members.values() if name.lower() == each.name.lower()]
        named = named or [each for each in self.members.values() if name and name == each.account]
        if not named:
            raise UserError(f'no host or user is named "{name[:200]}".', "`pymaster hosts` lists them.")
        for member in named:
            member.is_revoked = True
            self.invitations.pop(member.secret_hash, None)
        return sorted({member.name for member in named})

    def revoked_keys(self) -> list[str]:
        return [key_id for key_id, member in self.members.items() if member.is_revoked]

    def revoked_hosts(self) -> list[str]:
        names = {member.name for member in self.members.values()}
        return sorted(names - {member.name for member in self.members.values() if not member.is_revoked})

    def _free_name(self, wanted: str, reserved: Collection[str]) -> str:
        """A host's name is also its domain, so it must not be another's domain."""
        active = [each for each in self.members.values() if not each.is_revoked]
        domains = [each.domain for each in self.members.values()]
        taken = {name.lower() for name in (*reserved, *domains, *(each.name for each in active))}
        first, dot, rest = wanted.rpartition("@")[2].partition(".")
        prefix = wanted.removesuffix(first + dot + rest)
        name, number = wanted, 1
        while name.lower() in taken:
            number += 1
            name = f"{prefix}{first}-{number}{dot}{rest}"
        return name


def _check_guests(request: KeepGuests) -> None:
    if len(request.guests) > MAX_GUESTS_OF_A_PARTY or len(request.users) > MAX_USERS_OF_A_GUEST:
        problem = f"a borrowing has at most {MAX_GUESTS_OF_A_PARTY} workers and {MAX_USERS_OF_A_GUEST} users."
        raise UserError(problem)
    for name in (request.party, *request.guests):
        _check_name(name, _HOST_NAME, "a host's")
    for user in request.users:
        _check_name(user, _USER, "a user's")


def _check_name(name: str, pattern: re.Pattern[str], whose: str) -> None:
    if not pattern.fullmatch(name):
        remedy = "Use only ASCII letters, digits, dots, dashes and underscores."
        raise UserError(f"{name[:80]!r} cannot be {whose} name.", remedy)
