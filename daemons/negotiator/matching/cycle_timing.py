"""How large rounds are, and how often they come. Each one looks at every slot, however little it matches."""

from __future__ import annotations

import math

# After so many, the first matches leave and messages are read.
_SMALL_ROUND = 500
# So that the cost of a match does not grow with the pool.
_SLOTS_FOR_A_MATCH = 10
# In a smaller pool a round is too short to keep anything waiting.
_LARGE_POOL = 2000
_REST_FOR_A_SECOND_OF_WORK_S = 2.0


def round_size(slots: int) -> int:
    """The most matches of one round. A schedd with more than this still on their way sits it out."""
    return max(_SMALL_ROUND, slots // _SLOTS_FOR_A_MATCH)


def time_to_answer(timeout_s: float, matches_ahead: int) -> float:
    """A match queues behind the others, at the collector and at the schedd."""
    return timeout_s * (1 + matches_ahead // _SMALL_ROUND)


class RoundTimer:
    """In a large pool each round is followed by a rest, in which ads and answers are read."""

    def __init__(self) -> None:
        self.rests_until = -math.inf
        self._began_at: float | None = None

    @property
    def wants_the_time(self) -> bool:
        """Only the next step shows how long a round took."""
        return self._began_at is not None

    def note_round(self, slots: int, now: float) -> None:
        if slots >= _LARGE_POOL:
            self._began_at = now

    def note_time(self, now: float) -> None:
        if self._began_at is not None:
            self.rests_until = now + (now - self._began_at) * _REST_FOR_A_SECOND_OF_WORK_S
            self._began_at = None
