"""pydag_checker, as its user sees it."""

import json

import pytest

from pybatchd.commands import pydag_checker

DIAMOND = "JOB A j\nJOB B j\nJOB C j\nJOB D j\nJOB E j\nFINAL Z j\nPARENT A B CHILD C D E\nPARENT A CHILD C\n"


@pytest.fixture
def run(capsys):
    return lambda *arguments: (pydag_checker.main(arguments), *capsys.readouterr())


def test_a_valid_dag_passes_in_silence(write, run):
    assert run(write(DIAMOND)) == (0, "", "")


def test_every_mistake_is_reported_with_its_place_and_a_remedy(write, run):
    text = """PARENT Start CHILD Finsh
        JOB Start j
        JOB Finish j
        RETYR Start 2
        VARS Start x="1
        SPLICE S s.dag DIR d
    """

    status, output, _ = run(write(text, {"d/s.dag": "JOB A j # first"}))

    assert status == 1
    assert output.splitlines() == [
        "Detected 4 issues in main.dag:",
        "d/s.dag:1: A comment cannot follow a command.",
        "  Put it on a line of its own.",
        'main.dag:1: There is no node named "Finsh".',
        '  Did you mean "Finish"?',
        'main.dag:4: "RETYR" is not a DAG command.',
        '  Did you mean "RETRY"?',
        'main.dag:5: A quote (") is never closed.',
        '  Write: VARS node [PREPEND|APPEND] name="value"..., with straight quotes',
        "",
    ]


def test_a_cycle_is_given_as_its_path_without_what_leads_in_or_out(write, run):
    links = "PARENT A CHILD C\nPARENT C CHILD D\nPARENT D CHILD E B\nPARENT E CHILD C\n"

    status, output, _ = run(write("".join(f"JOB {name} j\n" for name in "ABCDE") + links))

    assert status == 1
    assert "cycle: C -> D -> E -> C\n" in output


def test_statistics_count_arcs_with_or_without_joins(write, run):
    path = write(DIAMOND)

    [joined], [unjoined] = (
        json.loads(run("-json", flag, path)[1]) for flag in ("-JoinNodes", "-NoJoinNodes")
    )

    assert (joined["TotalNodes"], joined["NumJoinNodes"], joined["NumArcs"]) == (7, 1, 6)
    assert (unjoined["TotalNodes"], unjoined["NumArcs"], unjoined["FinalNode"]) == (6, 6, "Z")
    assert "WidthByDepth = { 2,3 }\n" in run("-stat", path)[1]


def test_one_bad_file_among_several_fails_the_run(write, run):
    status, output, _ = run("-json", "absent.dag", write(DIAMOND))

    assert status == 1
    assert [result.get("NumErrors") for result in json.loads(output)] == [1, None]


def test_flags_choose_the_folder_and_the_names_allowed(write, run):
    write("", {"d/a.dag": "INCLUDE b.dag", "d/b.dag": "JOB x+y j"})

    assert run("-UseDagDir", "-AllowIllegalChars", "d/a.dag")[0] == 0
    assert "Cannot read" in run("-AllowIllegalChars", "d/a.dag")[1]
    assert 'has a "+"' in run("-UseDagDir", "d/a.dag")[1]


@pytest.mark.parametrize("arguments", ["", "-nope a.dag", "-json -statistics a.dag"])
def test_a_wrong_command_line_exits_with_2(arguments, run):
    status, output, errors = run(*arguments.split())

    assert (status, output) == (2, "")
    assert errors.startswith("pydag_checker: ")
