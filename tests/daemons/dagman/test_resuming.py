"""A DAG goes on by itself after any death, and from its rescue file after a failure."""

import contextlib

import psutil
import pytest

from pybatchd.common.job.codes import JobStatus
from support.dags import Dags
from support.waiting import wait_until

# It pauses with a job and a script running, after a failed submit and a NOOP, which leave no real job.
PAUSING = """
    JOB A step.sub
    JOB Nothing step.sub NOOP
    JOB Unreadable later.sub
    SCRIPT POST Unreadable step.sh forgiven $RETURN
    JOB B step.sub
    VARS B words="gate=go"
    JOB C step.sub
    SCRIPT PRE C step.sh pre gate=go
    JOB D step.sub
    PARENT A CHILD Nothing Unreadable
    PARENT Nothing Unreadable CHILD B C
    PARENT B C CHILD D
    JOBSTATE_LOG states.txt
"""
EACH_ONCE = ["A", "B", "C", "D", "forgiven", "pre"]
FAILING = """
    JOB A step.sub
    JOB B mend.sub
    JOB C step.sub
    PARENT A CHILD B
    PARENT B CHILD C
"""


def start_and_pause(dags):
    cluster = dags.start(PAUSING)
    dags.wait_for("B", "pre")
    return cluster


def finish(dags, cluster):
    dags.open_gate()
    manager = dags.pool.wait_for_history(cluster)
    assert (manager["ExitCode"], manager["DAG_NodesDone"]) == (0, 6)
    assert [ad["DAGNodeName"] for ad in dags.jobs_of(cluster)] == list("ABCD")


@pytest.mark.parametrize("victims", [["manager"], ["schedd"], ["schedd", "manager"]], ids="+".join)
def test_after_a_kill_nothing_runs_twice_although_the_files_have_changed(dags, victims):
    pool, cluster = dags.pool, start_and_pause(dags)
    assert "dagman" in pool.run("pymaster", "status").stdout
    pool.write("flow.dag", "JOB Other step.sub")
    pool.write("flow.dag.rescue001", "DONE D")
    pool.write("later.sub", pool.read("step.sub"))
    for victim in victims:
        pool.kill(f"dagman-{cluster}" if victim == "manager" else victim)

    finish(dags, cluster)
    assert sorted(dags.ran()) == EACH_ONCE
    events = [line.partition(" ")[2] for line in pool.read("states.txt").splitlines() if "***" not in line]
    assert len(events) == len(set(events))
    assert sum("JOB_SUCCESS" in event for event in events) == 5


def test_a_held_dag_submits_nothing_and_goes_on_when_released(dags):
    pool, cluster = dags.pool, start_and_pause(dags)
    pool.run("pyhold", cluster)
    wait_until(lambda: not pool.home.pid(f"dagman-{cluster}"), "the manager to stop")
    dags.open_gate()
    wait_until(lambda: len(pool.queue()) == 1, "the job and the script to end")
    assert "C" not in dags.ran()
    pool.run("pyrelease", cluster)

    finish(dags, cluster)
    assert sorted(dags.ran()) == EACH_ONCE


def test_holding_and_releasing_everything_fails_no_node(dags):
    pool, cluster = dags.pool, start_and_pause(dags)
    pool.run("pyhold", "-all")
    assert {ad["JobStatus"] for ad in pool.queue()} == {JobStatus.HELD}
    pool.run("pyrelease", "-all")

    finish(dags, cluster)


def test_a_manager_that_is_told_to_end_is_started_again(dags):
    cluster = start_and_pause(dags)
    psutil.Process(dags.pool.home.pid(f"dagman-{cluster}")).terminate()
    wait_until(lambda: "Resuming flow.dag." in dags.out(), "the next manager")

    finish(dags, cluster)


def test_a_dag_outlasts_a_stop_of_the_pool_and_the_death_of_every_process(pool):
    dags = Dags(pool.start())
    cluster = start_and_pause(dags)
    pool.run("pymaster", "stop")
    pool.start()
    wait_until(lambda: dags.ran().count("B") == dags.ran().count("pre") == 2, "both to start again")
    while processes := pool.processes():
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.kill()
    pool.start()

    finish(dags, cluster)
    assert [name for name in dags.ran() if name not in ("B", "pre")] == ["A", "forgiven", "C", "D"]


