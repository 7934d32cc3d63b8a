"""A real shadow checks the names and tickets that a fake starter sends."""

import os
import stat
from hashlib import sha256

import pytest

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.transfer import (
    FetchInputs,
    FetchSpool,
    FillSpool,
    GoAhead,
    Piece,
    Pieces,
    RunUnwanted,
    SendOutputs,
    StreamAt,
    StreamOutput,
    TransferDamaged,
    TransferDone,
    TransferFailed,
)
from pybatchd.common.protocol.roles import Role
from support.peers import dial_as
from support.runs import PlayedSchedd, ticket_of
from support.waiting import wait_until


def whole(name, data):
    return Piece(name, 0o4644, data, checksum=sha256(data).digest())


class PlayedStarter:
    def __init__(self, pool, peer):
        self.peer, self._pool, self._jobs = peer, pool, {}
        PlayedSchedd(pool.home, self._jobs)

    def new_run(self, **attributes):
        run = f"run-{len(self._jobs)}"
        self._jobs[run] = ClassAd({"ClusterId": 1, "ProcId": 0, "Iwd": str(self._pool.work), **attributes})
        return run

    def deliver(self, run, name, is_checkpoint=False):
        return self.send(SendOutputs(run, ticket_of(run), is_checkpoint), whole(name, b"sent"))

    def send(self, request, *pieces, is_last=True):
        self.peer.send(request, Pieces(list(pieces), is_last))
        return self.peer.receive()


@pytest.fixture
def starter(pool):
    pool.configure("MAX_CONCURRENT_DOWNLOADS = 1")
    pool.start_alone("shadow")
    with dial_as(Role.STARTER, pool.home, Role.SHADOW) as peer:
        yield PlayedStarter(pool, peer)


def test_no_name_leads_outside_the_jobs_own_outputs(starter, pool):
    outside = pool.folder / "outside"
    outside.mkdir()
    (outside / "file").write_bytes(b"untouched")
    (pool.work / "results").mkdir()
    (pool.work / "results/away").symlink_to(outside)
    (pool.work / "link").symlink_to(outside / "file")
    listing, open_ended = starter.new_run(TransferOutput="results"), starter.new_run()

    for name in ("../outside/file", str(outside / "file"), "results/../../outside/file", "", ".", "a\0b"):
        for run, is_checkpoint in ((listing, False), (open_ended, False), (listing, True)):
            assert isinstance(starter.deliver(run, name, is_checkpoint), TransferFailed), name
    for run, name in ((listing, "results/away/file"), (listing, "unlisted"), (open_ended, "results/x")):
        assert isinstance(starter.deliver(run, name), TransferFailed), name
    assert starter.deliver("stale", "file") == RunUnwanted()

    # A name that the job chose replaces a link, and does not follow it.
    assert starter.deliver(open_ended, "link") == TransferDone()
    assert (pool.read("link"), stat.S_IMODE((pool.work / "link").lstat().st_mode)) == ("sent", 0o644)
    assert (os.listdir(outside), (outside / "file").read_bytes()) == (["file"], b"untouched")
    assert sorted(os.listdir(pool.work)) == ["link", "results"] and not os.listdir(pool.home.spool_folder)


