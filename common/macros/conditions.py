"""`if`, `elif`, `else` and `endif`."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable

from pybatchd.common.base.errors import Location, UserError
from pybatchd.common.base.truth import parse_truth
from pybatchd.common.macros.lines import excerpt

# The release whose languages pybatchd reads.
HTCONDOR_VERSION = (25, 7, 2)

_NUMBER = r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?"
_VERSION = r"version\s+([<>=!]=|[<>=])\s*(\d{1,9}\.\d{1,9}(?:\.\d{1,9})?)"
_COMPARISONS: dict[str, Callable[[tuple[int, ...], tuple[int, ...]], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}


def holds(
    condition: str, has_macro: Callable[[str], bool], has_template: Callable[[str], bool], where: Location
) -> bool:
    """Decide a condition whose macros are already expanded."""
    text = condition.strip().lower()
    negated = text.startswith("!")
    answer = _answer(text.removeprefix("!").strip(), has_macro, has_template)
    if answer is None:
        raise UserError(
            f'"{excerpt(condition)}" is not a condition that `if` can decide.',
            "Use true, false, a number, `defined NAME` or `version >= 9.0`. "
            "For a comparison, write `TEST = $(N) > 2` and then `if $INT(TEST)`.",
            where,
        )
    return answer != negated


def _answer(text: str, has_macro: Callable[[str], bool], has_template: Callable[[str], bool]) -> bool | None:
    match text.split():
        case [] | ["defined"]:
            return False
        case ["defined", "use", *template]:
            return has_template("".join(template))
        case ["defined", word] if re.fullmatch(r"[\w./]+", word) or _constant(word) is not None:
            return has_macro(word) or _constant(word) is not None
        case [word]:
            return _constant(word)
    if version := re.fullmatch(_VERSION, text, re.ASCII):
        wanted = tuple(map(int, version[2].split(".")))
        return _COMPARISONS[version[1]](HTCONDOR_VERSION[: len(wanted)], wanted)
    return None


def _constant(word: str) -> bool | None:
    if (truth := parse_truth(word)) is not None:
        return truth
    return float(word) != 0 if re.fullmatch(_NUMBER, word, re.ASCII) else None


class _Branch:
    """One open `if` statement. It is `settled` once no later `elif` or `else` may be taken."""

    def __init__(self, where: Location, *, settled: bool) -> None:
        self.where = where
        self.settled = settled
        self.active = False
        self.had_else = False


class Branches:
    """The open `if` statements of one file."""

    def __init__(self) -> None:
        self._open: list[_Branch] = []

    @property
    def active(self) -> bool:
        return not self._open or self._open[-1].active

    def step(self, keyword: str, decide: Callable[[], bool], where: Location) -> None:
        """Follow one of the four keywords. `decide` is called only if the answer matters."""
        if keyword == "if":
            self._open.append(_Branch(where, settled=not self.active))
        elif not self._open:
            raise UserError(f"This `{keyword}` has no `if`.", "Add the `if`, or remove this line.", where)
        branch = self._open[-1]
        if keyword == "endif":
            self._open.pop()
            return
        if branch.had_else:
            raise UserError(f"This `{keyword}` follows an `else`.", "Make `else` the last branch.", where)
        branch.had_else = keyword == "else"
        branch.active = not branch.settled and (branch.had_else or decide())
        branch.settled = branch.settled or branch.active

    def finish(self) -> None:
        if self._open:
            raise UserError("This `if` is never closed.", "Add `endif` in this file.", self._open[-1].where)
