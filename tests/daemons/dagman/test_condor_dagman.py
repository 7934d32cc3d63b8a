"""Submit files that start condor_dagman, several DAG files at once, and steering a running DAG."""

import shutil

import pytest

from support.waiting import wait_until

GENERATED = """
    universe = scheduler
    executable = {program}
    getenv = CONDOR_CONFIG,_CONDOR_*,PATH,HOME
    output = flow.dag.lib.out
    error = flow.dag.lib.err
    log = flow.dag.dagman.log
    remove_kill_sig = SIGUSR1
    +OtherJobRemoveRequirements = "DAGManJobId =?= $(cluster)"
    on_exit_remove = (ExitSignal =?= 11 || (ExitCode =!= UNDEFINED && ExitCode >=0 && ExitCode <= 2))
    copy_to_spool = False
    arguments = "-p 0 -f -l . -Lockfile flow.dag.lock -AutoRescue 1 -DoRescueFrom 0 -Dag flow.dag \\
        -MaxJobs 1 -Suppress_notification -CsdVersion $CondorVersion:' '23.9.6' '$ \\
        -Dagman /usr/bin/condor_dagman"
    environment = "_CONDOR_DAGMAN_LOG=flow.dag.dagman.out _CONDOR_MAX_DAGMAN_LOG=0"
    queue
"""
TWO_GATED = 'JOB A step.sub\nJOB B step.sub\nVARS ALL_NODES words="gate=go"\n'


@pytest.mark.parametrize("program", ["/usr/bin/condor_dagman", "wrapper.sh"])
def test_a_generated_submit_file_runs_its_dag_once_and_leaves_a_rescue_file_when_removed(dags, program):
    pool = dags.pool
    pool.write("wrapper.sh", f'#!/bin/sh\n{shutil.which("pydagman")} "$@"\n')
    pool.write("flow.dag", TWO_GATED + 'JOB First step.sub\nVARS First words=""\nPARENT First CHILD A B')
    pool.write("flow.dag.condor.sub", GENERATED.format(program=program))
    submitted = pool.run("pysubmit", "-terse", "flow.dag.condor.sub")
    assert submitted.stderr == ""
    manager = int(submitted.stdout.partition(".")[0])
    dags.wait_for("A")
    assert "already running" in pool.run("pysubmit", "flow.dag.condor.sub", status=1).stderr
    pool.run("pyrm", str(manager))
    pool.wait_for_empty_queue()
    assert (dags.ran(), dags.done_in("flow.dag.rescue001")) == (["First", "A"], ["First"])
    assert not [line for line in dags.out() if "Warning" in line]


def test_several_dag_files_run_as_one_with_a_rescue_file_of_their_own(dags):
    pool = dags.pool
    (pool.work / "two").mkdir()
    pool.write("two/flow.dag", "JOB A {\nshell = pwd > here; exit 1\nshould_transfer_files = NO\n}")
    pool.write("flow.dag", "JOB A step.sub")
    pool.run("pysubmit_dag", "-usedagdir", "flow.dag", "two/flow.dag")
    pool.wait_for_empty_queue()
    assert dags.done_in("flow.dag_multi.rescue001") == ["0.A"]
    assert pool.read("two/here").strip() == str(pool.work / "two")


def test_a_running_dag_takes_a_new_limit_and_stops_at_a_halt_file(dags):
    pool = dags.pool
    manager = dags.start(TWO_GATED + "JOB C step.sub\nPARENT A B CHILD C", "-maxjobs", "1")
    dags.wait_for("A")
    pool.run("pyqedit", str(manager), "DAGMan_MaxJobs", "2")
    dags.wait_for("B")
    pool.write("flow.dag.halt", "")
    wait_until(lambda: "Halted by flow.dag.halt." in dags.out(), "the manager to halt")
    dags.open_gate()
    ended = pool.wait_for_history(manager)
    assert (ended["ExitCode"], ended["DAG_Status"], dags.done_in("flow.dag.rescue001")) == (1, 6, ["A", "B"])

    assert dags.run()["ExitCode"] == 0
    assert dags.ran() == ["A", "B", "C"]