def test_a_link_or_pipe_that_the_user_named_is_written_through(starter, pool):
    target = pool.write("elsewhere/target", "old")
    (pool.work / "out").symlink_to(target)
    os.mkfifo(pool.work / "pipe")
    run = starter.new_run(Out="out", Err="pipe")

    assert starter.deliver(run, "_condor_stdout") == TransferDone()
    assert (pool.work / "out").is_symlink() and pool.read("elsewhere/target") == "sent"

    assert isinstance(starter.deliver(run, "_condor_stderr"), TransferFailed)
    with open(os.open(pool.work / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        assert starter.deliver(run, "_condor_stderr") == TransferDone()
        assert reader.read() == b"sent" and (pool.work / "pipe").is_fifo()


def test_a_file_of_the_jobs_does_not_replace_its_user_log(starter, pool):
    log = pool.write("job.log", "events")
    failed = starter.deliver(starter.new_run(UserLog=str(log)), "job.log")
    assert f"kept as {log}.conflict1" in failed.reason and (pool.work / "job.log.conflict1").exists()
    assert pool.read("job.log") == "events"


def test_a_repeated_part_of_a_stream_is_not_doubled(starter, pool):
    run = starter.new_run(Out="out")
    for offset, data in ((0, b"one "), (4, b"two "), (4, b"two three")):
        starter.peer.send(
            StreamOutput(run, ticket_of(run), "_condor_stdout", offset, data, sha256(data).digest())
        )
        assert starter.peer.receive() == StreamAt(offset + len(data))
    assert pool.read("out") == "one two three"


def test_each_request_needs_its_own_runs_ticket(starter, pool):
    mine, other = starter.new_run(), starter.new_run(Out="out", TransferExecutable=False)
    assert starter.deliver(other, "file") == TransferDone()
    ticket = ticket_of(mine)
    assert starter.send(SendOutputs(other, ticket), whole("forged", b"")) == RunUnwanted()
    stream = StreamOutput(other, ticket, "_condor_stdout", 0, b"", sha256().digest())
    starter.peer.send(FetchInputs(other, ticket), stream)
    assert [starter.peer.receive(), starter.peer.receive()] == [RunUnwanted()] * 2
    assert os.listdir(pool.work) == ["file"]


def test_a_running_jobs_ticket_does_not_open_its_spool_to_a_command(starter, pool):
    run = starter.new_run(IsSpooled=True, JobStatus=2)
    with dial_as(Role.CLIENT, pool.home, Role.SHADOW) as command:
        fill = FillSpool(run, ticket_of(run)), Pieces([whole("in", b"")], is_last=True)
        command.send(*fill, FetchSpool(run, ticket_of(run)))
        assert [type(command.receive()), type(command.receive())] == [TransferFailed] * 2
    assert not os.listdir(pool.home.spool_folder)


def test_a_host_cannot_replace_the_program_pass_the_limit_or_leave_a_damaged_file(starter, pool):
    pool.write("job.sh", "mine")
    run = starter.new_run(Cmd=str(pool.work / "job.sh"), MaxTransferOutputMB=1)
    request = SendOutputs(run, ticket_of(run))
    assert isinstance(starter.deliver(run, "job.sh"), TransferFailed)
    assert starter.send(request, whole("vast", bytes(2**20 + 1))).hold_code == 33
    damaged = Piece("damaged", 0o644, b"sxnt", checksum=sha256(b"sent").digest())
    assert starter.send(request, whole("fine", b""), damaged) == TransferDamaged("damaged")
    assert (os.listdir(pool.work), pool.read("job.sh")) == (["job.sh"], "mine")


def test_no_link_in_a_spool_is_followed(starter, pool):
    secret = pool.write("outside/secret", "untouched")
    spool = pool.home.spool_folder / "1.0"
    (spool / "input").mkdir(parents=True)
    (spool / "input/link").symlink_to(secret)
    (spool / "output").symlink_to(secret.parent)
    run = starter.new_run(IsSpooled=True, Out="out")

    starter.peer.send(FetchInputs(run, ticket_of(run)))
    assert starter.peer.receive().pieces == []
    assert isinstance(starter.deliver(run, "secret"), TransferFailed)
    starter.peer.send(StreamOutput(run, ticket_of(run), "_condor_stdout", 0, b"", sha256().digest()))
    assert isinstance(starter.peer.receive(), TransferFailed)
    assert (os.listdir(secret.parent), pool.read("outside/secret")) == (["secret"], "untouched")


def test_a_large_transfer_waits_its_turn_a_small_one_does_not_and_a_repeat_ends_the_first_try(starter, pool):
    first, second, small = (starter.new_run() for _ in range(3))
    begun = Pieces([whole("large", b"begun")], is_last=False)
    with (
        dial_as(Role.STARTER, pool.home, Role.SHADOW) as cut_off,
        dial_as(Role.STARTER, pool.home, Role.SHADOW) as queued,
    ):
        cut_off.send(SendOutputs(first, ticket_of(first)), begun)
        cut_off.expect(GoAhead)
        queued.send(SendOutputs(second, ticket_of(second)), begun)
        wait_until(lambda: any(line["event"] == "transfer_queued" for line in pool.log("shadow")), "a queue")
        assert starter.deliver(small, "small") == TransferDone()

        assert starter.deliver(first, "again") == TransferDone()
        queued.expect(GoAhead)
        queued.send(Pieces([], is_last=True))
        queued.expect(TransferDone)
    assert sorted(os.listdir(pool.work)) == ["again", "large", "small"]
