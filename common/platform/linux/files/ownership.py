"""What root does with files: checking that nobody else can change them, and giving them to an account."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Collection
from pathlib import Path


def changeable_by_others(path: str | os.PathLike[str]) -> Path | None:
    """Return a part of the path that an account besides root can change, if any.

    The path is checked both as written and with links resolved.
    """
    for whole in (Path(os.path.abspath(path)), Path(os.path.realpath(path))):
        for part in (whole, *whole.parents):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                status = part.stat()
                is_shared = status.st_mode & stat.S_IWOTH or (status.st_mode & stat.S_IWGRP and status.st_gid)
                is_guarded = part != whole and status.st_mode & stat.S_ISVTX
                if status.st_uid or (is_shared and not is_guarded):
                    return part
    return None


def provide_folder(folder: Path, uid: int, gid: int, mode: int) -> None:
    """Make the folder if it is missing, and set its owner and mode.

    Only root may be able to write to its parent.
    """
    folder.mkdir(mode=0o700, exist_ok=True)
    os.chown(folder, uid, gid)
    folder.chmod(mode)


def give_file(path: Path, uid: int) -> None:
    """Give the file to an account, so that no other account can read it."""
    path.chmod(0o600)
    os.chown(path, uid, -1)


def remove_accounts_folder(top: Path) -> None:
    """Remove as much of the folder as possible.

    The walk uses descriptors, so no link or rename leads outside.
    """
    import shutil

    with contextlib.suppress(RecursionError):
        shutil.rmtree(top, ignore_errors=True)


def pass_on_contents(top: Path, from_uids: Collection[int], uid: int, gid: int) -> None:
    """Give away what those accounts have below `top`, whatever links they have made there."""
    for _, folders, files, parent in os.fwalk(top):
        for name in (*folders, *files):
            with contextlib.suppress(OSError):
                handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
                try:
                    status = os.fstat(handle)
                    is_only_here = stat.S_ISREG(status.st_mode) and status.st_nlink == 1
                    if status.st_uid in from_uids and (is_only_here or stat.S_ISDIR(status.st_mode)):
                        os.chown(f"/proc/self/fd/{handle}", uid, gid)
                finally:
                    os.close(handle)
