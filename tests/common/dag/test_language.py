"""What each command puts into the model."""

from pathlib import Path

import pytest

from pybatchd.common.base.errors import Location, UserError
from pybatchd.common.dag import Frontier, NodeKind, check_dag, load_dag
from pybatchd.common.dag.model import Abort, Capture, Deferral, DotFile, Retry, StatusFile, Variable
from pybatchd.common.dag.script_macros import expand_arguments


def edges(dag):
    names = [node.name for node in dag.nodes]
    return {
        f"{names[p]}>{names[c]}" for parents, children in dag.dependencies for p in parents for c in children
    }


def test_each_node_command_sets_its_field_of_the_node(write):
    text = """
        RETRY A 3 UNLESS-EXIT 7
        JOB A "my job.sub" noop DIR 'a b' DONE
        SCRIPT DEFER 4 30 DEBUG pre.log STDERR PRE A pre.sh $job "x y"
        SCRIPT POST A post.sh
        SCRIPT HOLD A hold.sh
        PRE_SKIP A 2
        ABORT-DAG-ON A 9 RETURN 1
        PRIORITY A \\
            -5
        CATEGORY A big
        MAXJOBS big 2
    """
    dag, warnings = load_dag(write(text))

    [node] = dag.nodes
    assert (node.file, node.directory, node.noop, node.done) == ("my job.sub", "a b", True, True)
    assert (node.retry, node.abort, node.pre_skip, node.priority) == (Retry(3, 7), Abort(9, 1), 2, -5)
    assert (node.pre.executable, node.post.executable, node.hold.executable) == (
        "pre.sh",
        "post.sh",
        "hold.sh",
    )
    assert (node.pre.defer, node.pre.capture) == (Deferral(4, 30), Capture("pre.log", False, True))
    assert expand_arguments(node.pre, {"$JOB": "A"}) == ["A", "x y"]
    assert (dag.category_limits[node.category], warnings) == (2, [])


def test_each_dag_wide_command_sets_its_field_of_the_dag(write):
    text = """
        CONFIG my.conf
        ENV GET PATH, LD_*
        ENV SET A=1;B=two words
        ENV SET "C='x y'"
        SET_JOB_ATTR Team = "blue"
        NODE_STATUS_FILE status 30 ALWAYS-UPDATE
        JOBSTATE_LOG states
        DOT g.dot UPDATE DONT-OVERWRITE INCLUDE head
    """
    dag, _ = load_dag(write(text, {"my.conf": ""}))

    assert (dag.config_file, dag.jobstate_log, dag.job_attributes) == (
        "my.conf",
        "states",
        {"Team": '"blue"'},
    )
    assert dag.environment == {"A": "1", "B": "two words", "C": "x y"}
    assert dag.inherited_variables == ["PATH", "LD_*"]
    assert dag.status_file == StatusFile("status", 30, True)
    assert dag.dot_file == DotFile("g.dot", True, False, "head")


def test_variables_are_unescaped_and_the_last_value_wins(write):
    text = r"""
        JOB A a.sub
        VARS ALL_NODES PREPEND name="$(JOB)" size="1"
        VARS A APPEND SIZE = "2" +Team="\"it's\""
        VARS A path="a\\b" empty="" bare=3
    """
    dag, _ = load_dag(write(text))

    assert dag.nodes[0].variables == (
        Variable("name", "$(JOB)", False),
        Variable("SIZE", "2", True),
        Variable("My.Team", '"it\'s"', True),
        Variable("path", "a\\b", None),
        Variable("empty", "", None),
        Variable("bare", "3", None),
    )


def test_descriptions_keep_their_text_and_place(write):
    text = "JOB A shared\nJOB B @=end\n  # note\n\n  x = 1 \\\n  2\n@end NOOP\n"
    text += "SUBMIT-DESCRIPTION shared {\ny = 2\n}\n"

    (a, b) = load_dag(write(text))[0].nodes

    assert a.description == ("y = 2\n", Location("main.dag", 9))
    assert b.description == ("# note\n\nx = 1 \\\n2\n", Location("main.dag", 3))
    assert b.noop


def test_all_nodes_reaches_includes_but_not_splices_or_special_nodes(write):
    text = "RETRY B 5\nRETRY ALL_NODES 1\nRETRY A 2\n"
    text += "JOB A j\nINCLUDE b.dag\nSPLICE S b.dag\nFINAL F j\nSERVICE W j"

    dag, _ = load_dag(write(text, {"b.dag": "SUBDAG EXTERNAL B later.dag"}))

    assert {node.name: node.retry.times for node in dag.nodes} == {"A": 2, "B": 1, "S+B": 0, "F": 0, "W": 0}
    assert dag.nodes[dag.final].kind is NodeKind.FINAL


