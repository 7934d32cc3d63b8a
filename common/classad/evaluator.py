"""Evaluates an attribute within the limits."""

from __future__ import annotations

from pybatchd.common.classad.ad import ClassAd
from pybatchd.common.classad.runtime import NO_AD, PROGRAMS, AbortError, Run
from pybatchd.common.classad.values import ERROR, Attribute, Expr, Value


def evaluate(attribute: Attribute, my: ClassAd | None, target: ClassAd | None, now: float | None) -> Value:
    if not isinstance(attribute, Expr):
        return attribute
    run = Run(now)
    try:
        value = PROGRAMS[attribute.text].code(
            ClassAd() if my is None else my, NO_AD if target is None else target, run
        )
        return run.settled(value) if type(value) is list else value
    except (AbortError, RecursionError, OverflowError):
        return ERROR
    finally:
        run.settle_up()
