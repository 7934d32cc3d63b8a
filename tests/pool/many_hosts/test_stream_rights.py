"""Who may open a stream to a job on another host."""

import json

import pytest

from pybatchd.common.protocol.messages.streams import Attached, MoreWanted, RunCommand, StreamUse
from pybatchd.jobs.streams import open_stream
from pybatchd.rpc.connect import ConnectionLostError, RefusedError, Target
from support.hosts import Lab

SLEEPER = "executable = /bin/sleep\narguments = 600\ntransfer_executable = false\n"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        lab.start()
        lab.worker = lab.join("worker")
        lab.job = f"{lab.central.submit(SLEEPER + 'queue')}.0"
        lab.central.run("pyssh_to_job", "-auto-retry", lab.job, "true")
        yield lab


def test_a_remote_user_enters_her_own_job_and_no_other(lab):
    ann = lab.join("ann", "--user", "ann")
    assert "permission denied" in ann.run("pyssh_to_job", lab.job, "true", status=255).stderr
    text = "line\n" * 2_000_000
    assert (
        ann.run("pyssh_to_job", "-auto-retry", ann.submit(SLEEPER + "queue"), "cat", stdin=text).stdout
        == text
    )
    assert [each["caller"] for each in lab.central.log("schedd") if each["event"] == "stream_denied"] == [
        "ann"
    ]


def test_a_command_on_an_execute_host_enters_no_job(lab):
    assert "may not send OpenStream" in lab.worker.run("pyssh_to_job", lab.job, "true", status=255).stderr


def test_a_stream_for_output_runs_no_command(lab):
    with open_stream(Target(lab.central.home), lab.job, StreamUse.OUTPUT).connection as starter:
        starter.send(RunCommand("true"))
        with pytest.raises(RefusedError, match="expected ReadJobFile"):
            starter.receive()


def test_a_launchers_ticket_opens_only_the_nodes_of_its_own_job(lab):
    cluster = lab.central.submit(
        SLEEPER + "universe = parallel\nmachine_count = 2\nparallel_start = first\nqueue"
    )
    read = 'cat "$(dirname "$HYDRA_HOST_FILE")/job.json"'
    told = json.loads(lab.central.run("pyssh_to_job", "-auto-retry", cluster, read).stdout)

    def open_as_launcher(job, use=StreamUse.LAUNCH, ticket=told["ticket"]):
        open_stream(Target(lab.worker.home), job, use, run=told["run"], ticket=ticket).connection.close()

    open_as_launcher(f"{cluster}.0.1")
    for job, use in [(lab.job, StreamUse.LAUNCH), (f"{cluster}.0.1", StreamUse.SHELL)]:
        with pytest.raises(RefusedError, match="only start commands on its own nodes"):
            open_as_launcher(job, use)
    with pytest.raises(RefusedError, match="the ticket is for a run that has ended"):
        open_as_launcher(f"{cluster}.0.1", ticket="0" * 64)


def test_revoking_a_host_cuts_the_shells_in_its_jobs(tmp_path):
    with Lab(tmp_path) as lab:
        lab.start()
        lab.join("worker")
        job = f"{lab.central.submit(SLEEPER + 'queue')}.0"
        with open_stream(Target(lab.central.home), job, StreamUse.SHELL, wait_s=30).connection as starter:
            starter.send(RunCommand("sleep 600"))
            starter.expect(Attached)
            starter.expect(MoreWanted)

            lab.central.run("pymaster", "revoke", "worker")

            with pytest.raises(ConnectionLostError):
                starter.receive()
