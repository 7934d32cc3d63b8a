"""Limits how much of a daemon's time one user's expensive expressions can take.

`limits` bounds a single evaluation, but a daemon evaluates for thousands of jobs. Cheap evaluations are free.
Expensive ones are charged to the budget that is in force, and give ERROR while it is used up.
"""

from __future__ import annotations

from typing import ClassVar

from pybatchd.common.classad.limits import MAX_STEPS

FREE_STEPS = 2000
_FULL_STEPS = 4 * MAX_STEPS
# This refill rate lets one user take about a tenth of a core.
_STEPS_A_SECOND = 400_000
_MOST_USERS = 10_000


class EvalBudget:
    """A number of evaluation steps. Inside `with budget:`, expensive evaluations are charged to it."""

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
    """One budget for each user, which is refilled as time passes."""

    def __init__(self) -> None:
        self._by_user: dict[str, tuple[EvalBudget, float | None]] = {}

    def of(self, user: str, now: float | None = None) -> EvalBudget:
        """Return the user's budget, refilled up to the time `now` if that is given."""
        if len(self._by_user) > _MOST_USERS:
            self._by_user.clear()
        if user not in self._by_user:
            self._by_user[user] = EvalBudget(_FULL_STEPS), now
        budget, filled_at = self._by_user[user]
        if now is not None and now != filled_at:
            earned = 0 if filled_at is None else max(now - filled_at, 0) * _STEPS_A_SECOND
            budget.steps_left = min(budget.steps_left + earned, _FULL_STEPS)
            self._by_user[user] = budget, now
        return budget
