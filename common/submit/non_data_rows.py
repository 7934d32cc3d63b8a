"""Refuses the rows of a table that are not data, and that would otherwise become jobs.

Each test needs a clear sign, such as a footnote's marker, so that ordinary rows are not refused.
"""

from __future__ import annotations

import contextlib
import math
import re

from pybatchd.common.base.errors import Location, UserError
from pybatchd.common.submit.values import UNIT_SEPARATOR

# This many rows are examined to find the header, the delimiter and the columns of numbers.
SAMPLE_ROWS = 30

_MARKDOWN = re.compile(r"```|~~~|[-:| \x1f]*---[-:| \x1f]*\Z")
_NOTE = re.compile(r"(?:[*#\u2020\u2021]+ ?\w[^\s\x1f]* |(?:notes?|sources?|n\.?b\.?): )\S", re.I)
_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum):?", re.I)
_NUMBER = re.compile(r"[-+]?\.?[0-9][0-9.,]*(?:e[-+]?[0-9]+)?", re.I)
# A column of numbers may hold these as values.
_VALUE = re.compile(r"[-+]?\.?[0-9].*|-?inf|nan|n/?a|none|null|auto|default|all|.*\$.*\)", re.I)
# A row of units has one of these in a column of text.
_NO_UNIT = re.compile(r"|[-\u2013\u2014]+|\(.*\)|\[.*\]|units?:?", re.I)
_WORDS_IN_A_SENTENCE = 4


def refuse_non_data_rows(items: list[str], lines: list[int], path: str, columns: int) -> None:
    """Raise UserError for Markdown, a note, or a row of units or totals. `lines` has each item's line."""

    def refusal(index: int, kind: str, remedy: str = "Delete it.") -> UserError:
        return UserError(f"This row {kind}, and would become a job.", remedy, Location(path, lines[index]))

    for index, item in enumerate(items):
        if _MARKDOWN.match(item):
            raise refusal(index, "is Markdown")
        if columns > 1 and _NOTE.match(item) and not _fills_the_last_column(item, columns):
            raise refusal(index, "is a note")
    if len(items) < 3:
        return
    first, *others = (item.split(UNIT_SEPARATOR) for item in items[:SAMPLE_ROWS])
    if columns > 1 and _is_row_of_units(first, others):
        raise refusal(
            0, "has units where the other rows have numbers", "Delete it. If it is data, move it down."
        )
    if columns > 1 and _is_footnote(items[-1], items[: min(SAMPLE_ROWS, len(items) - 1)], columns):
        raise refusal(-1, "is a note")
    if _is_row_of_totals(items[-1], items[:-1]):
        raise refusal(-1, "has the totals of the rows above it")


def _fills_the_last_column(item: str, columns: int) -> bool:
    return item.count(UNIT_SEPARATOR) == columns - 1 and not item.endswith(UNIT_SEPARATOR)


def _is_row_of_units(row: list[str], below: list[list[str]]) -> bool:
    """Whether the row has no value in any column of numbers, and no name in any column of text."""
    has_unit = False
    for cell, *column in zip(row, *below, strict=False):
        if any(column) and all(_NUMBER.fullmatch(each) for each in column if each):
            if _VALUE.fullmatch(cell):
                return False
            has_unit = has_unit or bool(cell)
        elif not _NO_UNIT.fullmatch(cell):
            return False
    return has_unit


def _is_footnote(last: str, above: list[str], columns: int) -> bool:
    """Whether the last row is a sentence and nothing else, below full rows that start with short names."""
    text = last.rstrip(UNIT_SEPARATOR)
    is_sentence = UNIT_SEPARATOR not in text and len(text.split()) >= _WORDS_IN_A_SENTENCE
    return is_sentence and all(
        _fills_the_last_column(item, columns) and item.partition(UNIT_SEPARATOR)[0].count(" ") < 2
        for item in above
    )


def _is_row_of_totals(last: str, above: list[str]) -> bool:
    """Whether the last row is labelled as a total, and one of its numbers is the sum of its column."""
    cells = last.split(UNIT_SEPARATOR)
    if not any(map(_TOTAL.fullmatch, cells)):
        return False
    for total, *column in zip(cells, *(item.split(UNIT_SEPARATOR) for item in above), strict=False):
        with contextlib.suppress(ValueError):
            numbers = [float(cell.replace(",", ".") or 0) for cell in (total, *column)]
            if numbers[0] and math.isclose(numbers[0], sum(numbers[1:]), rel_tol=0.001):
                return True
    return False
