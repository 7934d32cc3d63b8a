"""Commands that change jobs. Messages for whole successes are those of HTCondor 23.9.6."""

import shlex

import pytest

from pybatchd.commands import pyhold
from pybatchd.common.classad import Expr
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.protocol.messages.queue import ActOnJobs
from pybatchd.jobs.schedd_client import ScheddClient
from support.waiting import wait_until

JOB = "executable = /bin/sleep\narguments = 600\n"


@pytest.fixture
def queue(pool):
    """Clusters 1 and 2, each of two jobs that stay idle."""
    pool.start_alone("schedd")
    for _ in range(2):
        pool.submit(JOB + "queue 2")
    return pool


def play(pool, *steps):
    for line, status, *said in steps:
        result = pool.run(*shlex.split(line), status=status)
        assert (result.stdout + result.stderr).splitlines() == said, line


def test_pyhold_and_pyrelease_report_what_happened_to_each_job(queue):
    owner = queue.job("1.0")["Owner"]
    play(
        queue,
        ("pyhold -reason why -subcode 4 1.0", 0, "Job 1.0 held"),
        ("pyhold 1.0", 1, "Job 1.0 already held"),
        ("pyhold 1.0 99.0 1.1", 1, "Job 1.1 held", "Job 1.0 already held", "Job 99.0 not found"),
        ("pyrelease 2.0", 1, "Job 2.0 not held to be released"),
        ("pyhold 2.0 99", 1, "Job 2.0 held", "Couldn't find/hold all jobs in cluster 99"),
        ("pyhold 2", 0, "All jobs in cluster 2 have been held"),
        ("pyhold -all", 1, "Of the jobs: 4 already held"),
    )
    held = queue.job("1.0")
    assert (held["HoldReason"][:3], held["HoldReasonSubCode"]) == ("why", 4)
    assert queue.job("2.0")["HoldReason"] == f"via pyhold (by user {owner})"
    play(
        queue,
        ("pyrelease -const ProcId==1", 0, "All jobs matching constraint (ProcId == 1) have been released"),
        ("pyrelease no_one", 1, 'Couldn\'t find/release all jobs of user "no_one"'),
        (f"pyrelease {owner}", 0, f'Of the jobs of user "{owner}": 2 released; 2 not held to be released'),
    )
    assert {job["JobStatus"] for job in queue.queue()} == {JobStatus.IDLE}


def test_a_forced_removal_succeeds_after_a_plain_one_as_parsl_needs(queue):
    queue.submit(JOB + "leave_in_queue = true\nqueue")
    play(
        queue,
        ("pyrm -forcex 1.0", 1, "Job 1.0 not in `X' state to be forcibly removed"),
        ("pyrm 1.0 3.0", 0, "Job 1.0 marked for removal", "Job 3.0 marked for removal"),
        ("pyrm -forcex 1.0", 0, "Job 1.0 has already left the queue"),
        ("pyrm 1.0", 1, "Job 1.0 has already left the queue"),
        ("pyrm -forcex 3.0", 0, "Job 3.0 removed locally (remote state unknown)"),
        ("pyrm 2", 0, "All jobs in cluster 2 have been marked for removal"),
        ("pyrm -forcex 2", 0, "All jobs in cluster 2 have been removed locally (remote state unknown)"),
        ("pyrm -forcex 99.0", 1, "Job 99.0 not found"),
        ("pyrm -forcex 99", 1, "Couldn't find/remove all jobs in cluster 99"),
    )
    assert [(job["ClusterId"], job["ProcId"]) for job in queue.queue()] == [(1, 1)]


@pytest.mark.parametrize(
    "line", ["pyrm", "pyrm ''", "pyrm -constraint ''", "pyrm -all 1", "pyrm 1 1.x.=", "pyprio +1"]
)
def test_a_command_that_names_no_clear_jobs_is_refused_before_it_reaches_a_pool(pool, line):
    assert "pymaster start" not in pool.run(*shlex.split(line), status=1).stderr


