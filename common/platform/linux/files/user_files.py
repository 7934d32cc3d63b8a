"""Opening, syncing and removing files that belong to users, and may be pipes or devices."""

import contextlib
import errno
import fcntl
import os
import select
import stat
import time
from collections.abc import Callable

_PIPE_POLL_S = 0.05
_WRITER_PAUSES_S = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
_NEVER_WAIT = os.O_NONBLOCK | os.O_NOCTTY
_FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def open_without_waiting(path: str, flags: int, mode: int = 0o666) -> int:
    """Open a file. Opening a pipe that nobody reads, or writing to a full one, raises OSError at once."""
    return os.open(path, flags | _NEVER_WAIT, mode)


def _would_have_waited(path: str, error: OSError) -> bool:
    """Return whether the open would have waited for a pipe's reader, or for a file server's lease."""
    if isinstance(error, BlockingIOError):
        return True
    try:
        return error.errno == errno.ENXIO and stat.S_ISFIFO(os.stat(path).st_mode)
    except OSError:
        return False


def open_when_ready(path: str, flags: int, is_wanted: Callable[[], bool]) -> int:
    """Open a file as `os.open` does, but wait for a pipe's other end only while `is_wanted()`."""
    while True:
        try:
            descriptor = open_without_waiting(path, flags)
            break
        except OSError as error:
            if not (_would_have_waited(path, error) and is_wanted()):
                raise
        time.sleep(_PIPE_POLL_S)
    if flags == os.O_RDONLY and stat.S_ISFIFO(os.fstat(descriptor).st_mode):
        # Until a writer has come, a read would see the end of the input.
        poll = select.poll()
        poll.register(descriptor, select.POLLIN)
        while is_wanted() and not poll.poll(_PIPE_POLL_S * 1000):
            pass
    os.set_blocking(descriptor, True)
    return descriptor


def close_program(descriptor: int, path: str) -> None:
    """Close a program that was just written, and wait until running it cannot fail with "Text file busy".

    A child that another thread has just forked holds the descriptor, and so its lock, until its exec.
    """
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    os.close(descriptor)
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        for pause_s in _WRITER_PAUSES_S:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                return
            time.sleep(pause_s)


def sync_descriptor(descriptor: int) -> None:
    """Put the file on disk. Pipes, devices and some file systems have nothing to sync."""
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EROFS, errno.ENOTSUP):
            raise


def sync_path(path: str) -> None:
    """Put a file, or a folder's list of names, on disk. One that we may not read is left to the system."""
    try:
        descriptor = open_without_waiting(path, os.O_RDONLY)
    except PermissionError:
        return
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def remove_tree(path: str) -> None:
    """Remove all that can be removed, also from folders that were made read-only. Follows no link.

    It holds one folder open at a time and uses no recursion or long paths, so any depth works.
    """
    with contextlib.suppress(OSError):
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
            return
        _empty_folder(path)
        os.rmdir(path)


def _empty_folder(top: str) -> None:
    folder = _open_folder(top, None)
    try:
        # For each level above the open folder, this has its status, the name gone down by and the names left.
        above: list[tuple[os.stat_result, str, list[str]]] = []
        subfolders = _unlink_files(folder)
        while subfolders or above:
            if subfolders:
                name = subfolders.pop()
                with contextlib.suppress(OSError):
                    status, parent = os.fstat(folder), folder
                    folder = _open_folder(name, parent)
                    os.close(parent)
                    above.append((status, name, subfolders))
                    subfolders = _unlink_files(folder)
                continue
            status, name, subfolders = above.pop()
            child, folder = folder, os.open(os.pardir, _FOLDER_FLAGS, dir_fd=folder)
            os.close(child)
            # If the folder was moved meanwhile, its parent is now outside the tree and must not be touched.
            if not os.path.samestat(status, os.fstat(folder)):
                return
            with contextlib.suppress(OSError):
                os.rmdir(name, dir_fd=folder)
    finally:
        os.close(folder)


def _open_folder(name: str, parent: int | None) -> int:
    try:
        folder = os.open(name, _FOLDER_FLAGS, dir_fd=parent)
    except PermissionError:
        os.chmod(name, stat.S_IRWXU, dir_fd=parent)
        folder = os.open(name, _FOLDER_FLAGS, dir_fd=parent)
    with contextlib.suppress(OSError):
        if os.fstat(folder).st_mode & stat.S_IRWXU != stat.S_IRWXU:
            os.fchmod(folder, stat.S_IRWXU)
    return folder


def _unlink_files(folder: int) -> list[str]:
    """Return the names of the subfolders, which are left."""
    subfolders = []
    with contextlib.suppress(OSError):
        # Some file systems skip entries if the folder changes while it is being listed.
        for entry in list(os.scandir(folder)):
            with contextlib.suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    subfolders.append(entry.name)
                else:
                    os.unlink(entry.name, dir_fd=folder)
    return subfolders
