"""Splits arguments and environments, in HTCondor's new and old syntax.

In the new syntax, white space separates words, single quotes group them, and a doubled single quote inside a
group is a quote. The old syntax has no quoting: white space separates arguments, and semicolons variables.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from pybatchd.common.base.errors import UserError

_PLAIN_WORD = re.compile(r"[^ \t\r\n]+")
_WORD = re.compile(r"(?>(?:[^ \t\r\n']++|'[^']*+')+)")
_GROUP = re.compile(r"'((?>(?:[^']++|'')*))'")


def split_arguments(text: str) -> list[str]:
    if "'" not in text:
        return split_old_arguments(text)
    if text.count("'") % 2:
        raise UserError(
            f"A single quote is never closed in: {text}",
            "Close it. For a literal quote write two, inside a quoted word: 'it''s'.",
        )
    return [_GROUP.sub(_without_quotes, word) for word in _WORD.findall(text)]


def split_old_arguments(text: str) -> list[str]:
    return _PLAIN_WORD.findall(text)


def _without_quotes(group: re.Match[str]) -> str:
    return group[1].replace("''", "'")


def split_environment(text: str) -> dict[str, str]:
    return _variables(split_arguments(text))


def split_old_environment(text: str, separator: str = ";") -> dict[str, str]:
    entries = (entry.lstrip(" \t\r") for entry in text.replace("\n", separator).split(separator))
    return _variables(filter(None, entries))


def _variables(entries: Iterable[str]) -> dict[str, str]:
    variables = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not name or not equals:
            raise UserError(
                f'The environment entry "{entry}" has no {"name" if equals else "equals sign"}.',
                """Write each entry as NAME=value, as in: environment = "A=1 B='two words'".""",
            )
        variables[name] = value
    return variables
