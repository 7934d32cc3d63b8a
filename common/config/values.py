"""Converts a setting's text to a value of its kind. Each function raises BadValue for bad text."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from pybatchd.common.base.durations import DURATION_FORMS
from pybatchd.common.base.truth import parse_truth
from pybatchd.common.config.declarations import Setting

if TYPE_CHECKING:
    from pybatchd.common.classad import Attribute

_LARGEST = 2**63 - 1


class BadValue(Exception):
    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(problem, remedy)
        self.problem = problem
        self.remedy = remedy


def words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def boolean(text: str) -> bool:
    if (truth := parse_truth(text)) is not None:
        return truth
    value = _evaluated(text)
    if not isinstance(value, int | float):
        raise BadValue("is neither true nor false", "Write true or false.")
    return bool(value)


def number(text: str) -> float:
    return float(_numeric(text))


def integer(text: str) -> int:
    """Parse an integer. Arithmetic such as `$(MEMORY) * 0.9` is truncated, but `1.5` is refused."""
    value = _numeric(text)
    if value != int(value) and _plain_number(text) is not None:
        raise BadValue("is not a whole number", "Round it.")
    return int(value)


def expression(text: str) -> Attribute:
    from pybatchd.common import classad

    try:
        return classad.attribute_from(classad.parse_line_form(text))
    except classad.ParseError as error:
        raise BadValue(
            f"is not a ClassAd expression: {error.problem.rstrip('.')}",
            "Fix it, and check that every macro in it is defined.",
        ) from None


def check(setting: Setting, text: str) -> None:
    match setting.kind:
        case "boolean":
            boolean(text)
        case "expression":
            expression(text)
        case "path_map":
            _check_path_map(text)
        case "integer":
            _check_range(setting, integer(text))
        case "number":
            _check_range(setting, number(text))
        case "duration":
            _check_range(setting, _seconds(text))
        case "choice" if text.lower() not in map(str.lower, setting.choices):
            raise BadValue("is not a choice", f"Write one of {', '.join(setting.choices)}.")


def _seconds(text: str) -> float:
    """Parse seconds. Loading has already converted any time with units."""
    try:
        return number(text)
    except BadValue:
        raise BadValue("is not a length of time", DURATION_FORMS) from None


def _check_path_map(text: str) -> None:
    from pybatchd.common.base.path_map import parse_path_map

    try:
        parse_path_map(text)
    except ValueError as error:
        problem = f'has "{error}", which does not pair a Windows folder with a Linux one'
        raise BadValue(problem, "Write such as `X: = /mnt/x; Y:/art = /art`.") from None


def _check_range(setting: Setting, value: float) -> None:
    if setting.least is not None and value < setting.least:
        raise BadValue("is too small", f"Write {setting.least:.15g} or more.")
    if setting.most is not None and value > setting.most:
        raise BadValue("is too large", f"Write {setting.most:.15g} or less.")


def _numeric(text: str) -> int | float:
    value = _evaluated(text)
    if isinstance(value, bool) or not isinstance(value, int | float) or math.isnan(value):
        raise BadValue("is not a number", "Write a number without a unit, or arithmetic such as 4 * 1024.")
    if abs(value) > _LARGEST:
        raise BadValue("is out of range", "Write a number that fits in 64 bits.")
    return value


def _plain_number(text: str) -> int | float | None:
    if not text.isascii() or "_" in text or not (text[-1].isdigit() or text[-1] == "."):
        return None
    try:
        return int(text) if len(text) < 20 and text.lstrip("+-").isdigit() else float(text)
    except ValueError:
        return None


def _evaluated(text: str) -> object:
    plain = _plain_number(text)
    if plain is not None:
        return plain
    from pybatchd.common import classad

    try:
        return classad.evaluate(classad.parse_line_form(text))
    except classad.ParseError:
        return None
