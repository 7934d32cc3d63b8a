"""`pymaster install` and `uninstall`: a pool as a system service, or as a user's."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from pybatchd.commands.master import pool_accounts
from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.platform.account import SUPERUSER_ID, SYSTEM_POOL_FOLDER, is_superuser
from pybatchd.common.platform.host import full_hostname
from pybatchd.common.platform.linux.process_tracking import scopes
from pybatchd.common.platform.linux.service import ipc_cleanup, service_manager
from pybatchd.common.platform.linux.service.service_manager import (
    SYSTEM_CONFIG_FOLDER,
    SYSTEM_LOG_FOLDER,
    UNIT,
    systemctl,
)
from pybatchd.common.platform.ownership import changeable_by_others, provide_folder
from pybatchd.common.pool.control.processes import MASTER, kill_and_wait, prepare_home
from pybatchd.common.pool.control.stop_requests import StopMode
from pybatchd.common.pool.home import HOME_VARIABLE, Home, personal_home
from pybatchd.hosts import pool_control
from pybatchd.terminal.cli import Arguments, Command, Flag, warn

_REINSTALL = (
    "As root, install pybatchd where all can read it: "
    "`/usr/bin/python3 -m venv /opt/pybatchd && /opt/pybatchd/bin/pip install pybatchd`."
)
_USER = Flag("user", "your personal pool, as a unit of your own systemd")

INSTALL = Command(
    "pymaster install",
    "[--user] [--no-start] [--pool-accounts N]",
    f"Set up a pool for all users of this host in {SYSTEM_POOL_FOLDER}, and start it now and at each boot.",
    "sudo /opt/pybatchd/bin/pymaster install",
    [
        _USER,
        Flag("no-start", "leave the start to `pymaster start`, `pymaster join` or the next boot"),
        pool_accounts.POOL_ACCOUNTS,
    ],
)
UNINSTALL = Command(
    "pymaster uninstall",
    "[--user | --purge]",
    "Evict running jobs, stop the pool and remove its unit. The queue and the configuration stay.",
    "sudo /opt/pybatchd/bin/pymaster uninstall",
    [_USER, pool_accounts.PURGE],
)


def _install(arguments: Arguments) -> int:
    home, is_system = _chosen_home(arguments), not arguments.has("user")
    count = pool_accounts.wanted_count(arguments)
    text = service_manager.unit_text(is_system, home.path, sys.executable)
    if is_system:
        _check_python()
        _set_up_system_pool(home, count)
    else:
        systemctl(is_system, "show-environment")
    prepare_home(home)
    unit = service_manager.unit_file(is_system)
    unit.parent.mkdir(parents=True, exist_ok=True)
    unit.write_text(text, encoding="utf-8")
    if not is_system:
        _host_file().parent.mkdir(exist_ok=True)
        _host_file().write_text(f'{HOME_VARIABLE}="{home.path}"\n', encoding="utf-8")
    if service_manager.is_available():
        systemctl(is_system, "daemon-reload")
        systemctl(is_system, "enable", UNIT)
    else:
        warn(Notice("systemd is not running, so nothing starts the pool at boot.", "Use `pymaster start`."))
    was_service = home.service_mark.exists()
    home.service_mark.touch()
    print(f"Installed {unit}. The configuration goes in {home.config_folder.resolve()}.")
    if not is_system:
        print("To keep it running while you are logged out: `loginctl enable-linger`.")
    elif ipc_cleanup.removes_ipc_at_logout():
        ipc_cleanup.keep_ipc_at_logout()
        print(f"Set RemoveIPC=no in {ipc_cleanup.DROP_IN}, or a logout would delete jobs' shared memory.")
    if not arguments.has("no-start"):
        if not was_service:
            # The service's master adopts the daemons, and the jobs run on.
            kill_and_wait(home, MASTER)
        pool_control.start_pool(home)
    return 0


def _uninstall(arguments: Arguments) -> int:
    home, is_system = _chosen_home(arguments), not arguments.has("user")
    unit, purges = service_manager.unit_file(is_system), arguments.has("purge")
    if purges and not is_system:
        raise UserError(
            "--purge does not go with --user.", f"Uninstall, and then delete {home.path} yourself."
        )
    if not (home.service_mark.exists() or unit.exists() or (purges and home.is_system)):
        raise UserError(f"no service is installed for {home.path}.")
    if home.run_folder.is_dir():
        pool_control.stop_pool(home, StopMode.GRACEFUL)
    is_known = unit.exists() and service_manager.is_available()
    if is_known:
        systemctl(is_system, "stop", UNIT)
    if is_system:
        scopes.remove_slice()
        ipc_cleanup.restore_ipc_cleanup()
    else:
        _host_file().unlink(missing_ok=True)
    if is_system or not any(_host_file().parent.glob("*.env")):
        if is_known:
            systemctl(is_system, "disable", UNIT)
        unit.unlink(missing_ok=True)
    home.service_mark.unlink(missing_ok=True)
    if is_known:
        systemctl(is_system, "daemon-reload")
    if purges:
        pool_accounts.purge(home, SYSTEM_CONFIG_FOLDER, SYSTEM_LOG_FOLDER)
    print(f"Removed the service{' and' if purges else '. The queue stays in'} {home.path}.")
    return 0


def _host_file() -> Path:
    """Return the file from which the user's unit reads the pool's folder.

    The unit does not start on a host without one.
    """
    return service_manager.unit_file(False).parents[2] / "pybatchd" / f"{full_hostname()}.env"


def _chosen_home(arguments: Arguments) -> Home:
    arguments.refuse_words()
    if not arguments.has("user"):
        if not is_superuser():
            raise UserError("only root may do that for the whole host.", "Use sudo, or add --user.")
        return Home(SYSTEM_POOL_FOLDER)
    if (home := personal_home()).is_system:
        raise UserError(f"{home.path} is the system pool, and not yours.", "Unset PYBATCHD_HOME.")
    return home


def _check_python() -> None:
    """Check that every account can run this installation, and that root can trust it."""
    code = Path(__file__).parent
    if problem := service_manager.why_others_cannot_run(
        [sys.executable, "-P", "-c", "import pybatchd.common.pool.home, trio"]
    ):
        raise UserError(f"other accounts cannot run {sys.executable} with pybatchd: {problem}", _REINSTALL)
    for path in (sys.executable, sys.prefix, code):
        if part := changeable_by_others(path):
            raise UserError(
                f"{part} can be changed by others than root, who could then become root.", _REINSTALL
            )


def _set_up_system_pool(home: Home, count: int | None) -> None:
    accounts = pool_accounts.add_accounts(home, count)
    os.umask(0o022)
    provide_folder(home.path, SUPERUSER_ID, SUPERUSER_ID, 0o755)
    for link, folder in ((home.config_folder, SYSTEM_CONFIG_FOLDER), (home.log_folder, SYSTEM_LOG_FOLDER)):
        folder.mkdir(exist_ok=True)
        if not os.path.lexists(link):
            link.symlink_to(folder)
    home.accounts_file.write_text(accounts, encoding="utf-8")


VERBS = {"install": (INSTALL, _install), "uninstall": (UNINSTALL, _uninstall)}
