"""The pool's members and open invitations. The fields are stored in roster.json. Nothing here does I/O."""

from __future__ import annotations

import re
from collections.abc import Collection

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.pool_domain import PoolDomain
from pybatchd.common.pool.security.vouching import MAX_USERS_OF_A_WORKSTATION
from pybatchd.common.protocol.messages.members import Invite, Revoke, Revoked
from pybatchd.common.protocol.roles import HostRole

MAX_MEMBERS = 10_000
MAX_INVITATIONS = 1000
HOST_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}")
_ACCOUNT_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}")
# A used or expired token is remembered this long, to tell its holder why it does not work.
_REMEMBERED_S = 7 * 86400
_ASK_AGAIN = "Run `pymaster invite` on the central host for a new one."
# A guest's certificate is short, because it must stay on the revocation list until it expires.
GUEST_CERTIFICATE_S = 3600


@attrs.frozen
class GuestLease:
    """The terms on which a guest joins: an execute host that stays for a limited time. See `guests.py`."""

    # Guests that are managed together form a party. Its name includes the account, which alone may change it.
    party: str
    name: str
    users: list[str]
    stay_s: float


@attrs.define
class Invitation:
    """What a join token allows. `standing` and `visit` are roster.json's names for role and lease."""

    standing: HostRole
    uses_left: int
    expires_at: float
    domain: str
    account: str
    visit: GuestLease | None = None
    replaces: str = ""
    users: list[str] = attrs.Factory(list)


@attrs.define
class Member:
    """A host or a remote user that has joined. `standing` is its role, and `visit` a guest's lease."""

    name: str
    standing: HostRole
    # The UID domain from its invitation. It is empty if the host follows the pool's choice.
    domain: str
    account: str
    # The signing request, which holds the public key. An adopted member has a certificate here instead.
    request: str
    secret_hash: str
    expires_at: float = 0.0
    is_revoked: bool = False
    visit: GuestLease | None = None
    joined_at: float = 0.0
    # A forgotten member is not listed. Its key stays revoked until its certificate has expired.
    is_forgotten: bool = False
    # The accounts that a workstation may vouch for.
    users: list[str] = attrs.Factory(list)

    @property
    def is_adopted(self) -> bool:
        """Whether it joined after the backup from which this pool was restored. See `catch_up.py`."""
        return not self.secret_hash

    def next_term_s(self, usual_s: float, now: float) -> float:
        """Return the lifetime of a certificate that is made now."""
        if self.visit is None:
            return usual_s
        return max(min(usual_s, GUEST_CERTIFICATE_S, self.joined_at + self.visit.stay_s - now), 0.0)

    @property
    def is_renewable(self) -> bool:
        covers_lease = self.visit is not None and self.expires_at + 1 >= self.joined_at + self.visit.stay_s
        return not (self.is_revoked or covers_lease)

    def shared_domain(self, pool: PoolDomain) -> str:
        """Return the domain that it has from the pool's choice, if any."""
        return "" if self.domain or self.visit else pool.for_role(self.standing)

    def domain_in(self, pool: PoolDomain) -> str:
        """Return its UID_DOMAIN, or "" for an execute host that keeps its own."""
        return self.domain or self.shared_domain(pool) or (self.name if self.standing.is_submit_host else "")

    def vouches_for(self, pool: PoolDomain) -> str:
        return self.domain_in(pool) if self.standing.is_submit_host else ""


