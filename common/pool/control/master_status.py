"""What the master tells commands: how its daemons are doing, and its reports of their failures."""

from __future__ import annotations

import glob
import os
from pathlib import Path
from typing import NamedTuple

from pybatchd.common.platform.json_files import blank_json, read_json, write_json
from pybatchd.common.pool.home import Home
from pybatchd.common.pool.worker_names import owner_of

MOST_FAILED_STARTS = 3


class DaemonStatus(NamedTuple):
    # "starting", "running", "stopping" or "down". A running daemon has heard of the latest configuration.
    activity: str
    restarts: int
    # How many times in a row it has ended without ever answering.
    failed_starts: int


class MasterStatus(NamedTuple):
    master_pid: int
    config_serial: str
    # The `StopMode` that the master is carrying out.
    stop: int
    daemons: dict[str, DaemonStatus]

    @property
    def unsettled(self) -> list[str]:
        """The daemons that the pool is still waiting for.

        An owner's workers come and go, so they do not count.
        """
        return [
            name for name, state in self.daemons.items() if state.activity != "running" and not owner_of(name)
        ]

    @property
    def failing(self) -> list[str]:
        return [name for name in self.unsettled if self.daemons[name].failed_starts >= MOST_FAILED_STARTS]


def write_master_status(home: Home, master_status: MasterStatus) -> None:
    write_json(_status_file(home), master_status)


def read_master_status(home: Home, master_pid: int | None) -> MasterStatus | None:
    """Return the status, or None until that master has written one."""
    match read_json(_status_file(home)):
        case [pid, serial, stop, daemons] if pid == master_pid:
            return MasterStatus(
                pid, serial, stop, {name: DaemonStatus(*state) for name, state in daemons.items()}
            )
    return None


def remove_master_status(home: Home) -> None:
    blank_json(_status_file(home))


def record_heartbeat(home: Home) -> None:
    """Show a command that is waiting for a stop that the master is not hung. This takes no disk space."""
    os.utime(home.lock_file("master"))


def last_heartbeat(home: Home) -> int:
    try:
        return home.lock_file("master").stat().st_mtime_ns
    except FileNotFoundError:
        return 0


def report_folder(home: Home) -> Path:
    return home.log_folder / "reports"


def reports_of(home: Home, daemon: str) -> list[Path]:
    """Return the reports of a daemon's failures, oldest first."""
    return sorted(report_folder(home).glob(f"{glob.escape(daemon)}-????????T*Z.txt"))


def _status_file(home: Home) -> Path:
    return home.run_folder / "master.json"
