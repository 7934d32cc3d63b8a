"""Functions of lists."""

from __future__ import annotations

import operator
from functools import partial, reduce

from pybatchd.common.classad.ad import ClassAd
from pybatchd.common.classad.evaluation import Evaluation, mismatch
from pybatchd.common.classad.functions.registry import builtin, undefined_first
from pybatchd.common.classad.literals import to_bytes
from pybatchd.common.classad.operators import BINARY, ORDERINGS, Binary, Ordering, promote
from pybatchd.common.classad.values import ERROR, UNDEFINED, Value

_COMPARISONS = {symbol: BINARY[symbol] for symbol in ORDERINGS} | {"is": BINARY["=?="], "isnt": BINARY["=!="]}


@builtin("size", object)
def _size(evaluation: Evaluation, value: Value) -> Value:
    if isinstance(value, str):
        return len(to_bytes(value))
    return len(value) if isinstance(value, (list, ClassAd)) else mismatch(value)


def _compared(evaluation: Evaluation, comparison: Binary, member: Value, other: Value) -> Value:
    if isinstance(other, str):
        evaluation.spend(len(other) // 256)
    return comparison(member, other)


def _contains(evaluation: Evaluation, comparison: Binary, wanted: Value, members: Value) -> Value:
    if not isinstance(members, list):
        return mismatch(members)
    if isinstance(wanted, (list, ClassAd)):
        return ERROR
    return any(
        _compared(evaluation, comparison, member, wanted) is True for member in evaluation.members(members)
    )


@builtin("member", object, list, otherwise=undefined_first)
def _member(evaluation: Evaluation, wanted: Value, members: list[Value]) -> Value:
    return wanted if wanted in (UNDEFINED, ERROR) else _contains(evaluation, BINARY["=="], wanted, members)


@builtin("identicalMember", object, object)
def _identical_member(evaluation: Evaluation, wanted: Value, members: Value) -> Value:
    return _contains(evaluation, BINARY["=?="], wanted, members)


def _numbers(evaluation: Evaluation, members: list[Value]) -> list[float]:
    numbers = []
    for member in evaluation.members(members):
        if isinstance(member, (int, float)):
            numbers.append(member)
        elif member is not UNDEFINED:
            raise ValueError("not a number")
    return numbers


def _total(numbers: list[float]) -> Value:
    values: list[Value] = [*numbers]
    return reduce(BINARY["+"], values) if values else 0


@builtin("sum", list, otherwise=undefined_first)
def _sum(evaluation: Evaluation, members: list[Value]) -> Value:
    return _total(_numbers(evaluation, members))


@builtin("avg", list, otherwise=undefined_first)
def _average(evaluation: Evaluation, members: list[Value]) -> Value:
    numbers = _numbers(evaluation, members)
    return BINARY["/"](_total(numbers), float(len(numbers))) if numbers else 0


def _extreme(beats: Ordering, evaluation: Evaluation, members: list[Value]) -> Value:
    def better(best: float, number: float) -> float:
        best, number = promote(best, number)
        return number if beats(number, best) else best

    numbers = _numbers(evaluation, members)
    return reduce(better, numbers) if numbers else UNDEFINED


builtin("min", list, otherwise=undefined_first)(partial(_extreme, operator.lt))
builtin("max", list, otherwise=undefined_first)(partial(_extreme, operator.gt))


def _compare_each(
    decisive: bool, evaluation: Evaluation, symbol: Value, members: Value, other: Value
) -> Value:
    if not isinstance(symbol, str) or symbol not in _COMPARISONS:
        return mismatch(symbol)
    if not isinstance(members, list):
        return mismatch(members)
    for member in evaluation.members(members):
        result = _compared(evaluation, _COMPARISONS[symbol], member, other)
        if result is decisive or result is ERROR:
            return result
        # HTCondor stops at the first member that it cannot compare.
        if result is UNDEFINED:
            return False
    return not decisive


builtin("anyCompare", object, object, object)(partial(_compare_each, True))
builtin("allCompare", object, object, object)(partial(_compare_each, False))
