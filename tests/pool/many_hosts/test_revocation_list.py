"""When the registrar sends its list of revocations to the members."""

from pybatchd.common.protocol.messages.members import MemberStatus, Revocations
from pybatchd.common.protocol.roles import Role
from support.hosts import Lab, dial_tls


def test_a_join_does_not_send_the_unchanged_revocations_to_every_member_again(tmp_path):
    with Lab(tmp_path) as lab:
        lab.start()
        home = lab.certify("listener")
        lab.certify("first")
        lab.central.run("pymaster", "revoke", "first")
        member, _ = dial_tls(lab.tls_address("collector"), home, Role.STARTD, Role.COLLECTOR, to="registrar")
        with member:
            member.send(Revocations([], []), MemberStatus(2e10, 0, "", ""))
            assert member.expect(Revocations).hosts == ["first"]

            lab.certify("second")
            lab.central.run("pymaster", "revoke", "second")
            assert member.expect(Revocations).hosts == ["first", "second"]
