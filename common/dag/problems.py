"""Collects a DAG's errors and warnings, so that one run reports them all."""

from __future__ import annotations

from collections.abc import Iterable

from pybatchd.common.base.errors import Location, Notice, UserError
from pybatchd.common.base.spelling import nearest

MAX_ERRORS = 10_000
MAX_NAMES_TO_GUESS_FROM = 2000


class LimitReachedError(Exception):
    """Raised to stop reading at a limit. The last recorded error says which."""


class Problems:
    def __init__(self) -> None:
        self.errors: list[Notice] = []
        self.warnings: list[Notice] = []
        # HTCondor takes these lines, but we cannot run them, or they cannot do what their author meant.
        self.refusals: list[Notice] = []

    def error(self, where: Location, problem: str, remedy: str = "") -> None:
        self.errors.append(Notice(problem, remedy, where))
        if len(self.errors) >= MAX_ERRORS:
            raise self.stop(where, f"Reading stops after {MAX_ERRORS:,} errors.", "Is this a DAG file?")

    def warn(self, where: Location, problem: str, remedy: str = "") -> None:
        self.warnings.append(Notice(problem, remedy, where))

    def refuse(self, where: Location, problem: str, remedy: str = "") -> None:
        self.refusals.append(Notice(problem, remedy, where))

    def stop(self, where: Location, problem: str, remedy: str) -> LimitReachedError:
        self.errors.append(Notice(problem, remedy, where))
        return LimitReachedError()


def as_one_error(faults: list[Notice]) -> UserError:
    first, *others = faults
    head = str(first._replace(where=None))
    return UserError("\n".join([head, *map(str, others)]), where=first.where)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    guess = nearest(word, known)
    return f"Did you mean {quoted(guess)}?" if guess else ""


def quoted(word: str) -> str:
    """Quote and shorten a user's word for a message."""
    short = word if len(word) <= 80 else word[:77] + "..."
    return '"' + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in short) + '"'
