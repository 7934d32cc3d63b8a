"""Prints rows in columns, cut at the terminal's edge, each with an optional note."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat

from pybatchd.common.base.errors import UserError
from pybatchd.terminal.cli import Arguments, Flag
from pybatchd.terminal.display import printable

WIDE_FLAG = Flag("wide", "do not cut lines at the terminal's edge; -wide:N cuts at N", takes_letters=True)


def line_width(arguments: Arguments) -> int | None:
    """Return the width at which to cut lines, or None for no limit."""
    if wide := [given.letters for given in arguments.flags if given.name == "wide"]:
        if wide[-1] and not (wide[-1].isascii() and wide[-1].isdigit() and len(wide[-1]) < 10):
            raise UserError(f'-wide: needs a number of columns, not "{wide[-1]}".')
        return int(wide[-1] or 0) or None
    # Hold reasons are never cut, since their end tells the user what to do.
    if arguments.has("hold"):
        return None
    return (os.get_terminal_size(sys.stdout.fileno()).columns or None) if sys.stdout.isatty() else None


def refuse_width_beside(arguments: Arguments, *names: str) -> None:
    """Refuse -wide:N with any of the named flags, which print no table to cut."""
    if any(given.name == "wide" and given.letters for given in arguments.flags):
        for name in filter(arguments.has, names):
            raise UserError(f"-wide:N and -{name} do not go together.", "Only tables are cut.")


def print_rows(
    rows: Iterable[Sequence[str]], widths: Sequence[int], cut_at: int | None, notes: Iterable[str] = ()
) -> None:
    pattern = " ".join(f"%{width}s" for width in widths)
    lines = (printable(pattern % tuple(row))[:cut_at].rstrip() for row in rows)
    sys.stdout.writelines(f"{line}\n" for line in _with_notes(lines, notes, cut_at))


def _with_notes(lines: Iterable[str], notes: Iterable[str], cut_at: int | None) -> Iterator[str]:
    """Append each note to its line.

    On a terminal, a note that does not fit goes on the next line, or is shown as `[same]` if it repeats.
    Scripts always get one line for each row.
    """
    last_note = ""
    for line, note in zip(lines, chain(map(printable, notes), repeat("")), strict=False):
        noted = f"{line}  [{note}]" if note else line
        if cut_at is None or len(noted) <= cut_at or not sys.stdout.isatty():
            yield noted[:cut_at].rstrip()
        else:
            is_repeated = note == last_note
            yield f"{line}  [same]"[:cut_at] if is_repeated else f"{line}\n" + f"     [{note}]"[:cut_at]
        last_note = note


def print_table(
    rows: Sequence[Sequence[str]], least_widths: Sequence[int], cut_at: int | None, notes: Sequence[str] = ()
) -> None:
    """Print a table whose columns grow to fit. `notes` belong to the rows after the heading."""
    widths = [
        max(abs(least), *map(len, cells)) * (-1 if least < 0 else 1)
        for least, cells in zip(least_widths[:-1], zip(*rows, strict=True), strict=False)
    ]
    print_rows(rows, [*widths, -1], cut_at, ["", *notes])
