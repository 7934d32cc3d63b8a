"""Queue items from the text files that spreadsheets save."""

from __future__ import annotations

import csv
import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from pybatchd.common.base.errors import Location, UserError
from pybatchd.common.macros.lines import BLANKS, excerpt
from pybatchd.common.macros.references import variable_name
from pybatchd.common.submit.keywords import BY_SPELLING
from pybatchd.common.submit.non_data_rows import SAMPLE_ROWS, refuse_non_data_rows
from pybatchd.common.submit.values import UNIT_SEPARATOR

_DELIMITERS = (",", ";", "\t", "|")
_DELIMITER_LINE = re.compile(r'"?sep=(.)"?[ ,;\t]*\n', re.I)
_NUMBER = re.compile(r"[-+]?[0-9][0-9.,]*")


class _Row(NamedTuple):
    line: int
    # Trailing empty cells are left out.
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


class _Layout(NamedTuple):
    """One way to read a table. The fields are ordered so that the greatest layout is the best."""

    used_headings: int
    is_regular: bool
    columns: int
    # The header's position, negated so that the earliest wins.
    earliness: int
    delimiter: str
    header: _Row


def read_table(text: str, path: str, wanted: Collection[str]) -> tuple[tuple[str, ...], list[str]]:
    """Return the column names and the items of `queue from table`.

    `wanted` has the lower-case macros that the submit file uses and does not set. They help to tell the
    header from a title above it.
    """
    lines, delimiters = _lines_and_delimiters(text, _DELIMITERS)
    layouts = [layout for each in delimiters if (layout := _layout(lines, each, wanted))]
    if not layouts or not any(variable_name(cell) for each in layouts for cell in each.header.cells):
        raise UserError("The table is empty.", "Start it with a row of headings.", Location(path))
    # Of equal layouts, `max` takes the first, and so prefers the comma.
    *_, delimiter, header = max(layouts, key=lambda layout: layout[:4])
    names = _column_names(header, path, wanted)
    kept = [index for index, name in enumerate(names) if name]
    items, item_lines = [], []
    for line, cells in _rows(lines, delimiter, path):
        if line <= header.line or (cells == header.cells and len(cells) > 1):
            continue
        if len(cells) > len(names):
            raise UserError(
                f"This row has {len(cells)} cells, but the header on line {header.line} has {len(names)}.",
                f"Put double quotes around a cell that has a {delimiter!r} in it, or add a heading.",
                Location(path, line),
            )
        cells += [""] * (len(names) - len(cells))
        if any(chosen := [cells[index] for index in kept]):
            items.append(UNIT_SEPARATOR.join(chosen))
            item_lines.append(line)
    refuse_non_data_rows(items, item_lines, path, len(kept))
    return tuple(filter(None, names)), items


def _lines_and_delimiters(text: str, usual: tuple[str, ...]) -> tuple[list[str], tuple[str, ...]]:
    """Return the lines and the possible delimiters. Excel may name one in a first line such as `sep=;`."""
    lines = [f"{line}\n" for line in text.split("\n")]
    if stated := _DELIMITER_LINE.fullmatch(lines[0]):
        return ["\n", *lines[1:]], (stated[1],)
    return lines, usual


