"""PCRE patterns on bytes, through the `regex` library, which can stop a match that takes too long."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

from pybatchd.common.classad.limits import MAX_PATTERN_SECONDS, MAX_PATTERN_SIZE, MAX_STEPS
from pybatchd.common.classad.literals import to_bytes
from pybatchd.common.classad.runtime import AbortError, Run

if TYPE_CHECKING:
    import regex

_TOO_SLOW = f"its patterns take more than {MAX_PATTERN_SECONDS} s to match"
_STEPS_PER_SECOND = MAX_STEPS / MAX_PATTERN_SECONDS
_ESCAPE = re.compile(rb"\\Q(.*?)(?:\\E|\Z)|\\x\{([\da-fA-F]{1,2})\}|\\k[<{'](\w+)[>}']|\\.", re.DOTALL)
# Escapes that the library reads differently from PCRE, or not at all.
_RESPELT = {rb"\Z": rb"(?=\n?\Z)", rb"\z": rb"\Z", rb"\e": rb"\x1b", rb"\E": b"", rb"\H": rb"[^\t ]"}
_PIECE = re.compile(rb"\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*+\]|\{(\d+),?\d*\}|.", re.DOTALL)
_COUNT = re.compile(rb"\{[\s\d]+[,}#]")
_CAN_HIDE_BRACKETS = re.compile(rb"\(\?[a-zA-Z0-9-]*[x#V]")


def _respell(escape: re.Match[bytes]) -> bytes:
    if escape[1] is not None:
        return re.escape(escape[1])
    if escape[2]:
        return rb"\x" + escape[2].zfill(2)
    return b"(?P=%s)" % escape[3] if escape[3] else _RESPELT.get(escape[0], escape[0])


def _unrolled_size(source: bytes, extended: bool) -> int:
    """The library writes out each counted repeat, so `(a{999}){999}` would take a long time to compile."""
    if extended or _CAN_HIDE_BRACKETS.search(source):
        size = len(source)
        for count in _COUNT.findall(source):
            digits = re.sub(rb"\D", b"", count)
            size *= MAX_PATTERN_SIZE if count.endswith(b"#") else max(1, int(digits or b"1"))
        return size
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


@lru_cache(maxsize=128)
def _compile(text: str, letters: str) -> tuple[regex.Pattern[bytes], int]:
    import regex

    source = _ESCAPE.sub(_respell, to_bytes(text))
    size = _unrolled_size(source, "x" in letters)
    if size > MAX_PATTERN_SIZE:
        raise ValueError("the pattern is too large")
    flags = sum(regex.RegexFlag[letter.upper()] for letter in letters)
    try:
        return regex.compile(source, flags, cache_pattern=False), size
    except Exception as error:  # Bad patterns raise more than regex.error: KeyError and RecursionError too.
        raise ValueError("the pattern does not compile") from error


class Pattern:
    """A pattern whose work is charged to a run. Raises ValueError if it does not compile."""

    def __init__(self, run: Run, text: str, options: str) -> None:
        if len(text) > MAX_PATTERN_SIZE:
            raise ValueError("the pattern is too large")
        self._run = run
        # Paid whether or not it is cached, so that a result never depends on the cache.
        run.spend(len(text) * 10)
        self._compiled, size = _compile(text, "".join(letter for letter in "imsx" if letter in options))
        run.spend(size)

    def matches(self, subject: bytes) -> Iterator[regex.Match[bytes]]:
        started, allowed = time.thread_time(), self._run.steps_left / _STEPS_PER_SECOND
        try:
            for match in self._compiled.finditer(subject, timeout=max(allowed, 0.001)):
                started = self._charge_since(started)
                yield match
        except (TimeoutError, MemoryError):
            raise AbortError(_TOO_SLOW) from None
        self._charge_since(started)

    def _charge_since(self, started: float) -> float:
        now = time.thread_time()
        self._run.spend(1 + int((now - started) * _STEPS_PER_SECOND))
        return now

    def is_in(self, subject: str) -> bool:
        return next(self.matches(to_bytes(subject)), None) is not None
