"""Jobs that wait for their spooled inputs stay only while their command is connected."""

import pytest

from pybatchd.common.job.codes import JobStatus
from pybatchd.common.protocol.messages.queue import OpenSpool, Selection, SpoolFilled
from pybatchd.daemons.runtime.events import Disconnected
from pybatchd.daemons.schedd.requests.abandoned_spools import GRACE_S
from support.schedd import ModelSchedd


@pytest.fixture
def schedd(tmp_path):
    return ModelSchedd(tmp_path)


def let_pass(schedd, seconds):
    for _ in range(int(seconds)):
        schedd.time += 1
        schedd.step()


def test_a_slow_upload_keeps_its_jobs_and_a_dead_one_loses_them(schedd):
    schedd.submit(2, IsSpooled=True)
    schedd.ask(schedd.alice, OpenSpool("1.0"))
    let_pass(schedd, 5 * GRACE_S)
    schedd.step(Disconnected(schedd.alice))
    let_pass(schedd, GRACE_S / 2)
    assert [job["JobStatus"] for job in schedd.jobs()] == [JobStatus.HELD] * 2

    let_pass(schedd, GRACE_S)
    assert schedd.jobs() == []
    assert "ended before it had sent the inputs" in schedd.jobs(history=True)[0]["RemoveReason"]


def test_after_a_restart_only_the_jobs_without_their_inputs_are_removed(schedd):
    schedd.submit(IsSpooled=True)
    schedd.submit(IsSpooled=True)
    schedd.ask(schedd.alice, SpoolFilled(Selection(["1"])))
    schedd.restart()
    let_pass(schedd, 2 * GRACE_S)
    assert [job["ClusterId"] for job in schedd.jobs()] == [1]
