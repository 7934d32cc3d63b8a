"""Puts an owner's starter in a cgroup, through which root can kill it and all of its jobs."""

from __future__ import annotations

import contextlib
import os

from pybatchd.common.platform.linux.accounts.local_accounts import Account
from pybatchd.common.platform.linux.process.processes import (
    Process,
    all_processes,
    find_process,
    kill_processes,
    read_system_file,
    repeat_until,
)
from pybatchd.common.platform.linux.process_tracking.cgroups import (
    move_process,
    pids_below,
    possible_layouts,
    remove_cgroups,
    thaw_below,
    write_if_possible,
)
from pybatchd.common.platform.linux.process_tracking.recovery_records import RecoveryRecords
from pybatchd.common.platform.linux.process_tracking.scopes import JOBS_SCOPE
from pybatchd.common.platform.pool_folders import PoolFolders

_PATIENCE_S = 5.0
_DELEGATED_FILES = (
    "cgroup.procs",
    "cgroup.threads",
    "cgroup.subtree_control",
    "tasks",
    "cpu.weight",
    "cpu.shares",
)


def cgroups_for(home: PoolFolders, owner: str) -> list[str]:
    """Return the folders for the cgroup of this owner's starter, one in each usable hierarchy."""
    name = f"{RecoveryRecords(home).pool_name}-{owner}"
    if JOBS_SCOPE.folder:
        return [f"{JOBS_SCOPE.folder}/{name}"]
    return [folder for layout in possible_layouts(name) for folder in layout.folders]


def delegate(folders: list[str], account: Account, pid: int) -> None:
    """Move the process into these cgroups. It may then make cgroups below them, and cannot leave."""
    for folder in folders:
        with contextlib.suppress(OSError):
            move_process(pid, folder)
            for name in (*_DELEGATED_FILES, "."):
                with contextlib.suppress(FileNotFoundError):
                    os.chown(os.path.join(folder, name), account.uid, account.gid)


def empty_cgroups(folders: list[str]) -> bool:
    """Kill all processes in the cgroups, and remove them. Return False if a process would not die."""

    def inside() -> list[Process]:
        found = [
            process for folder in folders for pid in pids_below(folder) if (process := find_process(pid))
        ]
        # A pid may have passed to a stranger before we looked at it.
        still_inside = {pid for folder in folders for pid in pids_below(folder)}
        return [process for process in found if process.pid in still_inside]

    def is_done() -> bool:
        for folder in folders:
            write_if_possible(f"{folder}/cgroup.kill", 1)
        # The account may have made cgroups there that cannot be walked.
        with contextlib.suppress(OSError, RecursionError):
            kill_processes(inside())
            for folder in folders:
                thaw_below(folder)
            return remove_cgroups(folders)
        return False

    return repeat_until(is_done, _PATIENCE_S)


def kill_all_of(account: Account) -> bool:
    """Kill all processes of an account that only the pool uses. Return False if one would not die."""

    def is_done() -> bool:
        victims = [each for each in all_processes() if not each.is_dead and account.uid in _uids(each.pid)]
        kill_processes(victims)
        return not victims

    return repeat_until(lambda: is_done() and is_done(), _PATIENCE_S)


def _uids(pid: int) -> list[int]:
    line = read_system_file(f"/proc/{pid}/status").partition(b"\nUid:")[2].partition(b"\n")[0]
    return list(map(int, line.split()))
