"""The bounds that keep any expression from stalling a daemon. docs/classads.md states them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

MAX_TEXT_LENGTH = 4_000_000
MAX_TOKENS = 250_000
MAX_NESTING = 128
# This allows one bracket and one operator at each level, and keeps recursion within Python's stack.
MAX_TREE_DEPTH = 2 * MAX_NESTING + 2

MAX_REFERENCE_DEPTH = 200
MAX_STEPS = 1_000_000
STEPS_PER_REFERENCE = 10
CHARACTERS_PER_STEP = 8
# Comparing strings of up to this many characters costs no step.
FREE_CHARACTERS = 256

MAX_PATTERN_SIZE = 32_000
MAX_PATTERN_SECONDS = 0.25

_CACHED_CHARACTERS = 1_000_000
_CHARACTERS_PER_ENTRY = 50

Made = TypeVar("Made")


class TextCache(dict[str, Made]):
    """A cache of `make(text)`. It is bounded by total length, since texts differ so much in size."""

    def __init__(
        self, make: Callable[[str], Made], extra_weight: Callable[[Made], int] = lambda made: 0
    ) -> None:
        self._make = make
        self._extra_weight = extra_weight
        self._characters = 0

    def __missing__(self, text: str) -> Made:
        made = self._make(text)
        if self._characters > _CACHED_CHARACTERS:
            self.clear()
            self._characters = 0
        # The weight is capped, so that one huge expression in steady use does not clear the cache at every
        # miss.
        self._characters += (
            min(len(text) + self._extra_weight(made), _CACHED_CHARACTERS // 4) + _CHARACTERS_PER_ENTRY
        )
        self[text] = made
        return made
