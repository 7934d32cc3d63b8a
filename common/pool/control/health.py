"""A host's health in a few words, from what any of its daemons can read."""

from __future__ import annotations

import contextlib
import shutil
from pathlib import Path

from pybatchd.common.platform.json_files import read_json
from pybatchd.common.pool.control.master_status import read_master_status
from pybatchd.common.pool.home import Home

HEALTHY = "ok"
# Below this, submits are refused and jobs cannot start.
LEAST_FREE_BYTES = 64 * 2**20


def host_health(home: Home) -> str:
    troubles = []
    try:
        status = read_master_status(home, home.pid("master"))
        if status is None:
            troubles.append("no master runs")
        elif status.stop:
            troubles.append("stopping")
        else:
            for name in status.unsettled:
                troubles.append(f"{name} {'fails' if name in status.failing else 'is starting'}")
            troubles += [
                f"{name} restarted {state.restarts}x"
                for name, state in status.daemons.items()
                if state.restarts
            ]
        if min(shutil.disk_usage(each).free for each in (home.path, home.execute_folder)) < LEAST_FREE_BYTES:
            troubles.append("disk is full")
        if backup_problem(home):
            troubles.append("backup fails")
    except OSError as error:
        troubles.append(f"{error.filename}: {error.strerror}")
    return ", ".join(troubles) or HEALTHY


def backup_problem_file(home: Home) -> Path:
    return home.run_folder / "backup-problem.json"


def backup_problem(home: Home) -> str:
    """Return why the latest automatic backup failed, if it did."""
    with contextlib.suppress(OSError):
        return str(read_json(backup_problem_file(home)) or "")
    return ""
