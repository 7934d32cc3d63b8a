"""How large rounds are, and how often they run. Each round reads every slot, however little it matches."""

from __future__ import annotations

import math

# A round ends after this many matches, so that they are sent and new messages are read.
_SMALL_ROUND = 500
# Rounds are larger in a larger pool, so that the cost of a match does not grow with it.
_SLOTS_PER_MATCH = 10
# With fewer slots than this, a round is too short to need a pause after it.
_LARGE_POOL = 2000
_PAUSE_PER_SECOND_OF_WORK_S = 2.0


def round_size(slots: int) -> int:
    """Return the most matches that a round may make. A schedd with more than this pending is skipped."""
    return max(_SMALL_ROUND, slots // _SLOTS_PER_MATCH)


def time_to_answer(timeout_s: float, matches_ahead: int) -> float:
    """Return a match's timeout. It grows with the matches queued before it at the collector and schedd."""
    return timeout_s * (1 + matches_ahead // _SMALL_ROUND)


class RoundTimer:
    """Adds a pause after each round in a large pool, in which ads and answers are read."""

    def __init__(self) -> None:
        self.paused_until = -math.inf
        self._began_at: float | None = None

    @property
    def is_timing(self) -> bool:
        """Whether a round awaits `end_round`. Only the next step's time shows how long it took."""
        return self._began_at is not None

    def begin_round(self, slots: int, now: float) -> None:
        if slots >= _LARGE_POOL:
            self._began_at = now

    def end_round(self, now: float) -> None:
        if self._began_at is not None:
            self.paused_until = now + (now - self._began_at) * _PAUSE_PER_SECOND_OF_WORK_S
            self._began_at = None
