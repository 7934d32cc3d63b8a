"""Parallel jobs on the real daemons of a pool with four cores."""

import re

import psutil
import pytest

from pybatchd.common.job.codes import HoldCode, JobStatus
from pybatchd.userlog.records import RecordSplitter
from support.events import wait_for_event
from support.shared_pool import module_pool, running  # noqa: F401
from support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("running")

PARALLEL = "universe = parallel\nexecutable = node.sh\nlog = log\n"
WAIT_FOR_ALL = '+ParallelShutdownPolicy = "WAIT_FOR_ALL"\n'
# Each node notes its process in the user's folder, and then stays until the file `go` appears.
STAYS = "#!/bin/sh\necho $$ >> pids\nuntil [ -e go ]; do sleep 0.05; done\n"


@pytest.fixture
def pool(running):  # noqa: F811
    return running


def processes(pool, count, after=0):
    wait_until(lambda: len(pool.read("pids").split()) == after + count, f"{count} nodes")
    return [psutil.Process(int(pid)) for pid in pool.read("pids").split()[after:]]


def test_each_node_gets_its_number_its_own_files_and_the_same_free_port(pool):
    pool.write(
        "node.sh",
        """
        #!/bin/sh
        echo $1 $_CONDOR_PROCNO $_CONDOR_NPROCS $RANK $WORLD_SIZE $OMP_NUM_THREADS $(cat in.*)
        echo $MASTER_ADDR $MASTER_PORT > master.$RANK
        [ $RANK != 0 ] || echo trained > model
        """,
    )
    for node in range(3):
        pool.write(f"in.{node}", f"input{node}")
    job = pool.submit(
        f"""{PARALLEL}{WAIT_FOR_ALL}
        should_transfer_files = YES
        transfer_input_files = in.$(Node)
        transfer_output_files = model, master.$(Node)
        output = out.$(Node)
        arguments = head
        machine_count = 1
        request_cpus = 2
        queue
        arguments = worker$(Node)
        machine_count = 2
        request_cpus = 1
        queue
        """
    )
    pool.run("pywait", "log")
    assert [pool.read(f"out.{node}") for node in range(3)] == [
        "head 0 3 0 3 2 input0\n",
        "worker1 1 3 1 3 1 input1\n",
        "worker2 2 3 2 3 1 input2\n",
    ]
    (master,) = {pool.read(f"master.{node}") for node in range(3)}
    assert re.fullmatch(r"127\.0\.0\.1 \d{4,5}\n", master) and pool.read("model") == "trained\n"
    records = RecordSplitter().feed(pool.read("log").encode(), 0)
    for number in (14, 15):
        nodes = sorted(
            (each.subproc, each.event().details["Node"]) for each in records if each.number == number
        )
        assert nodes == [(0, 0), (1, 1), (2, 2)]
    assert [each.number for each in records if each.number in (0, 1, 5)] == [0, 1, 5]
    ad = pool.wait_for_history(job)
    assert (ad["ExitCode"], ad["NumJobStarts"], ad["MaxHosts"]) == (0, 1, 3)


def test_the_job_ends_with_node_0_and_the_outputs_of_the_others_still_return(pool):
    pool.write(
        "node.sh",
        """
        #!/bin/sh
        trap '' TERM
        echo $RANK | tee made.$RANK
        [ $RANK = 0 ] || sleep 600
        """,
    )
    job = pool.submit(
        f"{PARALLEL}should_transfer_files = YES\noutput = out\njob_max_vacate_time = 0\n"
        "machine_count = 2\nqueue"
    )
    assert pool.wait_for_history(job)["ExitCode"] == 0
    assert [pool.read(name) for name in ("out", "out.1", "made.1")] == ["0\n", "1\n", "1\n"]


@pytest.mark.parametrize("flags", [[], ["-spool"]], ids=["plain", "spooled"])
def test_of_unlike_outputs_with_one_name_the_lowest_nodes_keeps_it_and_none_is_lost(pool, flags):
    pool.write(
        "node.sh",
        """
        #!/bin/sh
        sleep 0.$((4 - 2 * RANK))
        echo $RANK > model
        echo same > settings
        """,
    )
    pool.write("model", "of an earlier job")
    pool.write("job.sub", f"{PARALLEL}{WAIT_FOR_ALL}should_transfer_files = YES\nmachine_count = 3\nqueue")
    job = pool.run("pysubmit", *flags, "-terse", "job.sub").stdout.partition(".")[0]
    if flags:
        pool.wait_for_status(job, JobStatus.COMPLETED)
        pool.run("pytransfer_data", job)
    else:
        assert pool.wait_for_history(job)["ExitCode"] == 0
        wait_until(lambda: not any(pool.home.path.glob("spool/**/delivered")), "the spool to be deleted")
    assert {path.name: path.read_text() for path in pool.work.glob("[ms][oe][dt]*")} == {
        "model": "0\n",
        "model.node1": "1\n",
        "model.node2": "2\n",
        "settings": "same\n",
    }


def test_the_first_exit_decides_even_if_that_nodes_outputs_arrive_last(pool):
    pool.write(
        "node.sh",
        """
        #!/bin/sh
        [ $RANK = 1 ] || exec timeout 60 sh -c 'until [ -e failed ]; do sleep 0.05; done; sleep 1'
        # The node reports only once this helper has ended.
        sleep 3 &
        touch failed
        exit 5
        """,
    )
    ad = pool.wait_for_history(pool.submit(f"{PARALLEL}machine_count = 2\nqueue"))
    assert (ad["ExitCode"], ad["FailedNode"]) == (5, 1)


