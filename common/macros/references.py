"""Finds `$(NAME)` and `$FUNCTION(...)` in a value."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from pybatchd.common.macros import limits

# `$$` is matched first so that `$$(X)`, which is filled in when a job is matched, starts no reference.
_START = re.compile(
    r"\$\$|\$(|ENV|INT|REAL|STRING|EVAL|SUBSTR|CHOICE|RANDOM_CHOICE|RANDOM_INTEGER|BASENAME|DIRNAME"
    r"|F[abdfnpquwxABDFNPQUWX]*)\("
)
NAME = re.compile(r"[A-Za-z0-9_./]+")
_BRACKET = re.compile(r"[()]")
_CACHED_CHARS = 2000


class Reference(NamedTuple):
    function: str  # Empty for a plain $(NAME).
    body: str
    # The name in lower case, if the whole reference is a plain $(NAME).
    key: str = ""

    def __str__(self) -> str:
        return f"${self.function}({self.body})"


def literal(text: str) -> str:
    """Escape a text so that it expands to itself."""
    return text.replace("$", "$(DOLLAR)")


def variable_name(heading: str) -> str:
    """Return the macro name of a table's column: `Sample_ID` for the heading `Sample ID`."""
    name = re.sub(r"[^\w.]+", "_", heading).strip(".")
    if not heading.isidentifier():
        name = name.strip("_")
    return f"MY.{name}" if heading.startswith("+") else name


def split(text: str) -> tuple[str | Reference, ...]:
    """Split a value into plain text and outermost references. An unclosed reference is plain text."""
    return _split_cached(text) if len(text) <= _CACHED_CHARS else _split(text)


def _split(text: str) -> tuple[str | Reference, ...]:
    closers = _closing_brackets(text)
    parts: list[str | Reference] = []
    enclosing_ends: list[int] = []
    done = 0
    for start in _START.finditer(text):
        end = closers.get(start.end())
        if start[1] is None or end is None:
            continue
        while enclosing_ends and enclosing_ends[-1] < end:
            enclosing_ends.pop()
        enclosing_ends.append(end)
        if len(enclosing_ends) > 1:
            limits.check_depth(len(enclosing_ends))
            continue
        if start.start() > done:
            parts.append(text[done : start.start()])
        function, body = start[1], text[start.end() : end]
        parts.append(Reference(function, body, body.lower() if not function and NAME.fullmatch(body) else ""))
        done = end + 1
    if done < len(text):
        parts.append(text[done:])
    return tuple(parts)


# Splits are cached, because a submit file's values are expanded again for every job.
_split_cached = lru_cache(maxsize=1024)(_split)


def _closing_brackets(text: str) -> dict[int, int]:
    """Map the offset just after each opening bracket to the offset of its closing bracket."""
    closers = {}
    opened = []
    for bracket in _BRACKET.finditer(text):
        if bracket[0] == "(":
            opened.append(bracket.end())
        elif opened:
            closers[opened.pop()] = bracket.start()
    return closers


def split_outside_brackets(text: str, separator: str, most: int = -1) -> list[str]:
    """Like `str.split`, but a separator inside round brackets does not count."""
    if "(" not in text:
        return text.split(separator, most)
    pieces: list[str] = []
    depth = start = 0
    for mark in re.finditer(f"[(){separator}]", text):
        if mark[0] != separator:
            depth = depth + 1 if mark[0] == "(" else max(depth - 1, 0)
        elif depth == 0:
            pieces.append(text[start : mark.start()])
            start = mark.end()
            if len(pieces) == most:
                break
    return [*pieces, text[start:]]
