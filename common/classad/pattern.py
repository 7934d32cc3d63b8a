"""PCRE patterns on bytes, through the `regex` library, which can stop a match that takes too long."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pybatchd.common.base.gc_pause import gc_paused
from pybatchd.common.classad.evaluation import AbortError, Evaluation
from pybatchd.common.classad.limits import MAX_PATTERN_SECONDS, MAX_PATTERN_SIZE, TextCache
from pybatchd.common.classad.literals import to_bytes

if TYPE_CHECKING:
    import regex

_TOO_SLOW = f"its patterns take more than {MAX_PATTERN_SECONDS} s to match"
_COST_PER_CHARACTER = 3
_ESCAPE = re.compile(
    rb"\\Q(.*?)(?:\\E|\Z)|\\x\{([\da-fA-F]{1,2})\}|\\k[<{'](\w+)[>}']|\\[pP]\{[\w^&]+\}|\\.|\{(?!\d+(?:,\d*)?\})",
    re.DOTALL,
)
# The library reads these differently from PCRE, or not at all. For example, it takes `a{d}` for a fuzzy
# match.
_RESPELT = {
    b"{": rb"\{",
    rb"\Z": rb"(?=\n?\Z)",
    rb"\z": rb"\Z",
    rb"\e": rb"\x1b",
    rb"\E": b"",
    rb"\H": rb"[^\t ]",
}
_PIECE = re.compile(rb"\\.|\[\^?\]?(?>(?:\[:\w+:\]|\\.|[^\]\\])*)\]|\{(\d+),?\d*\}|.", re.DOTALL)
_COUNT = re.compile(rb"\{(\d+)")
_CAN_HIDE_BRACKETS = re.compile(rb"\(\?[a-zA-Z0-9-]*[x#V]")


def _respell(escape: re.Match[bytes]) -> bytes:
    if escape[1] is not None:
        return re.escape(escape[1])
    if escape[2]:
        return rb"\x" + escape[2].zfill(2)
    return b"(?P=%s)" % escape[3] if escape[3] else _RESPELT.get(escape[0], escape[0])


def _unrolled_size(source: bytes, extended: bool) -> int:
    """Estimate the compiled size. The library unrolls counted repeats, so `(a{999}){999}` is huge."""
    if extended or _CAN_HIDE_BRACKETS.search(source):
        return len(source) * math.prod(max(1, int(count)) for count in _COUNT.findall(source))
    sizes, last = [0], 0
    for piece in _PIECE.finditer(source):
        if piece[0] == b"(":
            sizes.append(0)
            continue
        if piece[1]:
            sizes[-1] -= last
            last *= max(1, int(piece[1]))
        else:
            last = sizes.pop() + 1 if piece[0] == b")" and len(sizes) > 1 else 1
        sizes[-1] += last
    return sum(sizes)


def _compile(key: str) -> tuple[regex.Pattern[bytes], int]:
    """Compile `options/pattern`, and say how much its counted repeats add to its size."""
    import regex

    letters, _, text = key.partition("/")
    source = _ESCAPE.sub(_respell, to_bytes(text))
    size = _unrolled_size(source, "x" in letters)
    if size > MAX_PATTERN_SIZE:
        raise ValueError("the pattern is too large")
    flags = sum(regex.RegexFlag[letter.upper()] for letter in letters)
    try:
        return regex.compile(source, flags, cache_pattern=False), max(0, size - len(source))
    except Exception as error:  # Bad patterns raise more than regex.error: KeyError and RecursionError too.
        raise ValueError("the pattern does not compile") from error


_COMPILED = TextCache(_compile, lambda made: made[1] * _COST_PER_CHARACTER)


class Pattern:
    """A pattern whose work is charged to an evaluation. Raises ValueError if it does not compile."""

    def __init__(self, evaluation: Evaluation, text: str, options: str) -> None:
        if len(text) > MAX_PATTERN_SIZE:
            raise ValueError("the pattern is too large")
        self._evaluation = evaluation
        # The cost is charged even on a cache hit, so that a result never depends on the cache.
        evaluation.spend(len(text) * _COST_PER_CHARACTER)
        letters = "".join([letter for letter in "imsx" if letter in options])
        self._compiled, unrolled = _COMPILED[f"{letters}/{text}"]
        evaluation.spend(unrolled)

    def matches(self, subject: bytes) -> Iterator[regex.Match[bytes]]:
        started = time.thread_time()
        try:
            for match in self._compiled.finditer(subject, timeout=self._evaluation.pattern_seconds_left):
                started = self._charge_since(started)
                yield match
        except (TimeoutError, MemoryError):
            self._evaluation.pattern_seconds_left = 0.0
            raise AbortError(_TOO_SLOW) from None
        self._charge_since(started)

    def _charge_since(self, started: float) -> float:
        now = time.thread_time()
        self._evaluation.pattern_seconds_left -= now - started
        if self._evaluation.pattern_seconds_left <= 0:
            raise AbortError(_TOO_SLOW)
        return now

    def is_in(self, subject: str) -> bool:
        # In a large process, one garbage collection would exceed the time limit.
        with gc_paused():
            return next(self.matches(to_bytes(subject)), None) is not None