def test_a_failing_node_stops_all_and_each_run_takes_one_retry(pool):
    pool.write("node.sh", "#!/bin/sh\n[ $RANK = 2 ] || exec sleep 600\necho broken >&2; exit 7\n")
    job = pool.submit(
        f"{PARALLEL}{WAIT_FOR_ALL}error = err.$(Node)\nmax_retries = 1\nmachine_count = 3\nqueue"
    )
    ad = pool.wait_for_history(job)
    assert (ad["ExitCode"], ad["FailedNode"], ad["NumJobCompletions"], ad["NumJobStarts"]) == (7, 2, 2, 2)
    assert ad["StderrTail"].strip() == "broken"


def test_no_program_starts_if_one_node_cannot_get_its_input(pool):
    pool.write("node.sh", f"#!/bin/sh\ntouch {pool.work}/started\n")
    for node in range(3):
        pool.write(f"in.{node}", "data")
    job = pool.submit(
        f"{PARALLEL}should_transfer_files = YES\ntransfer_input_files = in.$(Node)\nhold = true\n"
        "machine_count = 3\nqueue"
    )
    (pool.work / "in.1").unlink()
    pool.run("pyrelease", job)
    ad = wait_until(lambda: (ad := pool.job(job)).get("HoldReasonCode") and ad, "the hold")
    assert ad["HoldReasonCode"] == HoldCode.TRANSFER_INPUT_ERROR
    assert ad["HoldReason"].startswith("Node 1 on slot") and not (pool.work / "started").exists()


def test_suspend_hold_eviction_and_removal_act_on_all_nodes(pool):
    pool.write("node.sh", STAYS)
    job = pool.submit(f"{PARALLEL}machine_count = 3\nqueue")
    first = processes(pool, 3)
    pool.run("pysuspend", job)
    pool.wait_for_status(job, JobStatus.SUSPENDED)
    assert pool.run("pystatus", "-af", "Activity").stdout.split().count("Suspended") == 3
    pool.run("pycontinue", job)
    pool.wait_for_status(job, JobStatus.RUNNING)
    pool.run("pyhold", job)
    wait_for_event(pool, "log", f"{job}.0", 12)
    assert not any(each.is_running() for each in first)
    pool.run("pyrelease", job)
    second = processes(pool, 3, after=3)
    pool.run("pyvacate", "-fast", "-name", pool.job(job)["AllRemoteHosts"].split(",")[2])
    third = processes(pool, 3, after=6)
    assert not any(each.is_running() for each in second)
    assert pool.job(job)["VacateReason"].startswith("Node 2 on slot")
    pool.run("pyrm", job)
    events = wait_for_event(pool, "log", f"{job}.0", 9)
    assert [each for each in events if each != 14] == [0, 1, 10, 11, 4, 12, 13, 1, 4, 1, 4, 9]
    assert not any(each.is_running() for each in third)


def test_the_nodes_outlive_the_deaths_of_the_schedd_and_the_startd(pool):
    pool.write("node.sh", STAYS)
    job = pool.submit(f"{PARALLEL}{WAIT_FOR_ALL}machine_count = 4\nqueue")
    wait_for_event(pool, "log", f"{job}.0", 1)
    for daemon in ("schedd", "startd", "negotiator"):
        pool.kill(daemon)
    pool.write("go", "")
    events = wait_for_event(pool, "log", f"{job}.0", 5)
    assert sorted(each for each in events if each < 20) == [0, 1, 5, *[14] * 4, *[15] * 4]
    assert len(pool.read("pids").split()) == 4


def test_why_says_how_many_slots_a_job_has_and_a_job_too_large_is_warned_of(pool):
    pool.write("node.sh", STAYS)
    pool.submit("executable = node.sh\nqueue")
    processes(pool, 1)
    job = pool.submit(f"{PARALLEL}machine_count = 4\nqueue")
    wait_until(lambda: "3 of 4 slots" in pool.run("pyq", "-why", f"{job}.0").stdout, "the reason")
    pool.write("large.sub", f"{PARALLEL}machine_count = 5\nqueue")
    assert "has room for only 4" in pool.run("pysubmit", "large.sub").stderr
    assert len(pool.read("pids").split()) == 1
    pool.write("go", "")
    assert pool.wait_for_history(job)["ExitCode"] == 0


def test_a_spooled_job_has_each_nodes_inputs_sent_and_outputs_fetched(pool):
    pool.write("node.sh", "#!/bin/sh\ncat data | tee result\n")
    for node in range(2):
        pool.write(f"dir{node}/data", f"data{node}")
    pool.write(
        "job.sub",
        f"universe = parallel\nexecutable = node.sh\n{WAIT_FOR_ALL}initialdir = dir$(Node)\n"
        "transfer_input_files = data\noutput = out\nmachine_count = 2\nqueue",
    )
    job = pool.run("pysubmit", "-spool", "-terse", "job.sub").stdout.partition(".")[0]
    pool.wait_for_status(job, JobStatus.COMPLETED)
    assert pool.run("pytransfer_data", job).stderr == ""
    assert [pool.read(f"dir{n}/{name}") for n in range(2) for name in ("out", "result")] == [
        *["data0"] * 2,
        *["data1"] * 2,
    ]
