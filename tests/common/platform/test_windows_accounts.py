"""The decisions about Windows' accounts and rights, which need no Windows."""

import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pybatchd.common.platform.windows.api import names, rights

ALONE, JOINED = names.Domains("desk", ""), names.Domains("desk", "studio")
USERS, ANN = "S-1-5-32-545", "S-1-5-21-1-2-3-1001"
ALLOW, DENY, INHERIT_ONLY = 0, 1, 8


@pytest.mark.parametrize(
    ("domains", "name", "spellings"),
    [
        (ALONE, "ann", ["ann", "ANN", "Desk\\Ann", ".\\ann", "desk+ann"]),
        (JOINED, "ann", ["Ann", "STUDIO\\ann"]),
        (JOINED, "desk+ann", [".\\Ann", "DESK\\ann", "desk+ann"]),
        (JOINED, "other+ann=lee", ["OTHER\\Ann Lee", "other+ann=lee"]),
        (JOINED, "pybatchd-2", ["pybatchd-2", ".\\pybatchd-2"]),
        (JOINED, "studio+pybatchd", ["STUDIO\\pybatchd"]),
        (ALONE, "desk+root", [".\\root"]),
    ],
)
def test_every_spelling_of_a_windows_account_gives_the_same_owner_name(domains, name, spellings):
    for spelling in spellings:
        assert names.name_for(*names.windows_name(spelling, domains).split("\\"), domains) == name


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.sampled_from([ALONE, JOINED]),
    st.sampled_from(["desk", "studio", "other"]),
    st.sampled_from(["root", "pybatchd"]) | st.text("ab -.$é@", min_size=1, max_size=5),
)
def test_two_windows_accounts_never_share_an_owner_name_and_none_is_named_root(domains, domain, name):
    ours = names.name_for(domain, name, domains)
    assert names.windows_name(ours, domains) == f"{domain}\\{name}"
    assert ours != names.SUPERUSER and " " not in ours


def test_system_guest_service_and_pool_accounts_may_not_own_jobs():
    assert names.is_a_persons("ann", ANN)
    others = [
        ("system", rights.SYSTEM),
        ("guest", "S-1-5-21-1-2-3-501"),
        ("render$", ANN),
        ("pybatchd-1", ANN),
    ]
    assert not any(names.is_a_persons(*account) for account in others)


def stored(owner, *entries):
    """A self-relative SECURITY_DESCRIPTOR."""
    sid, aces = rights.sid_bytes(owner), b""
    for kind, flags, mask, who in entries:
        aces += struct.pack("<BBHI", kind, flags, 8 + len(rights.sid_bytes(who)), mask) + rights.sid_bytes(
            who
        )
    listed = struct.pack("<BxHHxx", 2, 8 + len(aces), len(entries)) + aces
    header = struct.pack("<BxHIIII", 1, 0x8004, 20, 0, 0, 20 + len(sid) if entries else 0)
    return rights.parse_descriptor(header + sid + listed)


def test_a_sid_has_the_binary_layout_that_microsoft_documents():
    assert rights.sid_bytes(rights.ADMINISTRATORS).hex() == "01020000000000052000000020020000"
    assert rights.sid_text(rights.sid_bytes(ANN) + b"more") == ANN


@pytest.mark.parametrize(
    ("security", "on_the_way", "itself"),
    [
        pytest.param(stored(rights.SYSTEM, (ALLOW, 0, 0x1200A9, USERS)), False, False, id="readable"),
        pytest.param(stored(rights.SYSTEM, (ALLOW, 2, 0x116, USERS)), False, True, id="ProgramData"),
        pytest.param(stored(rights.SYSTEM, (ALLOW, 0, 0x1301BF, USERS)), True, True, id="modifiable"),
        pytest.param(stored(rights.SYSTEM, (ALLOW, 0, 0x40000, ANN)), True, True, id="rights changeable"),
        pytest.param(stored(rights.SYSTEM, (ALLOW, INHERIT_ONLY, 2**28, ANN)), False, False, id="for heirs"),
        pytest.param(stored(rights.SYSTEM, (DENY, 0, 0x1F01FF, ANN)), False, False, id="denied"),
        pytest.param(stored(ANN, (ALLOW, 0, 0x1F01FF, rights.SYSTEM)), True, True, id="a user's"),
        pytest.param(stored(rights.SYSTEM), True, True, id="no list at all"),
    ],
)
def test_the_system_account_trusts_only_paths_that_other_accounts_cannot_change(security, on_the_way, itself):
    assert security.lets_others_change(is_only_on_the_way=True) == on_the_way
    assert security.lets_others_change(is_only_on_the_way=False) == itself
