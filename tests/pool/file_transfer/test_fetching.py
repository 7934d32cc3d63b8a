"""pytransfer_data writes only a job's own outputs, whatever a fake server sends it."""

import os
from hashlib import sha256

import pytest

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.transfer import FetchSpool, Piece, Pieces
from pybatchd.common.transfer.errors import HoldError
from pybatchd.common.transfer.verification import DamagedError
from pybatchd.jobs.spool.fetch_outputs import OutputFetcher
from pybatchd.jobs.spool.progress import TransferProgress
from pybatchd.jobs.spool.signatures import SIGNATURE_ATTRIBUTE, Signer, output_places
from pybatchd.terminal.progress import Bars

UNSEEN = TransferProgress(Bars(None), "", 1)


class PlayedServer:
    """A fake spool client and shadow in one, which has a single file to send."""

    def __init__(self, name, checksum=None):
        self.connection, self.run, self.ticket = self, "run", "ticket"
        self._piece = Piece(name, 0o644, b"sent", checksum=checksum or sha256(b"sent").digest())

    def transfer_files(self, job_id, user, transfer):
        transfer(self)

    def send(self, message):
        assert isinstance(message, FetchSpool)

    def answer(self, kind):
        return Pieces([self._piece], is_last=True)


@pytest.fixture
def job(pool, monkeypatch):
    monkeypatch.chdir(pool.work)
    job = ClassAd({"ClusterId": 1, "ProcId": 0, "Iwd": str(pool.work), "TransferOutput": "results"})
    job[SIGNATURE_ATTRIBUTE] = Signer(pool.home).sign(output_places(job))
    return job


def test_only_the_jobs_own_whole_outputs_are_written(pool, job):
    outside = pool.folder / "outside"
    outside.mkdir()
    (pool.work / "results").mkdir()
    (pool.work / "results/away").symlink_to(outside)
    signer = Signer(pool.home)
    for name in ("unlisted", "../outside/x", f"{outside}/x", "results/../x", "results/away/x"):
        with pytest.raises(HoldError):
            OutputFetcher(PlayedServer(name), signer, UNSEEN).fetch("1.0", job)
    with pytest.raises(DamagedError):
        OutputFetcher(PlayedServer("results/damaged", b"wrong"), signer, UNSEEN).fetch("1.0", job)
    OutputFetcher(PlayedServer("results/fine"), signer, UNSEEN).fetch("1.0", job)

    assert (os.listdir(pool.work), os.listdir(outside)) == (["results"], [])
    assert sorted(os.listdir(pool.work / "results")) == ["away", "fine"]


def test_a_signature_copied_to_another_job_does_not_open_the_first_ones_outputs(pool, job):
    job["ClusterId"] = 2
    OutputFetcher(PlayedServer("results"), Signer(pool.home), UNSEEN).fetch("2.0", job)
    assert (os.listdir(pool.work), pool.read("2.0/results")) == (["2.0"], "sent")
