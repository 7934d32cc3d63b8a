"""Writes CSV that a spreadsheet reads as data."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable
from typing import IO

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


def write_csv(rows: Iterable[Iterable[object]], file: IO[str]) -> None:
    # With this terminator the csv module would leave a lone carriage return unquoted, so `_cell` drops it.
    csv.writer(file, lineterminator="\n").writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    if not isinstance(value, str):
        return value
    text = value.replace("\r\n", "\n").replace("\r", "\n")
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\n"))
    return f"'{text}" if is_formula and not _NUMBER.fullmatch(text) else text
