"""Whoever may submit to a personal pool can act as its owner, who must agree to that."""

import pytest

from pybatchd.common.base.errors import UserError
from pybatchd.common.protocol.messages.members import Invite
from pybatchd.common.protocol.roles import HostRole
from pybatchd.rpc.connect import connect


def test_a_personal_pool_invites_no_submitter_without_its_owners_consent(pool):
    pool.start("NETWORK_INTERFACE = 127.0.0.1\nDAEMON_LIST = MASTER COLLECTOR")
    for options in (("--user", "ann"), ("--role", "submit")):
        assert "Add --may-act-as-me" in pool.run("pymaster", "invite", *options, status=1).stderr
    assert not (pool.home.path / "pool.json").exists()

    assert "pymaster join" in pool.run("pymaster", "invite", "--user", "ann", "--may-act-as-me").stdout
    with connect(pool.home, "registrar") as registrar, pytest.raises(UserError, match="under your account"):
        registrar.ask(Invite(HostRole.USER, secret_hash="0", uses=1, lifetime_s=60.0, account="bob"))
