"""The pool's side: borrowed hosts come on short terms, get only some users' jobs, and are forgotten."""

import os

import pytest

from pybatchd.common.classad import ClassAd, Expr, holds
from pybatchd.common.platform.account import account_name
from pybatchd.common.pool.home import Address
from pybatchd.common.pool.security import tokens
from pybatchd.common.pool.security.guests import confine
from pybatchd.common.pool.security.membership import read_membership
from pybatchd.common.protocol.messages.claims import ClaimGranted, ReleaseClaim
from pybatchd.common.protocol.messages.members import KeepGuests
from pybatchd.common.protocol.messages.runs import BundlesHere, StartBundle
from pybatchd.common.protocol.roles import Role
from pybatchd.common.protocol.schema import Message
from pybatchd.hosts.joining import join_pool
from pybatchd.rpc.connect import connect
from support.hosts import WITHOUT_STARTD, Lab, dial_tls, lines
from support.reasons import explain
from support.waiting import wait_until


@pytest.mark.parametrize("own", [True, Expr("START"), Expr("true) || (true")])
def test_nothing_in_a_guests_slot_opens_it_to_other_users(own):
    slot = ClassAd({"Requirements": own, "Start": True, "User": "ann@lab"})
    confine(slot, ["ann@lab"])
    assert not holds(slot["Requirements"], slot, ClassAd({"User": "bob@lab"}))


def guest(lab, name, user, stay_s=600):
    secret, host = os.urandom(tokens.SECRET_BYTES), lab.host(name)
    with connect(lab.central.home, "registrar") as registrar:
        guests = {name: tokens.hash_of(secret)}
        kept = registrar.ask(KeepGuests(name, guests, [user], stay_s))
    pin, addresses = tokens.pin_of(read_membership(lab.central.home).authority), kept.addresses
    token = tokens.JoinToken("execute", pin, secret, list(map(Address.parse, addresses)))
    assert join_pool(host.home, token, "a-name-of-its-choice").name == name
    return host


def test_the_central_host_by_itself_cuts_off_a_guest_whose_term_is_over(tmp_path):
    with Lab(tmp_path) as lab:
        lab.start("DAEMON_LIST = MASTER COLLECTOR\nCERTIFICATE_LIFETIME = 20").invite()
        guest(lab, "brief", "ann@lab", stay_s=0.5)
        wait_until(lambda: "brief" not in lab.members(), "the guest to be cut off")


def test_the_pool_holds_a_guest_that_would_take_any_job_to_its_users(tmp_path):
    def answer_to_a_claim(host):
        name = read_membership(host.home).name
        slot = ClassAd(
            {"Name": f"slot1@{name}", "Requirements": True, "Cpus": 1, "Memory": 9999, "Disk": 10**9}
        )
        schedd, _ = dial_tls(lab.tls_address("schedd"), host.home, Role.STARTD, Role.SCHEDD, name=name)
        with schedd:
            schedd.send(BundlesHere([]), ClaimGranted("claim", "match", own, "1", slot))
            return type(
                schedd.expect(Message, lambda message: isinstance(message, StartBundle | ReleaseClaim))
            )

    with Lab(tmp_path) as lab:
        lab.start(f"{WITHOUT_STARTD}\nUID_DOMAIN = lab").invite()
        own = f"{account_name()}@lab"
        cluster = lab.central.submit("executable = /bin/true\n+Requirements = true\nqueue")
        others = guest(lab, "others", "somebody.else@lab")
        assert answer_to_a_claim(others) is ReleaseClaim
        others.run("pymaster", "start")
        wait_until(lambda: lines(lab.central, "pystatus", "-af", "Start") == ["true"], "the guest's slot")
        wait_until(
            lambda: explain(lab.central.home, [f"{cluster}.0"])[f"{cluster}.0"].cause == "refused",
            "a verdict",
        )
        assert answer_to_a_claim(guest(lab, "ours", own)) is StartBundle
        lab.central.run("pyrm", cluster)
        lab.central.run("pymaster", "revoke", "ours")
