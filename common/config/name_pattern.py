"""A user's regular expression for names, under the limits that ClassAd patterns have."""

from __future__ import annotations

from pybatchd.common.base.errors import Location, UserError
from pybatchd.common.classad.evaluation import AbortError, Evaluation
from pybatchd.common.classad.pattern import Pattern


class NamePattern:
    """A pattern whose matches all share one time limit. `title` names it in errors."""

    def __init__(self, text: str, title: str, where: Location | None = None, options: str = "") -> None:
        self._title = title
        self._where = where
        try:
            self._pattern = Pattern(Evaluation(None), text, options)
        except (ValueError, AbortError) as error:
            problem = f"{title} is not a regular expression: {error.__cause__ or error}."
            raise UserError(
                problem, "Write .* for any text, and \\ before a special character.", where
            ) from None

    def is_in(self, name: str) -> bool:
        try:
            return self._pattern.is_in(name)
        except AbortError:
            problem = f"{self._title} takes too long to match."
            raise UserError(problem, "Avoid a repeat inside a repeat, as in (a+)+.", self._where) from None
