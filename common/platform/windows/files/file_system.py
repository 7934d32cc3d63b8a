"""Where file systems differ: replacing a file, its mode, and the names that it may have."""

import os
import re
import time
from functools import cache
from typing import BinaryIO

from pybatchd.common.platform.windows.api.user_files import open_without_waiting
from pybatchd.common.platform.windows.api.win32 import function

_DRIVE_REMOTE = 4
_drive_type = function("kernel32.GetDriveTypeW", "s:u")
_PATIENCE_S = 2.0
_PAUSE_S = 0.01
_FORBIDDEN = re.compile(r'[\x00-\x1f<>:"\\|?*]')
_DEVICE = re.compile(r"(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[0-9¹²³]) *(\..*)?", re.IGNORECASE)


def replace_file(draft: str | os.PathLike[str], path: str | os.PathLike[str]) -> None:
    """Rename the draft, with retries.

    Windows refuses while either file is open, as a reader or a virus scanner keeps it briefly.
    """
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        try:
            return os.replace(draft, path)
        except PermissionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(_PAUSE_S)


def set_mode(path: str, mode: int) -> None:
    """Do nothing. A mode could only make the file read-only here, and then it could not be replaced."""


def make_folder(path: str, mode: int) -> None:
    """Make a folder that inherits its rights.

    For mode 0o700, Python would shut out the owner of the folder above.
    """
    os.makedirs(path, exist_ok=True)


def wait_when_writing(descriptor: int) -> None:
    """Do nothing, because every descriptor blocks on Windows."""


def why_unstorable(name: str) -> str:
    """Return why no file can have this name, or "" if one can. `/` separates its parts."""
    for part in name.split("/"):
        if found := _FORBIDDEN.search(part):
            return f"Windows allows no {found[0]!r} in a file name"
        if _DEVICE.fullmatch(part):
            return f"{part} names a device on Windows"
        if part.endswith((".", " ")) and part not in (".", ".."):
            return "Windows drops a dot or space at the end of a file name"
    return ""


def move_aside(path: str | os.PathLike[str], older: str) -> None:
    """Rotate a log. One that a viewer holds open cannot be renamed, so it is copied and emptied."""
    try:
        os.replace(path, older)
    except PermissionError:
        import shutil

        shutil.copyfile(path, older)
        os.truncate(path, 0)


def mode_of(status: os.stat_result) -> int:
    """Return the permissions to transfer.

    Python makes up a mode that would let everyone on a Linux host write.
    """
    return status.st_mode & 0o755


def mapped_drive(path: str) -> str:
    """Return the path's drive if it stands for a share in this logon session only, and otherwise ""."""
    drive = os.path.splitdrive(path)[0].upper()
    return drive if drive.endswith(":") and _is_remote(drive) else ""


@cache
def _is_remote(drive: str) -> bool:
    return _drive_type(f"{drive}\\") == _DRIVE_REMOTE


def open_to_follow(path: str | os.PathLike[str]) -> BinaryIO:
    """Open a file for unbuffered reading, so that others may still rename or delete it."""
    return open(path, "rb", buffering=0, opener=open_without_waiting)


def reflink(source: int, target: int) -> bool:
    """Return False, because NTFS has no reflinks."""
    return False
