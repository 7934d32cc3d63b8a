"""Exponential back-off: pauses that grow by a factor, from a first one up to a longest one."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count

# A larger exponent could overflow a float, and every back-off has reached its longest pause long before it.
_LARGEST_EXPONENT = 500


def backoff_s(earlier_pauses: int, first_s: float, longest_s: float, factor: float = 2.0) -> float:
    """Return the length of the pause that follows this many earlier ones. With none, it is `first_s`."""
    return min(first_s * factor ** min(earlier_pauses, _LARGEST_EXPONENT), longest_s)


def backoff_pauses(first_s: float, longest_s: float, factor: float = 2.0) -> Iterator[float]:
    """Yield the pauses of a retry or polling loop, without end."""
    for earlier_pauses in count():
        yield backoff_s(earlier_pauses, first_s, longest_s, factor)
