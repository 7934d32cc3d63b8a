"""Lines that HTCondor takes, but that cannot do what their author meant."""

import pytest

from pybatchd.commands import pydag_checker
from pybatchd.common.base.errors import UserError
from pybatchd.common.config import load_config
from pybatchd.common.dag import load_dag
from pybatchd.common.dag.settings import read_settings


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "part.dag").write_text("JOB X x.sub\nENV SET MODE=fast", encoding="utf-8")

    def load(lines):
        (tmp_path / "flow.dag").write_text(f"JOB A a.sub\n{lines}", encoding="utf-8")
        return load_dag("flow.dag")[0]

    return load


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("RETRY A 1,5", "must be a whole number"),
        ("NODE_STATUS_FILE status 30:00", "must be a whole number"),
        ("SET_JOB_ATTR Colour", "sets nothing"),
        ("ENV SET Colour", "sets nothing"),
        ("VARS A name=\u201cx\u201d", "curly quotes"),
        ("JOB B { DIR part\n}", "cannot stand on the line"),
        ("SCRIPT POST A s $RETRUN", "Did you mean .{2}RETURN"),
        ("PRE_SKIP A 300", "No script can exit with 300"),
        ("MAXJOBS downlaods 2\nCATEGORY A downloads", 'Did you mean "downloads"'),
        ("ABORT-DAG-ON F 3\nFINAL F a.sub", "cannot apply to a FINAL node"),
        ("TOLERANCE A 10%", "TOLERANCE is not supported"),
        ("ENV SET MODE=slow\nSPLICE S part.dag", "gives MODE another value"),
    ],
)
def test_a_line_that_cannot_work_is_refused_with_its_place_by_both_commands(load, lines, said):
    with pytest.raises(UserError, match=rf"\.dag:2: (?s:.*){said}"):
        load(lines)
    assert pydag_checker.main(["flow.dag"]) == 1


def test_times_backslashes_quotes_and_delimiters_are_read_as_meant(load):
    dag = load(r"""
        SCRIPT DEFER 4 5m PRE A "my script" 'a b' "" --name="c
        NODE_STATUS_FILE status 00:01:30
        VARS A path="C:\data\\new" pattern="\d+\"x\""
        ENV SET |LIST=a;b|N=1
        SPLICE S part.dag
    """)
    node = dag.nodes[0]
    assert (node.pre.defer.delay_s, dag.status_file.interval_s) == (300, 90)
    assert (node.pre.executable, *node.pre.arguments) == ("my script", "a b", "", '--name="c')
    assert [variable.value for variable in node.variables] == [r"C:\data\new", r'\d+"x"']
    assert dag.environment == {"LIST": "a;b", "N": "1", "MODE": "fast"}


def test_a_dags_config_file_wins_over_variables_and_names_what_has_no_effect_there(tmp_path):
    file = tmp_path / "dag.conf"
    file.write_text("DAGMAN_MAX_JOBS_IDLE = 2\nDAGMAN_ALWAYS_RUN_POST = yes\nNUM_CPUS = 4", encoding="utf-8")
    variables = {"_CONDOR_DAGMAN_MAX_JOBS_IDLE": "7", "_CONDOR_DAGMAN_MAX_PRE_SCRIPTS": "3"}
    settings, [warning] = read_settings(load_config(tmp_path, environment={}), str(file), variables, {})

    assert (settings.max_idle, settings.max_pre, settings.always_run_post) == (2, 3, True)
    assert "NUM_CPUS has no effect" in warning.problem
