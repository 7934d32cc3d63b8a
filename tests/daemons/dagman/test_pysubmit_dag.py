"""What pysubmit_dag checks, prints and passes on."""

import pytest

from pybatchd.commands import pysubmit_dag


@pytest.fixture
def check(pool, monkeypatch, capsys):
    """Runs `pysubmit_dag -no_submit`, which needs no pool, and gives its status and stderr."""
    monkeypatch.chdir(pool.work)
    monkeypatch.setenv("PYBATCHD_HOME", str(pool.home.path))
    pool.write("ok.sub", "executable = /bin/true\nqueue")

    def run(text, *flags):
        pool.write("flow.dag", text)
        return pysubmit_dag.main(["-no_submit", *flags, "flow.dag"]), capsys.readouterr().err

    return run


def test_every_mistake_in_the_nodes_descriptions_is_reported_once_with_its_place(pool, check):
    pool.write("bad.sub", "executable = /bin/true\nrequest_memory = 4 GG\nqueue")
    pool.write("inner.dag", "JOB X ok.sub\nPARENT X CHILD Y")
    status, errors = check("""
        JOB A ok.sub
        JOB B bad.sub
        JOB C bad.sub
        JOB D {
            executable = /bin/true
            universe = vanila
        }
        JOB E missing.sub
        SUBDAG EXTERNAL F inner.dag
        PARENT A CHILD D
    """)

    assert status == 1
    places = [line.partition(" ")[0] for line in errors.splitlines() if not line.startswith(" ")]
    assert places == ["bad.sub:2:", "flow.dag:6:", "flow.dag:8:", "inner.dag:2:"]
    assert not (pool.work / "flow.dag.condor.sub").exists()


@pytest.mark.parametrize(
    "description",
    [
        None,
        "",
        "executable = made.sh\nqueue",
        "executable = /bin/true\ntransfer_input_files = made.txt\nqueue",
        "executable = /bin/true\ninitialdir = made\nqueue",
        "executable = /bin/true\nrequest_memory = @NEEDED@\nqueue",
        "executable = /bin/true\nqueue name from made.txt",
        "executable = /bin/true\nqueue name matching made*",
        "include : made.txt\nqueue",
    ],
)
def test_a_bad_submit_file_is_an_error_only_if_the_dag_is_sure_to_fail(pool, check, description):
    if description is not None:
        pool.write("later.sub", description)

    assert check("JOB B later.sub")[0] == 1
    for other_lines in (
        "JOB A ok.sub\nPARENT A CHILD B",
        "JOB A ok.sub\nRETRY B 3",
        "SCRIPT PRE B /bin/true",
        "SCRIPT POST B /bin/true",
        "FINAL F ok.sub",
    ):
        status, errors = check(f"JOB B later.sub\n{other_lines}")
        assert (status, "warning: Node B" in errors) == (0, True)


def test_a_sub_dag_that_a_script_may_rewrite_draws_only_a_warning(pool, check):
    pool.write("inner.dag", "@NODES@")
    assert check("SUBDAG EXTERNAL S inner.dag")[0] == 1
    status, errors = check("SUBDAG EXTERNAL S inner.dag\nSCRIPT PRE S /bin/true")
    assert (status, "inner.dag:1: warning: Node S" in errors) == (0, True)


def test_a_misspelt_keyword_in_vars_is_refused_and_a_nodes_own_priority_is_no_mistake(pool, check):
    status, errors = check('JOB A ok.sub\nVARS A reqest_memory="4G"')
    assert (status, "Did you mean request_memory?" in errors) == (1, True)
    assert check('JOB A ok.sub\nVARS A outputs="a b" memory="4G" input_files="c"')[0] == 0

    for spelling in ("prio", "priority"):
        pool.write("own.sub", f"executable = /bin/true\n{spelling} = 3\nqueue")
        assert check("JOB A own.sub\nPRIORITY A 9") == (0, "")


def test_harmless_flags_are_accepted(check):
    for flags in ("-verbose", "-v", "-debug 3", "-AllowVersionMismatch", "-SubmitMethod 1", "-autorescue no"):
        assert check("JOB A ok.sub", *flags.split()) == (0, "")


