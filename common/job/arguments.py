"""A job's command line. `Arguments` holds it in the new syntax of `base.splitting`, and `Args` in the old."""

from __future__ import annotations

import re
from collections.abc import Iterable

from pybatchd.common.base.splitting import split_arguments, split_old_arguments
from pybatchd.common.classad import ClassAd

_NEEDS_QUOTES = re.compile(r"[ \t\r\n']")


def job_arguments(ad: ClassAd) -> list[str]:
    """Return the job's arguments, without the program. Raises UserError for an unclosed quote."""
    if text := ad.string("Arguments"):
        return split_arguments(text)
    return split_old_arguments(ad.string("Args"))


def join_arguments(words: Iterable[str]) -> str:
    """Return the value of `Arguments` that stands for these words."""
    return " ".join(map(quote_word, words))


def quote_word(word: str) -> str:
    if word and not _NEEDS_QUOTES.search(word):
        return word
    return "'" + word.replace("'", "''") + "'"
