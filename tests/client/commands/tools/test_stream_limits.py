"""Streams that are many, that stall, or that break the protocol."""

import contextlib
import socket

import psutil
import pytest

from pybatchd.common.protocol.messages.streams import PART_BYTES, RunCommand, StreamData, StreamUse
from pybatchd.jobs.streams import Pump, open_stream
from pybatchd.rpc.connect import RefusedError, Target
from pybatchd.rpc.connection import Connection, UnreachableError
from support.pool import Pool
from support.waiting import wait_until


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    pool = Pool(tmp_path_factory.mktemp("streams"))
    try:
        pool.start("MAX_CONNECTIONS_PER_ACCOUNT = 4\nMAX_CONNECTIONS_PER_HOST = 8")
        pool.submit("executable = /bin/sleep\narguments = 600\nqueue")
        pool.run("pyssh_to_job", "-auto-retry", "1.0", "true")
        yield pool
    finally:
        assert pool.close() == []


def test_a_client_that_breaks_the_protocol_leaves_nothing_open_in_the_starter(busy):
    starter = psutil.Process(busy.home.pid("starter"))
    before = starter.num_fds()
    for _ in range(3):
        with open_stream(Target(busy.home), "1.0", StreamUse.SHELL).connection as stream:
            stream.send(RunCommand("sleep 600"))
            with pytest.raises((RefusedError, UnreachableError)):
                while True:
                    stream.send(StreamData(bytes(PART_BYTES)))
    wait_until(lambda: starter.num_fds() <= before, "the sessions' pipes to be closed")
    assert busy.run("pyssh_to_job", "1.0", "echo here").stdout == "here\n"


def test_streams_have_a_limit_of_their_own_and_leave_room_for_commands(busy):
    with contextlib.ExitStack() as held, pytest.raises(RefusedError, match=r"streams of .*_PER_HOST is 8"):
        for count in range(9):
            held.enter_context(open_stream(Target(busy.home), "1.0", StreamUse.OUTPUT).connection)
            if count == 5:
                busy.run("pyq")


def test_nothing_is_sent_after_a_send_that_has_timed_out_halfway():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.settimeout(0.05)
        pump = Pump(Connection("schedd", ours), lambda _: b"", lambda _: None)
        pump.send(StreamData(b"x" * 2**23))
        theirs.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            while theirs.recv(2**20):
                pass
        pump.send(StreamData(b"this would become part of the first"))
        with pytest.raises(UnreachableError, match="did not answer in time"):
            pump.run()
        assert theirs.recv(100) == b""
