"""Lets a command that follows running jobs wait out a restart of the pool."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import NoPoolError
from pybatchd.rpc.connect import Target, connect
from pybatchd.rpc.connection import UnreachableError
from pybatchd.terminal.cli import say

_RETRY_S = 0.25

_Result = TypeVar("_Result")


def through_outages(command: str, target: Target, action: Callable[[], _Result]) -> _Result:
    """Call `action` until it gets through to the schedd. It must be safe to repeat."""
    while True:
        try:
            return action()
        except UserError as error:
            was_unreachable = isinstance(error, NoPoolError | UnreachableError)
            if not (_wait_for_schedd(command, target) or was_unreachable):
                raise
        time.sleep(_RETRY_S)


def _wait_for_schedd(command: str, target: Target) -> bool:
    """Wait until the schedd answers, and return whether it was unreachable at first."""
    was_away = False
    while True:
        try:
            connect(target, "schedd").close()
        except UserError as error:
            if not target.home.path.is_dir():
                raise
            if not was_away:
                say(command, f"{error.problem} Waiting for it; Ctrl-C gives up.")
            was_away = True
            time.sleep(_RETRY_S)
        else:
            return was_away
