"""The queue statement: `queue [count] [names in|from|matching [slice] items]`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from pybatchd.common import paths, textfile
from pybatchd.common.errors import Location, Notice, UserError
from pybatchd.common.macros import Lines
from pybatchd.common.macros.lines import BLANKS, excerpt
from pybatchd.common.submit import values
from pybatchd.common.submit.context import Context

MAX_ITEM_FILE_LINES = 10_000_000

_FORM = re.compile(r"(?:^|\s)(in|from|matching)(?=[\s(]|$)", re.I)
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.]*")
_OPTION = re.compile(r"\s*(?:(files|dirs|any|table)(?=[\s(])|(\[[^\]]*\]))", re.I)
_SLICE = re.compile(r"\[ *([+-]?\d{1,18})? *(?:: *([+-]?\d{1,18})? *(?:: *\+?([1-9]\d{0,17})? *)?)?\]")
_WORD = re.compile(r"[^, \t\r\n]+")
_FIELD_GAP = re.compile(r"[, \t][ \t]*")
_UNIT_SEPARATOR = "\x1f"
_USAGE = "Write `queue 5`, `queue name in (a, b)`, `queue name from FILE` or `queue name matching *.dat`."


class Queue(NamedTuple):
    """`repeats` jobs for each chosen item."""

    where: Location
    repeats: int
    names: tuple[str, ...] = ()
    items: tuple[str, ...] = ("",)
    chosen: range = range(1)
    # Empty for the usual rule, in which a comma or white space ends a field.
    separator: str = ""

    @property
    def jobs(self) -> int:
        return self.repeats * len(self.chosen)

    def fields(self, row: int) -> list[str]:
        """One value for each name. The last takes the rest of the item."""
        item, splits = self.items[row], len(self.names) - 1
        if splits < 1:
            return [item][: splits + 1]
        separator = _UNIT_SEPARATOR if _UNIT_SEPARATOR in item else self.separator
        if separator:
            fields = [field.strip(" \t") for field in item.split(separator, splits)]
        else:
            fields = _FIELD_GAP.split(item, splits)
        return fields + [""] * (len(self.names) - len(fields))


def parse_queue(text: str, where: Location, lines: Lines, context: Context, warnings: list[Notice]) -> Queue:
    """`text` follows the word `queue`, with macros expanded. A list in brackets may go on in `lines`."""
    found = _FORM.search(text)
    if found is None:
        return Queue(where, _count(text, where))
    form = found[1].lower()
    count, names = _count_and_names(text[: found.start()])
    repeats = _count(count, where)
    option, part, source = _options(form, text[found.end() :], where)
    items = _items(form, source, where, lines, context)
    if form == "matching":
        items = _matches(items, option, context.cwd, where, warnings)
    if option == "table":
        names, items = _header(items, where), items[1:]
    chosen = range(len(items))[part]
    return Queue(where, repeats, names or ("Item",), tuple(items), chosen, "," if option == "table" else "")


def _count(text: str, where: Location) -> int:
    count = values.constant(text) if text else 1
    if count is None:
        remedy = values.OWN_LINE if "#" in text else _USAGE
        raise UserError(f'"{excerpt(text)}" is not a number of jobs.', remedy, where)
    if count < 0:
        raise UserError(f"The number of jobs, {text}, is negative.", _USAGE, where)
    return int(count)


def _count_and_names(text: str) -> tuple[str, tuple[str, ...]]:
    names: list[str] = []
    end = 0
    for word in reversed(list(_WORD.finditer(text))):
        if not _NAME.fullmatch(word[0]):
            end = word.end()
            break
        names.append(word[0])
    return text[:end].strip(), tuple(reversed(names))


def _options(form: str, text: str, where: Location) -> tuple[str, slice, str]:
    """The qualifying word, the slice, and the text after both."""
    word, part = "", slice(None)
    while option := _OPTION.match(text):
        rest = text[option.end() :]
        if option[1]:
            word = option[1].lower()
            if form != ("from" if word == "table" else "matching"):
                raise UserError(f"`{word}` cannot follow `{form}`.", _USAGE, where)
            if word == "table" and rest.startswith("("):
                remedy = "Write `from table FILE`, for a file with commas and a header line."
                raise UserError("Options of `table` are not supported.", remedy, where)
        elif bounds := _SLICE.fullmatch(option[2]):
            part = slice(*(int(bound) if bound else None for bound in bounds.groups()))
        elif form == "matching" and ":" not in option[2]:
            break  # A pattern such as [ab]*.dat.
        else:
            remedy = "Write [start:stop:step], with whole numbers and a step above zero."
            raise UserError(f"{excerpt(option[2])} is not a slice.", remedy, where)
        text = rest
    return word, part, text.strip(BLANKS)


def _items(form: str, source: str, where: Location, lines: Lines, context: Context) -> list[str]:
    if not source:
        raise UserError(f"Nothing follows `{form}`.", _USAGE, where)
    if source.startswith("(") and source.endswith(")"):
        rows = [source[1:-1].strip(BLANKS)]
    elif source.startswith("("):
        rows = list(filter(None, [source[1:].strip(BLANKS), *_rows_until_bracket(lines, where)]))
    elif form == "from":
        rows = _rows_of(_item_text(source, where, context), where)
    else:
        rows = [source]
    return rows if form == "from" else [word for row in rows for word in _WORD.findall(row)]


def _rows_until_bracket(lines: Lines, where: Location) -> Iterator[str]:
    while line := lines.next_logical():
        if line.text.startswith(")"):
            return
        yield line.text
    raise UserError("This list of items is never closed.", "End it with a line that starts with ).", where)


def _item_text(source: str, where: Location, context: Context) -> str:
    if source.endswith("|"):
        from pybatchd.common.macros.command import command_output

        return command_output(source[:-1].strip(BLANKS), context.cwd, context.environment, where)
    if source != "-":
        return textfile.read_text(paths.resolve(context.cwd, source), "item file", where=where)
    if context.read_stdin is None:
        raise UserError("Items cannot come from standard input here.", "Put them in a file.", where)
    return context.read_stdin()


def _rows_of(text: str, where: Location) -> list[str]:
    if text.count("\n") > MAX_ITEM_FILE_LINES:
        problem = f"The items have more lines than the limit of {MAX_ITEM_FILE_LINES:,}."
        raise UserError(problem, "Split the file.", where)
    if "\\" in text:
        text = re.sub(r"\\[ \t]*\n[ \t]*", "", text)
    return [row for line in text.split("\n") if (row := line.strip(BLANKS))]


def _header(rows: list[str], where: Location) -> tuple[str, ...]:
    names = tuple(name.strip(BLANKS) for name in (rows[0] if rows else "").split(","))
    for name in names:
        if not _NAME.fullmatch(name):
            remedy = "Start the table with a line of names, separated by commas."
            raise UserError(f'"{excerpt(name)}" cannot be the name of a column.', remedy, where)
    return names


def _matches(patterns: list[str], kind: str, cwd: str, where: Location, warnings: list[Notice]) -> list[str]:
    import glob

    matches: list[str] = []
    for pattern in patterns:
        names = glob.glob(pattern.replace("[^", "[!"), root_dir=cwd)
        marked = (
            name.rstrip("/") + "/" if os.path.isdir(paths.resolve(cwd, name)) else name for name in names
        )
        wanted = [name for name in marked if kind != ("files" if name.endswith("/") else "dirs")]
        if not wanted:
            warnings.append(
                Notice(f'Nothing matches "{pattern}".', f"Patterns are relative to {cwd}.", where)
            )
        matches += sorted(wanted, key=os.fsencode)
    return list(dict.fromkeys(matches))
