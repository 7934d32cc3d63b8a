"""pymaster's verbs install and uninstall, on Windows."""

from __future__ import annotations

import re
from collections.abc import Sequence

from pybatchd.commands import pool_control
from pybatchd.commands.cli import Arguments, Command, Flag
from pybatchd.common.control.orders import Stop
from pybatchd.common.errors import UserError
from pybatchd.common.home import Home
from pybatchd.common.platform import service_manager, service_setup
from pybatchd.common.platform.account import is_superuser

INSTALL = Command(
    "pymaster install",
    "[--account DOMAIN\\NAME$] [--no-start]",
    "Run a pool as a Windows service, with its files in ProgramData\\pybatchd. Its daemons and jobs share\n"
    "one account without privileges, and only administrators can use it from this host.",
    "pymaster install && pymaster join TOKEN",
    [
        Flag("account", "a managed service account to run as, in place of NT SERVICE\\pybatchd", "NAME"),
        Flag("no-start", "leave it stopped until the next boot or `pymaster start`"),
    ],
)
UNINSTALL = Command(
    "pymaster uninstall", "", "Stop the service and remove it. Its files stay.", "pymaster uninstall", []
)
_MANAGED_ACCOUNT = re.compile(r"[^\\]+\\[^\\]+\$")


def main(verb: str, argv: Sequence[str]) -> int:
    return INSTALL.run(_install, argv) if verb == "install" else UNINSTALL.run(_uninstall, argv)


def _install(arguments: Arguments) -> int:
    home, account = _service_home(arguments), arguments.value("account")
    if account is not None and not _MANAGED_ACCOUNT.fullmatch(account):
        problem = f'"{account}" is not a managed service account, the only kind that needs no password.'
        raise UserError(problem, "Give a name such as STUDIO\\render$.")
    if service_manager.is_available():
        raise UserError("the service is installed already.", "To change it, run `pymaster uninstall` first.")
    service_setup.register_service(home, account)
    home.service_mark.touch()
    print(f"Installed the service. The configuration goes in {home.config_folder}.")
    print("It sees a user's keyboard and mouse from their next logon on.")
    if not arguments.has("no-start"):
        pool_control.start_pool(home)
    return 0


def _uninstall(arguments: Arguments) -> int:
    home = _service_home(arguments)
    if not service_manager.is_available():
        raise UserError("no service is installed.")
    if home.run_folder.is_dir():
        pool_control.stop_pool(home, Stop.GRACEFUL)
    service_setup.unregister_service()
    home.service_mark.unlink(missing_ok=True)
    print(f"Removed the service. The queue stays in {home.path}.")
    return 0


def _service_home(arguments: Arguments) -> Home:
    if arguments.words:
        raise UserError(f'"{arguments.words[0]}" is not expected.', "See --help.")
    if not is_superuser():
        raise UserError("only an administrator may do that.", "Use a prompt that runs as administrator.")
    return Home(service_setup.service_folder())
