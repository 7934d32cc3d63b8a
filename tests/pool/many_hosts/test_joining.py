"""Tokens, names and certificates."""

import time

import psutil
import pytest

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import Home
from pybatchd.common.pool.security.membership import SecurityPaths
from pybatchd.common.pool.security.storage import read_term
from pybatchd.common.pool.security.tokens import read_token
from pybatchd.hosts.joining import join_pool
from pybatchd.rpc.connect import connect
from support.hosts import Lab, lines
from support.waiting import wait_until


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("joining")) as lab:
        # The first invitation makes it a central host.
        lab.start("DAEMON_LIST = MASTER COLLECTOR").invite()
        yield lab


def join(folder, token, name="pc"):
    return join_pool(Home(folder), read_token(token), name).name


def test_a_token_works_as_often_as_it_says_and_equal_names_get_numbers(lab, tmp_path):
    token = lab.invite("--uses", "2")
    assert [join(tmp_path / folder, token, "central") for folder in "ab"] == ["central-2", "central-3"]
    with pytest.raises(UserError, match="already been used"):
        join(tmp_path / "c", token)


def test_a_token_that_is_expired_cut_or_for_another_pool_is_refused(lab, tmp_path):
    with pytest.raises(UserError, match="has expired"):
        join(tmp_path, lab.invite("--expires", "0.001"))
    token = lab.invite()
    for damaged in (token[:-3], token.replace("execute", "submit"), "", "é.é"):
        with pytest.raises(UserError, match="not a token"):
            join(tmp_path, damaged)
    with pytest.raises(UserError, match="not the one that made this token"):
        join(tmp_path, read_token(token)._replace(pin=bytes(20)).as_text())
    with pytest.raises(UserError, match="does not know this token"):
        join(tmp_path, read_token(token)._replace(secret=bytes(16)).as_text())
    with pytest.raises(UserError, match="cannot be a host's name"):
        join(tmp_path, token, "$(X)")
    with pytest.raises(UserError, match="is a central host"):
        join(lab.central.home.path, token)
    assert join(tmp_path, token, "patient") == "patient"


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("invite --role central", "not a role"),
        ("invite --role submit --user ann", "--user NAME"),
        ("invite --expires soon", "up to 365d"),
        ("invite --may-act-as-me --user a/b", "cannot be a user's name"),
        ("revoke nobody", "pymaster hosts"),
        ("revoke central", "is the central host"),
    ],
)
def test_a_wrong_command_says_what_is_wrong(lab, words, complaint):
    assert complaint in lab.central.run("pymaster", *words.split(), status=1).stderr


def test_a_revoked_host_needs_a_new_token_while_others_still_use_its_old_one(lab, tmp_path):
    token, stolen = lab.invite("--uses", "5"), tmp_path / "stolen"
    join(stolen, token, "stolen")
    key = SecurityPaths(Home(stolen)).key.read_bytes()
    assert "4 uses left" in lab.central.run("pymaster", "revoke", "stolen").stderr
    for folder, name in ((stolen, "alias"), (tmp_path / "wiped", "stolen")):
        with pytest.raises(UserError, match="stolen was revoked"):
            join(folder, token, name)
    assert join(tmp_path / "honest", token, "honest") == "honest"
    assert lab.central.run("pymaster", "revoke", "--token", "stolen").stderr == ""
    with pytest.raises(UserError, match="withdrawn"):
        join(tmp_path / "late", token, "late")
    assert join(stolen, lab.invite(), "stolen") == "stolen"
    assert SecurityPaths(Home(stolen)).key.read_bytes() != key


def test_revoking_a_remote_user_withdraws_all_tokens_for_that_user(lab, tmp_path):
    first, second = lab.invite("--user", "eve"), lab.invite("--user", "eve")
    join(tmp_path / "one", first)
    lab.central.run("pymaster", "revoke", "eve")
    with pytest.raises(UserError, match="withdrawn"):
        join(tmp_path / "two", second, "laptop")


def test_joining_in_another_role_ends_the_old_certificate(lab, tmp_path):
    join(tmp_path, lab.invite("--role", "submit"), "turncoat")
    assert join(tmp_path, lab.invite(), "turncoat") == "turncoat"
    rows = [row.split()[1:3] for row in lines(lab.central, "pymaster", "hosts") if row.startswith("turncoat")]
    assert rows == [["submit", "revoked"], ["execute", "away"]]


def test_certificates_are_renewed_and_a_host_that_slept_past_its_own_joins_again(lab):
    lab.central.configure("CERTIFICATE_LIFETIME = 9", name="60-short")
    lab.central.run("pyreconfig")
    host = lab.host("sleeper")
    host.run("pymaster", "join", "-", stdin=lab.central.run("pymaster", "invite").stdout)
    user = lab.certify("laptop", "--user", "ann")
    first_expiry = max(read_term(SecurityPaths(home)).expires_at for home in (host.home, user))

    def outlived():
        connect(user, "collector").close()
        return time.time() > first_expiry

    wait_until(outlived)
    assert lines(host, "pystatus", "-af", "Machine") == ["sleeper"]

    host.run("pymaster", "stop")
    lab.central.configure("", name="60-short")
    lab.central.run("pyreconfig")
    wait_until(lambda: time.time() > read_term(SecurityPaths(host.home)).expires_at)
    host.run("pymaster", "start")
    assert "pymaster invite" in host.run("pystatus", status=1).stderr
    # A certificate's term ends on a whole second, and the roster's a little later.
    wait_until(lambda: lab.members()["sleeper"]["state"] == "expired")

    assert "as sleeper," in host.run("pymaster", "join", lab.invite()).stdout
    assert lines(host, "pystatus", "-af", "Machine") == ["sleeper"]


def test_an_interface_that_does_not_exist_is_named(lab):
    lab.central.configure("NETWORK_INTERFACE = nowhere0", name="70-wrong")
    lab.central.run("pyreconfig")
    assert "NETWORK_INTERFACE = nowhere0" in lab.central.run("pymaster", "invite", status=1).stderr
    lab.central.configure("NETWORK_INTERFACE = lo", name="70-wrong")
    lab.central.run("pyreconfig")
    assert read_token(lab.invite()).addresses == [lab.tls_address("collector")]


def test_a_pool_stays_closed_while_its_new_network_settings_cannot_be_put_in_force(pool):
    pool.start("DAEMON_LIST = MASTER COLLECTOR\nNETWORK_INTERFACE = nowhere0")
    pool.configure("NETWORK_INTERFACE = lo", name="70-address")
    pool.kill("master")

    complaint = pool.run("pymaster", "invite", status=1).stderr
    assert "the master is not running" in complaint
    assert "The pool stays closed." in complaint
    assert "has no other hosts" in pool.run("pymaster", "hosts", status=1).stderr


def test_a_closed_pool_loads_no_cryptography_and_opens_where_the_files_now_say(pool):
    pool.start("DAEMON_LIST = MASTER COLLECTOR\nNETWORK_INTERFACE = nowhere0")
    pool.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    imports = pool.run("pystatus").stderr.split()
    del pool.environment["PYTHONPROFILEIMPORTTIME"]
    assert "msgpack" in imports
    assert {"ssl", "cryptography"}.isdisjoint(imports)
    mapped = psutil.Process(pool.home.pid("collector")).memory_maps()
    assert not [each.path for each in mapped if "cryptography" in each.path]

    pool.configure("DAEMON_LIST = MASTER COLLECTOR\nNETWORK_INTERFACE = 127.0.0.1")
    token = read_token(pool.run("pymaster", "invite").stdout.split()[-1])
    assert [address.host for address in token.addresses] == ["127.0.0.1"]
