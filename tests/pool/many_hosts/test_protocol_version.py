"""When two protocol versions meet, both sides learn which one to upgrade."""

import socket

import pytest

from pybatchd.common.pool.security.membership import SecurityPaths, read_membership
from pybatchd.common.pool.security.tls import member_context
from pybatchd.common.protocol.frames import PROTOCOL_VERSION, FrameReader, encode_frame
from pybatchd.common.protocol.messages.session import Hello, Refusal
from pybatchd.common.protocol.roles import Role
from pybatchd.common.protocol.schema import encode
from support.hosts import Lab
from support.peers import PlayedPeer
from support.waiting import wait_until


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("versions")) as lab:
        lab.start()
        lab.worker_home = lab.certify("worker")
        yield lab


def refusal_of_version(connection, version):
    with PlayedPeer(connection, Role.COLLECTOR) as peer:
        connection.sendall(encode_frame("Hello", {"version": version, "a_field_of_that_version": 1}))
        return peer.expect(Refusal)


@pytest.mark.parametrize(("step", "outdated"), [(-1, "worker"), (1, "central")])
def test_a_host_of_another_version_and_the_collectors_log_both_name_the_host_to_upgrade(lab, step, outdated):
    context = member_context(read_membership(lab.worker_home), SecurityPaths(lab.worker_home))
    connection = context.wrap_socket(socket.create_connection(lab.central.home.address("collector-tls")))

    refusal = refusal_of_version(connection, PROTOCOL_VERSION + step)

    assert refusal.remedy == f"Upgrade pybatchd on {outdated}, and run `pymaster restart` there."
    wait_until(lambda: refusal.remedy in lab.central.home.log_file("collector").read_text("utf-8"))


@pytest.mark.parametrize(("step", "remedy"), [(-1, "Upgrade that program"), (1, "Run `pymaster restart`")])
def test_a_local_program_of_another_version_is_told_what_to_do(lab, step, remedy):
    connection = socket.create_connection(lab.central.home.address("schedd"))

    assert refusal_of_version(connection, PROTOCOL_VERSION + step).remedy.startswith(remedy)


def test_a_plain_hello_and_refusal_hold_only_the_fields_that_every_version_knows():
    reader = FrameReader()
    reader.feed(encode(Hello(PROTOCOL_VERSION, Role.CLIENT, "")) + encode(Refusal("problem.", "Remedy.")))

    assert list(reader.next_frame()[1]) == ["version", "role", "proof"]
    assert list(reader.next_frame()[1]) == ["problem", "remedy"]
