"""The DAG language at run time, on real daemons."""

import os
import re

from pybatchd.common.job.codes import JobStatus
from support.waiting import wait_until

DIAMOND = """
    JOB A step.sub
    JOB B step.sub
    JOB C step.sub
    JOB D step.sub
    PARENT A CHILD B C
    PARENT B C CHILD D
"""


def test_a_diamond_runs_in_order_and_its_jobs_carry_their_place_in_it(dags):
    pool = dags.pool
    manager = dags.run(DIAMOND)
    cluster = manager["ClusterId"]

    assert dags.ran() in (list("ABCD"), list("ACBD"))
    assert [manager[name] for name in ("ExitCode", "DAG_Status", "DAG_NodesDone", "DAG_NodesTotal")] == [
        0,
        0,
        4,
        4,
    ]
    last = dags.jobs_of(cluster)[-1]
    assert [last[name] for name in ("DAGNodeName", "DAGParentNodeNames", "JobBatchName")] == [
        "D",
        "B,C",
        f"flow.dag+{cluster}",
    ]
    pool.run("pywait", "flow.dag.nodes.log")
    assert re.findall(r"DAG Node: (\w)", pool.read("flow.dag.nodes.log")) == list("ABCD")
    assert dags.out()[-1].endswith("EXITING WITH STATUS 0")
    header = dags.out().index(" Done     Pre   Queued    Post   Ready   Un-Ready   Failed", -8)
    assert dags.out()[header + 2].split() == list("4000000")
    assert not list(pool.work.glob("*.rescue*"))
    wait_until(lambda: not list(pool.home.spool_folder.glob(f"{cluster}.0")), "the DAG's copy to go")
    assert not list(pool.home.path.glob(f"*/dagman-{cluster}.*"))


def test_folders_descriptions_splices_includes_and_variables_reach_the_jobs(dags):
    pool = dags.pool
    pool.write("far/where.sub", "shell = pwd\noutput = where.txt\nqueue")
    pool.write("more.dag", "JOB Included step.sub\nJOB Nothing missing.sub NOOP\nJOB Before missing.sub DONE")
    pool.write("part.dag", 'JOB X step.sub\nVARS X words="$(JOB)-$(RETRY)"')
    manager = dags.run("""
        SUBMIT-DESCRIPTION greeting {
            shell = echo $(JOB) $(who) $(DAG_PARENT_NAMES) $ENV(COLOUR) >> ran.txt
            who = file
            should_transfer_files = NO
        }
        JOB Inline {
            shell = echo Inline $(Process) >> ran.txt
            should_transfer_files = NO
            queue 3
        }
        JOB Early greeting
        JOB Late greeting
        JOB Far where.sub DIR far
        INCLUDE more.dag
        SPLICE S part.dag
        VARS Early PREPEND who="vars"
        VARS Late APPEND who="vars"
        VARS ALL_NODES +Team="\\"blue\\""
        PARENT Nothing Before CHILD Late
        ENV SET COLOUR=green
        SET_JOB_ATTR Project = "it's $5"
        PRIORITY Far 7
    """)

    assert sorted(dags.lines()) == [
        "Early file green",
        "Included",
        *(f"Inline {proc}" for proc in range(3)),
        "Late vars Nothing,Before green",
        "S+X S+X-0",
    ]
    assert pool.read("far/where.txt").strip() == str(pool.work / "far")
    assert (manager["Project"], manager["DAG_NodesDone"]) == ("it's $5", 8)
    first = dags.jobs_of(manager["ClusterId"])[0]
    assert (first["DAGNodeName"], first["JobPrio"], first["Team"]) == ("Far", 7, "blue")


def test_scripts_get_their_macros_and_post_decides_the_result(dags):
    manager = dags.run("""
        JOB A step.sub
        VARS A words="code=3"
        RETRY A 2
        SCRIPT PRE A step.sh pre $NODE $RETRY $MAX_RETRIES $DAGID $NODE_COUNT
        SCRIPT DEBUG said ALL POST A /bin/echo $RETURN $PRE_SCRIPT_RETURN $JOB_COUNT $EXIT_CODE_COUNTS $JOBID
        JOB Skipped step.sub
        SCRIPT PRE Skipped /bin/false
        SCRIPT POST Skipped step.sh never
        PRE_SKIP Skipped 1
    """)

    cluster = manager["ClusterId"]
    assert manager["ExitCode"] == 0
    assert dags.lines() == [f"pre A 0 2 {cluster} 2", "A code=3"]
    assert dags.pool.read("said").splitlines()[-1] == f"3 0 1 3:1 {dags.jobs_of(cluster)[0]['ClusterId']}.0"


