"""A job's command line, in HTCondor's two syntaxes.

The attribute `Arguments` holds the new one: white space separates words, single quotes group them,
and a doubled single quote inside a group is a quote. `Args` holds the old one, which cannot group.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from pybatchd.common.base.errors import UserError

if TYPE_CHECKING:
    from pybatchd.common.classad import ClassAd

_PLAIN_WORD = re.compile(r"[^ \t\r\n]+")
_WORD = re.compile(r"(?>(?:[^ \t\r\n']++|'[^']*+')+)")
_GROUP = re.compile(r"'((?>(?:[^']++|'')*))'")
_NEEDS_QUOTES = re.compile(r"[ \t\r\n']")


def job_arguments(ad: ClassAd) -> list[str]:
    """Return the job's arguments, without the program. Raises UserError for an unclosed quote."""
    if text := ad.string("Arguments"):
        return split_arguments(text)
    return split_old_arguments(ad.string("Args"))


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


def join_arguments(words: Iterable[str]) -> str:
    """Return the value of `Arguments` that stands for these words."""
    return " ".join(map(quote_word, words))


def quote_word(word: str) -> str:
    if word and not _NEEDS_QUOTES.search(word):
        return word
    return "'" + word.replace("'", "''") + "'"


def _without_quotes(group: re.Match[str]) -> str:
    return group[1].replace("''", "'")