def test_folders_of_nested_splices_add_up(write):
    files = {
        "top/a/mid.dag": "SPLICE T in.dag DIR b",
        "top/a/b/in.dag": "JOB X j DIR c\nJOB Y j DIR /abs\nJOB Z j",
    }
    write("", {"top/main.dag": "SPLICE S mid.dag DIR a", **files})

    dag, _ = load_dag("main.dag", folder="top")

    assert {n.name: n.directory for n in dag.nodes} == {
        "S+T+X": "top/a/b/c",
        "S+T+Y": "/abs",
        "S+T+Z": "top/a/b",
    }


def test_a_splice_keeps_its_ends_over_several_lines(write):
    text = "SPLICE S s.dag\nJOB A j\nJOB B j\nJOB C j\nPARENT A CHILD S\nPARENT S CHILD B\nPARENT S A CHILD C"

    dag, _ = load_dag(write(text, {"s.dag": "JOB P j\nJOB Q j\nPARENT P CHILD Q"}))

    assert edges(dag) == {"S+P>S+Q", "A>S+P", "S+Q>B", "S+Q>C", "A>C"}


def test_categories_are_a_splices_own_unless_shared_and_the_outer_limit_wins(write):
    inner = "JOB P j\nJOB Q j\nCATEGORY P own\nCATEGORY Q +all\nMAXJOBS own 1\nMAXJOBS +all 2"
    text = "MAXJOBS +all 7\nMAXJOBS T+own 5\nSPLICE S s.dag\nSPLICE T s.dag"

    dag, _ = load_dag(write(text, {"s.dag": inner}))

    assert [node.category for node in dag.nodes] == ["S+own", "+all", "T+own", "+all"]
    assert dag.category_limits == {"S+own": 1, "T+own": 5, "+all": 7}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(encoding, write):
    text = "job\tA {\nx = 1\n}\nJOB B j\nParent A \\\n Child B\n"
    clean = load_dag(write(text))

    Path("main.dag").write_bytes(text.replace("\n", "\r\n").encode(encoding))

    assert load_dag("main.dag") == clean


def test_a_frontier_frees_a_child_with_its_last_parent_and_makes_it_futile_once(write):
    nodes = "".join(f"JOB {name} j\n" for name in "ABCDE")
    dag, _ = load_dag(write(nodes + "FINAL F j\nPARENT A B CHILD C D\nPARENT A CHILD C\nPARENT C CHILD E"))
    a, b, c, d, e = range(5)

    frontier = Frontier(dag)
    assert frontier.roots == [a, b]
    assert (frontier.finish(a), frontier.finish(a), frontier.finish(b)) == ([], [], [c, d])

    frontier = Frontier(dag)
    assert (frontier.fail(a), frontier.fail(b)) == ([c, d, e], [])


def test_connect_makes_the_nodes_on_each_output_pin_parents_of_those_on_that_input_pin(write):
    splices = {
        "out.dag": "JOB A j\nJOB B j\nPIN_OUT A 1\nPIN_OUT B 2",
        "in.dag": "JOB C j\nJOB D j\nPIN_IN C 1\nPIN_IN D 1\nPIN_IN D 2",
    }
    main = "CONNECT S T\nSPLICE S out.dag\nSPLICE T in.dag"
    assert edges(load_dag(write(main, splices))[0]) == {"S+A>T+C", "S+A>T+D", "S+B>T+D"}

    for line, problem in [("PIN_IN C 3", "first splice has no PIN_OUT 3"), ("JOB E j", "is on no PIN_IN")]:
        with pytest.raises(UserError, match=f"^main.dag:1: .*{problem}"):
            load_dag(write(main, splices | {"in.dag": f"{splices['in.dag']}\n{line}"}))


@pytest.mark.parametrize("line", ["PROVISIONER P j", "TOLERANCE A 1"])
def test_what_we_cannot_run_is_valid_but_refused_by_name(line, write):
    path = write(f"JOB A j\n{line}")

    assert not check_dag(path).faults()
    with pytest.raises(UserError, match=f"^main.dag:2: {line.split()[0]} is not supported"):
        load_dag(path)


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ("SAVE_POINT_FILE A", "SAVE_POINT_FILE is not supported"),
        ("SCRIPT PRE A s $RETURN", "no value in a PRE script"),
        ("SPLICE S s.dag", "DOT has no effect in a splice"),
    ],
)
def test_a_line_that_does_not_do_what_it_says_gets_a_warning(line, warning, write):
    _, [notice] = load_dag(write(f"JOB A j\nFINAL F j\n{line}", {"s.dag": "DOT g"}))

    assert warning in str(notice)
