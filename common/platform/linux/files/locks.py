"""File locks that end with their process, so that a held lock proves a live one."""

import fcntl
import os
import struct
from pathlib import Path

# These are the type, whence, start, length and pid of struct flock.
_FLOCK = struct.Struct("hhqqi4x")


def lock_for_life(path: os.PathLike[str]) -> bool:
    """Take the lock until this process ends. Return False if another process has it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        os.close(descriptor)
        return False
    return True


def touch_private(path: Path) -> None:
    """Make a file that other accounts cannot open, and so cannot lock."""
    path.touch(mode=0o600)


def make_lock_deletable(path: os.PathLike[str]) -> None:
    """Do nothing, because Linux can delete a folder in which we hold a lock."""


def lock_holder(path: os.PathLike[str]) -> int | None:
    """Return the pid that has the lock, or 0 for a process of another host or container.

    The holder itself must not ask: closing the file would release the lock.
    """
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        return None
    try:
        answer = fcntl.fcntl(descriptor, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
    finally:
        os.close(descriptor)
    kind, _, _, _, pid = _FLOCK.unpack(answer)
    # NFS version 3 reports another host's pid as a negative number.
    return None if kind == fcntl.F_UNLCK else max(int(pid), 0)
