"""Functions of strings. As in HTCondor, they count bytes and know the letter case of only A to Z."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from functools import partial
from itertools import takewhile

from pybatchd.common.classad.evaluation import Evaluation
from pybatchd.common.classad.functions.conversions import as_text
from pybatchd.common.classad.functions.registry import builtin, undefined_first
from pybatchd.common.classad.literals import from_bytes, to_bytes
from pybatchd.common.classad.operators import ORDERINGS, Ordering
from pybatchd.common.classad.values import UNDEFINED, Special, Value

WHITE_SPACE = " \t\n\r\f\v"
_DIGITS = b"0123456789"
# This matches a number's leading zeros, and then its other digits.
_NUMBER = re.compile(rb"(0*(?=\d))?(\d*)")


@builtin("strcat", variadic=True)
def _strcat(evaluation: Evaluation, *values: Value) -> Value:
    parts = []
    for value in values:
        if isinstance(value, Special):
            return value
        parts.append(as_text(evaluation, value))
    return "".join(parts)


@builtin("join", variadic=True)
def _join(evaluation: Evaluation, *values: Value) -> Value:
    if len(values) in (1, 2) and isinstance(values[-1], list):
        values = (values[0] if len(values) == 2 else "", *evaluation.members(values[-1]))
    separator = as_text(evaluation, values[0]) if values and values[0] is not UNDEFINED else ""
    parts = [as_text(evaluation, value) for value in values[1:] if value is not UNDEFINED]
    if not parts and UNDEFINED in values:
        return UNDEFINED
    evaluation.spend_characters(len(separator) * len(parts))
    # HTCondor leaves out the separators after leading empty strings.
    first = next((index for index, part in enumerate(parts) if part), len(parts))
    return separator.join(parts[first:])


def _change_case(change: Callable[[bytes], bytes], evaluation: Evaluation, value: Value) -> Value:
    return UNDEFINED if value is UNDEFINED else from_bytes(change(to_bytes(as_text(evaluation, value))))


builtin("toUpper", object)(partial(_change_case, bytes.upper))
builtin("toLower", object)(partial(_change_case, bytes.lower))


@builtin("substr", str, int, int, optional=1, otherwise=undefined_first)
def _substr(evaluation: Evaluation, text: str, offset: int, length: int | None = None) -> Value:
    return from_bytes(to_bytes(text)[offset:][:length])


def _order(left: bytes, right: bytes) -> int:
    return (left > right) - (left < right)


def _order_ignoring_case(left: bytes, right: bytes) -> int:
    return _order(left.lower(), right.lower())


def _version_order(left: bytes, right: bytes) -> int:
    """The order of strverscmp: runs of digits compare as numbers, and leading zeros as a fraction."""
    common = sum(takewhile(bool, map(operator.eq, left, right)))
    left_byte, right_byte = left[common : common + 1], right[common : common + 1]
    difference = int.from_bytes(left_byte, signed=True) - int.from_bytes(right_byte, signed=True)
    start = len(left[:common].rstrip(_DIGITS))
    if start == common and not (left_byte.isdigit() and right_byte.isdigit()):
        return difference
    (left_zeros, left_digits), (right_zeros, right_digits) = _number_at(left, start), _number_at(right, start)
    if left_zeros or right_zeros:
        return right_zeros - left_zeros or difference
    return left_digits - right_digits or difference


def _number_at(version: bytes, start: int) -> tuple[int, int]:
    """Count the number's leading zeros, and the digits after them."""
    match = _NUMBER.match(version, start)
    return (len(match[1] or b""), len(match[2])) if match else (0, 0)


def _compare(
    order: Callable[[bytes, bytes], int], evaluation: Evaluation, left: Value, right: Value
) -> Value:
    if left is UNDEFINED or right is UNDEFINED:
        return UNDEFINED
    return order(to_bytes(as_text(evaluation, left)), to_bytes(as_text(evaluation, right)))


def _versions_are(ordering: Ordering, evaluation: Evaluation, left: Value, right: Value) -> Value:
    order = _compare(_version_order, evaluation, left, right)
    return UNDEFINED if order is UNDEFINED else ordering(order, 0)


builtin("strcmp", object, object)(partial(_compare, _order))
builtin("stricmp", object, object)(partial(_compare, _order_ignoring_case))
builtin("versioncmp", object, object)(partial(_compare, _version_order))
for _suffix, _symbol in {"LT": "<", "LE": "<=", "GT": ">", "GE": ">=", "EQ": "=="}.items():
    builtin("version" + _suffix, object, object)(partial(_versions_are, ORDERINGS[_symbol]))


@builtin("version_in_range", object, object, object)
def _version_in_range(evaluation: Evaluation, *values: Value) -> Value:
    if UNDEFINED in values[1:]:
        return UNDEFINED
    version, lowest, highest = (to_bytes(as_text(evaluation, value)) for value in values)
    return _version_order(lowest, version) <= 0 and _version_order(version, highest) <= 0


@builtin("split", str, str, optional=1)
def _split(evaluation: Evaluation, text: str, separators: str = ", \t") -> Value:
    """An empty word counts only between two equal separators that are not white space."""
    evaluation.spend(len(text))
    words: list[Value] = []
    start, last_separator, stops = 0, "", set(separators)
    for index, character in enumerate(text):
        if character in stops:
            if index > start or character == last_separator:
                words.append(text[start:index])
            if character not in WHITE_SPACE:
                last_separator = character
            start = index + 1
    return [*words, text[start:]] if start < len(text) else words


@builtin("splitUserName", str)
def _split_user_name(evaluation: Evaluation, name: str) -> Value:
    user, _, domain = name.partition("@")
    return [user, domain]


@builtin("splitSlotName", str)
def _split_slot_name(evaluation: Evaluation, name: str) -> Value:
    slot, at, machine = name.partition("@")
    return [slot, machine] if at else ["", name]
