import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import (
    ClassAd,
    Expr,
    ParseError,
    attribute_from,
    decide,
    evaluate,
    parse,
    unparse,
)
from pybatchd.common.classad.formats import format_long, parse_long, to_json
from pybatchd.common.classad.parser import parse_tree
from pybatchd.common.classad.printer import print_tree
from pybatchd.terminal.fields import show_value

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

strings = st.text() | st.binary().map(lambda data: data.decode("utf-8", "surrogateescape"))
literals = st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False) | strings
SHAPES = [
    "({})",
    "-{}",
    "- {}",
    "!{}",
    "{} .k",
    "{}[{}]",
    "{} - {}",
    "{} * {}",
    "{} ?: ({})",
    "{} is {}",
    "{} || {}",
    "{} < {}",
    "{} ? {} : {}",
    "{} ? : {}",
    "{{{}, {}}}",
    "[k = {}]",
    "strcat({}, {})",
    "size({})",
]
expressions = st.recursive(
    literals.map(unparse) | st.sampled_from(["A", "MY.A", "'two words'", "'true'", ".A", "undefined"]),
    lambda inner: st.builds(str.format, st.sampled_from(SHAPES), inner, inner, inner),
    max_leaves=12,
)


@seeded
@given(st.recursive(literals, st.lists, max_leaves=5))
@example("a\0\n7\\\udcff\u2028")
def test_a_value_survives_unparsing(value):
    assert repr(evaluate(parse(unparse(value)))) == repr(value)


@seeded
@given(expressions)
def test_an_expression_survives_printing_and_can_always_be_decided(text):
    tree = parse_tree(text)
    assert repr(parse_tree(print_tree(tree))) == repr(tree)
    assert len((decide(Expr(text), ClassAd({"A": 3})).fault or "fine").splitlines()) == 1


@seeded
@given(strings, strings)
@example("A\nB", 'x"\nOwner = "root\r\x85\u2028')
def test_no_name_or_value_forges_a_line(name, text):
    for attribute in (text, Expr(text), Expr(f"{{{unparse(text)},\n1}}")):
        assert len(format_long(ClassAd({name: attribute})).splitlines()) == 1


@pytest.mark.parametrize(
    ("text", "problem", "offset"),
    [
        ('OpSys = "LINUX"', "= does not compare; use ==", 6),
        ("OpSys == \u201cLINUX\u201d", "is a curly quote", 9),
        ("A > 1 and B", "use &&", 6),
        ("A => 1", "use >=", 2),
        ("Memory > 2GB", "2GB is not a number", 9),
        ("A && (B || C", "this ( has no closing )", 5),
        ('A == "open', 'no closing "', 5),
        ("A B", "expected an operator, but found 'B'", 2),
        ("9" * 5000, "does not fit in 64 bits", 0),
        ('absTime("noon")', "needs a time such as", 8),
        (" ", "empty", 0),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_syntax_error_says_what_and_where(text, problem, offset):
    with pytest.raises(ParseError) as caught:
        parse(text)
    assert problem in caught.value.problem
    assert caught.value.offset == offset


def test_the_long_form_is_sorted_and_reads_back():
    ad = ClassAd({"b": 'C:\\new\t"x"\\', "A": 1.0, "C d": Expr("x is {1,2.5}"), "D": "caf\udce9"})
    text = format_long(ad)
    assert text == 'A = 1.0\nb = "C:\\new\t\\"x\\"\\"\n\'C d\' = x =?= { 1,2.5 }\nD = "caf\udce9"\n'
    ad["C d"] = Expr("x =?= { 1,2.5 }")
    assert parse_long(f"# two ads\n{text}\r\n\nN=1\r\n", "ads") == [ad, ClassAd({"N": 1})]


@pytest.mark.parametrize("line", ["B = 1 +", "B", "true = 1"])
def test_a_bad_line_is_named(line):
    with pytest.raises(UserError, match=r"^ads:2: "):
        parse_long(f"A = 1\n{line}\n", "ads")


def test_json_has_structure_for_literals_and_text_for_the_rest():
    texts = {"L": '{1,[k="v"]}', "U": "undefined", "E": "A is 1", "R": "1e999", "S": '"a\\nb"'}
    ad = ClassAd({name: attribute_from(Expr(text)) for name, text in texts.items()})
    assert json.loads(json.dumps(to_json(ad), allow_nan=False)) == {
        "L": [1, {"k": "v"}],
        "U": None,
        "E": "/Expr(A is 1)/",
        "R": '/Expr(real("INF"))/',
        "S": "a\nb",
    }


def test_autoformat_prints_strings_bare():
    values = evaluate(Expr('{"a b", 2.0, true, Gone, {"x", 1}}'))
    assert list(map(show_value, values)) == ["a b", "2.0", "true", "undefined", '{ "x",1 }']


def test_values_that_python_holds_equal_keep_their_own_lines():
    lines = [format_long(ClassAd({"A": value})) for value in (1, True, 1.0, 0.0, -0.0)]
    assert lines == ["A = 1\n", "A = true\n", "A = 1.0\n", "A = 0.0\n", "A = -0.0\n"]
