"""Trying what a pool needs from this host, for `pymaster doctor`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pybatchd.common.home import Home
from pybatchd.common.platform.account import account_name
from pybatchd.common.platform.trial import Trial, try_share

__all__ = ["Trial", "run_trials"]


def run_trials(home: Home, shares: Sequence[str]) -> Iterator[Trial]:
    """Leaves nothing behind. `shares` are folders that jobs must be able to read."""
    for path in shares:
        yield try_share(path, account_name())
