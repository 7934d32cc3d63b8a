"""The forms that scripts parse. The expected texts are those of HTCondor 23.9.6's condor_q."""

import json
import shlex

import pytest

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, Expr
from pybatchd.terminal.cli import Command
from pybatchd.terminal.output_flags import OUTPUT_FLAGS, chosen_output

AD = ClassAd({"ClusterId": 1, "ProcId": 0, "S": "a b", "R": 2.5, "E": Expr("R * 2"), "L": Expr('{1, "x"}')})


def output_for(line):
    return chosen_output(Command("show", "", "", "", OUTPUT_FLAGS).parse(shlex.split(line)))


@pytest.mark.parametrize(
    ("letters", "expected"),
    [
        ("", "a b 5.0 undefined\n"),
        (":jr", '1.0 "a b" R * 2 undefined\n'),
        (":jl", "ID = 1.0 S = a b E = 5.0 Nope = undefined\n"),
        (":lng", "\nS = a b\nE = 5.0\nNope = undefined\n"),
        (":n", "a b\n 5.0\n undefined\n"),
        (":t", "a b\t5.0\tundefined\n"),
        (":j,", "1.0, a b, 5.0, undefined\n"),
        (":V", '"a b" 5.0 undefined\n'),
        (":jrh", ' ID      S     E     Nope\n   1.0   "a b" R * 2 undefined\n'),
    ],
)
def test_each_letter_of_autoformat_works_as_in_htcondor(capsys, letters, expected):
    output_for(f"-af{letters} S E Nope").write([AD])
    assert capsys.readouterr().out == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-af r L R+1 1/0 true", '2.5 { 1,"x" } 3.5 error true\n'),
        (r"-format %d. ClusterId -format '%s\n' ProcId", "1.0\n"),
        ("-format '%5.2f|' E -format '%ld|' R -format '%-6s|' S -format %x%% 255", " 5.00|2|a b   |ff%"),
        ("-format 'x%dy' Nope -format %s Nope -format %d S -format text Nope", "text"),
        (
            "-format '%v|' Nope -format '%V|' S -format '%r|' E -format %T 4000",
            'undefined|"a b"|R * 2|  0+01:06:40',
        ),
        ("-long -attributes s,E,Nope", 'E = R * 2\nS = "a b"\n\n'),
        ("-l -af S", 'ClusterId = 1\nProcId = 0\nS = "a b"\n\n'),
    ],
)
def test_values_formats_and_whole_ads_print_as_in_htcondor(capsys, line, expected):
    output_for(line).write([AD])
    assert capsys.readouterr().out == expected


@pytest.mark.parametrize("count", [0, 1, 2])
def test_json_is_an_array_however_many_ads_there_are(capsys, count):
    output_for("-json -attributes 'E L'").write([AD] * count)
    assert json.loads(capsys.readouterr().out) == [{"E": "/Expr(R * 2)/", "L": [1, "x"]}] * count


def test_only_what_is_printed_is_asked_for():
    assert output_for("-af:j S 'R + Other'").projection == ["S", "other", "r", "ClusterId", "ProcId"]
    assert output_for("-long").projection == []
    assert output_for("") is None


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("-af", "at least one"),
        ("-af:z S", '"z"'),
        ("-af 'R +'", "R +"),
        ("-format %s%s S", "%s%s"),
        ("-format %n S", "%n"),
        ("-format %999999999d R", "%999999999d"),
    ],
)
def test_a_mistake_in_an_output_flag_is_named(line, named):
    with pytest.raises(UserError) as refusal:
        output_for(line)
    assert named in str(refusal.value)
