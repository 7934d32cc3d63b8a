"""Opening, syncing and removing files that belong to users, and that other programs may hold open."""

import contextlib
import msvcrt
import os
import stat
import time
from collections.abc import Callable

from pybatchd.common.platform.windows.api.win32 import Handle, checked, function

_GENERIC_READ, _GENERIC_WRITE = 0x80000000, 0x40000000
_READ_ATTRIBUTES = 0x80
# This is GENERIC_WRITE without the right to overwrite, so every write lands at the end, also in a child.
_APPEND_ONLY = 0x120114
_SHARE_ALL = 7
_CREATE_NEW, _OPEN_EXISTING, _OPEN_ALWAYS = 1, 3, 4
_ALSO_FOLDERS, _NOT_THROUGH_A_LINK = 0x02000000, 0x00200000
_REMOVAL_PAUSES_S = (0.05, 0.2, 0.5)
_create_file = function("kernel32.CreateFileW", "suupuup:p")


def open_without_waiting(path: str, flags: int, mode: int = 0o666) -> int:
    """Open as `os.open` does, but let others rename or delete the file, and make appending atomic."""
    path = os.fspath(path)
    if "\0" in path:
        raise ValueError("embedded null character")
    writing = _APPEND_ONLY if flags & os.O_APPEND else _GENERIC_WRITE
    access = {os.O_RDONLY: _GENERIC_READ, os.O_WRONLY: writing, os.O_RDWR: _GENERIC_READ | writing}
    disposition = (
        (_CREATE_NEW if flags & os.O_EXCL else _OPEN_ALWAYS) if flags & os.O_CREAT else _OPEN_EXISTING
    )
    wanted = access[flags & (os.O_WRONLY | os.O_RDWR)] | _READ_ATTRIBUTES
    handle = checked(_create_file(path, wanted, _SHARE_ALL, None, disposition, 0, None), path)
    descriptor = msvcrt.open_osfhandle(handle, os.O_NOINHERIT)
    try:
        if flags & os.O_TRUNC and os.fstat(descriptor).st_size:
            os.truncate(path, 0)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def open_itself(path: str | os.PathLike[str], rights: int) -> Handle:
    """Open a file, a folder or a link itself, with an access mask."""
    name, flags = os.fspath(path), _ALSO_FOLDERS | _NOT_THROUGH_A_LINK
    return Handle(checked(_create_file(name, rights, _SHARE_ALL, None, _OPEN_EXISTING, flags, None), name))


def open_when_ready(path: str, flags: int, is_wanted: Callable[[], bool]) -> int:
    """Open a job's standard file. Opening never waits for a pipe's other end here.

    Programs built on Cygwin or MSYS2 cannot write to a handle that may only append. So this is an ordinary
    handle, set to the end of the file.
    """
    descriptor = open_without_waiting(path, flags & ~os.O_APPEND)
    if flags & os.O_APPEND and stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.lseek(descriptor, 0, os.SEEK_END)
    return descriptor


def close_program(descriptor: int, path: str) -> None:
    """Close a program that was just written. Here no child inherits the descriptor."""
    os.close(descriptor)


def sync_descriptor(descriptor: int) -> None:
    """Put the file on disk. Pipes and devices have nothing to sync."""
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.fsync(descriptor)


def sync_path(path: str) -> None:
    """Put a file on disk. A folder, or a file that we may not write, is left to the system."""
    if os.path.isdir(path):
        return
    try:
        descriptor = open_without_waiting(path, os.O_WRONLY)
    except PermissionError:
        return
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def remove_tree(path: str) -> None:
    """Remove all that can be removed, also what is read-only or held open for a moment. Follows no link."""
    for pause_s in (0.0, *_REMOVAL_PAUSES_S):
        time.sleep(pause_s)
        _remove_once(path)
        if not os.path.lexists(path):
            return


def _remove_once(top: str) -> None:
    paths = [top]
    for path in paths:
        with contextlib.suppress(OSError):
            if _is_real_folder(os.lstat(path)):
                paths += [os.path.join(path, name) for name in os.listdir(path)]
    for path in reversed(paths):
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            if status.st_file_attributes & stat.FILE_ATTRIBUTE_READONLY:
                os.chmod(path, stat.S_IWRITE)
            (os.rmdir if _is_real_folder(status) else os.unlink)(path)


def _is_real_folder(status: os.stat_result) -> bool:
    return stat.S_ISDIR(status.st_mode) and status.st_reparse_tag != stat.IO_REPARSE_TAG_MOUNT_POINT
