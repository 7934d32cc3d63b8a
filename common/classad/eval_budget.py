"""A share of a daemon's time for one user's costly expressions.

The limits bound one evaluation, but a daemon evaluates for thousands of jobs. Cheap evaluations are free.
Costly ones draw on the allowance that is in force, and give ERROR while it is spent.
"""

from __future__ import annotations

from typing import ClassVar

from pybatchd.common.classad.limits import MAX_STEPS

FREE_STEPS = 2000
_FULL_STEPS = 4 * MAX_STEPS
# About a tenth of a core.
_STEPS_A_SECOND = 400_000
_MOST_USERS = 10_000


class EvalBudget:
    in_force: ClassVar[EvalBudget | None] = None

    def __init__(self, steps: float) -> None:
        self.steps_left = steps
        self._outer: EvalBudget | None = None

    def __enter__(self) -> EvalBudget:
        self._outer, EvalBudget.in_force = EvalBudget.in_force, self
        return self

    def __exit__(self, *_: object) -> None:
        EvalBudget.in_force = self._outer


class EvalBudgets:
    """One for each user, refilled as time passes."""

    def __init__(self) -> None:
        self._by_user: dict[str, tuple[EvalBudget, float | None]] = {}

    def of(self, user: str, now: float | None = None) -> EvalBudget:
        """Without `now`, it is not refilled."""
        if len(self._by_user) > _MOST_USERS:
            self._by_user.clear()
        if user not in self._by_user:
            self._by_user[user] = EvalBudget(_FULL_STEPS), now
        allowance, filled_at = self._by_user[user]
        if now is not None and now != filled_at:
            earned = 0 if filled_at is None else max(now - filled_at, 0) * _STEPS_A_SECOND
            allowance.steps_left = min(allowance.steps_left + earned, _FULL_STEPS)
            self._by_user[user] = allowance, now
        return allowance
