"""Guests join with tokens that work once, stay for their lease, and are then forgotten."""

import pytest

from pybatchd.common.base.errors import UserError
from pybatchd.common.protocol.messages.members import KeepGuests
from pybatchd.common.protocol.roles import HostRole
from pybatchd.daemons.collector.guests import GUEST_REMEMBERED_S, GUEST_TOKEN_S, expire_guests, keep_guests
from pybatchd.daemons.collector.members import GUEST_CERTIFICATE_S, Member, MemberTable


def keep(table, now, party="ann/p", **guests):
    keep_guests(table, KeepGuests("p", guests, ["ann@lab"], 7200.0), party, now)


def admit(table, secret_hash, now):
    table.check_token(secret_hash, now)
    lease = table.redeem(secret_hash).visit
    member = Member(lease.name, HostRole.EXECUTE, "", "", "", secret_hash, visit=lease, joined_at=now)
    member.expires_at = now + member.next_term_s(90 * 86400, now)
    table.admit(f"key of {lease.name}", member, "", ())
    return member


def test_a_token_lasts_only_while_its_guest_is_awaited_and_works_once():
    table = MemberTable()
    keep(table, 0, a="x", b="y")
    with pytest.raises(UserError, match="expired"):
        table.check_token("x", GUEST_TOKEN_S)
    keep(table, 86400, a="x")
    with pytest.raises(UserError, match="withdrawn"):
        table.check_token("y", 86400)
    admit(table, "x", 86401)
    keep(table, 86402, a="x")
    with pytest.raises(UserError):
        table.check_token("x", 86402)


def test_a_guest_that_left_is_revoked_until_its_certificate_ends_and_then_forgotten():
    table = MemberTable()
    keep(table, 0, a="x")
    admit(table, "x", 0)
    keep(table, 1, party="bob/p")
    assert table.revoked_hosts() == []
    keep(table, 1)
    expire_guests(table, GUEST_CERTIFICATE_S + GUEST_REMEMBERED_S - 1)
    assert table.revoked_hosts() == ["a"]
    expire_guests(table, GUEST_CERTIFICATE_S + GUEST_REMEMBERED_S)
    assert table == MemberTable()


def test_a_guest_whose_sponsor_has_gone_cannot_stay_past_its_lease():
    table = MemberTable()
    keep(table, 0, a="x")
    member = admit(table, "x", 0)
    assert member.is_renewable
    member.expires_at = 5000 + member.next_term_s(90 * 86400, 5000)
    assert member.expires_at == 7200 and not member.is_renewable
    expire_guests(table, 7200)
    assert table.revoked_hosts() == ["a"]
