"""Starting a pool's daemons, and finding them again by name."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path

from pybatchd.common.base.protocol_version import PROTOCOL_VERSION
from pybatchd.common.platform.detached import Process, start_detached
from pybatchd.common.platform.json_files import read_json, write_json
from pybatchd.common.platform.local_accounts import Account
from pybatchd.common.platform.locks import lock_holder
from pybatchd.common.platform.process_identity import process_identity
from pybatchd.common.pool.home import HOME_VARIABLE, WORKERS_FOLDER, Home
from pybatchd.common.pool.worker_names import kind_of, owner_of, worker_name

MASTER = "master"
DASHBOARD = "dashboard"
# The master supervises these. The schedd is slowest to start, so it goes first.
SUPERVISED = ("schedd", "collector", "negotiator", "startd", "shadow", "starter", DASHBOARD)
WORKERS = ("shadow", "starter")
# Lets a master fork its daemons. It also makes the master's command line long enough to hold theirs.
FORK_OPTION = "--fork"
_KILL_TIMEOUT_S = 10.0


def output_file(home: Home, daemon: str) -> Path:
    """Return the file with what the daemon last printed: a traceback, a stack dump, or why it cannot run."""
    return home.log_folder / (WORKERS_FOLDER if owner_of(daemon) else "") / f"{daemon}.stderr"


def prepare_home(home: Home) -> None:
    """Create the pool's folders. Raises UserError if the pool is not ours to run."""
    home.create()
    if home.is_system:
        from pybatchd.common.pool.control.system_pool import prepare_folders

        prepare_folders(home)


def launch(
    home: Home,
    daemon: str,
    account: Account | None = None,
    fork: Callable[[list[str], Path], Process | None] | None = None,
) -> Process:
    """Start the daemon. `account` is for a system pool's workers, and its others get the service account.

    `fork` may start the command, given its output file, by quicker means. It returns None if it cannot.
    """
    environment = {**os.environ, HOME_VARIABLE: str(home.path)}
    if home.is_system and daemon != MASTER:
        from pybatchd.common.pool.control.system_pool import environment_for, service_account

        account = account or service_account(home)
        environment = environment_for(home, account, owner_of(daemon))
    output = output_file(home, daemon)
    with contextlib.suppress(OSError):
        if output.stat().st_size:
            output.replace(f"{output}.1")
    # -P keeps the working folder off the module path.
    module = "pybatchd.web.service" if daemon == DASHBOARD else f"pybatchd.daemons.{kind_of(daemon)}"
    command = [sys.executable, "-P", "-m", module]
    if not home.is_system:
        from pybatchd.common.platform.scopes import scope_prefix

        command[:0] = scope_prefix(daemon)
    if daemon == MASTER and not home.is_system:
        command.append(FORK_OPTION)
    process = fork(command, output) if fork and account is None else None
    process = process or start_detached(command, home.path, environment, output, account)
    record_launch(home, daemon, process.pid)
    return process


def record_launch(home: Home, daemon: str, pid: int) -> None:
    with contextlib.suppress(OSError):
        write_json(home.launch_record(daemon), [pid, process_identity(pid), PROTOCOL_VERSION])


def outdated_daemons(home: Home) -> list[str]:
    """Return the live daemons that were launched for another protocol. Early launch records name none."""
    return [
        name
        for name in supervised_names(home)
        if home.launched_pid(name) and (read_json(home.launch_record(name)) or [])[2:] != [PROTOCOL_VERSION]
    ]


def live_pid(home: Home, daemon: str) -> int | None:
    """Return a daemon's pid, even before it has taken its lock. A daemon must not ask about itself."""
    return home.pid(daemon) or home.launched_pid(daemon)


def find(home: Home, daemon: str) -> Process | None:
    """Return a handle on the live daemon, which the caller closes."""
    while pid := live_pid(home, daemon):
        with contextlib.suppress(ProcessLookupError):
            process = Process(pid)
            # The pid may have passed to a stranger before the handle was made.
            if live_pid(home, daemon) == pid:
                return process
            process.close()
    return None


def supervised_names(home: Home) -> list[str]:
    """Return every daemon that the master may have started."""
    if not home.is_system:
        return list(SUPERVISED)
    workers = [worker_name(kind, owner, True) for owner in home.owners() for kind in WORKERS]
    return [name for name in SUPERVISED if name not in WORKERS] + workers


def dagman_names(home: Home) -> list[str]:
    """Return every DAG manager that has left a lock file, live or not, in the order of their clusters."""
    names = [path.stem for path in home.worker_folder.glob("dagman-*.lock")]
    return sorted((name for name in names if name[7:].isdecimal()), key=lambda name: (len(name), name))


def live_dagmans(home: Home) -> dict[str, int]:
    """Return the pids of the live DAG managers.

    In a system pool, these are the ones that we may see, named `dagman-12@owner`, and their owners could
    forge them.
    """
    found = {}
    for owner in home.owners() if home.is_system else [""]:
        view = Home(home.path, owner)
        for name in dagman_names(view):
            with contextlib.suppress(OSError):
                if pid := lock_holder(view.lock_file(name)):
                    found[f"{name}@{owner}" if owner else name] = pid
    return found


def live_daemons(home: Home) -> dict[str, int]:
    pids = {name: pid for name in (MASTER, *supervised_names(home)) if (pid := live_pid(home, name))}
    return pids if home.is_system else pids | live_dagmans(home)


def kill_and_wait(home: Home, daemon: str) -> None:
    if process := find(home, daemon):
        with process:
            process.kill()
            process.wait(_KILL_TIMEOUT_S)


def clear_leftovers(home: Home) -> None:
    """End what a starter or startd that was killed has left running. Call it only once none is alive."""
    from pybatchd.common.platform.process_tracking import clear_leftover_jobs
    from pybatchd.common.platform.process_tracking.orphan_probes import kill_orphan_probes

    kill_orphan_probes(home)
    if home.is_system:
        from pybatchd.common.pool.control.system_pool import OwnerFolders

        for owner in home.owners():
            OwnerFolders(home, owner).clear_jobs()
        return
    clear_leftover_jobs(home)
    for name in dagman_names(home):
        kill_and_wait(home, name)
        home.lock_file(name).unlink(missing_ok=True)
