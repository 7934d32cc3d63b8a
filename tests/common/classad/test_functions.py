"""Corners of the built-in functions that the recorded cases leave out."""

import pytest

from pybatchd.common.classad import ERROR, UNDEFINED, ClassAd, Expr, evaluate

JOB = ClassAd({"Items": Expr("{1, [k = 2]}"), "Wants": Expr("TARGET.Gb > Least && MY.Nope && Items")})
SLOT = ClassAd({"Least": 10, "Cards": Expr("{[Gb = 8], [Gb = 16]}")})


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("countMatches(Gb > Least, Cards)", 1),
        ("countMatches(Least == 10, {[k = 1]})", 1),
        ("Cards.Gb", [8, 16]),
        ("unresolved(Wants)", "Gb,Least,Nope"),
        ("unparse(Items)", "\n   {\n      1,\n      \n          [\n              k = 2\n          ]\n   }"),
        (r'regexp("\\Qa.\\E", "ab")', False),
        (r'regexp("a\\Z", "a\n")', True),
        (r'regexp("a\\z", "a\n")', False),
        ('regexp("x{d}", "")', False),
        ('join(",", {"", "a", "", "b"})', "a,,b"),
        ('join(",", "", "")', ""),
        ('listToArgs({"a b", ""})', "a' 'b ''"),
        ('argsToList("\'open")', ERROR),
        ('userMap("groups", "ada", "x", "none")', "none"),
        ('userHome("ada")', UNDEFINED),
        ("interval(-70)", "-1:10"),
        ("splitTime(absTime(0, 3600)).Hours", 1),
        ('getHours(relTime("1d 2h"))', 2),
        ("absTime(1e18)", ERROR),
        ("formatTime(1e18)", ERROR),
        ("random(0)", ERROR),
        # HTCondor gets these two wrong, and gives -7 and 0.
        ("pow(-2, 3)", -8),
        ('stringListMax("-1,-2")', -1),
    ],
)
def test_a_function_gives_its_value(text, value):
    assert repr(evaluate(Expr(text), JOB, SLOT)) == repr(value)
