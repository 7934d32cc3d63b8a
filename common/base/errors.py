"""Errors and warnings that a user can act on. Each says where the problem is, what it is, and what to do."""

from collections.abc import Iterable
from typing import NamedTuple


class Location(NamedTuple):
    """A line of a file. Line 0 stands for the file as a whole."""

    path: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.path}:{self.line}" if self.line else self.path


class Notice(NamedTuple):
    """A problem and its remedy. On its own it is a warning."""

    problem: str
    remedy: str = ""
    where: Location | None = None

    def __str__(self) -> str:
        place = f"{self.where}: " if self.where else ""
        return place + self.problem + (f"\n  {self.remedy}" if self.remedy else "")


class TypoNotice(Notice):
    """A warning of what is probably a typing mistake."""


class UserError(Exception):
    """Ends a command with a message and exit status 1, never with a traceback."""

    def __init__(self, problem: str, remedy: str = "", where: Location | None = None) -> None:
        super().__init__(problem, remedy, where)
        self.problem = problem
        self.remedy = remedy
        self.where = where

    def as_notice(self) -> Notice:
        return Notice(self.problem, self.remedy, self.where)

    def __str__(self) -> str:
        return str(self.as_notice())


def in_reading_order(notices: Iterable[Notice]) -> list[Notice]:
    """Sort the notices by file and line, and drop the repeats from files that were read more than once."""
    return sorted(dict.fromkeys(notices), key=lambda notice: notice.where or Location(""))
