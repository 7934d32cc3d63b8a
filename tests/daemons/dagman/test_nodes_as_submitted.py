"""A node's submit file means what it means to pysubmit, and a DAG's own lines have their effect."""

import re


def test_a_pre_script_completes_a_submit_file_and_a_post_script_forgives_a_missing_one(dags):
    pool = dags.pool
    pool.write("size.sub", "executable = step.sh\narguments = Size\nrequest_memory = @NEEDED@\nqueue")
    pool.write("fill.sh", "#!/bin/sh\nsed -i s/@NEEDED@/64/ size.sub\n")
    manager = dags.run("""
        JOB Size size.sub
        SCRIPT PRE Size fill.sh
        JOB Optional absent.sub
        SCRIPT POST Optional step.sh "two words" it's
    """)

    assert manager["ExitCode"] == 0
    assert [job["RequestMemory"] for job in dags.jobs_of(manager["ClusterId"])] == [64]
    assert "two words it's" in dags.lines()


def test_a_node_has_the_submitters_variables_its_own_folder_and_its_own_settings(dags, monkeypatch):
    pool = dags.pool
    monkeypatch.setitem(pool.environment, "SAMPLE", "liver")
    monkeypatch.setitem(pool.environment, "PWD", str(pool.work))
    pool.write(
        "top/part/a.sub",
        """
        executable = /bin/echo
        arguments = $ENV(SAMPLE) $ENV(PWD) $(SUBMIT_FILE) $ENV(LIST)
        output = out.$(Process)
        priority = 3
        batch_name = mine
        notification = Error
        queue
        executable = /bin/pwd
        arguments = -P
        queue
        """,
    )
    pool.write("top/flow.dag", "JOB A a.sub DIR part\nPRIORITY A 9\nNODE_STATUS_FILE made/status 1m")
    flags = ("-usedagdir", "-no_submit", "-insert_env", "|LIST=a;b|MODE=fast")
    assert '"pysubmit top/flow.dag.condor.sub"' in pool.run("pysubmit_dag", *flags, "top/flow.dag").stdout
    pool.run("pysubmit", "top/flow.dag.condor.sub")
    pool.wait_for_empty_queue()

    folder = pool.work / "top" / "part"
    assert pool.read("top/part/out.0") == f"liver {folder} a.sub a;b\n"
    assert pool.read("top/part/out.1") == f"{folder.resolve()}\n"
    jobs = dags.jobs_of(pool.history()[0]["ClusterId"])
    assert [(job["JobPrio"], job["JobBatchName"], job["JobNotification"]) for job in jobs] == [
        (3, "mine", 3)
    ] * 2
    assert "NodesDone = 1;" in pool.read("top/made/status")


def test_max_materialize_limits_a_nodes_jobs_and_a_failure_removes_those_not_yet_made(dags):
    pool = dags.pool
    pool.write(
        "few.sub",
        """
        executable = step.sh
        arguments = $(JOB)$(Process) code=$INT(code)
        code = $(Process) == $(bad) ? 1 : 0
        should_transfer_files = NO
        max_materialize = 1
        queue $(jobs)
        """,
    )
    manager = dags.run("""
        JOB A few.sub
        VARS A bad="-1" jobs="4"
        JOB B few.sub
        VARS B bad="1" jobs="3000"
        SCRIPT POST B step.sh Post $RETURN $JOB_COUNT
        PARENT A CHILD B
    """)

    assert manager["ExitCode"] == 0
    assert dags.ran()[:6] == ["A0", "A1", "A2", "A3", "B0", "B1"]
    assert dags.lines()[-1] == "Post 1 3000"
    assert len(dags.ran()) < 100


def test_a_deferred_script_is_no_failure_in_the_jobstate_log(dags):
    dags.pool.write("pre.sh", "#!/bin/sh\n[ -e tried ] && exit 0\ntouch tried; exit 4\n")
    dags.run("JOB A x NOOP\nSCRIPT DEFER 4 0s PRE A pre.sh\nJOBSTATE_LOG states")
    assert re.findall(r"PRE_SCRIPT_(\w+)", dags.pool.read("states")) == ["STARTED", "STARTED", "SUCCESS"]


def test_a_final_node_is_retried_and_its_failure_is_in_the_rescue_file_until_a_run_succeeds(dags):
    flow = 'JOB Work step.sub\nFINAL Tidy step.sub\nRETRY Tidy 1\nVARS Tidy words="code={}"'
    assert dags.run(flow.format(1))["ExitCode"] == 1
    assert "# Nodes that failed: 1\n#   Tidy,<ENDLIST>" in dags.pool.read("flow.dag.rescue001")

    assert dags.run(flow.format(0))["ExitCode"] == 0
    assert dags.ran() == ["Work", "Tidy", "Tidy", "Tidy"]

    dags.run()
    assert dags.ran()[4:] == ["Work", "Tidy"]
