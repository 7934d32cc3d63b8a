"""Functions of strings that hold lists, such as "a, b, c"."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from pybatchd.common.classad.evaluation import Evaluation, mismatch
from pybatchd.common.classad.functions.conversions import as_real, truncate
from pybatchd.common.classad.functions.registry import builtin
from pybatchd.common.classad.functions.strings import WHITE_SPACE
from pybatchd.common.classad.literals import fold_case
from pybatchd.common.classad.values import ERROR, UNDEFINED, Value

SEPARATORS = ", "
_MEMBER_SEPARATORS = ", \t\r\n"


def _cut(evaluation: Evaluation, text: str, separators: str) -> list[str]:
    if not separators:
        return [text]
    pieces = text.translate(dict.fromkeys(map(ord, separators), separators[0])).split(separators[0])
    evaluation.spend(len(pieces))
    return pieces


def items_of(evaluation: Evaluation, text: str, separators: str) -> list[str]:
    return [item for piece in _cut(evaluation, text, separators) if (item := piece.strip(WHITE_SPACE))]


@builtin("stringListSize", str, str, optional=1)
def _size(evaluation: Evaluation, text: str, separators: str = SEPARATORS) -> Value:
    return len(items_of(evaluation, text, separators))


def _summarize(
    summary: Callable[[list[float]], float],
    if_empty: Value,
    evaluation: Evaluation,
    text: str,
    separators: str = SEPARATORS,
) -> Value:
    """The result is an integer, even for an average, if every item is written as one."""
    items = items_of(evaluation, text, separators)
    if not items:
        return if_empty
    result = summary([as_real(item) for item in items])
    return result if "".join(items).strip("+-0123456789") else truncate(result)


def _mean(numbers: list[float]) -> float:
    return sum(numbers) / len(numbers)


builtin("stringListSum", str, str, optional=1)(partial(_summarize, sum, 0.0))
builtin("stringListAvg", str, str, optional=1)(partial(_summarize, _mean, 0.0))
builtin("stringListMin", str, str, optional=1)(partial(_summarize, min, UNDEFINED))
builtin("stringListMax", str, str, optional=1)(partial(_summarize, max, UNDEFINED))


def _look_in(
    as_subset: bool,
    fold: Callable[[str], str],
    evaluation: Evaluation,
    wanted: Value,
    text: Value,
    separators: Value = UNDEFINED,
) -> Value:
    """An UNDEFINED argument is an empty string, unless the first two both are."""
    both_undefined = wanted is UNDEFINED and text is UNDEFINED
    wanted, text = ("" if value is UNDEFINED else value for value in (wanted, text))
    separators = _MEMBER_SEPARATORS if separators is UNDEFINED else separators
    if not (isinstance(wanted, str) and isinstance(text, str) and isinstance(separators, str)):
        return ERROR
    if both_undefined:
        return UNDEFINED
    items = set(map(fold, items_of(evaluation, text, separators)))
    if not as_subset:
        return fold(wanted) in items
    subset = set(map(fold, items_of(evaluation, wanted, separators)))
    return subset <= items if subset else not wanted


builtin("stringListMember", object, object, object, optional=1)(partial(_look_in, False, str))
builtin("stringListIMember", object, object, object, optional=1)(partial(_look_in, False, fold_case))
builtin("stringListSubsetMatch", object, object, object, optional=1)(partial(_look_in, True, str))
builtin("stringListISubsetMatch", object, object, object, optional=1)(partial(_look_in, True, fold_case))


@builtin("stringListsIntersect", str, str, str, optional=1, otherwise=mismatch)
def _intersect(evaluation: Evaluation, first: str, second: str, separators: str = SEPARATORS) -> Value:
    separators = separators or SEPARATORS
    return any(set(_cut(evaluation, first, separators)) & set(_cut(evaluation, second, separators)))
