"""The lines of a DAG file, and the words of a line."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from pybatchd.common.base.durations import parse_duration
from pybatchd.common.base.errors import Location, UserError
from pybatchd.common.dag.model import Description
from pybatchd.common.dag.problems import Problems, quoted

_QUOTED = r"""(?:"[^"\\]*(?:\\.[^"\\]*)*"|'[^'\\]*(?:\\.[^'\\]*)*')"""
_WORD = rf"""(?:[^\s"']+|{_QUOTED})+"""
_QUOTED_PART = re.compile(_QUOTED)
_NEXT_WORD = re.compile(rf"""\s*({_WORD})?(["']?)""")
_NEXT_PAIR = re.compile(rf"""\s*([^\s="']+)\s*=\s*(?!=)({_QUOTED}(?=[\w.+]+=)|{_WORD}(?=(["']?)))""")
# HTCondor drops any backslash inside quotes, which spoils a Windows path or a regular expression.
_ESCAPE = re.compile(r"""\\([\\"'])""")
_SCRIPT_WORD = re.compile(r"""'([^']*)'(?!\S)|"([^"]*)"(?!\S)|(\S+)""")
_LEADING_INTEGER = re.compile(r"[+-]?[0-9]{1,20}")
_COMMENT_MARKS = ("#", "//")
_INT32 = range(-(2**31), 2**31)


class Lines:
    """Iterates over commands, without comments and with continued lines joined."""

    def __init__(self, text: str, path: str) -> None:
        self._numbered = enumerate(text.split("\n"), 1)
        self._path = path

    def __iter__(self) -> Iterator[tuple[str, Location]]:
        """As in HTCondor, a continued command is located at its last line."""
        parts: list[str] = []
        last = 0
        for number, line in self._numbered:
            line = line.strip()
            if not line or line.startswith(_COMMENT_MARKS):
                continue
            last = number
            parts.append(line.removesuffix("\\"))
            if not line.endswith("\\"):
                yield " ".join(parts), Location(self._path, last)
                parts = []
        if "".join(parts).strip():
            yield " ".join(parts), Location(self._path, last)

    def block(self, closing: str, opened: Location) -> tuple[Description, str]:
        """Return the lines up to the word `closing`, and the text after that word."""
        body: list[str] = []
        for _, line in self._numbered:
            bare = line.strip()
            if bare.split(maxsplit=1)[:1] == [closing]:
                return Description("".join(body), Location(self._path, opened.line + 1)), bare[len(closing) :]
            body.append("\n" if bare.startswith("//") else bare + "\n")
        raise UserError("The description is never closed.", f"End it with {closing} on a line of its own.")


class Words:
    """Reads a command from left to right. The caller adds the location to its UserErrors."""

    def __init__(self, text: str, where: Location, lines: Lines, problems: Problems) -> None:
        self.where = where
        self._text = text
        self._at = 0
        self._lines = lines
        self._problems = problems

    def warn(self, problem: str, remedy: str = "") -> None:
        self._problems.warn(self.where, problem, remedy)

    def refuse(self, problem: str, remedy: str = "") -> None:
        """Record that the line is valid for HTCondor, but cannot do what its author meant."""
        self._problems.refuse(self.where, problem, remedy)

    def next(self) -> str:
        """Return the next word as written, with its quotes, or "" at the end."""
        match = _NEXT_WORD.match(self._text, self._at)
        assert match
        if match[2]:
            raise UserError(f"A quote ({match[2]}) is never closed.")
        self._at = match.end()
        return match[1] or ""

    def need(self, what: str) -> str:
        if word := self.next():
            return word
        raise UserError(f"The {what} is missing.")

    def take(self, keyword: str) -> bool:
        """Skip the next word if it is this keyword."""
        start = self._at
        if self.next().upper().replace("_", "-") == keyword:
            return True
        self._at = start
        return False

    def path(self, what: str) -> str:
        if path := self._unquote(self.next(), keep_quotes=False):
            return path
        raise UserError(f"The {what} is missing.")

    def integer(self, what: str, least: int = _INT32[0], most: int = _INT32[-1]) -> int:
        return self.as_integer(self.need(what), what, least, most)

    def as_integer(self, word: str, what: str, least: int = _INT32[0], most: int = _INT32[-1]) -> int:
        match = _LEADING_INTEGER.match(word)
        if match is None:
            raise UserError(f"The {what} must be a whole number, not {quoted(word)}.")
        number = int(match[0])
        if not least <= number <= most:
            raise UserError(f"The {what} must be from {least} to {most}, not {quoted(word)}.")
        if match[0] != word:
            self.refuse(f"The {what} must be a whole number, not {quoted(word)}.")
        return number

    def as_seconds(self, word: str, what: str) -> int:
        if (seconds := parse_duration(word)) is not None and seconds <= _INT32[-1]:
            return math.ceil(seconds)
        return max(self.as_integer(word, what), 0)

    def rest(self) -> str:
        """Return the remaining text as written."""
        text, self._at = self._text[self._at :], len(self._text)
        return text.strip()

    def remaining(self) -> list[str]:
        if '"' in self._text or "'" in self._text:
            return list(iter(self.next, ""))
        return self.rest().split()

    def command(self) -> list[str]:
        """Return the remaining words. Quotes around a whole word keep its spaces; others are plain text."""
        return ["".join(parts) for parts in _SCRIPT_WORD.findall(self.rest())]

    def end(self) -> None:
        if word := self.next():
            raise self.unexpected(word)

    def unexpected(self, word: str) -> UserError:
        if word.startswith(_COMMENT_MARKS):
            return UserError("A comment cannot follow a command.", "Put it on a line of its own.")
        return UserError(f"The word {quoted(word)} is not expected here.")

    def pairs(self) -> Iterator[tuple[str, str]]:
        """Yield the remaining `name=value` pairs."""
        while match := _NEXT_PAIR.match(self._text, self._at):
            name, value, stray_quote = match.groups()
            if stray_quote:
                raise UserError(f"A quote ({stray_quote}) is never closed in the value of {quoted(name)}.")
            if value[0] in "\u2018\u2019\u201c\u201d":
                self.refuse(f"The value of {quoted(name)} has curly quotes.", 'Use straight quotes (").')
            self._at = match.end()
            yield name, self._unquote(value, keep_quotes=value[0] not in "\"'")
        if left := self.rest():
            if left.startswith(_COMMENT_MARKS):
                raise self.unexpected(left)
            raise UserError(f'{quoted(left)} is not of the form name="value".')

    def description(self, opening: str) -> Description | None:
        """Return the inline description that the word `opening` starts, if any, and continue after it."""
        if not opening.startswith(("{", "@=")):
            return None
        if opening == "@=":
            raise UserError("@= needs a tag.", "Open the description with @=end and close it with @end.")
        braced = opening.startswith("{")
        ignored = ((opening[1:] if braced else "") + " " + self.rest()).strip()
        if ignored and not ignored.startswith(_COMMENT_MARKS):
            self.refuse(
                f"{quoted(ignored)} cannot stand on the line that opens a description.",
                "Start the description on the next line, and put options after its end.",
            )
        description, self._text = self._lines.block("}" if braced else "@" + opening[2:], self.where)
        self._at = 0
        return description

    def _unquote(self, word: str, keep_quotes: bool) -> str:
        if '"' not in word and "'" not in word:
            return word
        return _QUOTED_PART.sub(
            lambda part: _ESCAPE.sub(r"\1", part[0] if keep_quotes else part[0][1:-1]), word
        )
