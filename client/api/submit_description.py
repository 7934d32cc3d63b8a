"""Turns keywords and items into a submit description, which the same code parses as pysubmit's files."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import islice

from pybatchd.api.values import Raw, Value, macro_name, submit_text, whole_number
from pybatchd.common.base.errors import UserError
from pybatchd.common.submit import Context, SubmitFile, read_submit

Item = Mapping[str, Value | None]

_FIELD_SEPARATOR = "\x1f"
# A row of items cannot hold these texts, so macros stand in for them.
_STAND_INS = {"\n": "_LineFeed", "\r": "_Return", _FIELD_SEPARATOR: "_Separator", "": "_NoText"}
_QUEUE_WORDS = ("in", "from", "matching")


def submit_lines(keywords: Item) -> list[tuple[str, str]]:
    """Return the macro name and the text of each keyword. Keywords that are None are left out."""
    named = ((macro_name(name), value) for name, value in keywords.items() if value is not None)
    return [(name, submit_text(name, value)) for name, value in named]


def describe(
    text: str, path: str, keywords: Item, items: Iterable[Item] | None, count: int | None, context: Context
) -> SubmitFile:
    """Parse the submit file's `text`, which may be empty, with the keywords and items applied to it."""
    lines = submit_lines(keywords)
    if text:
        # The keywords are set before the file, for its `if` lines, and again after it, to override it.
        context = context._replace(appended=[f"{name} = $(_Given_{name})" for name, _ in lines])
        lines += [(f"_Given_{name}", value) for name, value in lines]
    queue = None if count is None else str(whole_number("count", count, "a number of jobs"))
    if items is not None:
        names, rows = _table(list(islice(items, context.max_jobs + 1)), context.max_jobs)
        lines += [(macro, each) for each, macro in _STAND_INS.items() if f"$({macro})" in rows]
        queue = f"{queue or 1} {','.join(names)} from -" if rows else "0"
        context = context._replace(read_stdin=lambda: rows)
    return read_submit(text, path, context._replace(definitions=lines, queue=queue))


def _table(items: list[Item], most: int) -> tuple[list[str], str]:
    if len(items) > most:
        raise UserError(f"there are more items than the limit of {most:,}.", "Submit them in several parts.")
    rows = []
    for number, item in enumerate(items):
        try:
            _check_like_first(item, items[0])
            fields = submit_lines({name: Raw() if item[name] is None else item[name] for name in items[0]})
        except UserError as error:
            raise UserError(f"item {number}: {error.problem}", error.remedy) from None
        rows.append(_FIELD_SEPARATOR.join(_field(text) for _, text in fields))
    names = list(map(macro_name, items[0])) if items else []
    if reserved := [name for name in names if name.lower() in _QUEUE_WORDS]:
        raise UserError(f'"{reserved[0]}" is a word of the queue statement.', "Give it another name.")
    return names, "\n".join(rows)


def _check_like_first(item: Item, first: Item) -> None:
    if not isinstance(item, Mapping) or not item:
        raise UserError("it is not a dict of keywords.", 'Write items=[{"arguments": ["a"]}, ...].')
    if item.keys() != first.keys():
        raise UserError("its names differ from the first item's.", "Give each name a value, or None.")


def _field(text: str) -> str:
    for character, macro in _STAND_INS.items():
        if character:
            text = text.replace(character, f"$({macro})")
    # The parser would skip an empty row, and join a row that ends in a backslash to the next.
    is_fragile = not text.strip() or text.rstrip().endswith("\\")
    return f"{text}$({_STAND_INS['']})" if is_fragile else text
