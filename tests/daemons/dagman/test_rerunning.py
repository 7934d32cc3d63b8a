"""-rerun, -keep-succeeded, and what the schedd keeps about a run's nodes."""

import json
import shutil

from pybatchd.common.pool.failed_nodes import failure_lines
from pybatchd.common.protocol.messages.dag_nodes import FailureCause, NodeState
from pybatchd.jobs.dag_nodes import DagNodes
from pybatchd.jobs.schedd_client import ScheddClient
from pybatchd.rpc.connect import Target

ROW_SCRIPT = """
    #!/bin/sh
    # A bad row waits for the good ones, which would else be removed with it.
    if [ -e "$1.bad" ]; then
        while [ "$("$2" -af ProcId -constraint 'DAGNodeName == "Rows"' | wc -l)" -gt 1 ]; do sleep 0.05; done
        exit 3
    fi
    echo "$1" >> ran.txt
    echo "made from $1"
"""


def test_rerun_redoes_the_matching_nodes_and_their_descendants_and_starts_a_sub_dag_afresh(dags):
    pool = dags.pool
    pool.write("inner.dag", "JOB I step.sub")
    nodes = "".join(f"JOB {name} step.sub\n" for name in ("fetch", "train1", "train2", "other"))
    flow = (
        nodes + "SUBDAG EXTERNAL S inner.dag\nPARENT fetch CHILD train1 train2 other\nPARENT train2 CHILD S"
    )
    pool.write("flow.dag", flow)
    assert "earlier run" in pool.run("pysubmit_dag", "-rerun", "fetch", "flow.dag", status=1).stderr
    assert dags.run()["ExitCode"] == 0
    assert 'Did you mean "fetch"' in pool.run("pysubmit_dag", "-rerun", "fetc", "flow.dag", status=1).stderr

    pool.write("inner.dag.rescue001", "DONE I")
    pool.write("flow.dag", flow + "\nJOB new step.sub")
    assert dags.run(None, "-rerun", "train*")["ExitCode"] == 0
    assert sorted(dags.ran()[5:]) == ["I", "new", "train1", "train2"]


def test_a_resumed_node_keeps_the_jobs_that_succeeded_unless_their_items_changed(dags):
    pool = dags.pool
    pool.write("row.sh", ROW_SCRIPT)
    job = f"executable = row.sh\narguments = $(row) {shutil.which('pyq')}\noutput = $(Process).out\n"
    pool.write("rows.sub", job + "getenv = true\nshould_transfer_files = NO\nqueue row from rows.txt")
    pool.write("rows.txt", "a\nb\nc\n")
    pool.write("b.bad", "")
    assert dags.run("JOB Rows rows.sub")["ExitCode"] == 1
    assert sorted(dags.ran()) == ["a", "c"]

    pool.write("rows.txt", "a\nmended\nc\n")
    assert dags.run(None, "-keep-succeeded")["ExitCode"] == 0
    assert dags.ran()[2:] == ["mended"]
    assert [pool.read(f"{proc}.out") for proc in range(3)] == [
        f"made from {row}\n" for row in ("a", "mended", "c")
    ]

    pool.write("rows.txt", "new\na\nc\n")
    assert dags.run(None, "-keep-succeeded", "-dorescuefrom", "1")["ExitCode"] == 0
    assert sorted(dags.ran()[3:]) == ["a", "c", "new"]


def test_each_failure_is_kept_with_its_cause_and_job_after_the_dag_file_is_gone(dags):
    pool = dags.pool
    pool.write("inner.dag", 'JOB I step.sub\nVARS I words="code=4"')
    manager = dags.run("""
        JOB Good step.sub
        JOB Third {
            shell = test $(Process) != 2 || exit 4
            queue 3
        }
        JOB Pre step.sub
        SCRIPT PRE Pre step.sh pre code=2
        JOB Unwritten missing.sub
        SUBDAG EXTERNAL S inner.dag
        JOB Never step.sub
        PARENT Good CHILD Unwritten
        PARENT Pre CHILD Never
    """)["ClusterId"]
    (pool.work / "flow.dag").unlink()
    with ScheddClient(Target(pool.home)) as client:
        good, third, pre, unwritten, _, never = DagNodes(manager).read(client.ask)
        lines = failure_lines(client.ask, manager)

    assert (good.state, never.state, never.child_in) == (NodeState.DONE, NodeState.FUTILE, pre.parent_in)
    assert (third.failure.code, third.failure.job) == (4, f"{third.clusters[0].cluster}.2")
    assert (pre.failure.step, pre.failure.cause, pre.failure.code) == ("PRE", FailureCause.EXIT_CODE, 2)
    assert unwritten.failure.cause is FailureCause.NOT_SUBMITTED
    assert lines[0] == "2 nodes failed alike: Third, S/I."
    assert "Node Pre failed: PRE script exited with status 2." in lines
    metrics = json.loads(pool.read("flow.dag.metrics"))
    counts = [metrics[name] for name in ("nodes", "nodes_failed", "dag_nodes_failed", "total_nodes_run")]
    assert (counts, metrics["exitcode"], metrics["dagman_id"]) == ([5, 3, 1, 5], 1, str(manager))