@attrs.define
class MemberTable:
    # Members are keyed by key id, and invitations by the hash of the token's secret.
    members: dict[str, Member] = attrs.Factory(dict)
    invitations: dict[str, Invitation] = attrs.Factory(dict)

    def invite(self, request: Invite, now: float) -> None:
        if request.host_role not in (HostRole.EXECUTE, HostRole.SUBMIT, HostRole.WORKSTATION, HostRole.USER):
            raise UserError(f"nobody can be invited as {request.host_role.in_words}.")
        if request.host_role is HostRole.USER or request.account:
            check_name(request.account, _ACCOUNT_NAME, "a user's")
        if request.domain:
            check_name(request.domain, HOST_NAME, "a domain's")
        expires_at = now + request.lifetime_s
        invitation = Invitation(request.host_role, request.uses, expires_at, request.domain, request.account)
        invitation.replaces, invitation.users = request.replaces, sorted(set(request.users.split()))
        for user in invitation.users:
            check_name(user, _ACCOUNT_NAME, "a user's")
        if request.replaces:
            *_, earlier = self.named(request.replaces).values()
            invitation.domain, invitation.users = earlier.domain, invitation.users or earlier.users
        is_workstation = request.host_role is HostRole.WORKSTATION
        if is_workstation != bool(invitation.users) or len(invitation.users) > MAX_USERS_OF_A_WORKSTATION:
            raise UserError(
                f"a workstation has from 1 to {MAX_USERS_OF_A_WORKSTATION} users, and other hosts have none."
            )
        self.add_invitation(request.secret_hash, invitation, now)

    def add_invitation(self, secret_hash: str, invitation: Invitation, now: float) -> None:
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

    def active_named(self, name: str) -> list[Member]:
        return [
            each
            for each in self.members.values()
            if each.name.lower() == name.lower() and not each.is_revoked
        ]

    def admit(self, key_id: str, newcomer: Member, earlier_key_id: str, reserved: Collection[str]) -> str:
        """Add a member and return the key id to certify.

        `reserved` has the central host's name and domain.
        """
        check_name(newcomer.name, HOST_NAME, "a host's")
        if replaced := self.invitations[newcomer.secret_hash].replaces:
            newcomer.name = replaced
            for member in (*self.active_named(replaced), *filter(None, [self.members.get(earlier_key_id)])):
                member.is_revoked = member.is_forgotten = True
        self._refuse_if_returning(newcomer, earlier_key_id)
        if (earlier := self.members.get(earlier_key_id)) and not earlier.is_revoked:
            terms = [(each.standing, each.domain, each.account, each.users) for each in (earlier, newcomer)]
            if terms[0] == terms[1] and not (earlier.visit or newcomer.visit):
                return earlier_key_id
            # The host rejoins on other terms, and its old certificate would go on granting the old role.
            earlier.is_revoked = True
        if key_id in self.members:
            raise UserError(
                "this key has joined before.", "Run `pymaster join` again, which makes a new one."
            )
        if len(self.members) >= MAX_MEMBERS:
            raise UserError(f"the pool has its limit of {MAX_MEMBERS:,} hosts and users.")
        wanted = _listed_name(newcomer)
        newcomer.name = replaced or self._free_name(wanted, reserved)
        if newcomer.visit and newcomer.name != wanted:
            raise UserError(f"another host is named {wanted}.")
        self.members[key_id] = newcomer
        return key_id

    def named(self, name: str) -> dict[str, Member]:
        """Return a host's entries, or an account's, by key id."""
        listed = {key: each for key, each in self.members.items() if not each.is_forgotten}
        named = {key: each for key, each in listed.items() if name.lower() == each.name.lower()}
        named = named or {key: each for key, each in listed.items() if name and name == each.account}
        if not named:
            raise UserError(f'no host or user is named "{name[:200]}".', "`pymaster hosts` lists them.")
        return named

    def revoke(self, request: Revoke, now: float) -> Revoked:
        """Revoke a host or an account. A host's token stays for the others, but an account's tokens go."""
        named = self.named(request.name).values()
        for member in named:
            member.is_revoked, member.is_forgotten = True, request.forgets
        tokens = {member.secret_hash for member in named}
        is_account = any(member.account == request.name for member in named)
        self.invitations = {
            key: each
            for key, each in self.invitations.items()
            if not (request.withdraws_token and key in tokens)
            and not (is_account and each.account == request.name)
        }
        still_open = [
            each for key, each in self.invitations.items() if key in tokens and now < each.expires_at
        ]
        return Revoked(sorted({each.name for each in named}), [], sum(each.uses_left for each in still_open))

    def stale_keys(self, now: float) -> list[str]:
        """Return the forgotten keys that no certificate can bring back."""
        forgotten = ((key, each) for key, each in self.members.items() if each.is_forgotten)
        return [key for key, each in forgotten if now >= each.expires_at + _REMEMBERED_S]

    def revoked_keys(self) -> list[str]:
        return [key_id for key_id, member in self.members.items() if member.is_revoked]

    def revoked_hosts(self) -> list[str]:
        names = {member.name for member in self.members.values() if member.name}
        return sorted(names - {member.name for member in self.members.values() if not member.is_revoked})

    def _refuse_if_returning(self, newcomer: Member, earlier_key_id: str) -> None:
        """A revoked host must not undo that by running `join` again with the token that it came with."""
        for key_id, each in self.members.items():
            is_same = key_id == earlier_key_id or each.name.lower() == _listed_name(newcomer).lower()
            if (
                is_same
                and each.is_revoked
                and not each.is_forgotten
                and each.secret_hash == newcomer.secret_hash
            ):
                raise UserError(f"{each.name} was revoked, and this token is withdrawn for it.", _ASK_AGAIN)

    def _free_name(self, wanted: str, reserved: Collection[str]) -> str:
        """Number the name until it is unique.

        It must differ from all domains too, since it can serve as one.
        """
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


def _listed_name(member: Member) -> str:
    return f"{member.account}@{member.name}" if member.account else member.name


def check_name(name: str, pattern: re.Pattern[str], whose: str) -> None:
    if not pattern.fullmatch(name):
        remedy = "Use only ASCII letters, digits, dots, dashes and underscores."
        raise UserError(f"{name[:80]!r} cannot be {whose} name.", remedy)
