"""Against Debian's real slurmctld and slurmd, in a network that has only loopback."""

import re

import pytest

from pybatchd.common.platform.account import account_name
from support.hosts import lines
from support.slurm import QUICK_POOL, borrowings, real_slurm, stages, wait_for_borrowing, why_no_real_slurm
from support.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]
ADD = ("pyoverflow", "add", "slurm", "--time-limit", "1m")


@pytest.fixture
def slurm(pool):
    if reason := why_no_real_slurm():
        pytest.skip(reason)
    with real_slurm(pool) as run:
        pool.start(f"{QUICK_POOL}\nOVERFLOW_INTERVAL = 0.5\nOVERFLOW_SLURM_INTERVAL = 1")
        yield run


def test_a_pool_without_slots_finishes_a_dag_through_a_scancel_and_a_time_limit(pool, slurm):
    # A node's first run lasts until it is ended. No node has a retry to spare.
    pool.write(
        "node.sh",
        f"""
        #!/bin/sh
        echo $SLURM_JOB_ID >> {pool.work}/$1.runs
        [ $1 = last ] || [ $(wc -l < {pool.work}/$1.runs) -gt 1 ] || sleep 600
        echo $1 $SOFTWARE > $1.result
        """,
    )
    # A job that cannot resume would wait for a longer worker once the time limit has ended its run.
    resumes = "should_transfer_files = YES\nwhen_to_transfer_output = ON_EXIT_OR_EVICT"
    pool.write("node.sub", f"executable = node.sh\narguments = $(JOB)\n{resumes}\nqueue\n")
    nodes = "".join(f"JOB {name} node.sub\n" for name in ("cancelled", "timed", "last"))
    pool.write("flow.dag", f"{nodes}PARENT cancelled CHILD timed\nPARENT timed CHILD last\n")
    hooks = (
        "--start-hook",
        "export SOFTWARE=loaded",
        "--stop-hook",
        f"echo $SLURM_JOB_ID >> {pool.work}/stops",
    )
    pool.run(*ADD, "--max-workers", 2, "--idle-timeout", "8s", *hooks, "--", "-c", 2, "--mem=700M")
    assert lines(pool, "pystatus", "-af", "Name") == []
    pool.run("pysubmit_dag", "flow.dag")

    first = wait_until(lambda: pool.read("cancelled.runs").strip(), "the first node to run")
    offered = (
        "pystatus",
        "-constraint",
        "PartitionableSlot",
        "-af",
        "TotalCpus",
        "TotalMemory",
        "SlurmJobId",
    )
    assert lines(pool, *offered) == [f"2.0 700 {first}"]
    token = re.search(r"execute\.([\w-]{40,})", slurm("scontrol", "write", "batch_script", first, "-"))[1]
    assert token not in slurm("scontrol", "show", "job", "--details", first)
    assert not [each for each in pool.processes() if token in f"{each.cmdline()} {each.environ()}"]

    slurm("scancel", first)
    wait_until(lambda: pool.read("last.result"), "the last node", timeout_s=240)
    assert [pool.read(f"{name}.result") for name in ("cancelled", "timed", "last")] == [
        "cancelled loaded\n",
        "timed loaded\n",
        "last loaded\n",
    ]
    second, third = pool.read("timed.runs").split()
    assert pool.read("cancelled.runs").split() == [first, second]
    wait_for_borrowing(pool, lambda now: not now["workers"], "the last worker to leave")
    states = dict(
        map(str.split, slurm("squeue", "--noheader", "--states=all", "--format=%i %T").splitlines())
    )
    assert [states[each] for each in (first, second, third)] == ["CANCELLED", "COMPLETED", "COMPLETED"]
    assert {first, second, third} <= set(pool.read("stops").split())
    jobs = [job for job in pool.history() if "DAGNodeName" in job]
    assert [(job["NumJobCompletions"], job["ExitCode"]) for job in jobs] == [(1, 0)] * 3
    assert "EXITING WITH STATUS 0" in pool.read("flow.dag.dagman.out")
    (borrowing,) = borrowings(pool)
    assert (borrowing["error"], borrowing["reason"]) == ("", f"no job of {account_name()}@lab is idle")
    assert list((pool.folder / "TMPDIR").iterdir()) == []


def test_slurm_judges_the_options_a_failure_is_outlived_and_removal_cancels_every_worker(pool, slurm):
    pool.write("own.sh", "#!/bin/sh\n")
    for options, words in {
        ("--partition=nope",): "invalid partition specified: nope",
        ("-c", "99"): "Requested node configuration is not available",
        ("--cors=4",): "unrecognized option '--cors=4'",
        (str(pool.work / "own.sh"),): "name a script to run",
    }.items():
        assert words in pool.run(*ADD, "--", *options, status=1).stderr
    assert "(PartitionTimeLimit): main allows only 2:00:00" in pool.run(*ADD[:-1], "3h", status=1).stderr
    assert slurm("squeue", "--noheader", "--states=all") == "" and borrowings(pool) == []

    # The first worker fails on the only node, which then cannot be avoided.
    hook = ("--start-hook", "test -e mended || { touch mended; echo no mount >&2; false; }")
    pool.run(*ADD[:-1], "1h", "--max-workers", 2, *hook, "--", "-c", 3, "--mem-per-cpu=300M", "--gres=gpu:1")
    cluster = pool.submit("executable = /bin/sleep\narguments = 600\nrequest_cpus = 3\nqueue 5")
    wait_for_borrowing(
        pool, lambda now: stages(now) == ["joined", "queued"], "one worker, and one in the queue"
    )
    offered = ("pystatus", "-constraint", "PartitionableSlot", "-af", "TotalMemory", "TotalGPUs")
    assert lines(pool, *offered) == ["900 1"]
    assert (
        "on node ended as FAILED (NonZeroExitCode) before it joined: no mount" in borrowings(pool)[0]["error"]
    )
    wait_until(lambda: pool.job(f"{cluster}.0").get("NumJobStarts"), "a job to start")

    pool.run("pyoverflow", "remove", "--all")
    states = slurm("squeue", "--noheader", "--states=all", "--sort=i", "--format=%T").split()
    assert states == ["FAILED", "CANCELLED", "CANCELLED"]
    assert [(job["JobStatus"], job["NumJobCompletions"]) for job in pool.queue()] == [(1, 0)] * 5
