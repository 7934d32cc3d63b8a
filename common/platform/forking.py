"""Runs a Python module in a fork of this process. Windows has no fork."""

import sys

if sys.platform == "win32":
    from collections.abc import Sequence
    from pathlib import Path

    from pybatchd.common.platform.windows.process.detached import Process

    def can_fork_as(command: Sequence[str]) -> bool:
        return False

    def fork_detached(command: Sequence[str], output: Path) -> Process:
        raise OSError("Windows cannot fork")
else:
    from pybatchd.common.platform.linux.process.forking import can_fork_as, fork_detached

__all__ = ["can_fork_as", "fork_detached"]
