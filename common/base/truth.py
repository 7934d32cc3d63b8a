"""The words for true and false, which are the same in submit, DAG and configuration files."""

from __future__ import annotations

_WORDS = dict.fromkeys(("true", "t", "yes", "y", "on"), True)
_WORDS |= dict.fromkeys(("false", "f", "no", "n", "off"), False)


def parse_truth(text: str) -> bool | None:
    """Return the truth value that a word stands for, or None if it is not such a word."""
    return _WORDS.get(text.strip().lower())
