"""The host checks for Linux."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence

from pybatchd.common.platform.linux.accounts.account import account_name
from pybatchd.common.platform.linux.accounts.local_accounts import find_account
from pybatchd.common.platform.linux.files.ownership import changeable_by_others
from pybatchd.common.platform.linux.process.pidfd import open_pidfd
from pybatchd.common.platform.linux.process_tracking.cgroups import possible_layouts, remove_cgroup
from pybatchd.common.platform.linux.process_tracking.job_cgroups import Cgroups
from pybatchd.common.platform.linux.process_tracking.scopes import delegated_controllers
from pybatchd.common.platform.linux.service.ipc_cleanup import DROP_IN, removes_ipc_at_logout
from pybatchd.common.pool.home import Home
from pybatchd.hosts.checks.check import CheckFailedError, HostCheck, attempt, try_share


def run_host_checks(home: Home, shares: Sequence[str]) -> Iterator[HostCheck]:
    """Run the checks, and leave nothing behind. `shares` are folders that jobs must be able to read."""
    yield attempt("process handles", _try_process_handle, "Use Linux 5.3 or newer, and allow pidfd_open.")
    yield attempt("process tracking", _try_cgroups, "")
    if home.is_system:
        remedy = (
            f"Run `pymaster install` again, which sets RemoveIPC=no in {DROP_IN}. No later file may undo it."
        )
        yield attempt("shared memory", _try_ipc_cleanup, remedy)
        yield attempt("accounts", lambda: _try_accounts(home), "Run `pymaster install` again.")
        yield attempt("root's files", lambda: _try_files(home), "Let only root write there.")
    for path in shares:
        yield try_share(path, account_name())


def _try_process_handle() -> str:
    os.close(open_pidfd(os.getpid()))
    return "a signal cannot hit a reused pid"


def _try_cgroups() -> str:
    if (controllers := delegated_controllers()) is not None:
        memory = "limited by the kernel" if "memory" in controllers else "polled"
        cores = "shared by weight" if "cpu" in controllers else "shared only by ASSIGN_CPU_AFFINITY"
        return f"systemd delegates cgroups (version 2): memory is {memory}, and cores are {cores}"
    for layout in possible_layouts(f"pybatchd-check-{os.urandom(6).hex()}"):
        try:
            Cgroups(layout)
        except OSError:
            continue
        finally:
            for folder in layout.folders:
                remove_cgroup(folder)
        memory = "limited by the kernel" if layout.memory else "polled"
        return f"this session can make cgroups (version {layout.version}), and memory is {memory}"
    return "this session can make no cgroup, so its jobs are followed as process trees, and memory is polled"


def _try_ipc_cleanup() -> str:
    if removes_ipc_at_logout():
        raise CheckFailedError("logind deletes the shared memory of a user's jobs when that user logs out")
    return "jobs keep theirs when their owner logs out"


def _try_accounts(home: Home) -> str:
    for name in (home.service_account, *home.pool_accounts):
        account = find_account(name)
        if account is None or account.is_privileged:
            raise CheckFailedError(f"{name} is missing, or has root's rights")
    return f"{home.service_account} and {len(home.pool_accounts)} pool accounts are there"


def _try_files(home: Home) -> str:
    for path in (home.accounts_file, home.config_folder, sys.executable, __file__):
        if part := changeable_by_others(path):
            raise CheckFailedError(f"others than root can change {part}")
    return "only root can change the pool's code and configuration"
