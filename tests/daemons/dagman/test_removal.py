"""Removing a DAG takes all of it along, writes the rescue file and runs FINAL, whatever else happens."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from pybatchd.common.job.codes import JobStatus
from support.waiting import wait_until

OUTER = """
    JOB A step.sub
    JOB Busy step.sub
    VARS Busy words="gate=never" jobs="2"
    RETRY Busy 100
    JOB Scripted step.sub
    SCRIPT PRE Scripted step.sh pre gate=never
    SUBDAG EXTERNAL Inner inner.dag
    PARENT A CHILD Busy Scripted Inner
    FINAL Tidy step.sub
    SCRIPT PRE Tidy /bin/cp flow.dag.rescue001 seen-by-final
    VARS Tidy words="$(DAG_STATUS)"
    NODE_STATUS_FILE status.txt 3600
"""
INNER = """
    JOB Deep step.sub
    VARS Deep words="gate=never"
    FINAL InnerTidy step.sub
"""


def start_family(dags):
    dags.pool.write("inner.dag", INNER)
    cluster = dags.start(OUTER)
    dags.wait_for("Busy", "pre", "Deep")
    return cluster


def check_aftermath(dags, cluster):
    pool = dags.pool
    assert pool.wait_for_history(cluster)["JobStatus"] == JobStatus.REMOVED
    assert pool.queue() == []
    assert [name for name in dags.ran() if "Tidy" in name] == ["InnerTidy", "Tidy"]
    assert dags.lines()[-1] == "Tidy 4"
    assert dags.done_in("seen-by-final") == dags.done_in("flow.dag.rescue001") == ["A"]
    assert sorted(path.name for path in pool.work.glob("*.rescue*")) == [
        "flow.dag.rescue001",
        "inner.dag.rescue001",
    ]
    assert "NextUpdate = 0;" in pool.read("status.txt")
    assert not [process for process in pool.processes() if "gate=never" in process.cmdline()]


def test_removal_reaches_through_sub_dags_and_stops_scripts(dags):
    cluster = start_family(dags)
    dags.pool.run("pyrm", cluster)
    check_aftermath(dags, cluster)


def test_removing_a_dag_whose_managers_are_held_removes_its_nodes(dags):
    pool, cluster = dags.pool, start_family(dags)
    pool.run("pyhold", cluster, dags.queued("Inner")["ClusterId"])
    wait_until(lambda: not pool.home.pid(f"dagman-{cluster}"), "the manager to stop")
    pool.run("pyrm", cluster)
    check_aftermath(dags, cluster)


def test_removing_a_dag_whose_manager_is_dead_removes_its_nodes(dags):
    pool, cluster = dags.pool, start_family(dags)
    with pool.paused(f"dagman-{cluster}"):
        pool.run("pyrm", cluster)
        wait_until(lambda: len(pool.queue()) == 1, "the schedd to remove the others by itself")
        pool.kill(f"dagman-{cluster}")
    check_aftermath(dags, cluster)


def test_removing_a_dag_and_its_nodes_at_the_same_moment_completes(dags):
    pool, cluster = dags.pool, start_family(dags)
    targets = [dags.queued("Busy")["ClusterId"], dags.queued("Deep")["ClusterId"], cluster, cluster]
    # Were a node's job to end well before the DAG's removal, its sub-DAG would finish by itself.
    with pool.paused("starter"), ThreadPoolExecutor(len(targets)) as threads:
        list(threads.map(lambda target: pool.run("pyrm", target, status=None), targets))
    check_aftermath(dags, cluster)


def test_removing_a_dag_completes_although_the_schedd_is_killed_half_way(dags):
    pool, cluster = dags.pool, start_family(dags)
    # The jobs cannot end while the starter stands still.
    with pool.paused("starter"):
        pool.run("pyrm", cluster)
        pool.kill("schedd")
    check_aftermath(dags, cluster)


def test_a_final_node_that_has_begun_runs_to_its_end(dags):
    pool = dags.pool
    cluster = dags.start('JOB A step.sub\nFINAL Tidy step.sub\nVARS Tidy words="gate=go"')
    dags.wait_for("Tidy")
    pool.run("pyrm", cluster)
    dags.open_gate()

    pool.wait_for_history(cluster)
    assert [ad["JobStatus"] for ad in dags.jobs_of(cluster)] == [JobStatus.COMPLETED] * 2


def test_forcing_the_removal_ends_final_too(dags):
    pool = dags.pool
    cluster = dags.start('JOB A step.sub\nFINAL Tidy step.sub\nVARS Tidy words="gate=never"')
    dags.wait_for("Tidy")
    pool.run("pyrm", cluster)
    pool.run("pyrm", "-forcex", cluster)

    pool.wait_for_empty_queue()
    assert dags.jobs_of(cluster)[-1]["JobStatus"] == JobStatus.REMOVED


@pytest.mark.parametrize("flags", [[], ["-append", "hold = true"]], ids=["running", "never started"])
def test_a_removed_dag_says_so_and_can_be_resumed(dags, flags):
    pool = dags.pool
    cluster = dags.start('JOB A step.sub\nVARS A words="gate=go"', *flags)
    if not flags:
        dags.wait_for("A")
    pool.run("pyrm", cluster)
    pool.wait_for_history(cluster)

    assert "The DAG was removed." in dags.out()
    assert dags.out()[-1].endswith("EXITING WITH STATUS 2")
    assert dags.done_in("flow.dag.rescue001") == []
    dags.open_gate()
    assert dags.run()["ExitCode"] == 0


def test_a_manager_that_hangs_on_a_users_file_harms_no_other_dag_and_can_be_forced_out(dags):
    pool = dags.pool
    pool.write("stuck.sub", "include : pipe\nqueue")
    pool.write("stuck.dag", "JOB A stuck.sub\nSCRIPT PRE A /usr/bin/mkfifo pipe")
    pool.run("pysubmit_dag", "stuck.dag")
    cluster = pool.queue()[0]["ClusterId"]

    def open_pipe():
        with contextlib.suppress(OSError):
            return os.open(pool.work / "pipe", os.O_WRONLY | os.O_NONBLOCK)

    with open(wait_until(open_pipe, "the manager to read the pipe"), "wb"):
        assert dags.run("JOB A step.sub")["ExitCode"] == 0
        pool.run("pyrm", cluster)
        pool.run("pyrm", "-forcex", cluster)
        wait_until(lambda: not pool.home.pid(f"dagman-{cluster}"), "the manager to die")
    dags.run()
    assert not list(pool.home.path.glob("*/dagman-*"))
