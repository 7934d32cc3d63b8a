"""Probes that outlived a startd that was killed."""

from __future__ import annotations

import contextlib

from pybatchd.common.platform.process_tracking.processes import (
    MARK_VARIABLE,
    all_processes,
    kill_processes,
    mark_of,
)
from pybatchd.common.platform.process_tracking.recovery_records import RecoveryRecords
from pybatchd.common.pool.home import Home


def probe_variables(home: Home) -> dict[str, str]:
    """For the environment of each probe. It notes that there are probes to look for."""
    with contextlib.suppress(OSError):
        home.lock_file("startd").with_suffix(".probes").touch()
    return {MARK_VARIABLE: _mark(home)}


def kill_orphan_probes(home: Home) -> None:
    """Call it only while no other process is the pool's startd."""
    note = home.lock_file("startd").with_suffix(".probes")
    if note.exists():
        mark = _mark(home)
        kill_processes([process for process in all_processes() if mark_of(process.pid) == mark])
        note.unlink(missing_ok=True)


def _mark(home: Home) -> str:
    return f"{RecoveryRecords(home).pool_name}-probe"
