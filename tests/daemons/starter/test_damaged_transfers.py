"""A real starter retries a transfer that arrives damaged, and then holds the job. The shadow is a fake."""

import errno
from hashlib import sha256

import pytest

from pybatchd.common.protocol.messages.runs import RenewLeases, RunOutcome
from pybatchd.common.protocol.messages.transfer import FetchInputs, Piece, Pieces, TransferDamaged
from pybatchd.common.protocol.roles import Role
from support.peers import PlayedDaemon
from support.runs import ticket_of

CHECKSUM = sha256(b"good").digest()
JOB = {"transfer": True, "Cmd": "/bin/grep", "Arguments": "-q good in", "TransferExecutable": False}


@pytest.fixture
def shadow(pool):
    with PlayedDaemon(Role.SHADOW, pool.home) as shadow:
        yield shadow


def send_input(shadow, run, data, checksum=CHECKSUM):
    with shadow.accept() as starter:
        assert starter.expect(FetchInputs).ticket == ticket_of(run)
        starter.send(Pieces([Piece("in", 0o644, data, checksum=checksum)], is_last=True))


def test_a_damaged_or_unfinished_input_is_fetched_again(starter, shadow):
    run = starter.launch(TransferInput="in", **JOB)
    send_input(shadow, run, b"gxod")
    send_input(shadow, run, b"go", checksum=b"")
    send_input(shadow, run, b"good")
    assert starter.ended(run).exit_code == 0


def test_an_input_that_is_damaged_three_times_holds_the_job(starter, shadow):
    run = starter.launch(TransferInput="in", **JOB)
    for _ in range(3):
        send_input(shadow, run, b"gxod")
    ended = starter.ended(run)
    assert (ended.outcome, ended.hold_code, ended.hold_subcode) == (RunOutcome.FAILED, 13, errno.EBADMSG)
    assert "in did not match its checksum" in ended.reason


def test_an_output_that_is_damaged_three_times_holds_the_job(starter, shadow):
    run = starter.launch(**{**JOB, "Cmd": "/bin/sh", "Arguments": "-c 'printf good > made'"})
    for _ in range(3):
        with shadow.accept() as peer:
            assert peer.expect(Pieces).pieces[0].checksum == CHECKSUM
            peer.send(TransferDamaged("made"))
    ended = starter.ended(run)
    assert (ended.outcome, ended.hold_code, ended.hold_subcode) == (RunOutcome.FAILED, 12, errno.EBADMSG)


def test_the_lease_is_renewed_while_a_transfer_waits(starter, shadow):
    run = starter.launch(TransferInput="in", lease_s=3.0, **JOB)
    with shadow.accept() as peer:
        peer.expect(FetchInputs)
        assert starter.startd.expect(RenewLeases).bundles == [run]
