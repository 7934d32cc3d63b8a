"""The queue statement: `queue [count] [names in|from|matching [slice] items]`."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from itertools import zip_longest
from typing import NamedTuple

from pybatchd.common import textfile
from pybatchd.common.base import paths
from pybatchd.common.base.errors import Location, Notice, UserError
from pybatchd.common.macros import Lines
from pybatchd.common.macros.lines import BLANKS, excerpt
from pybatchd.common.submit import values
from pybatchd.common.submit.context import Context
from pybatchd.common.submit.values import UNIT_SEPARATOR

MAX_ITEM_FILE_LINES = 10_000_000

_FORM = re.compile(r"(?:^|\s)(in|from|matching)(?=[\s(]|$)", re.I)
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.]*")
_OPTION = re.compile(r"\s*(?:(files|dirs|any|table)(?=[\s(])|(\[[^\]]*\]))", re.I)
_SLICE = re.compile(r"\[ *([+-]?\d{1,18})? *(?:: *([+-]?\d{1,18})? *(?:: *\+?([1-9]\d{0,17})? *)?)?\]")
_WORD = re.compile(r"[^, \t\r\n]+")
_FIELD_GAP = re.compile(r"[, \t][ \t]*")
_USAGE = "Write `queue 5`, `queue name in (a, b)`, `queue name from FILE` or `queue name matching *.dat`."


class QueueStatement(NamedTuple):
    """A parsed queue statement, which makes `repeats` jobs for each chosen item."""

    where: Location
    repeats: int
    names: tuple[str, ...] = ()
    items: tuple[str, ...] = ("",)
    chosen: range = range(1)
    # Empty for the usual rule, in which a comma or white space ends a field.
    separator: str = ""
    is_table: bool = False
    # Set if jobs were asked for, but there is no item to make them from.
    why_no_items: Notice | None = None

    @property
    def jobs(self) -> int:
        return self.repeats * len(self.chosen)

    def variables(self, row: int) -> dict[str, str]:
        """Split an item into a value for each lower-case name. The last name takes the rest of the item."""
        item, splits = self.items[row], len(self.names) - 1
        if splits < 1:
            return {self.names[0].lower(): item} if self.names else {}
        if separator := UNIT_SEPARATOR if UNIT_SEPARATOR in item else self.separator:
            fields = [field.strip(" \t") for field in item.split(separator, splits)]
        else:
            fields = _FIELD_GAP.split(item, splits)
        return dict(zip_longest(map(str.lower, self.names), fields, fillvalue=""))


def parse_queue(
    text: str,
    where: Location,
    lines: Lines,
    context: Context,
    warnings: list[Notice],
    wanted: Collection[str],
) -> QueueStatement:
    """Parse the expanded `text` after the word `queue`. A list in brackets may continue in `lines`.

    `wanted` has the lower-case macros that the file uses and does not set.
    """
    found = _FORM.search(text)
    if found is None:
        return QueueStatement(where, _count(text, where))
    form = found[1].lower()
    count, names = _count_and_names(text[: found.start()])
    repeats = _count(count, where)
    option, part, source = _options(form, text[found.end() :], where)
    if not source:
        raise UserError(f"Nothing follows `{form}`.", _USAGE, where)
    if option == "table":
        names, items = _table(source, names, where, lines, context, wanted)
    else:
        names = names or ("Item",)
        items = _items(form, source, names, where, lines, context)
    unmatched: list[Notice] = []
    if form == "matching":
        items = _matches(items, option, context.cwd, where, unmatched)
    chosen, why_no_items = range(len(items))[part], None
    if repeats and not chosen:
        why_no_items = unmatched[0] if unmatched and not items else _why_no_items(source, len(items), where)
    warnings += [*unmatched, *filter(None, [why_no_items])]
    return QueueStatement(where, repeats, names, tuple(items), chosen, "", option == "table", why_no_items)


def _why_no_items(source: str, items_before_slice: int, where: Location) -> Notice:
    if items_before_slice:
        return Notice(
            f"The slice selects none of the {items_before_slice:,} items.", "Items count from 0.", where
        )
    if source.endswith("|"):
        problem = f'The command "{excerpt(source[:-1].strip())}" prints no items.'
    elif source.startswith("(") or not _WORD.search(source):
        problem = "The list has no items."
    else:
        problem = "Standard input has no items." if source == "-" else f"The file {source} has no items."
    return Notice(problem, "Add an item, or write `queue 0` if no job is meant.", where)


def _count(text: str, where: Location) -> int:
    count = values.constant(text) if text else 1
    if count is None or ("." in text and re.fullmatch(r"[0-9]+\.[0-9]{3}", text)):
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
    """Return the word such as `files` or `table`, the slice, and the text after both."""
    word, part = "", slice(None)
    while option := _OPTION.match(text):
        rest = text[option.end() :]
        if option[1]:
            word = option[1].lower()
            if form != ("from" if word == "table" else "matching"):
                raise UserError(f"`{word}` cannot follow `{form}`.", _USAGE, where)
            if word == "table" and rest.startswith("("):
                remedy = "Write `from table FILE`, which finds the delimiter and the header."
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


def _items(
    form: str, source: str, names: tuple[str, ...], where: Location, lines: Lines, context: Context
) -> list[str]:
    if form != "from" or source.startswith("("):
        rows = _listed_rows(source, where, lines) if source.startswith("(") else [source]
        return rows if form == "from" else [word for row in rows for word in _WORD.findall(row)]
    text = _item_text(source, where, context)
    if values.unquoted(source).lower().endswith((".csv", ".tsv")):
        from pybatchd.common.submit.tables import read_cells

        return read_cells(text, values.unquoted(source), names)
    if "\\" in text:
        text = re.sub(r"\\[ \t]*\n[ \t]*", "", text)
    return [row for line in text.split("\n") if (row := line.strip(BLANKS))]


def _table(
    source: str,
    names: tuple[str, ...],
    where: Location,
    lines: Lines,
    context: Context,
    wanted: Collection[str],
) -> tuple[tuple[str, ...], list[str]]:
    from pybatchd.common.submit.tables import read_table

    if source.startswith("("):
        text, path = "\n".join(_listed_rows(source, where, lines)), f"<the table at {where}>"
    else:
        text, path = _item_text(source, where, context), values.unquoted(source)
    columns, items = read_table(text, path, {*wanted, *map(str.lower, names)})
    if missing := [name for name in names if name.lower() not in map(str.lower, columns)]:
        remedy = "Leave out the names, or leave out `table` for a file that has no header."
        raise UserError(f"The table has no column named {missing[0]}.", remedy, where)
    return columns, items


def _listed_rows(source: str, where: Location, lines: Lines) -> list[str]:
    if source.endswith(")"):
        return [source[1:-1].strip(BLANKS)]
    return list(filter(None, [source[1:].strip(BLANKS), *_rows_until_bracket(lines, where)]))


def _rows_until_bracket(lines: Lines, where: Location) -> Iterator[str]:
    while line := lines.next_logical():
        if line.text.startswith(")"):
            return
        yield line.text
    raise UserError("This list of items is never closed.", "End it with a line that starts with ).", where)


def _item_text(source: str, where: Location, context: Context) -> str:
    if source.endswith("|"):
        from pybatchd.common.macros.command import command_output

        text = command_output(source[:-1].strip(BLANKS), context.cwd, context.environment, where)
    elif source != "-":
        text = textfile.read_text(
            paths.resolve(context.cwd, values.unquoted(source)), "item file", where=where
        )
    elif context.read_stdin is None:
        raise UserError("Items cannot come from standard input here.", "Put them in a file.", where)
    else:
        text = context.read_stdin()
    if text.count("\n") > MAX_ITEM_FILE_LINES:
        problem = f"The items have more lines than the limit of {MAX_ITEM_FILE_LINES:,}."
        raise UserError(problem, "Split the file.", where)
    return text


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
