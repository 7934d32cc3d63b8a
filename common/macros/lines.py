"""A file's lines, joined into logical ones."""

from __future__ import annotations

from typing import NamedTuple

from pybatchd.common.base.errors import Location

# The default of str.strip would also remove characters that may be part of a file name.
BLANKS = " \t\r\n\f\v"


class Line(NamedTuple):
    text: str
    where: Location


class Lines:
    """A cursor over text. With `fixed`, every line reports that place, as a template's lines do."""

    def __init__(self, text: str, path: str, *, fixed: Location | None = None) -> None:
        self._lines = text.removesuffix("\n").split("\n") if text else []
        self._path = path
        self._fixed = fixed
        self._taken = 0

    def next_logical(self) -> Line | None:
        """Return the next line that is neither blank nor a comment, trimmed and with its continuations."""
        while self._taken < len(self._lines):
            text = self._take_trimmed()
            if text and text[0] != "#":
                where = self._fixed or Location(self._path, self._taken)
                if text[-1] != "\\" or (text := self._continued(text)):
                    return Line(text, where)
        return None

    def _continued(self, text: str) -> str:
        parts = []
        while text.endswith("\\"):
            parts.append(text[:-1])
            text = self._take_trimmed() if self._taken < len(self._lines) else ""
            if text.startswith("#"):
                # One line of a continued value may be commented out; its backslash still counts.
                text = "\\" if text.endswith("\\") else ""
        return "".join([*parts, text]).strip(BLANKS)

    def _take_trimmed(self) -> str:
        self._taken += 1
        return self._lines[self._taken - 1].strip(BLANKS)


def excerpt(text: str) -> str:
    """Shorten a text to one line of 60 characters, for quoting in a message."""
    text = text.replace("\n", " ")
    return text if len(text) <= 60 else text[:57] + "..."
