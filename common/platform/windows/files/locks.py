"""File locks that end with their process.

Windows does not say who holds one, so the holder writes that down.
"""

import contextlib
import msvcrt
import os
from pathlib import Path

from pybatchd.common.platform.windows.accounts import directory
from pybatchd.common.platform.windows.api import access
from pybatchd.common.platform.windows.api.process_identity import process_identity
from pybatchd.common.platform.windows.api.rights import rights_of_one
from pybatchd.common.platform.windows.api.user_files import open_itself, open_without_waiting
from pybatchd.common.platform.windows.api.win32 import function

# A locked byte cannot be read, so it lies far past the note.
_LOCKED_BYTE = 2**30
_NOTE_BYTES = 64
_CHANGE_RIGHTS = 0x40000
_lock = function("kernel32.LockFile", "puuuu:i")
_held: dict[str, int] = {}


def lock_for_life(path: os.PathLike[str]) -> bool:
    """Take the lock until this process ends. Return False if another process has it."""
    name = os.fspath(path)
    if name in _held:
        return True
    touch_private(Path(name))
    descriptor = open_without_waiting(name, os.O_RDWR | os.O_CREAT)
    if not _lock(msvcrt.get_osfhandle(descriptor), _LOCKED_BYTE, 0, 1, 0):
        os.close(descriptor)
        return False
    _held[name] = descriptor
    os.write(descriptor, f"{os.getpid()} {process_identity(os.getpid())}".encode("ascii").ljust(_NOTE_BYTES))
    return True


def touch_private(path: Path) -> None:
    """Make a file that other accounts cannot open, and so can neither lock nor keep from being deleted."""
    with contextlib.suppress(FileExistsError):
        os.close(open_without_waiting(str(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL))
    # Only the file's owner and administrators may set its rights, and others need not.
    with contextlib.suppress(PermissionError), open_itself(path, _CHANGE_RIGHTS) as handle:
        access.set_rights(handle, rights_of_one(directory.own_sid()))


def make_lock_deletable(path: os.PathLike[str]) -> None:
    """Release the lock if it is ours, because an open file keeps its folder from being deleted."""
    if (descriptor := _held.pop(os.fspath(path), None)) is not None:
        os.close(descriptor)


def lock_holder(path: os.PathLike[str]) -> int | None:
    """Return the pid that has the lock."""
    try:
        with open(path, "rb", buffering=0, opener=open_without_waiting) as file:
            pid, _, mark = file.read(_NOTE_BYTES).decode("ascii", "replace").strip().partition(" ")
    except (FileNotFoundError, PermissionError):
        # A file that is being deleted raises PermissionError.
        return None
    return int(pid) if pid.isdecimal() and process_identity(int(pid)) == mark else None
