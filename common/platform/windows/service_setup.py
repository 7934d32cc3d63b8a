"""Registering the service with Windows, and its folder."""

from __future__ import annotations

import contextlib
import hashlib
import os
import struct
import subprocess
import sys
import sysconfig
import winreg
from pathlib import Path

from pybatchd.common.errors import UserError
from pybatchd.common.home import Home
from pybatchd.common.platform import service_control
from pybatchd.common.platform.access import create_folder
from pybatchd.common.platform.account import belongs_to_administrators
from pybatchd.common.platform.detached import real_python
from pybatchd.common.platform.service_record import FOLDER_VALUE, KEY, SERVICE

_AT_LOGON = "SOFTWARE\\Microsoft\\Windows\\CurrentVersion\\Run"
_READ, _MODIFY = "0x1200a9", "0x1301bf"
# Windows must start the real interpreter, which does not know a virtual environment's packages by itself.
_HOST = (
    "import site, sys; site.addsitedir(sys.argv[1]); "
    "from pybatchd.common.platform.service_host import main; main(*sys.argv[2:])"
)


def service_folder() -> Path:
    return Path(os.environ.get("PROGRAMDATA", "C:\\ProgramData"), SERVICE)


def service_sid(name: str) -> str:
    """Windows derives it from the name, so it is known before the service exists."""
    digest = hashlib.sha1(name.upper().encode("utf-16-le"), usedforsecurity=False).digest()
    return "S-1-5-80-" + "-".join(map(str, struct.unpack("<5I", digest)))


def register_service(home: Home, account: str | None) -> None:
    """`account` is a managed service account. By default the service has a virtual one of its own."""
    _check_python()
    _make_folders(home)
    host = [real_python(), "-I", "-c", _HOST, sysconfig.get_path("purelib"), sys.executable, str(home.path)]
    service_control.create(subprocess.list2cmdline(host), account or f"NT SERVICE\\{SERVICE}")
    helper = [str(Path(sys.executable).with_name("pythonw.exe")), "-I", "-m", f"{__package__}.desktop_helper"]
    _write_value(KEY, FOLDER_VALUE, str(home.path))
    _write_value(_AT_LOGON, SERVICE, subprocess.list2cmdline(helper))


def unregister_service() -> None:
    """The desktop helpers end when they see that it is gone."""
    service_control.stop()
    with (
        contextlib.suppress(FileNotFoundError),
        winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _AT_LOGON, access=winreg.KEY_SET_VALUE) as key,
    ):
        winreg.DeleteValue(key, SERVICE)
    with contextlib.suppress(FileNotFoundError):
        winreg.DeleteKey(winreg.HKEY_LOCAL_MACHINE, KEY)
    service_control.delete()


def _check_python() -> None:
    for path in map(Path, (real_python(), sys.executable, __file__)):
        if path.is_relative_to(Path.home()):
            problem = f"{path} lies in your profile, which the service's account cannot read."
            raise UserError(problem, "Install Python and pybatchd for all users, under Program Files.")


def _make_folders(home: Home) -> None:
    """The service may write to all but its configuration, and other users may not even read."""
    for folder, access in ((home.path, _MODIFY), (home.config_folder, _READ)):
        entries = (("FA", "SY"), ("FA", "BA"), (access, service_sid(SERVICE)))
        try:
            create_folder(folder, "O:BAD:P" + "".join(f"(A;OICI;{what};;;{who})" for what, who in entries))
        except FileExistsError:
            # Any user may make a folder in ProgramData.
            if not belongs_to_administrators(folder):
                raise UserError(f"{folder} was not made by an administrator.", "Move it away.") from None
    # These must inherit the rights above, and those of `Home.create` do not.
    for folder in (
        home.log_folder,
        home.state_folder,
        home.spool_folder,
        home.execute_folder,
        home.proof_folder,
    ):
        folder.mkdir(parents=True, exist_ok=True)


def _write_value(path: str, name: str, text: str) -> None:
    with winreg.CreateKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
        winreg.SetValueEx(key, name, 0, winreg.REG_SZ, text)
