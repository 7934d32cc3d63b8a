"""The outcome of trying one thing that a pool needs from its host."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import NamedTuple

from pybatchd.common.errors import UserError


class Trial(NamedTuple):
    subject: str
    passed: bool
    finding: str
    # Empty if it passed.
    remedy: str = ""


class TrialFailedError(Exception):
    """Its text is the finding."""


def attempt(subject: str, action: Callable[[], str], remedy: str) -> Trial:
    """`action` gives what it found, or raises."""
    try:
        return Trial(subject, True, action())
    except UserError as error:
        return Trial(subject, False, error.problem, error.remedy or remedy)
    except (OSError, TrialFailedError) as error:
        return Trial(subject, False, str(error), remedy)


def try_share(path: str, account: str) -> Trial:
    """`account` is the one that we run as."""

    def list_it() -> str:
        with os.scandir(path) as entries:
            next(entries, None)
        return f"{account} can read it"

    return attempt(f"share {path}", list_it, f"Check the path, and let {account} read it.")