def _rows(lines: list[str], delimiter: str, path: str | None = None) -> Iterator[_Row]:
    """Yield the rows that are not empty. Broken quoting is an error with `path`, and else ends the rows."""
    # The extra line reveals an unclosed quote, since its row then runs past the end of the real lines.
    reader = csv.reader([*lines, "\n"], delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if cells and reader.line_num > len(lines):
                raise csv.Error("a double quote is never closed")
            cells = [cell.strip(BLANKS) for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield _Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        if path is not None:
            remedy = 'Close each quoted cell, and write "" for a quote inside one.'
            raise UserError(f"This row cannot be read: {error}.", remedy, Location(path, line)) from None


def _layout(lines: list[str], delimiter: str, wanted: Collection[str]) -> _Layout | None:
    rows = list(islice(_rows(lines, delimiter), SAMPLE_ROWS))
    if not rows:
        return None
    used = [sum(variable_name(cell).lower() in wanted for cell in row.cells) for row in rows]
    widths = [len(row.cells) for row in rows]
    usual_width = max(widths, key=lambda width: (widths.count(width), width))
    # A title or a note above the header has fewer cells than most rows.
    index = next(place for place, width in enumerate(widths) if width >= usual_width)
    names_keywords = any(variable_name(cell).lower() in BY_SPELLING for cell in rows[index].cells)
    if max(used) > used[index] and not (names_keywords and used.index(max(used)) > index):
        index = used.index(max(used))
    is_regular = all(width <= widths[index] for width in widths[index:])
    return _Layout(
        used[index], is_regular and widths[index] > 1, rows[index].filled, -index, delimiter, rows[index]
    )


def _column_names(header: _Row, path: str, wanted: Collection[str]) -> list[str]:
    """Return a name for each column. It is empty if the heading is missing, or repeats an unused one."""
    where = Location(path, header.line)
    if all(_NUMBER.fullmatch(cell) for cell in header.cells if cell):
        raise UserError("The table starts with numbers.", "Add a row of headings above them.", where)
    names: dict[str, str] = {}
    columns = []
    for heading in header.cells:
        name = variable_name(heading)
        key = name.lower()
        if key in names and (key in wanted or key in BY_SPELLING):
            problem = f'The headings "{excerpt(names[key])}" and "{excerpt(heading)}" both give $({name}).'
            raise UserError(problem, "Rename one of the columns.", where)
        columns.append("" if key in names else name)
        names.setdefault(key, heading)
    return columns


def read_cells(text: str, path: str, names: tuple[str, ...]) -> list[str]:
    """Return the items of `queue a, b from FILE`, for a .csv or .tsv file.

    A row with one cell for each name is read as cells. Any other row is split as HTCondor splits a line.
    """
    usual = ("\t",) if path.lower().endswith(".tsv") else (",", ";", "\t") if len(names) > 1 else (",",)
    lines, delimiters = _lines_and_delimiters(text, usual)
    delimiter = max(delimiters, key=lambda each: _rows_that_fit(lines, each, len(names)))
    keys = [name.lower() for name in names]
    items: list[str] = []
    item_lines = []
    has_header = False
    for number, line, cells in _cells_or_lines(lines, delimiter, len(names)):
        if len(items) < SAMPLE_ROWS and not has_header:
            headings = [variable_name(cell).lower() for cell in cells or line.split(delimiter)]
            if headings == keys and not items:
                has_header = True
                continue
            # With one name, a value may well equal it.
            if len(keys) > 1 and set(keys) <= set(headings):
                problem = f"This looks like a header, but is not a first row of exactly {', '.join(names)}."
                remedy = "Write `queue from table FILE`, which finds the columns by their headings."
                raise UserError(problem, remedy, Location(path, number))
        items.append(UNIT_SEPARATOR.join(cells) if cells else line)
        item_lines.append(number)
    refuse_non_data_rows(items, item_lines, path, len(names))
    return items


def _rows_that_fit(lines: list[str], delimiter: str, count: int) -> int:
    return sum(bool(cells) for *_, cells in islice(_cells_or_lines(lines, delimiter, count), SAMPLE_ROWS))


def _cells_or_lines(lines: list[str], delimiter: str, count: int) -> Iterator[tuple[int, str, list[str]]]:
    """Yield each non-empty row as its line number, and either its text or its `count` cells."""
    taken = 0
    while taken < len(lines):
        start = taken
        rest = map(lines.__getitem__, range(start, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells = [cell.strip(BLANKS) for cell in next(reader)]
            is_cleared = not any(cells)
        except csv.Error:
            cells, is_cleared = [], False
        if len(cells) == count or is_cleared:
            taken += reader.line_num
            if not is_cleared:
                yield start + 1, "", cells
            continue
        line, taken = lines[start].strip(BLANKS), start + 1
        while line.endswith("\\") and taken < len(lines):
            line, taken = line[:-1] + lines[taken].strip(BLANKS), taken + 1
        yield start + 1, line, []
