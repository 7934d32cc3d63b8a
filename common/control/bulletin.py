"""What the master tells commands: how its daemons are doing, and its reports of their failures."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from pybatchd.common.control.files import read_json, write_json
from pybatchd.common.home import Home


class DaemonState(NamedTuple):
    # "starting", "running", "stopping" or "down". A running daemon has heard of the latest configuration.
    activity: str
    restarts: int
    # How many times in a row it has ended without ever answering.
    failed_starts: int


class Bulletin(NamedTuple):
    master_pid: int
    config_serial: str
    # The `Stop` that the master is carrying out.
    stop: int
    daemons: dict[str, DaemonState]


def post_bulletin(home: Home, bulletin: Bulletin) -> None:
    write_json(_bulletin_file(home), bulletin)


def read_bulletin(home: Home, master_pid: int | None) -> Bulletin | None:
    """None until that master has posted one."""
    match read_json(_bulletin_file(home)):
        case [pid, serial, stop, daemons] if pid == master_pid:
            return Bulletin(pid, serial, stop, {name: DaemonState(*state) for name, state in daemons.items()})
    return None


def remove_bulletin(home: Home) -> None:
    _bulletin_file(home).unlink(missing_ok=True)


def beat_heart(home: Home) -> None:
    """Show a command that waits for a stop that the master is not hung. It takes no room on the disk."""
    os.utime(home.lock_file("master"))


def last_heartbeat(home: Home) -> int:
    try:
        return home.lock_file("master").stat().st_mtime_ns
    except FileNotFoundError:
        return 0


def report_folder(home: Home) -> Path:
    return home.log_folder / "reports"


def reports_of(home: Home, daemon: str) -> list[Path]:
    """Oldest first."""
    return sorted(report_folder(home).glob(f"{daemon}-*.txt"))


def _bulletin_file(home: Home) -> Path:
    return home.run_folder / "master.json"
