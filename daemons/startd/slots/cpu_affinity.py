"""Gives each claim cores of its own, which the starter binds its jobs to under ASSIGN_CPU_AFFINITY.

The startd chooses them because the starters of different owners know nothing of each other.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable


def free_cores(count: int, taken: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    """Return the lowest `count` positions that no other claim has."""
    used = set(itertools.chain.from_iterable(taken))
    return tuple(itertools.islice((core for core in itertools.count() if core not in used), count))
