"""The master's control over a starter. Jobs die with their starter on Windows, so there are no cgroups."""

import contextlib
import time

from pybatchd.common.platform.pool_folders import PoolFolders
from pybatchd.common.platform.windows.accounts import directory
from pybatchd.common.platform.windows.accounts.local_accounts import Account
from pybatchd.common.platform.windows.api.process_handles import ProcessHandle

_PATIENCE_S = 5.0


def cgroups_for(home: PoolFolders, owner: str) -> list[str]:
    return []


def delegate(folders: list[str], account: Account, pid: int) -> None:
    """Do nothing, because the starter makes its own Job Objects."""


def empty_cgroups(folders: list[str]) -> bool:
    return True


def kill_all_of(account: Account) -> bool:
    """Kill all processes of an account that only the pool uses. Return False if one would not die."""
    import psutil

    deadline = time.monotonic() + _PATIENCE_S
    while sum(_kill_if_run_by(account, pid) for pid in psutil.pids()):
        if time.monotonic() > deadline:
            return False
    return True


def _kill_if_run_by(account: Account, pid: int) -> bool:
    with contextlib.suppress(OSError), ProcessHandle(pid) as process:
        if directory.sid_of_process(process) == account.uid and not process.wait(0):
            process.kill()
            process.wait(1.0)
            return True
    return False
