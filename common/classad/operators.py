"""What the operators do to values."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from pybatchd.common.classad.ad import ClassAd
from pybatchd.common.classad.evaluation import mismatch
from pybatchd.common.classad.literals import fold_case
from pybatchd.common.classad.values import ERROR, MAX_INTEGER, MIN_INTEGER, UNDEFINED, AbsTime, RelTime, Value

Binary: TypeAlias = Callable[[Value, Value], Value]
# Compares two operands of the same ordered type.
Ordering: TypeAlias = Callable[[Any, Any], bool]

_BITS = 64
_MASK = 2**_BITS - 1
# The end of the year 9999.
_LAST_SECOND = 253_402_300_799

ORDERINGS: dict[str, Ordering] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def wrap(number: int) -> int:
    """Wrap an integer around to 64 bits, as an overflow does in C."""
    return number if MIN_INTEGER <= number <= MAX_INTEGER else ((number - MIN_INTEGER) & _MASK) + MIN_INTEGER


def divide_integers(left: int, right: int) -> int:
    """Divide, rounding toward zero as C does."""
    if left >= 0 and right > 0:
        return left // right
    quotient = abs(left) // abs(right)
    return min(quotient, MAX_INTEGER) if (left < 0) == (right < 0) else -quotient


def _remainder(left: int, right: int) -> int:
    return -(-left % abs(right)) if left < 0 else left % abs(right)


def _divide_reals(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def _arithmetic(
    symbol: str, on_integers: Callable[[int, int], int], on_reals: Callable[[float, float], float] | None
) -> Binary:
    divides = symbol in "/%"

    def apply(left: Value, right: Value) -> Value:
        if isinstance(left, int) and isinstance(right, int):
            if divides and not right:
                return ERROR
            whole = on_integers(left, right)
            return whole if MIN_INTEGER <= whole <= MAX_INTEGER else wrap(whole)
        if on_reals is not None and isinstance(left, (int, float)) and isinstance(right, (int, float)):
            result = on_reals(left, right)
            # HTCondor lets -INF and NaN through.
            return ERROR if result == math.inf else result
        return _time_arithmetic(symbol, left, right)

    return apply


def _time_arithmetic(symbol: str, left: Value, right: Value) -> Value:
    sign = -1 if symbol == "-" else 1
    match left, symbol, right:
        case (AbsTime() as moment, "+" | "-", RelTime(seconds)) | (
            RelTime(seconds),
            "+",
            AbsTime() as moment,
        ):
            return instant(moment.seconds + sign * int(seconds), moment.offset)
        case AbsTime(later, _), "-", AbsTime(earlier, _):
            return RelTime(float(later - earlier))
        case RelTime(first), "+" | "-", RelTime(second):
            return duration(first + sign * second)
        case (RelTime(seconds), "*", int() | float() as factor) | (
            int() | float() as factor,
            "*",
            RelTime(seconds),
        ):
            return ERROR if isinstance(factor, bool) else duration(seconds * factor)
        case RelTime(seconds), "/", int() | float() as factor:
            return ERROR if isinstance(factor, bool) else duration(_divide_reals(seconds, factor))
    return mismatch(left, right)


def instant(seconds: int, offset: int) -> Value:
    return AbsTime(seconds, offset) if abs(seconds) + abs(offset) <= _LAST_SECOND else ERROR


def duration(seconds: float) -> Value:
    return RelTime(float(seconds)) if math.isfinite(seconds) else ERROR


def _bitwise(on_integers: Callable[[int, int], int]) -> Binary:
    def apply(left: Value, right: Value) -> Value:
        if type(left) is int and type(right) is int:
            return wrap(on_integers(left, right))
        return mismatch(left, right)

    return apply


def _shift_right(number: int, count: int) -> int:
    return number >> (count % _BITS if number >= 0 else max(0, min(count, _BITS)))


def _shift_right_unsigned(number: int, count: int) -> int:
    return number >> count % _BITS if number >= 0 else (number & _MASK) >> 1 >> (count - 1) % _BITS


def _comparison(ordering: Ordering) -> Binary:
    def apply(left: Value, right: Value) -> Value:
        if isinstance(left, (int, float)) and isinstance(right, (int, float)):
            return ordering(left, right) if type(left) is type(right) else ordering(*promote(left, right))
        if isinstance(left, str) and isinstance(right, str):
            return ordering(fold_case(left), fold_case(right))
        if isinstance(left, (AbsTime, RelTime)) and isinstance(right, type(left)):
            return ordering(left.seconds, right.seconds)
        return mismatch(left, right)

    return apply


def promote(left: float, right: float) -> tuple[float, float]:
    """Convert both to reals if either is a real, and otherwise to integers."""
    if isinstance(left, float) or isinstance(right, float):
        return float(left), float(right)
    return int(left), int(right)


def _identical(left: Value, right: Value) -> Value:
    if isinstance(left, (list, ClassAd)):
        return ERROR if isinstance(right, list if isinstance(left, list) else ClassAd) else False
    return type(left) is type(right) and left == right


def _different(left: Value, right: Value) -> Value:
    same = _identical(left, right)
    return ERROR if same is ERROR else not same


BINARY: dict[str, Binary] = {
    "+": _arithmetic("+", operator.add, operator.add),
    "-": _arithmetic("-", operator.sub, operator.sub),
    "*": _arithmetic("*", operator.mul, operator.mul),
    "/": _arithmetic("/", divide_integers, _divide_reals),
    "%": _arithmetic("%", _remainder, None),
    "&": _bitwise(operator.and_),
    "|": _bitwise(operator.or_),
    "^": _bitwise(operator.xor),
    "<<": _bitwise(lambda number, count: number << count % _BITS),
    ">>": _bitwise(_shift_right),
    ">>>": _bitwise(_shift_right_unsigned),
    "=?=": _identical,
    "=!=": _different,
} | {symbol: _comparison(ordering) for symbol, ordering in ORDERINGS.items()}


def truth(value: Value) -> Value:
    """Convert a value to True, False, UNDEFINED or ERROR."""
    if isinstance(value, (int, float)):
        return value != 0
    return UNDEFINED if value is UNDEFINED else ERROR


def _negate(value: Value) -> Value:
    if type(value) is int:
        return wrap(-value)
    if isinstance(value, float):
        return -value
    return RelTime(-value.seconds) if isinstance(value, RelTime) else mismatch(value)


def _unary_plus(value: Value) -> Value:
    return value if type(value) in (int, float, RelTime) else mismatch(value)


def _logical_not(value: Value) -> Value:
    return not value if isinstance(value, (int, float)) else mismatch(value)


def _invert(value: Value) -> Value:
    return ~value if type(value) is int else mismatch(value)


UNARY: dict[str, Callable[[Value], Value]] = {"-": _negate, "+": _unary_plus, "!": _logical_not, "~": _invert}
