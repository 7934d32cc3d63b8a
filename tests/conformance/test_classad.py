"""Every ClassAd case recorded from HTCondor, one test for each topic."""

import math
import time
from collections import defaultdict

import pytest

from pybatchd.common.classad import ClassAd, ParseError, evaluate, parse, unparse
from pybatchd.common.classad.formats import parse_long
from pybatchd.common.classad.values import AbsTime, RelTime
from support.conformance import load_cases

TOPICS = defaultdict(list)
for _case in load_cases("classad"):
    TOPICS[_case["topic"]].append(_case)

TYPE_NAMES = {bool: "bool", int: "int", str: "string"}


@pytest.fixture(autouse=True)
def in_utc(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


def read_ad(case, side):
    if side not in case:
        return None
    if case["topic"] == "line-form-ads":
        return parse_long(case[side], side)[0]
    return ClassAd(evaluate(parse(case[side])).own())


def recorded_form(value):
    if type(value) in TYPE_NAMES:
        return {"type": TYPE_NAMES[type(value)], "value": value}
    if isinstance(value, float):
        return {"type": "real", "value": value if math.isfinite(value) else unparse(value).split('"')[1]}
    if isinstance(value, AbsTime):
        return {"type": "abstime", "value": unparse(value).split('"')[1]}
    if isinstance(value, RelTime):
        return {"type": "reltime", "value": value.seconds}
    if isinstance(value, list):
        return {"type": "list", "value": [recorded_form(member) for member in value]}
    if isinstance(value, ClassAd):
        return {"type": "classad", "value": {name: recorded_form(value.evaluate(name)) for name in value}}
    return {"type": str(value)}


def outcome(case):
    try:
        expr = parse(case["expr"])
    except ParseError:
        return {"syntax_error": True}
    return recorded_form(evaluate(expr, read_ad(case, "my"), read_ad(case, "target")))


def agrees(ours, theirs):
    if isinstance(theirs, dict) and isinstance(ours, dict):
        if theirs.get("aborted") is True:
            return ours == {"type": "error"}
        ours, theirs = ({key.lower(): item for key, item in side.items()} for side in (ours, theirs))
        return ours.keys() == theirs.keys() and all(agrees(ours[key], theirs[key]) for key in ours)
    if isinstance(theirs, list) and isinstance(ours, list):
        return len(ours) == len(theirs) and all(map(agrees, ours, theirs))
    if isinstance(ours, float) and isinstance(theirs, (int, float)):
        return math.isclose(ours, theirs, rel_tol=1e-12)
    return ours == theirs


@pytest.mark.parametrize("topic", sorted(TOPICS))
def test_expressions_give_what_htcondor_gave(topic):
    differences = [
        f"{case['id']}: {case['expr']} gave {ours}, not {case['expect']}"
        for case in TOPICS[topic]
        if not agrees(ours := outcome(case), case["expect"])
    ]
    assert not differences, "\n".join(differences)
