"""The bounds that keep any expression from stalling a daemon. docs/classads.md states them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

MAX_TEXT_LENGTH = 4_000_000
MAX_TOKENS = 250_000
MAX_NESTING = 150

MAX_REFERENCE_DEPTH = 200
MAX_STEPS = 1_000_000
STEPS_PER_REFERENCE = 10
CHARACTERS_PER_STEP = 8

MAX_PATTERN_SIZE = 32_000
MAX_PATTERN_SECONDS = 0.25

_CACHED_CHARACTERS = 1_000_000
_CHARACTERS_PER_ENTRY = 50

Made = TypeVar("Made")


class TextCache(dict[str, Made]):
    """What `make` gave for each text. Bounded by total length, since texts differ so much in size."""

    def __init__(self, make: Callable[[str], Made]) -> None:
        super().__init__()
        self._make = make
        self._characters = 0

    def __missing__(self, text: str) -> Made:
        made = self._make(text)
        if self._characters > _CACHED_CHARACTERS:
            self.clear()
            self._characters = 0
        # Capped, so that one huge expression in steady use does not flush the rest at every miss.
        self._characters += min(len(text), _CACHED_CHARACTERS // 2) + _CHARACTERS_PER_ENTRY
        self[text] = made
        return made
