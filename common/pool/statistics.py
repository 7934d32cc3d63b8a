"""Counters and histograms that a daemon keeps from its start, and publishes in its ad."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from typing import NamedTuple

from pybatchd.common.classad import Attribute, ClassAd

# The upper bounds of the histogram buckets. One further bucket counts all longer times.
BOUNDS_S = (0.001, 0.005, 0.025, 0.1, 0.5, 1, 2, 5, 15, 60, 300, 1800, 7200, 28800, 86400)


class Histogram(NamedTuple):
    counts: list[int]
    total_s: float


class Statistics:
    """A daemon's counters and histograms, by the names of the attributes that publish them."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._buckets: dict[str, list[int]] = {}
        self._totals_s: dict[str, float] = {}

    def count(self, name: str, amount: int = 1) -> None:
        self._counts[name] += amount

    def observe(self, name: str, seconds: float) -> None:
        if name not in self._buckets:
            self._buckets[name], self._totals_s[name] = [0] * (len(BOUNDS_S) + 1), 0.0
        self._buckets[name][bisect_left(BOUNDS_S, seconds)] += 1
        # A clock that was set back must not lower a total.
        self._totals_s[name] += max(seconds, 0.0)

    def attributes(self) -> dict[str, Attribute]:
        return {
            **self._counts,
            **{f"{name}Buckets": ",".join(map(str, counts)) for name, counts in self._buckets.items()},
            **{f"{name}Seconds": total_s for name, total_s in self._totals_s.items()},
        }


def read_histogram(ad: ClassAd, name: str) -> Histogram:
    """Read a histogram from a daemon's ad. It is empty if the ad lacks it or has other buckets."""
    words = ad.string(f"{name}Buckets").split(",")
    if len(words) != len(BOUNDS_S) + 1 or not all(word.isdecimal() and len(word) < 20 for word in words):
        return Histogram([0] * (len(BOUNDS_S) + 1), 0.0)
    return Histogram(list(map(int, words)), ad.number(f"{name}Seconds"))
