"""Who is running, who owns a file, and where an account keeps its data."""

import os
from functools import cache

from pybatchd.common.platform.windows.accounts import directory
from pybatchd.common.platform.windows.api import names
from pybatchd.common.platform.windows.api.access import security_of_path
from pybatchd.common.platform.windows.api.rights import ADMINISTRATORS, SYSTEM
from pybatchd.common.platform.windows.api.service_record import installed_folder
from pybatchd.common.platform.windows.api.win32 import system_folder

SUPERUSER = names.SUPERUSER
SUPERUSER_ID = ADMINISTRATORS
SUPERUSER_IN_WORDS = "an administrator"
HOW_TO_BE_SUPERUSER = "Use a prompt that runs as administrator."
# Any user could plant a pool in ProgramData, so without the service it is looked for where none can.
SYSTEM_POOL_FOLDER = installed_folder() or os.path.join(system_folder(), "pybatchd")


def account_name(uid: str | None = None) -> str:
    """Return the canonical name of the account with that SID, by default our own.

    An account without a name goes by its SID.
    """
    if uid is None:
        return _own_name()
    if uid in (ADMINISTRATORS, SYSTEM):
        return SUPERUSER
    entry = directory.entry_of(uid)
    return names.name_for(entry.domain, entry.name, directory.domains()) if entry else f"+{uid}"


@cache
def _own_name() -> str:
    return account_name(directory.own_sid())


def is_superuser() -> bool:
    """Return whether we are elevated."""
    return directory.is_elevated()


def owner_id(path: os.PathLike[str]) -> str:
    return security_of_path(path).owner


def file_owner(path: os.PathLike[str]) -> str | None:
    """Return our name if we or an elevated process made the file, and otherwise None.

    An elevated process may act as anyone.
    """
    is_ours = os.lstat(path).st_nlink == 1 and owner_id(path) in (directory.own_sid(), ADMINISTRATORS)
    return account_name() if is_ours else None


def user_data_folder() -> str:
    return os.environ.get("LOCALAPPDATA") or os.path.expanduser("~\\AppData\\Local")
