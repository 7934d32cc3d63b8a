"""Backups: a consistent copy of a pool, running or not, as a tar file. The master runs this at intervals.

A backup has all of the pool's folder but what only matters while daemons run, so a new stored file needs no
mention here. A SQLite database is known by its first bytes, and is copied as of one commit.
"""

from __future__ import annotations

import glob
import json
import os
import signal
import sqlite3
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from pybatchd.common.base.errors import UserError
from pybatchd.common.config import load_config
from pybatchd.common.platform.account import SUPERUSER_ID
from pybatchd.common.platform.atomic_write import open_draft
from pybatchd.common.platform.local_accounts import find_account
from pybatchd.common.platform.user_files import open_without_waiting
from pybatchd.common.pool.control.config_snapshot import read_snapshot
from pybatchd.common.pool.control.config_validation import config_from
from pybatchd.common.pool.control.host_guard import refuse_if_alive_elsewhere
from pybatchd.common.pool.home import Home, find_home
from pybatchd.common.pool.security.central_record import is_replaced
from pybatchd.common.pool.security.membership import read_membership

_DATABASE_MARK = b"SQLite format 3\0"
_DATABASE_SIDE_FILES = ("-wal", "-shm", "-journal")


def back_up(home: Home, target: Path) -> None:
    if not home.state_folder.is_dir():
        raise UserError(f"there is no pool in {home.path}.", "Name its folder in PYBATCHD_HOME.")
    # SQLite's write-ahead log can be read only on the host that writes it.
    refuse_if_alive_elsewhere(home)
    if target.exists():
        raise UserError(f"{target} exists already.", "Name a new file.")
    if target.resolve().is_relative_to(home.path.resolve()):
        raise UserError(f"{target} lies inside the pool's folder.", "Name a file elsewhere.")
    home.run_folder.mkdir(mode=0o700, exist_ok=True)
    # `tar` skips a comment, so the file still unpacks to exactly the pool's files.
    label = {"comment": json.dumps({"taken_at": time.time(), "host": _host_name(home)})}
    # The copy holds keys and jobs' environments, so it is private.
    with (
        tempfile.TemporaryDirectory(dir=home.run_folder, prefix="backup-") as scratch,
        open_draft(target, is_durable=True, is_private=True) as draft,
        tarfile.open(fileobj=draft, mode="w", pax_headers=label) as archive,
    ):
        added: set[Path] = set()
        not_folders: set[Path] = set()
        for path in _in_order_of_copying(home):
            # A job may have put a folder in the place of a file or a link that is in the archive already.
            # A restore cannot write below those, and would refuse the whole backup.
            if path.parent in not_folders:
                not_folders.add(path)
            elif path not in added:
                added.add(path)
                if not _add(archive, home, path, Path(scratch)):
                    not_folders.add(path)


def back_up_if_due(home: Home, folder: Path, interval_s: float, most_kept: int) -> float:
    """Write a backup unless a recent one is there, drop the oldest, and return the time until the next."""
    membership = read_membership(home)
    if is_replaced(home, membership):
        return interval_s
    # A replaced host that still runs must not push out its successor's backups.
    prefix = f"pybatchd-{_host_name(home)}-epoch{membership.epoch if membership else 0}-"
    folder.mkdir(mode=0o700, exist_ok=True)
    earlier = sorted(folder.glob(f"{glob.escape(prefix)}????????T??????Z.tar"))
    if earlier and 0 <= (age_s := time.time() - earlier[-1].stat().st_mtime) < interval_s:
        return interval_s - age_s
    back_up(home, folder / f"{prefix}{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}.tar")
    for outdated in earlier[: max(len(earlier) + 1 - most_kept, 0)]:
        outdated.unlink(missing_ok=True)
    return interval_s


def stored_entries(home: Home) -> list[Path]:
    """Return the files and folders at the top of the pool's folder that a backup covers."""
    transient = (home.run_folder, home.log_folder, home.execute_folder)
    return [path for path in sorted(home.path.iterdir()) if path not in transient]


