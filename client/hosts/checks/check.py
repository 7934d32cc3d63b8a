"""The outcome of trying one thing that a pool needs from its host."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import NamedTuple

from pybatchd.common.base.errors import UserError


class HostCheck(NamedTuple):
    subject: str
    passed: bool
    finding: str
    # Empty if it passed.
    remedy: str = ""


class CheckFailedError(Exception):
    """A check has failed. The message says what was found."""


def attempt(subject: str, action: Callable[[], str], remedy: str) -> HostCheck:
    """Run a check. `action` returns what it found, or raises."""
    try:
        return HostCheck(subject, True, action())
    except UserError as error:
        return HostCheck(subject, False, error.problem, error.remedy or remedy)
    except (OSError, CheckFailedError) as error:
        return HostCheck(subject, False, str(error), remedy)


def try_share(path: str, account: str) -> HostCheck:
    """Check that we can list a shared folder. `account` is the one that we run as."""

    def list_it() -> str:
        with os.scandir(path) as entries:
            next(entries, None)
        return f"{account} can read it"

    return attempt(f"share {path}", list_it, f"Check the path, and let {account} read it.")
