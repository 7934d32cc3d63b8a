"""Probes that outlived a startd that was killed."""

from __future__ import annotations

import contextlib

from pybatchd.common.platform.linux.process.processes import (
    MARK_VARIABLE,
    all_processes,
    kill_processes,
    mark_of,
)
from pybatchd.common.platform.linux.process_tracking.recovery_records import RecoveryRecords
from pybatchd.common.platform.pool_folders import PoolFolders


def probe_variables(home: PoolFolders) -> dict[str, str]:
    """Return the variables that mark a probe, and record that there are probes to look for."""
    with contextlib.suppress(OSError):
        home.lock_file("startd").with_suffix(".probes").touch()
    return {MARK_VARIABLE: _mark(home)}


def kill_orphan_probes(home: PoolFolders) -> None:
    """Kill the probes of a dead startd. Call this only while no other process is the pool's startd."""
    note = home.lock_file("startd").with_suffix(".probes")
    if note.exists():
        mark = _mark(home)
        kill_processes([process for process in all_processes() if mark_of(process.pid) == mark])
        note.unlink(missing_ok=True)


def _mark(home: PoolFolders) -> str:
    return f"{RecoveryRecords(home).pool_name}-probe"