def test_a_deferred_script_runs_again_until_it_is_ready(dags):
    dags.pool.write("third.sh", "#!/bin/sh\necho try >> ran.txt\n[ $(wc -l < ran.txt) = 3 ] || exit 9\n")
    manager = dags.run("JOB A step.sub\nSCRIPT DEFER 9 0 PRE A third.sh")

    assert (manager["ExitCode"], dags.ran()) == (0, ["try", "try", "try", "A"])


def test_the_last_lines_name_each_failed_node_its_cause_and_its_error_file(dags):
    pool = dags.pool
    pool.write("killed.sub", "shell = kill -9 $(DOLLAR)$(DOLLAR)\nqueue")
    manager = dags.run("""
        JOB Retried step.sub
        VARS Retried words="code=3"
        RETRY Retried 2
        JOB Hopeless step.sub
        VARS Hopeless words="code=4"
        RETRY Hopeless 5 UNLESS-EXIT 4
        JOB Killed killed.sub
        JOB NoScript step.sub
        SCRIPT PRE NoScript missing.sh
        JOB Fine step.sub
        JOB NoFile missing.sub
        PARENT Fine CHILD NoFile
        JOB Never step.sub
        PARENT Retried CHILD Never
        NODE_STATUS_FILE status.txt 3600
    """)

    assert sorted(dags.ran()) == ["Fine", "Hopeless", "Retried", "Retried", "Retried"]
    counts = [manager[name] for name in ("ExitCode", "DAG_Status", "DAG_NodesFailed", "DAG_NodesFutile")]
    assert counts == [1, 2, 5, 1]
    expected = [
        rf"Node Retried failed: job \S+ exited with status 3 \(after 2 .*Error file: {pool.work}/Retried.err",
        rf"Node Hopeless failed: job \S+ exited with status 4. Error file: {pool.work}/Hopeless.err",
        r"Node Killed failed: job \S+ died on signal 9. Error file: none",
        r"Node NoScript failed: PRE script could not run: .*missing.sh.*\(errno 2\). Error file: none",
        r"Node NoFile failed: job could not be submitted: flow.dag:11: Cannot read .*missing.sub.*",
        r".*EXITING WITH STATUS 1",
    ]
    for pattern, line in zip(expected, dags.out()[-6:], strict=True):
        assert re.fullmatch(pattern, line)
    status = pool.read("status.txt")
    assert 'DagStatus = 6; /* "STATUS_ERROR (failed)" */' in status
    assert 'Node = "Never";\n  NodeStatus = 7;' in status
    assert "NextUpdate = 0;" in status


def test_one_failed_job_takes_the_rest_of_its_node_along(dags):
    dags.pool.write("many.sub", "shell = [ $(Process) = 1 ] && exit 7; sleep 600\nqueue 3")
    manager = dags.run("JOB A many.sub\nSCRIPT POST A step.sh post $RETURN $JOB_ABORT_COUNT $SUCCESS code=1")

    assert (manager["ExitCode"], dags.lines()) == (1, ["post 7 2 False code=1"])


def test_an_abort_removes_the_other_jobs_and_exits_with_its_own_code(dags):
    cluster = dags.start("""
        JOB Slow step.sub
        VARS Slow words="gate=never"
        JOB Fatal step.sub
        VARS Fatal words="gate=go code=5"
        RETRY Fatal 3
        ABORT-DAG-ON Fatal 5 RETURN 42
    """)
    dags.wait_for("Slow", "Fatal")
    dags.open_gate()
    manager = dags.pool.wait_for_history(cluster)

    assert (manager["ExitCode"], manager["DAG_Status"], manager["NumJobStarts"]) == (42, 3, 1)
    assert sorted(dags.ran()) == ["Fatal", "Slow"]
    assert dags.pool.queue() == []
    assert dags.done_in("flow.dag.rescue001") == []


def test_a_service_lives_as_long_as_the_dag_and_final_decides_the_result(dags):
    cluster = dags.start("""
        SERVICE Server step.sub
        VARS Server words="gate=never"
        JOB A step.sub
        VARS A words="gate=go code=1"
        FINAL Tidy step.sub
        VARS Tidy words="$(DAG_STATUS) $(FAILED_COUNT)"
    """)
    dags.wait_for("Server", "A")
    dags.open_gate()
    manager = dags.pool.wait_for_history(cluster)

    assert (manager["ExitCode"], dags.lines()[-1]) == (0, "Tidy 2 1")
    assert dags.jobs_of(cluster)[0]["JobStatus"] == JobStatus.REMOVED
    assert dags.pool.queue() == []


