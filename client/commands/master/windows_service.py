"""pymaster's verbs install and uninstall, on Windows."""

from __future__ import annotations

import getpass
import sys

from pybatchd.commands.master import pool_accounts
from pybatchd.common.base.errors import UserError
from pybatchd.common.platform import service_manager, service_setup
from pybatchd.common.platform.account import HOW_TO_BE_SUPERUSER, is_superuser
from pybatchd.common.platform.local_accounts import Account, find_account
from pybatchd.common.pool.control.owners import job_account_file, job_account_name
from pybatchd.common.pool.control.processes import prepare_home
from pybatchd.common.pool.control.stop_requests import StopMode
from pybatchd.common.pool.control.system_pool import OwnerFolders
from pybatchd.common.pool.home import Home
from pybatchd.hosts import pool_control
from pybatchd.terminal.cli import Arguments, Command, Flag

INSTALL = Command(
    "pymaster install",
    "[--account DOMAIN\\NAME] [--no-start] [--pool-accounts N]",
    "Set up a pool for all users of this host as a Windows service, with its files in ProgramData\\pybatchd.",
    "pymaster install && pymaster join TOKEN",
    [
        Flag("account", "run all jobs and shadows as this domain or managed service account", "NAME"),
        Flag("no-start", "leave the start to `pymaster start`, `pymaster join` or the next boot"),
        pool_accounts.POOL_ACCOUNTS,
    ],
)
UNINSTALL = Command(
    "pymaster uninstall",
    "[--purge]",
    "Evict running jobs, and remove the service and its firewall rule. The queue and the configuration stay.",
    "pymaster uninstall",
    [pool_accounts.PURGE],
)
_DESKTOP_SETTINGS = "# Written by `pymaster install`, for the person at the desk.\nPAUSE_USERS = *\n"


def _install(arguments: Arguments) -> int:
    home, count = _service_home(arguments), pool_accounts.wanted_count(arguments)
    if service_manager.is_available():
        raise UserError("the service is installed already.", "To change it, run `pymaster uninstall` first.")
    name = arguments.value("account")
    account = None if name is None else _find_job_account(name)
    is_new = not home.is_system
    service_setup.make_service_folder(home)
    home.accounts_file.write_text(pool_accounts.add_accounts(home, count), encoding="utf-8")
    prepare_home(home)
    if is_new:
        (home.config_folder / "10-desktop.conf").write_text(_DESKTOP_SETTINGS, encoding="utf-8")
    if account:
        _adopt_job_account(home, account)
    service_setup.register_service(home)
    home.service_mark.touch()
    print(f"Installed the service. The configuration goes in {home.config_folder}.")
    print("It sees a user's keyboard and mouse from their next logon on.")
    if not arguments.has("no-start"):
        pool_control.start_pool(home)
    return 0


def _find_job_account(name: str) -> Account:
    account = find_account(name)
    if account is None or not (account.is_a_persons or account.name.endswith("$")):
        problem = f'"{name}" is no ordinary or managed service account that this host knows.'
        raise UserError(problem, "Give a name such as STUDIO\\render, or STUDIO\\render$ for a managed one.")
    return account


def _adopt_job_account(home: Home, account: Account) -> None:
    password = None if account.name.endswith("$") else _ask_password(account)
    try:
        service_setup.allow_logon(account, password)
    except OSError as error:
        raise UserError(f"{account.name} cannot log on: {error.strerror}.", "No service was made.") from None
    job_account_file(home).write_text(f"{account.name}\n", encoding="utf-8")


def _ask_password(account: Account) -> str:
    if sys.stdin.isatty():
        return getpass.getpass(f"Password of {account.name}: ")
    return sys.stdin.readline().rstrip("\r\n")


def _uninstall(arguments: Arguments) -> int:
    home, purges = _service_home(arguments), arguments.has("purge")
    if not (service_manager.is_available() or (purges and home.is_system)):
        raise UserError("no service is installed.")
    if home.run_folder.is_dir():
        pool_control.stop_pool(home, StopMode.GRACEFUL)
    if service_manager.is_available():
        service_setup.unregister_service()
    home.service_mark.unlink(missing_ok=True)
    # The next installation may choose other accounts.
    for owner in home.owners():
        OwnerFolders(home, owner).vacate()
    if (name := job_account_name(home)) and (account := find_account(name)):
        service_setup.forget_password(account)
    job_account_file(home).unlink(missing_ok=True)
    if purges:
        pool_accounts.purge(home)
    print(f"Removed the service{' and' if purges else '. The queue stays in'} {home.path}.")
    return 0


def _service_home(arguments: Arguments) -> Home:
    arguments.refuse_words()
    if not is_superuser():
        raise UserError("only an administrator may do that.", HOW_TO_BE_SUPERUSER)
    return Home(service_setup.service_folder())


VERBS = {"install": (INSTALL, _install), "uninstall": (UNINSTALL, _uninstall)}
