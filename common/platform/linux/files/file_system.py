"""Where file systems differ: replacing a file, its mode, and the names that it may have."""

import fcntl
import os
from typing import BinaryIO

# The fcntl module has this only from Python 3.12 on.
_FICLONE = 0x40049409


def replace_file(draft: str | os.PathLike[str], path: str | os.PathLike[str]) -> None:
    os.replace(draft, path)


def set_mode(path: str, mode: int) -> None:
    os.chmod(path, mode)


def make_folder(path: str, mode: int) -> None:
    os.makedirs(path, mode, exist_ok=True)


def wait_when_writing(descriptor: int) -> None:
    """Make writes block on a descriptor from `open_without_waiting`."""
    os.set_blocking(descriptor, True)


def why_unstorable(name: str) -> str:
    """Return why no file can have this name, or "" if one can. `/` separates its parts."""
    return "a file name cannot have a null character" if "\0" in name else ""


def move_aside(path: str | os.PathLike[str], older: str) -> None:
    """Rotate a log."""
    os.replace(path, older)


def mode_of(status: os.stat_result) -> int:
    """Return the permissions that are transferred with a file."""
    return status.st_mode & 0o777


def mapped_drive(path: str) -> str:
    """Return "", because Linux has no drive letters."""
    return ""


def open_to_follow(path: str | os.PathLike[str]) -> BinaryIO:
    """Open a file for unbuffered reading, so that others may still rename or delete it."""
    return open(path, "rb", buffering=0)


def reflink(source: int, target: int) -> bool:
    """Make the target share the source's blocks until either is written. Return False if that cannot be."""
    try:
        fcntl.ioctl(target, _FICLONE, source)
    except OSError:
        return False
    return True