def test_a_held_job_runs_the_hold_script_and_the_dag_waits_for_its_release(dags):
    dags.pool.write("held.sub", "executable = /bin/true\nhold = true\nqueue")
    cluster = dags.start("JOB A held.sub\nSCRIPT HOLD A step.sh hold $NODE code=1")
    dags.wait_for("hold")
    wait_until(lambda: dags.pool.job(cluster).get("DAG_JobsHeld") == 1, "the count of held jobs")
    dags.pool.run("pyrelease", dags.queued("A")["ClusterId"])

    assert dags.pool.wait_for_history(cluster)["ExitCode"] == 0
    assert dags.lines() == ["hold A code=1"]


def test_limits_from_flags_config_and_categories_hold(dags):
    pool = dags.pool
    pool.write("alone.sh", '#!/bin/sh\nmkdir "$1" || exit 1\nsleep 0.05\nrmdir "$1"\n')
    pool.write("alone.sub", "executable = alone.sh\narguments = job\nshould_transfer_files = NO\nqueue")
    pool.write("dag.conf", "DAGMAN_MAX_POST_SCRIPTS = 1\nDAGMAN_MAX_PRE_SCRIPTS = 9")
    nodes = "".join(f"JOB N{number} alone.sub\n" for number in range(3))
    scripts = "SCRIPT PRE ALL_NODES alone.sh pre\nSCRIPT POST ALL_NODES alone.sh post\nCONFIG dag.conf"

    assert dags.run(nodes + scripts, "-maxpre", "1")["ExitCode"] == 0
    assert dags.run(nodes, "-maxjobs", "1")["ExitCode"] == 0
    assert dags.run(nodes + "CATEGORY ALL_NODES c\nMAXJOBS c 1")["ExitCode"] == 0


def test_a_sub_dag_may_be_written_by_an_earlier_node_and_resumes_when_retried(dags):
    pool = dags.pool
    pool.write("draft.dag", "JOB One step.sub\nJOB Two second.sub\nPARENT One CHILD Two")
    pool.write("second.sub", "shell = mkdir once && exit 1; echo Two >> ran.txt\nshould_transfer_files = NO")
    manager = dags.run("""
        JOB Write {
            shell = cp draft.dag inner.dag
            should_transfer_files = NO
        }
        SUBDAG EXTERNAL Inner inner.dag
        RETRY Inner 1
        JOB After step.sub
        PARENT Write CHILD Inner
        PARENT Inner CHILD After
    """)

    assert (manager["ExitCode"], dags.ran()) == (0, ["One", "Two", "After"])
    assert dags.done_in("inner.dag.rescue001") == ["One"]


def test_the_jobstate_log_and_the_graph_are_as_htcondor_writes_them(dags):
    manager = dags.run("""
        JOB A step.sub
        JOB B step.sub
        VARS B words="code=3"
        SCRIPT PRE A /bin/true
        SCRIPT POST A /bin/true
        PARENT A CHILD B
        JOBSTATE_LOG states.txt
        DOT graph.dot UPDATE
    """)

    a, b = (f"{ad['ClusterId']}.0" for ad in dags.jobs_of(manager["ClusterId"]))
    assert [line.partition(" ")[2] for line in dags.pool.read("states.txt").splitlines()] == [
        f"INTERNAL *** DAGMAN_STARTED {manager['ClusterId']}.0 ***",
        *(f"A PRE_SCRIPT_{event} - - - 1" for event in ("STARTED", "SUCCESS")),
        *(f"A {event} {a} - - 1" for event in ("SUBMIT", "EXECUTE", "JOB_TERMINATED")),
        "A JOB_SUCCESS 0 - - 1",
        *(f"A POST_SCRIPT_{event} {a} - - 1" for event in ("STARTED", "TERMINATED", "SUCCESS")),
        *(f"B {event} {b} - - 2" for event in ("SUBMIT", "EXECUTE", "JOB_TERMINATED")),
        "B JOB_FAILURE 3 - - 2",
        "INTERNAL *** DAGMAN_FINISHED 1 ***",
    ]
    assert dags.pool.read("graph.dot").splitlines()[3:] == [
        '    "A" [shape=ellipse label="A (Done)" style=bold];',
        '    "B" [shape=box label="B (E)"];',
        "",
        '    "A" -> "B";',
        "}",
    ]


def test_an_unusable_file_fails_only_the_node_or_report_that_needs_it(dags):
    os.mkfifo(dags.pool.work / "pipe.sub")
    manager = dags.run("""
        JOB A step.sub
        JOB B pipe.sub
        PARENT A CHILD B
        NODE_STATUS_FILE step.sh/status.txt
    """)

    assert (manager["DAG_NodesDone"], manager["DAG_NodesFailed"]) == (1, 1)
    assert any("Cannot write step.sh/status.txt" in line for line in dags.out())
    assert "is not a plain file" in dags.out()[-2]
