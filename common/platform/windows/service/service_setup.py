"""Registering the service with Windows, its folder, and the account that is named for jobs."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import sysconfig
import winreg
from pathlib import Path

from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.pool_folders import PoolFolders
from pybatchd.common.platform.windows.accounts import authority, directory, logons
from pybatchd.common.platform.windows.accounts.local_accounts import Account
from pybatchd.common.platform.windows.api import access
from pybatchd.common.platform.windows.api.rights import ADMINISTRATORS, folder_rights
from pybatchd.common.platform.windows.api.service_record import (
    DESKTOP_HELPER,
    FOLDER_VALUE,
    KEY,
    SERVICE,
    write_value,
)
from pybatchd.common.platform.windows.files.ownership import changeable_by_others
from pybatchd.common.platform.windows.process.detached import real_python
from pybatchd.common.platform.windows.service import service_control
from pybatchd.common.platform.windows.service.firewall import set_open_ports

_AT_LOGON = "SOFTWARE\\Microsoft\\Windows\\CurrentVersion\\Run"
# Windows must start the real interpreter, which does not know a virtual environment's packages by itself.
_HOST = (
    "import site, sys; site.addsitedir(sys.argv[1]); "
    "from pybatchd.common.platform.service_host import main; main(*sys.argv[2:])"
)


def service_folder() -> Path:
    return Path(os.environ.get("PROGRAMDATA", "C:\\ProgramData"), SERVICE)


def code_paths() -> list[str]:
    """Return the paths whose code SYSTEM will run. Python also loads libraries from its own folder."""
    return [real_python(), sys.base_prefix, sys.executable, sysconfig.get_path("purelib"), __file__]


def make_service_folder(home: PoolFolders) -> None:
    for path in code_paths():
        if part := changeable_by_others(path):
            problem = f"others than administrators can change {part}, and could so become SYSTEM."
            raise UserError(problem, "Install Python and pybatchd for all users, under Program Files.")
    with contextlib.suppress(FileExistsError):
        access.create_folder(home.path, folder_rights(ADMINISTRATORS, ADMINISTRATORS, 0o755))
    # Any user may make a folder in ProgramData.
    if part := changeable_by_others(home.path):
        raise UserError(f"others than administrators can change {part}.", f"Move {home.path} away.")


def allow_logon(account: Account, password: str | None) -> None:
    """Let the service log on as the account. A managed service account has no password. Raises OSError."""
    authority.grant(account.uid, ["SeServiceLogonRight" if password is None else "SeBatchLogonRight"])
    if password is not None and (entry := directory.entry_of(account.uid)):
        logons.password_token(entry.domain, entry.name, password).close()
        authority.keep_password(account.uid, password)


def forget_password(account: Account) -> None:
    authority.keep_password(account.uid, None)


def register_service(home: PoolFolders) -> None:
    host = [real_python(), "-I", "-c", _HOST, sysconfig.get_path("purelib"), sys.executable, str(home.path)]
    service_control.create(subprocess.list2cmdline(host))
    helper = [str(Path(sys.executable).with_name("pythonw.exe")), "-I", "-m", DESKTOP_HELPER]
    write_value(FOLDER_VALUE, str(home.path))
    write_value(SERVICE, subprocess.list2cmdline(helper), _AT_LOGON)


def unregister_service() -> None:
    """Stop and remove the service. The desktop helpers end when they see that it is gone."""
    service_control.stop()
    set_open_ports([])
    with (
        contextlib.suppress(FileNotFoundError),
        winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _AT_LOGON, access=winreg.KEY_SET_VALUE) as key,
    ):
        winreg.DeleteValue(key, SERVICE)
    with contextlib.suppress(FileNotFoundError):
        winreg.DeleteKey(winreg.HKEY_LOCAL_MACHINE, KEY)
    service_control.delete()
