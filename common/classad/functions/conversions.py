"""Tests of a value's type, and conversions between types."""

from __future__ import annotations

import math
import re
from functools import partial

from pybatchd.common.classad.ad import ClassAd
from pybatchd.common.classad.evaluation import Evaluation
from pybatchd.common.classad.functions.registry import builtin
from pybatchd.common.classad.printer import NATIVE, print_value
from pybatchd.common.classad.times import abs_time_text, rel_time_text
from pybatchd.common.classad.values import (
    ERROR,
    MAX_INTEGER,
    MIN_INTEGER,
    UNDEFINED,
    AbsTime,
    RelTime,
    Special,
    Value,
)

# This matches what C's strtod reads.
_LEADING_REAL = re.compile(
    r"\s*(?:(?P<hex>[+-]?0x(?:[\da-f]+\.?[\da-f]*|\.[\da-f]+)(?:p[+-]?\d+)?)"
    r"|[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|nan))",
    re.ASCII | re.IGNORECASE,
)
_TYPES = {
    "String": str,
    "Integer": int,
    "Real": float,
    "Boolean": bool,
    "List": list,
    "AbsTime": AbsTime,
    "RelTime": RelTime,
}


def _has_type(kind: type, evaluation: Evaluation, value: Value) -> Value:
    return type(value) is kind


for _name, _kind in _TYPES.items():
    builtin("is" + _name, object)(partial(_has_type, _kind))
builtin("isUndefined", object)(lambda evaluation, value: value is UNDEFINED)
builtin("isError", object)(lambda evaluation, value: value is ERROR)
builtin("isClassAd", object)(lambda evaluation, value: isinstance(value, ClassAd))


def as_real(value: Value) -> float:
    """Convert to a real. Raises ValueError unless the value is a number or starts with one."""
    if isinstance(value, (int, float)):
        return float(value)
    if isinstance(value, (AbsTime, RelTime)):
        return float(int(value.seconds))
    if isinstance(value, str) and (match := _LEADING_REAL.match(value)):
        return float.fromhex(match[0]) if match["hex"] else float(match[0])
    raise ValueError("not a number")


def truncate(number: float) -> int:
    """Convert to an integer. As in HTCondor on x86, a real that does not fit becomes the lowest integer."""
    return int(number) if math.isfinite(number) and MIN_INTEGER <= number <= MAX_INTEGER else MIN_INTEGER


def as_integer(value: Value) -> int:
    return int(value) if isinstance(value, int) else truncate(as_real(value))


def as_text(evaluation: Evaluation, value: Value) -> str:
    """Convert to a string. Raises ValueError for UNDEFINED and ERROR."""
    match value:
        case str():
            return value
        case Special():
            raise ValueError("not a string")
        case AbsTime():
            return abs_time_text(value)
        case RelTime():
            return rel_time_text(RelTime(int(value.seconds)))
    return _source_text(evaluation, value)


def _source_text(evaluation: Evaluation, value: Value) -> str:
    # Each member is charged separately, because a short list can hold one huge string many times.
    if isinstance(value, list):
        text = "{ " + ",".join([_source_text(evaluation, member) for member in value]) + " }"
    else:
        text = print_value(value, NATIVE)
    evaluation.spend(1 + len(text) // 2)
    return text


@builtin("int", object)
def _int(evaluation: Evaluation, value: Value) -> Value:
    return UNDEFINED if value is UNDEFINED else as_integer(value)


@builtin("real", object)
def _real(evaluation: Evaluation, value: Value) -> Value:
    return UNDEFINED if value is UNDEFINED else as_real(value)


@builtin("string", object)
def _string(evaluation: Evaluation, value: Value) -> Value:
    return UNDEFINED if value is UNDEFINED else as_text(evaluation, value)


@builtin("bool", object)
def _bool(evaluation: Evaluation, value: Value) -> Value:
    if isinstance(value, (int, float)):
        return value != 0
    if isinstance(value, RelTime):
        return int(value.seconds) != 0
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    return UNDEFINED if value is UNDEFINED or isinstance(value, str) else ERROR
