"""What one of `pymaster doctor`'s checks found."""

from __future__ import annotations

from enum import StrEnum
from typing import NamedTuple

from pybatchd.common.base.errors import Notice, UserError


class Grade(StrEnum):
    OK = "ok"
    # It was not possible to look.
    SKIPPED = "skipped"
    WARNING = "warning"
    FAILED = "FAILED"


class Result(NamedTuple):
    grade: Grade
    subject: str
    finding: str
    remedy: str = ""


def result_of(grade: Grade, subject: str, trouble: Notice | UserError) -> Result:
    place = f"{trouble.where}: " if trouble.where else ""
    return Result(grade, subject, place + trouble.problem, trouble.remedy)