def test_a_manager_that_keeps_crashing_is_held_and_its_traceback_is_kept(dags):
    pool, cluster = dags.pool, start_and_pause(dags)
    pool.run("pyhold", cluster)
    sabotage = pool.write("faulty/sitecustomize.py", "import gc\ngc.freeze = None\n")
    pool.run("pyqedit", cluster, "Environment", f'"PYTHONPATH={sabotage.parent}"')
    # Saves waiting for all but the last two of its tries.
    pool.run("pyqedit", cluster, "NumJobCompletions", 18)
    pool.run("pyrelease", cluster)

    assert "flow.dag.dagman.out" in pool.wait_for_status(cluster, JobStatus.HELD)["HoldReason"]
    assert dags.out().count("ERROR: the manager crashed.") == 2
    sabotage.unlink()
    pool.run("pyrelease", cluster)
    finish(dags, cluster)


def test_a_failed_dag_resumes_from_its_rescue_file_and_force_starts_afresh(dags):
    pool = dags.pool
    pool.write("mend.sub", "executable = /bin/false\nqueue")
    assert dags.run(FAILING)["ExitCode"] == 1
    assert dags.done_in("flow.dag.rescue001") == ["A"]

    pool.write("mend.sub", pool.read("step.sub"))
    assert dags.run()["ExitCode"] == 0
    assert dags.ran() == list("ABC")

    assert dags.run(None, "-force")["ExitCode"] == 0
    assert dags.ran() == list("ABCABC")
    assert [path.name for path in pool.work.glob("*.rescue*")] == ["flow.dag.rescue001.old"]


def test_htcondors_own_rescue_file_works_and_an_older_one_can_be_chosen(dags):
    pool = dags.pool
    pool.write("mend.sub", pool.read("step.sub"))
    pool.write(
        "flow.dag.rescue001",
        """
        # Rescue DAG file, created after running
        #   the flow.dag DAG file
        # Created 12/25/2026 14:06:22 UTC
        # Rescue DAG version: 2.0.1 (partial)
        #
        # Total number of Nodes: 3
        # Nodes premarked DONE: 1
        # Nodes that failed: 1
        #   B,<ENDLIST>

        DONE A
        RETRY B 1
        """,
    )
    pool.write("flow.dag.rescue002", "DONE A\nDONE B")

    assert dags.run(FAILING, "-dorescuefrom", "1")["ExitCode"] == 0
    assert dags.ran() == ["B", "C"]
    assert (pool.work / "flow.dag.rescue002.old").exists()


def test_a_dag_whose_rescue_file_cannot_be_written_stays_until_it_can(dags):
    pool = dags.pool
    pool.write("mend.sub", "executable = /bin/false\nqueue")
    (pool.work / "flow.dag.rescue001.tmp").mkdir()
    cluster = dags.start(FAILING)
    wait_until(lambda: "Resuming flow.dag." in dags.out(), "a second try")
    (pool.work / "flow.dag.rescue001.tmp").rmdir()

    assert pool.wait_for_history(cluster)["ExitCode"] == 1
    assert dags.done_in("flow.dag.rescue001") == dags.ran() == ["A"]


def test_a_second_live_run_is_refused_by_name_and_touches_nothing(dags):
    pool, cluster = dags.pool, start_and_pause(dags)
    (pool.work / "alias.dag").symlink_to("flow.dag")

    assert f"flow.dag is already running, as job {cluster}.0" in (
        pool.run("pysubmit_dag", "-force", "flow.dag", status=1).stderr
    )
    assert "already running" in pool.run("pysubmit_dag", "alias.dag", status=1).stderr
    assert "flow.dag is already running" in pool.run("pysubmit", "flow.dag.condor.sub", status=1).stderr
    assert "Running flow.dag." in dags.out()
    finish(dags, cluster)
