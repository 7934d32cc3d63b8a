"""Who is running, who owns a file, and where an account keeps its data."""

import os
import pwd

SUPERUSER = "root"
SUPERUSER_ID = 0
# These words go into messages.
SUPERUSER_IN_WORDS = "root"
HOW_TO_BE_SUPERUSER = "Use sudo."
SYSTEM_POOL_FOLDER = "/var/lib/pybatchd"


def account_name(uid: int | None = None) -> str:
    """Return an account's login name, by default our own. An account without a name goes by its number."""
    uid = os.geteuid() if uid is None else uid
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def is_superuser() -> bool:
    return os.geteuid() == 0


def owner_id(path: os.PathLike[str]) -> int:
    return os.stat(path).st_uid


def file_owner(path: os.PathLike[str]) -> str | None:
    """Return the account that made the file.

    Return None if it has a second hard link, which anyone could have made.
    """
    status = os.lstat(path)
    return account_name(status.st_uid) if status.st_nlink == 1 else None


def user_data_folder() -> str:
    chosen = os.environ.get("XDG_DATA_HOME", "")
    return chosen if os.path.isabs(chosen) else os.path.expanduser("~/.local/share")
