"""Evaluates an attribute within the limits."""

from __future__ import annotations

from pybatchd.common.classad.ad import ClassAd
from pybatchd.common.classad.eval_budget import EvalBudget
from pybatchd.common.classad.evaluation import NO_AD, PROGRAMS, AbortError, Evaluation
from pybatchd.common.classad.values import ERROR, Attribute, Expr, Value


def evaluate(attribute: Attribute, my: ClassAd | None, target: ClassAd | None, now: float | None) -> Value:
    if not isinstance(attribute, Expr):
        return attribute
    evaluation = Evaluation(now)
    try:
        value = PROGRAMS[attribute.text].code(
            ClassAd() if my is None else my, NO_AD if target is None else target, evaluation
        )
        return evaluation.settled(value) if type(value) is list else value
    except (AbortError, RecursionError, OverflowError):
        return ERROR
    finally:
        if EvalBudget.in_force:
            evaluation.settle_up()


def accepts(my: ClassAd, target: ClassAd, now: float | None) -> bool:
    """Whether the Requirements of `my` hold. This is `holds`, inlined because matching calls it most."""
    value = my.stored.get("Requirements") or my.find("requirements")
    if isinstance(value, Expr):
        evaluation, code = Evaluation(now), PROGRAMS[value.text].code
        try:
            answer = code(my, target, evaluation)
        except (AbortError, RecursionError, OverflowError):
            return False
        finally:
            if EvalBudget.in_force:
                evaluation.settle_up()
        return answer is True or (isinstance(answer, (int, float)) and answer != 0)
    return isinstance(value, (int, float)) and value != 0