def test_a_sound_dag_draws_no_warning_and_its_finished_nodes_are_not_checked(pool, check):
    pool.write("flow.dag.rescue001", "DONE B")
    assert check('JOB A ok.sub\nVARS A unused="1"\nJOB B gone.sub\nJOB C gone.sub NOOP') == (0, "")


def test_settings_that_do_nothing_are_named_and_bad_ones_are_refused(pool, check):
    pool.write("dag.conf", "DAGMAN_USE_STRICT = 0")
    status, errors = check("JOB A ok.sub\nCONFIG dag.conf")
    assert (status, "dag.conf:1: warning: DAGMAN_USE_STRICT" in errors) == (0, True)

    pool.write("dag.conf", "DAGMAN_MAX_JOBS_IDLE = many")
    status, errors = check("JOB A ok.sub", "-config", "dag.conf")
    assert (status, errors.partition(" ")[0]) == (1, f"{pool.work}/dag.conf:1:")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["-maxjobs", "-1"], "-maxjobs needs a number"),
        (["-load_save", "x"], "not a supported option"),
        (["./flow.dag"], "named twice"),
        (["-dorescuefrom", "4"], "flow.dag.rescue004"),
        (["-debug", "8"], "from 0 to 7"),
        (["-autorescue", "2"], "-autorescue needs"),
        (["-alwaysrunpost", "-dontalwaysrunpost"], "do not go together"),
        (["-insert_env", "A"], "no equals sign"),
        (["-append", "queue 2"], "3 managers"),
    ],
)
def test_a_bad_command_line_is_refused(check, flags, said):
    status, errors = check("JOB A ok.sub", *flags)
    assert (status, said in errors) == (1, True)


def test_without_a_pool_nothing_is_changed(pool):
    pool.write("flow.dag", "JOB A x NOOP")
    pool.write("flow.dag.rescue001", "")
    assert "no pool is running" in pool.run("pysubmit_dag", "-force", "flow.dag", status=1).stderr
    assert sorted(path.name for path in pool.work.iterdir()) == ["flow.dag", "flow.dag.rescue001"]


def test_the_file_of_no_submit_runs_the_dag_whatever_its_name(dags):
    pool, name = dags.pool, """it's $(a) "flow" #1 é.dag"""
    pool.write(name, "JOB A step.sub")
    output = pool.run("pysubmit_dag", "-no_submit", name).stdout
    assert f"File for submitting this DAG to HTCondor           : {name}.condor.sub\n" in output
    assert pool.queue() == []

    pool.run("pysubmit", f"{name}.condor.sub")
    pool.run("pywait", f"{name}.dagman.log")
    assert dags.ran() == ["A"]
    assert pool.read(f"{name}.dagman.out").endswith("EXITING WITH STATUS 0\n")


def test_flags_reach_the_nodes_and_scripts_get_only_the_variables_asked_for(dags, monkeypatch):
    pool = dags.pool
    for name in ("ASKED", "LISTED", "PRIVATE"):
        monkeypatch.setitem(pool.environment, name, name.lower())
    pool.write("sub/say.sh", '#!/bin/sh\necho "$ASKED,$LISTED,$PRIVATE,$GIVEN" >> said.txt\n')
    pool.write("sub/say.sub", "executable = say.sh\ngetenv = true\nshould_transfer_files = NO\nqueue")
    pool.write("sub/flow.dag", "JOB A say.sub\nSCRIPT POST A say.sh\nPRIORITY A 2\nENV GET LISTED")
    flags = "-usedagdir -include_env ASKED -insert_env GIVEN=given -priority 10 -outfile_dir ."
    flags += " -batch-name nightly"
    pool.run("pysubmit_dag", *flags.split(), "-append", "accounting_group = physics", "sub/flow.dag")
    pool.wait_for_empty_queue()

    assert pool.read("sub/said.txt") == "asked,listed,private,given\nasked,listed,,given\n"
    (job,) = dags.jobs_of(pool.history()[0]["ClusterId"])
    assert (job["JobPrio"], job["JobBatchName"], job["AcctGroup"]) == (12, "nightly", "physics")
    assert dags.out()[-1].endswith("EXITING WITH STATUS 0")
