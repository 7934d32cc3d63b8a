"""Commands say what happened to real jobs, and a failure never looks like a success."""

import re
import shlex

import pytest

import pybatchd
from pybatchd.common.job.codes import JobStatus
from support.shared_pool import module_pool, running  # noqa: F401
from support.waiting import wait_until

SLEEP = "executable = /bin/sleep\narguments = 600\n"


@pytest.fixture(scope="module", autouse=True)
def policy(module_pool):  # noqa: F811
    module_pool.configure("WANT_SUSPEND = true\nSUSPEND = TARGET.Frozen =?= true\nCONTINUE = false")
    module_pool.run("pyreconfig")


@pytest.fixture
def pool(running):  # noqa: F811
    return running


def row_of(pool, cluster):
    heading, row = pool.run("pyq", cluster).stdout.splitlines()[3:5]
    counts = re.search(r"\d\d:\d\d((?: +[\d_]+)+) ", row)[1].split()
    return {name: int(n) for name, n in zip(heading.split()[3:-1], counts, strict=True) if n != "_"}


def test_failed_and_removed_jobs_are_not_counted_as_done(pool):
    cluster = pool.submit(
        "log = log\nshell = exit $(code)\nqueue code in 0 3\nshell = kill -9 $$\nqueue\n"
        "shell = exit 4\nleave_in_queue = JobStatus == 4\nqueue\nleave_in_queue = false\nhold = true\nqueue 2"
    )
    waited = pool.run("pywait", "-num", 4, "-wait", "1m", "log")
    assert (
        f"3 of 4 jobs did not exit with 0: {cluster}.1 exited with code 3, {cluster}.2 was killed"
        in waited.stderr
    )
    pool.run("pyrm", f"{cluster}.4")

    assert row_of(pool, cluster) == {"DONE": 1, "HOLD": 1, "FAILED": 3, "REMOVED": 1, "TOTAL": 6}
    listing = pool.run("pyq", "-nobatch").stdout
    assert "[failed: exit code 4]" in listing
    assert listing.count("1 held, 0 suspended; 1 of the completed failed") == 2
    rows = sorted(pool.run("pyhistory", cluster).stdout.splitlines()[1:])
    assert [row.partition("  [")[2] for row in rows] == ["", "failed: exit code 3]", "failed: signal 9]", ""]
    assert "no effect" in pool.run("pyprio", "+1", f"{cluster}.3", f"{cluster}.5", status=1).stderr
    pool.run("pyrm", cluster)
    assert "6 of 6 done, 3 failed, 2 removed: failed" in pool.run("pywatch_q", status=2).stdout


def test_a_job_that_its_machine_suspended_is_reported_and_counted_as_suspended(pool):
    cluster = pool.submit(f"{SLEEP}queue\n+Frozen = true\nqueue")
    pool.wait_for_status(f"{cluster}.0", JobStatus.RUNNING)
    pool.wait_for_status(f"{cluster}.1", JobStatus.SUSPENDED)
    assert row_of(pool, cluster) == {"RUN": 1, "SUSP": 1, "TOTAL": 2}
    assert pool.run("pyq", "-run", "-af", "ProcId").stdout == "0\n"
    wait_until(
        lambda: pool.run("pystatus", "-schedd").stdout.split()[-4:] == ["1", "0", "0", "1"], "the schedd's ad"
    )

    pool.run("pysuspend", f"{cluster}.0")
    assert pool.job(f"{cluster}.0")["JobStatus"] == JobStatus.SUSPENDED
    result = pool.run("pycontinue", f"{cluster}.0", f"{cluster}.1", status=1)
    assert result.stdout == f"Job {cluster}.0 continued\n"
    assert f"Job {cluster}.1 stays suspended" in result.stderr
    assert "machine's policy" in pool.run("pycontinue", cluster, status=1).stderr
    assert [job["JobStatus"] for job in pool.queue()] == [JobStatus.RUNNING, JobStatus.SUSPENDED]


def test_suspending_a_dag_suspends_its_nodes(pool):
    pool.write("flow.dag", f"JOB A {{\n{SLEEP}}}\n")
    pool.run("pysubmit_dag", "flow.dag")
    wait_until(lambda: [job["JobStatus"] for job in pool.queue()] == [JobStatus.RUNNING] * 2, "the node")
    manager = pool.queue()[0]["ClusterId"]

    pool.run("pysuspend", manager)
    assert [job["JobStatus"] for job in pool.queue()] == [JobStatus.SUSPENDED] * 2
    assert "[its manager is suspended]" in pool.run("pyq").stdout
    pool.run("pycontinue", manager)
    assert [job["JobStatus"] for job in pool.queue()] == [JobStatus.RUNNING] * 2


def test_vacating_says_which_jobs_left_and_fails_if_none_did(pool):
    assert "No job runs on this machine" in pool.run("pyvacate", status=1).stderr
    cluster = pool.submit(f"{SLEEP}queue\nhold = true\nqueue")
    owner = pool.wait_for_status(f"{cluster}.0", JobStatus.RUNNING)["Owner"]
    pool.run("pymaster", "aliases", "bin")

    said = pool.run(pool.work / "bin" / "condor_vacate_job", "-fast", owner).stdout

    assert said == f'Of the jobs of user "{owner}": 1 fast-vacated; 1 not running to be vacated\n'
    assert pool.job(f"{cluster}.0")["NumVacates"] == 1
    slot = pool.wait_for_status(f"{cluster}.0", JobStatus.RUNNING)["RemoteHost"]
    result = pool.run("pyvacate", "nowhere", slot, status=1)
    assert '"nowhere"' in result.stderr
    assert result.stdout == f"Job {cluster}.0 on {slot} is being evicted\n"


def test_a_value_that_would_be_undefined_is_refused_and_changes_nothing(pool):
    gone = pool.submit(f"{SLEEP}hold = true\n+Stage = 1\nqueue")
    pool.run("pyrm", gone)
    cluster = pool.submit(f"{SLEEP}hold = true\nqueue")
    for line, named in [
        ("pyrm -constraint 'Owner =!= ann'", 'Owner == "ann"'),
        ("pyrm -constraint 12", "true of every job"),
        ("pyq -constraint 'JobStatus == \"Held\"'", "5 held"),
        ("pyq -constraint 'JobStats == 5'", "Did you mean JobStatus?"),
        ("pyhistory -since lately", "yesterday"),
        (f"pyhistory -since {cluster + 9}", "not in history"),
        ("pystatus -sort Memroy", "Did you mean Memory?"),
        ("pystatus -constraint 'State == Unclaimed'", 'State == "Unclaimed"'),
    ]:
        assert named in pool.run(*shlex.split(line), status=1).stderr, line
    assert pool.job(f"{cluster}.0")["JobStatus"] == JobStatus.HELD
    # A script may wait for the last job with a custom attribute to leave.
    assert pool.run("pyq", "-constraint", "Stage == 1", "-af", "ProcId").stderr == ""
    assert "taken for an owner" in pool.run("pyq", "running").stderr
    assert "Did you mean Owner?" in pool.run("pyq", "-format", "%s", "Ownr").stderr
    assert pool.run("pyhistory", gone, "-since", "yesterday", "-af", "Stage").stdout == "1\n"
    assert pool.run("pyhistory", "-since", "2999-01-01", "-af", "ProcId").stdout == ""
    with pybatchd.Pool(pool.home.path) as client, pytest.raises(pybatchd.Error, match="reads ann"):
        client.act("remove", constraint="Owner =!= ann")
