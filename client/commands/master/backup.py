"""`pymaster backup`: a consistent copy of a pool, running or not, as a tar file."""

from __future__ import annotations

import os
import sqlite3
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.user_files import open_without_waiting, sync_path
from pybatchd.common.pool.control.host_guard import refuse_if_alive_elsewhere
from pybatchd.common.pool.home import Home, find_home
from pybatchd.terminal.cli import Arguments, Command

COMMAND = Command(
    "pymaster backup",
    "FILE",
    "Write the pool's queue, history, usage, spool, keys and settings to a new tar file, while it runs.\n"
    "To restore, unpack the file into an empty folder and start a pool there.",
    "pymaster backup pool.tar\nmkdir new && tar -xf pool.tar -C new && PYBATCHD_HOME=new pymaster start",
)
_DATABASE_SIDE_FILES = (".sqlite-wal", ".sqlite-shm")


def back_up(home: Home, target: Path) -> None:
    if not home.state_folder.is_dir():
        raise UserError(f"there is no pool in {home.path}.", "Name its folder in PYBATCHD_HOME.")
    # SQLite's write-ahead log can be read only on the host that writes it.
    refuse_if_alive_elsewhere(home)
    if target.exists():
        raise UserError(f"{target} exists already.", "Name a new file.")
    if target.resolve().is_relative_to(home.path.resolve()):
        raise UserError(f"{target} lies inside the pool's folder.", "Name a file elsewhere.")
    # The folder is private, as the copy must be: it holds keys and jobs' environments.
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".pybatchd-backup-") as scratch:
        draft = Path(scratch, "pool.tar")
        with tarfile.open(draft, "w") as archive:
            added: set[Path] = set()
            for path in _in_order_of_copying(home):
                if path not in added:
                    added.add(path)
                    _add(archive, home, path, Path(scratch))
        draft.chmod(0o600)
        sync_path(str(draft))
        draft.replace(target)
    sync_path(str(target.parent))


def _in_order_of_copying(home: Home) -> Iterator[Path]:
    """Yield the paths. The spool is read before and after the queue, so no job lacks its files."""
    transient = (home.run_folder, home.log_folder, home.execute_folder)
    for top in (home.spool_folder, *sorted(home.path.iterdir()), home.spool_folder):
        if top not in transient:
            yield from _walk(top)


def _walk(top: Path) -> Iterator[Path]:
    """Yield a tree's paths. Only `top` is followed if it is a link, as a system pool's config.d is."""
    if not top.is_symlink():
        yield top
    for folder, folders, files in os.walk(top, onerror=_raise_unless_gone) if top.is_dir() else ():
        names = (name for name in (*folders, *files) if not name.endswith(_DATABASE_SIDE_FILES))
        yield from (Path(folder, name) for name in names)


def _raise_unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _add(archive: tarfile.TarFile, home: Home, path: Path, scratch: Path) -> None:
    name = path.relative_to(home.path).as_posix()
    try:
        entry = archive.gettarinfo(path, name)
        if not entry.isreg():
            archive.addfile(entry)
            return
        is_database = name.startswith("state/") and name.endswith(".sqlite")
        source = _snapshot(path, scratch) if is_database else path
        with open(source, "rb", opener=open_without_waiting) as file:
            # The file may have been replaced since `gettarinfo` read it.
            opened = os.fstat(file.fileno())
            entry.size = opened.st_size
            if not _is_planted(home, path, opened):
                archive.addfile(entry, file)
    except FileNotFoundError:
        pass


def _is_planted(home: Home, path: Path, opened: os.stat_result) -> bool:
    """Whether a user has linked another user's file into their spool, to receive it in a restore."""
    if not (home.is_system and path.is_relative_to(home.spool_folder)):
        return False
    owners_folder = home.spool_folder / path.relative_to(home.spool_folder).parts[0]
    is_inside = path.resolve().is_relative_to(owners_folder.resolve())
    return not is_inside or opened.st_uid != owners_folder.stat().st_uid


def _snapshot(database: Path, scratch: Path) -> Path:
    """Copy the database as of one commit, while the schedd keeps writing."""
    copy = scratch / database.name
    try:
        with closing(sqlite3.connect(database)) as source, closing(sqlite3.connect(copy)) as target:
            source.backup(target)
            (check_result,) = target.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.Error as error:
        check_result = str(error)
    if check_result != "ok":
        raise UserError(f"{database} cannot be copied: {check_result}.", "No backup was written.")
    return copy


def _act(arguments: Arguments) -> int:
    if len(arguments.words) != 1:
        raise UserError("name one file to write.", "As in `pymaster backup pool.tar`.")
    home = find_home()
    back_up(home, Path(arguments.words[0]))
    print(f"Copied the pool in {home.path} to {arguments.words[0]}.")
    return 0


VERBS = {"backup": (COMMAND, _act)}