def test_edits_apply_whole_or_not_at_all(queue):
    play(
        queue,
        ("pyqedit 1 2.0 A -1", 0, 'Set attribute "A" for 3 matching jobs.'),
        ("""pyqedit -constraint ProcId==1 B='"x"'""", 0, 'Set attribute "B" for 2 matching jobs.'),
        (f"pyqedit {queue.job('1.0')['Owner']} C A+1", 0, 'Set attribute "C" for 4 matching jobs.'),
    )
    for line, named in [
        ("1 A 5 Owner 3", "Owner"),
        ("1 A 5 B a+", "a+"),
        ("1 A 5 B", "B"),
        ("9 A 5", "no job"),
        ("2.0 9 A 5", "no queued job matches 9"),
    ]:
        assert named in queue.run("pyqedit", *line.split(), status=1).stderr
    assert [queue.job("1.1")[name] for name in "ABC"] == [-1, "x", Expr("A + 1")]


def test_priorities_are_set_raised_and_lowered(queue):
    play(
        queue,
        ("pyprio -p -4 -a", 0, "Set the priority of 4 jobs to -4."),
        ("pyprio -p -4 1.0", 0, "1 job already had that priority."),
        ("pyprio +10 1", 0, "Raised the priority of 2 jobs by 10."),
        (
            "pyprio -1 1.1 2.1 7.0",
            1,
            "Lowered the priority of 2 jobs by 1.",
            "pyprio: no queued job matches 7.0.",
        ),
    )
    for line in ("1", "-p high 1", "+1 99", "-p 1 +1 1"):
        queue.run("pyprio", *line.split(), status=1)
    assert [job["JobPrio"] for job in queue.queue()] == [6, 5, -4, -5]


def test_a_running_job_is_suspended_continued_and_removed(pool):
    pool.start().submit(JOB + "queue")
    host = pool.wait_for_status("1.0", JobStatus.RUNNING)["RemoteHost"]
    assert pool.run("pyq", "-run").stdout.split()[-1] == host
    play(pool, ("pysuspend 1.0", 0, "Job 1.0 suspended"))
    pool.wait_for_status("1.0", JobStatus.SUSPENDED)
    play(pool, ("pycontinue -all", 0, "All jobs have been continued"))
    pool.wait_for_status("1.0", JobStatus.RUNNING)
    pool.run("pyrm", "1.0")
    pool.run("pyrm", "-forcex", "1.0")
    assert pool.wait_for_history("1.0")["JobStatus"] == JobStatus.REMOVED


def test_ranges_and_clusters_share_one_request_and_are_reported_one_by_one(queue, monkeypatch, capsys):
    queue.submit(JOB + "queue 6")
    queue.run("pyhold", "3.0-1")
    asked, ask = [], ScheddClient.ask
    monkeypatch.setattr(ScheddClient, "ask", lambda self, each: asked.append(type(each)) or ask(self, each))
    monkeypatch.setenv("PYBATCHD_HOME", str(queue.home.path))

    assert pyhold.main(["3.2-3", "9", "3.0-1", "1"]) == 1

    assert asked.count(ActOnJobs) == 1
    assert capsys.readouterr() == (
        "All jobs in range 3.2-3 have been held\nAll jobs in cluster 1 have been held\n",
        "Couldn't find/hold all jobs in cluster 9\nOf the jobs in range 3.0-1: 2 already held\n",
    )
    overlapping = ["All jobs in range 3.3-5 have been held", "Of the jobs in cluster 3: 6 already held"]
    play(queue, ("pyhold 3.3-5 3", 0, *overlapping))


def test_running_clusters_that_are_suspended_together_are_each_reported_truly(pool):
    pool.start("NUM_CPUS = 2")
    for more in ("", "", "hold = true\n"):
        pool.submit(JOB + more + "queue")
    wait_until(lambda: [job["JobStatus"] for job in pool.queue()][:2] == [JobStatus.RUNNING] * 2)
    done = [f"All jobs in cluster {cluster} have been suspended" for cluster in (2, 1)]
    play(pool, ("pysuspend 2 3 1", 1, *done, "Of the jobs in cluster 3: 1 not running to be suspended"))
    assert [job["JobStatus"] for job in pool.queue()][:2] == [JobStatus.SUSPENDED] * 2
