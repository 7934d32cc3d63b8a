"""Probes that outlived a startd that was killed."""

from __future__ import annotations

import contextlib

from pybatchd.common.home import Home
from pybatchd.common.platform.containers.ledger import Ledger
from pybatchd.common.platform.containers.processes import (
    MARK_VARIABLE,
    all_processes,
    kill_processes,
    mark_of,
)


def probe_variables(home: Home) -> dict[str, str]:
    """For the environment of each probe. It notes that there are probes to look for."""
    with contextlib.suppress(OSError):
        home.lock_file("startd").with_suffix(".probes").touch()
    return {MARK_VARIABLE: _mark(home)}


def kill_stray_probes(home: Home) -> None:
    """Call it only while no other process is the pool's startd."""
    note = home.lock_file("startd").with_suffix(".probes")
    if note.exists():
        mark = _mark(home)
        kill_processes([process for process in all_processes() if mark_of(process.pid) == mark])
        note.unlink(missing_ok=True)


def _mark(home: Home) -> str:
    return f"{Ledger(home).pool_name}-probe"
