"""Functions for rounding, powers and random numbers."""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from functools import partial

from pybatchd.common.classad.evaluation import Evaluation
from pybatchd.common.classad.functions.conversions import as_real, truncate
from pybatchd.common.classad.functions.registry import builtin
from pybatchd.common.classad.operators import divide_integers, wrap
from pybatchd.common.classad.values import ERROR, Value

_NEGLIGIBLE_STEP = 1e-8


def _round_with(rounding: Callable[[float], int], evaluation: Evaluation, value: Value) -> Value:
    if type(value) is int:
        return value
    number = as_real(value)
    return truncate(rounding(number) if math.isfinite(number) else number)


builtin("floor", object)(partial(_round_with, math.floor))
builtin("ceiling", object)(partial(_round_with, math.ceil))
builtin("ceil", object)(partial(_round_with, math.ceil))
builtin("round", object)(partial(_round_with, round))


@builtin("pow", object, object)
def _pow(evaluation: Evaluation, base: Value, exponent: Value) -> Value:
    power = _real_power(as_real(base), as_real(exponent))
    if type(base) is int and type(exponent) is int and exponent >= 0:
        return truncate(power)
    return power


def _real_power(base: float, exponent: float) -> float:
    """C's pow, which gives INF or NaN where Python raises."""
    try:
        return math.pow(base, exponent)
    except (OverflowError, ValueError):
        if base < 0 and not exponent.is_integer():
            return math.nan
        return math.copysign(math.inf, base) if exponent % 2 == 1 else math.inf


@builtin("quantize", object, object)
def _quantize(evaluation: Evaluation, value: Value, step: Value) -> Value:
    number = as_real(value)
    if isinstance(step, list):
        sizes, step = step, 0.0
        for step in evaluation.members(sizes):
            if as_real(step) >= number:
                return step
    size = as_real(step)
    if abs(size) <= _NEGLIGIBLE_STEP:
        return value
    if type(value) is int and type(step) is int:
        return wrap(divide_integers(wrap(value + step - 1), step) * step)
    count = number / size
    return (math.copysign(math.ceil(count), count) if math.isfinite(count) else count) * size


@builtin("random", object, optional=1)
def _random(evaluation: Evaluation, limit: Value = 1.0) -> Value:
    if type(limit) is int:
        return random.randrange(limit)
    return random.random() * limit if isinstance(limit, float) and limit > 0 else ERROR