def _host_name(home: Home) -> str:
    if snapshot := read_snapshot(home):
        return config_from(snapshot, home, "schedd").text("FULL_HOSTNAME") or ""
    # A pool whose configuration is broken can still be copied.
    with suppress(UserError):
        return load_config(home.path, "SCHEDD").text("FULL_HOSTNAME") or ""
    return ""


def _in_order_of_copying(home: Home) -> Iterator[Path]:
    """Yield the paths. The spool is read before and after the queue, so no job lacks its files."""
    for top in (home.spool_folder, *stored_entries(home), home.spool_folder):
        # A restore would bring back the dashboard's used links and revoked logins.
        yield from (path for path in _walk(top) if path.parent != home.logins_folder)


def _walk(top: Path) -> Iterator[Path]:
    """Yield a tree's paths. Only `top` is followed if it is a link, as a system pool's config.d is."""
    if not (top.is_symlink() and top.is_dir()):
        yield top
    for folder, folders, files in os.walk(top, onerror=_raise_unless_gone) if top.is_dir() else ():
        yield from (Path(folder, name) for name in (*folders, *files))


def _raise_unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _add(archive: tarfile.TarFile, home: Home, path: Path, scratch: Path) -> bool:
    """Add the path unless it is gone or does not belong in a backup. Return whether it is a folder."""
    name = path.relative_to(home.path).as_posix()
    is_pools_own = not path.is_relative_to(home.spool_folder)
    if is_pools_own and name.endswith(_DATABASE_SIDE_FILES) and os.path.isfile(str(path).rpartition("-")[0]):
        return False
    with suppress(FileNotFoundError):
        # Each name of a file gets its own copy.
        vars(archive)["inodes"].clear()
        if path.is_socket() or path.is_fifo():
            return False
        entry = archive.gettarinfo(path, name)
        if not entry.isreg():
            archive.addfile(entry)
            return entry.isdir()
        source = _snapshot(path, scratch) if is_pools_own and _is_database(path) else path
        with open(source, "rb", opener=open_without_waiting) as file:
            # The file may have been replaced since `gettarinfo` read it.
            opened = os.fstat(file.fileno())
            entry.size = opened.st_size
            if not _is_planted(home, path, opened):
                archive.addfile(entry, file)
    return False


def _is_database(path: Path) -> bool:
    with open(path, "rb", opener=open_without_waiting) as file:
        return file.read(len(_DATABASE_MARK)) == _DATABASE_MARK


def _is_planted(home: Home, path: Path, opened: os.stat_result) -> bool:
    """Whether a user has linked another user's file into their spool, to receive it in a restore."""
    if not (home.is_system and path.is_relative_to(home.spool_folder)):
        return False
    owners_folder = home.spool_folder / path.relative_to(home.spool_folder).parts[0]
    is_inside = path.resolve().is_relative_to(owners_folder.resolve())
    owners: set[object] = {owners_folder.stat().st_uid}
    if owners == {SUPERUSER_ID}:
        # Root keeps the folder while its owner has no pool account, and the files stay the last account's.
        owners = {account.uid for account in map(find_account, home.pool_accounts) if account}
    return not is_inside or opened.st_uid not in owners


def _snapshot(database: Path, scratch: Path) -> Path:
    """Copy the database as of one commit, while the schedd keeps writing."""
    copy = scratch / "copy.sqlite"
    copy.unlink(missing_ok=True)
    try:
        with closing(sqlite3.connect(database)) as source, closing(sqlite3.connect(copy)) as target:
            source.backup(target)
            (check_result,) = target.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.Error as error:
        check_result = str(error)
    if check_result != "ok":
        raise UserError(f"{database} cannot be copied: {check_result}.", "No backup was written.")
    return copy


if __name__ == "__main__":
    # A master that stops ends this process, which must leave no half-written file.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("it was interrupted"))
    try:
        print(back_up_if_due(find_home(), Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])))
    except (UserError, OSError) as error:
        sys.exit(str(error))
