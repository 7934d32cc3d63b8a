"""Guests: execute hosts that join under a lease, run only some users' jobs, and are then forgotten.

An account keeps a party of guests by repeating KeepGuests. Each request lists the whole party, so a guest
that it leaves out is revoked. If the requests stop, the tokens lapse and the leases run out.
"""

from __future__ import annotations

import re

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.security.guests import MAX_GUESTS_OF_A_PARTY, MAX_USERS_OF_A_GUEST
from pybatchd.common.protocol.messages.members import KeepGuests
from pybatchd.common.protocol.roles import HostRole
from pybatchd.daemons.collector.members import (
    HOST_NAME,
    GuestLease,
    Invitation,
    Member,
    MemberTable,
    check_name,
)

GUEST_TOKEN_S = 600
# A revoked guest is listed this long after its certificate expires, since another host's clock may be behind.
GUEST_REMEMBERED_S = 600
_USER = re.compile(r"[!-?A-~]{1,64}@[!-?A-~]{1,200}")


def keep_guests(table: MemberTable, request: KeepGuests, party: str, now: float) -> None:
    """Make the party's members and invitations those that the request lists."""
    _check_request(request)
    for member in guests_of(table, party):
        member.is_revoked |= member.name not in request.guests
    joined = {member.name for member in guests_of(table, party)}
    expected = {key: name for name, key in request.guests.items() if key and name not in joined}
    table.invitations = {
        key: each
        for key, each in table.invitations.items()
        if key in expected or not (each.visit and each.visit.party == party)
    }
    for key, name in expected.items():
        lease, known = GuestLease(party, name, request.users, request.stay_s), table.invitations.get(key)
        if known is None:
            invitation = Invitation(HostRole.EXECUTE, 1, now + GUEST_TOKEN_S, "", "", lease)
            table.add_invitation(key, invitation, now)
        elif known.visit == lease and known.expires_at < now + GUEST_TOKEN_S / 2:
            known.expires_at = now + GUEST_TOKEN_S


def guests_of(table: MemberTable, party: str) -> list[Member]:
    return [each for each in table.members.values() if each.visit and each.visit.party == party]


def overdue_guests(table: MemberTable, now: float) -> list[str]:
    """Return the key ids of the guests that must be revoked, or that are revoked and can be forgotten."""
    return [
        key_id
        for key_id, each in table.members.items()
        if each.visit and now >= each.expires_at + GUEST_REMEMBERED_S * each.is_revoked
    ]


def expire_guests(table: MemberTable, now: float) -> None:
    for key_id in overdue_guests(table, now):
        table.invitations.pop(table.members[key_id].secret_hash, None)
        if table.members[key_id].is_revoked:
            del table.members[key_id]
        else:
            table.members[key_id].is_revoked = True


def _check_request(request: KeepGuests) -> None:
    if len(request.guests) > MAX_GUESTS_OF_A_PARTY or len(request.users) > MAX_USERS_OF_A_GUEST:
        raise UserError(f"the limit is {MAX_GUESTS_OF_A_PARTY} guests, for {MAX_USERS_OF_A_GUEST} users.")
    for name in (request.party, *request.guests):
        check_name(name, HOST_NAME, "a host's")
    for user in request.users:
        check_name(user, _USER, "a user's")
