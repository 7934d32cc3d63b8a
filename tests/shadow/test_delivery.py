"""What a real shadow does with the names that a played starter sends."""

import os
import stat
from hashlib import sha256

import pytest

from pybatchd.common.classad import ClassAd
from pybatchd.common.wire.messages.transfer import (
    Piece,
    Pieces,
    RunUnwanted,
    SendOutputs,
    StreamAt,
    StreamOutput,
    TransferDone,
    TransferFailed,
)
from pybatchd.common.wire.schema import Role
from support.peers import dial_as
from support.runs import PlayedSchedd, ticket_of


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
    assert starter.deliver(starter.new_run(UserLog=str(log)), "job.log") == TransferDone()
    assert pool.read("job.log") == "events"


def test_a_repeated_part_of_a_stream_is_not_doubled(starter, pool):
    run = starter.new_run(Out="out")
    for offset, data in ((0, b"one "), (4, b"two "), (4, b"two three")):
        starter.peer.send(
            StreamOutput(run, ticket_of(run), "_condor_stdout", offset, data, sha256(data).digest())
        )
        assert starter.peer.receive() == StreamAt(offset + len(data))
    assert pool.read("out") == "one two three"
