"""Reading a backup, and unpacking it with this machine's accounts as the owners."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tarfile
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.base.paths import SYSTEM_POOL_FILE
from pybatchd.common.platform.local_accounts import Account, find_account
from pybatchd.common.pool.home import Home
from pybatchd.terminal.cli import warn

# These describe the machine, and not the pool.
_NOT_RESTORED = (SYSTEM_POOL_FILE, "installed", "run", "log", "execute")
_END_OF_ARCHIVE = bytes(2 * tarfile.BLOCKSIZE)
_SYNCS_AT_ONCE = 64


class Backup(NamedTuple):
    archive: tarfile.TarFile
    taken_at: float
    # The FULL_HOSTNAME of the host that wrote it. An early backup does not say.
    host: str
    # A system pool's service account and then its pool accounts. Empty for a personal pool.
    accounts: list[str]


@contextlib.contextmanager
def open_backup(path: Path) -> Iterator[Backup]:
    """Check that the file is a whole backup, whose entries all lie inside a pool's folder."""
    with path.open("rb") as file:
        try:
            archive = tarfile.open(fileobj=file, mode="r:")  # noqa: SIM115
            names = {entry.name: entry for entry in archive}
            file.seek(archive.offset)
            if file.read(len(_END_OF_ARCHIVE)) != _END_OF_ARCHIVE:
                raise ValueError("it is cut short")
            for entry in names.values():
                _check_entry(entry, names)
            if "state" not in names:
                raise ValueError("it has no pool's state")
            label = json.loads(archive.pax_headers.get("comment", "{}"))
            taken_at = float(label.get("taken_at", max(entry.mtime for entry in names.values())))
            listed = _contents(archive, names[SYSTEM_POOL_FILE]).read() if SYSTEM_POOL_FILE in names else b""
            backup = Backup(archive, taken_at, str(label.get("host", "")), listed.decode().split())
        except (tarfile.TarError, ValueError, TypeError, AttributeError) as error:
            problem = f"{path} is not a whole backup of a pool: {error}."
            raise UserError(
                problem, "Name a file that `pymaster backup` wrote. Nothing was changed."
            ) from None
        yield backup


def unpack(backup: Backup, home: Home) -> None:
    """Write the backup's files into the pool's folder, and sync them."""
    # Syncs that overlap share the file system's commits.
    syncs: deque[Future[None]] = deque()
    with ThreadPoolExecutor(_SYNCS_AT_ONCE) as threads:
        for descriptor in _write_files(backup, home):
            syncs.append(threads.submit(_sync_and_close, descriptor))
            if len(syncs) > _SYNCS_AT_ONCE:
                syncs.popleft().result()
        for sync in syncs:
            sync.result()


def _sync_and_close(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _write_files(backup: Backup, home: Home) -> Iterator[int]:
    """Write each entry, and yield an open descriptor of each file, since its mode may forbid opening it."""
    for entry in backup.archive:
        parts = PurePosixPath(entry.name).parts
        if parts[0] in _NOT_RESTORED:
            continue
        place = home.path.joinpath(*parts)
        is_config = place.is_relative_to(home.config_folder) and not entry.isdir()
        path = _beside_own_config(backup, entry, place) if is_config else place
        if path is None or (entry.isdir() and len(parts) == 1 and path.is_dir()):
            continue
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if entry.issym():
            path.symlink_to(entry.linkname)
            continue
        if entry.isdir():
            path.mkdir(mode=0o700, exist_ok=True)
        else:
            with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                shutil.copyfileobj(_contents(backup.archive, entry), file)
                file.flush()
                yield os.dup(file.fileno())
        path.chmod(entry.mode & 0o777 | (0o700 if entry.isdir() else 0))
        os.utime(path, (entry.mtime, entry.mtime))
        if backup.accounts and entry.uname and (owner := _owner_here(entry, backup, home)):
            shutil.chown(path, owner.uid, owner.gid)


def _owner_here(entry: tarfile.TarInfo, backup: Backup, home: Home) -> Account | None:
    """Return the account that gets the file, or None to leave it root's. Numeric ids differ between hosts."""
    top, *rest = PurePosixPath(entry.name).parts
    if top != home.spool_folder.name:
        return find_account(home.service_account if entry.uname == backup.accounts[0] else entry.uname)
    account = find_account(entry.uname)
    if account and account.is_a_persons:
        return account
    # The master passes a pool account's files on to whichever account next works for their owner.
    return find_account(home.pool_accounts[0]) if len(rest) > 1 else None


def _beside_own_config(backup: Backup, entry: tarfile.TarInfo, path: Path) -> Path | None:
    """Return where a config file goes. This machine's own file of that name stays, and is read later."""
    if not os.path.lexists(path):
        return path
    if entry.issym() or (path.is_file() and path.read_bytes() == _contents(backup.archive, entry).read()):
        return None
    beside = path.with_suffix(f".backup{path.suffix}")
    beside.unlink(missing_ok=True)
    warn(
        Notice(
            f"{path} differs from the backup's, which is now {beside.name}.", "Both apply, and yours wins."
        )
    )
    return beside


def _contents(archive: tarfile.TarFile, entry: tarfile.TarInfo) -> IO[bytes]:
    contents = archive.extractfile(entry)
    assert contents, "only a file has contents"
    return contents


def _check_entry(entry: tarfile.TarInfo, names: dict[str, tarfile.TarInfo]) -> None:
    path = PurePosixPath(entry.name)
    is_inside = path.parts and str(path) == entry.name and not Path(entry.name).anchor
    if not is_inside or ".." in Path(entry.name).parts:
        raise ValueError(f"{entry.name[:200]!r} would lie outside the pool's folder")
    if any(names[str(up)].issym() for up in path.parents if str(up) in names):
        raise ValueError(f"{entry.name[:200]!r} lies behind a link")
    is_second_name = entry.islnk() and entry.linkname in names and names[entry.linkname].isreg()
    if not (entry.isreg() or entry.isdir() or entry.issym() or is_second_name):
        raise ValueError(f"{entry.name[:200]!r} is neither a file nor a folder")
