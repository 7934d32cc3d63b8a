"""Writing what a run sends: first as drafts, then under its final names. It blocks, so it runs in threads."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from typing import NamedTuple

from pybatchd.common.job.codes import HoldCode
from pybatchd.common.platform.file_system import make_folder, replace_file, set_mode, wait_when_writing
from pybatchd.common.platform.user_files import (
    open_without_waiting,
    sync_descriptor,
    sync_path,
    write_all,
)
from pybatchd.common.transfer.holds import HoldError, hold_for
from pybatchd.common.transfer.names import DRAFT_PREFIX, STDERR, STDOUT
from pybatchd.common.transfer.routes import Destination, OutputRoutes
from pybatchd.common.transfer.syncing import sync_all
from pybatchd.common.wire.messages.transfer import Piece, Pieces, StreamOutput


class _Draft(NamedTuple):
    # Empty for a folder.
    path: str
    destination: Destination
    mode: int


class Delivery:
    """A run's outputs. One that cannot be written is left out, and the first such `problem` is kept.

    On a full disk none is kept, so that the files of an earlier run stay as they were.
    """

    def __init__(
        self, run: str, routes: OutputRoutes, spool: str, job: str = "", run_number: int = 0
    ) -> None:
        """`job` is the same for all of a job's runs, which `run_number` counts."""
        self.problem: HoldError | None = None
        self.is_hopeless = False
        self._routes = routes
        self._spool = spool
        self._run_number = run_number
        self._job_prefix = f"{DRAFT_PREFIX}{_digest(job)}-"
        # The same on every try, so a repeat overwrites what a dead shadow left.
        self._draft_prefix = f"{self._job_prefix}{run_number}-{_digest(run)}-"
        self._drafts: dict[str, _Draft] = {}
        self._changed_folders: set[str] = set()
        self._spellings: dict[str, str] = {}

    def write(self, batch: Pieces) -> None:
        for piece in batch.pieces:
            if not self.is_hopeless and (not piece.continues or piece.name in self._drafts):
                with self._guard(piece.name):
                    self._write(piece)
        if batch.is_last:
            for name in batch.broken:
                self._drop(name)
            self._sync({draft.path: name for name, draft in self._drafts.items() if draft.path})

    def commit(self) -> None:
        if self._run_number > 1:
            self._drop_drafts_of_earlier_runs()
        for name, draft in list(self._drafts.items()):
            with self._guard(name):
                self._put_in_place(draft)
                del self._drafts[name]
        self._sync({folder: folder for folder in self._changed_folders})

    def discard(self) -> None:
        for name in list(self._drafts):
            self._drop(name)

    def _sync(self, names_by_path: dict[str, str]) -> None:
        for path, error in sync_all(list(names_by_path)).items():
            self._fail(names_by_path[path], error)

    def _write(self, piece: Piece) -> None:
        if not piece.continues:
            self._drop(piece.name)
            destination = self._routes.destination(piece.name, piece.is_folder)
            if destination is None:
                return
            if (twin := self._spellings.setdefault(os.path.normcase(piece.name), piece.name)) != piece.name:
                raise ValueError(f"this system cannot tell its name from {twin}")
            path = "" if piece.is_folder else self._draft_path(piece.name, destination)
            self._drafts[piece.name] = _Draft(path, destination, piece.mode & 0o777)
        if path := self._drafts[piece.name].path:
            write_piece(path, piece)

    def _draft_path(self, name: str, destination: Destination) -> str:
        """On the destination's file system, in a folder that exists already."""
        named = os.path.realpath(destination.named)
        if destination.chosen and os.path.isdir(named):
            folder = named
        elif _is_special(named):
            folder = self._spool
        else:
            folder = os.path.dirname(named)
            # Folders for outputs are made, but a job's own folder that is gone is not brought back.
            os.stat(self._routes.folder)
            while not os.path.exists(folder):
                folder = os.path.dirname(folder)
        return os.path.join(folder, self._draft_prefix + _digest(name))

    def _put_in_place(self, draft: _Draft) -> None:
        path = os.path.realpath(draft.destination.named)
        for part in draft.destination.chosen:
            self._make_folder(path, 0o777)
            path = os.path.join(path, part)
        if not draft.path:
            self._make_folder(path, draft.mode | 0o700)
            return
        if _is_special(path):
            _pour(draft.path, path)
            return
        self._make_folder(os.path.dirname(path), 0o777)
        set_mode(draft.path, draft.mode | self._routes.added_mode)
        try:
            replace_file(draft.path, path)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            nearer = os.path.join(os.path.dirname(path), os.path.basename(draft.path))
            shutil.move(draft.path, nearer)
            sync_path(nearer)
            replace_file(nearer, path)
        self._changed_folders.add(os.path.dirname(path))

    def _make_folder(self, path: str, mode: int) -> None:
        """The part of the path that the user named has no links left, so any link here is refused."""
        try:
            if not stat.S_ISDIR(os.lstat(path).st_mode):
                raise NotADirectoryError(errno.ENOTDIR, f"{path} is a link or a file, not a folder")
        except FileNotFoundError:
            self._make_folder(os.path.dirname(path), 0o777)
            make_folder(path, mode)
            self._changed_folders.add(os.path.dirname(path))

    def _drop(self, name: str) -> None:
        if (draft := self._drafts.pop(name, None)) and draft.path:
            with contextlib.suppress(OSError):
                os.unlink(draft.path)

    def _drop_drafts_of_earlier_runs(self) -> None:
        """They stay when a shadow dies in a transfer, and the run is lost before it can try again."""
        for folder in {os.path.dirname(draft.path) for draft in self._drafts.values() if draft.path}:
            with contextlib.suppress(OSError):
                for name in (name for name in os.listdir(folder) if name.startswith(self._job_prefix)):
                    number = name.removeprefix(self._job_prefix).partition("-")[0]
                    if number.isdecimal() and int(number) < self._run_number:
                        os.unlink(os.path.join(folder, name))

    @contextlib.contextmanager
    def _guard(self, name: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            self._fail(name, error)

    def _fail(self, name: str, error: OSError | ValueError) -> None:
        failure = _write_failure(self._routes, name, error)
        self.is_hopeless |= failure.is_full_disk
        self.problem = failure if failure.is_full_disk else self.problem or failure
        self._drop(name)


def write_stream(routes: OutputRoutes, part: StreamOutput) -> int:
    """Gives the offset to go on from. Writing by offset makes a repeat harmless."""
    try:
        if part.name not in (STDOUT, STDERR) or part.offset < 0:
            raise PermissionError(errno.EPERM, "Only standard output and error are streamed")
        destination = routes.destination(part.name)
        if destination is None or not routes.is_standard(part.name):
            return part.offset + len(part.data)
        descriptor = open_without_waiting(_stream_path(destination), os.O_WRONLY | os.O_CREAT)
        try:
            return _write_at(descriptor, part)
        finally:
            os.close(descriptor)
    except (OSError, ValueError) as error:
        raise _write_failure(routes, part.name, error, HoldCode.UNABLE_TO_OPEN_OUTPUT_STREAM) from None


def _stream_path(destination: Destination) -> str:
    path = destination.named
    for part in destination.chosen:
        os.makedirs(path, exist_ok=True)
        path = os.path.join(path, part)
        if os.path.islink(path):
            raise OSError(errno.ELOOP, f"{path} is a link")
    return path


def _write_at(descriptor: int, part: StreamOutput) -> int:
    wait_when_writing(descriptor)
    status = os.fstat(descriptor)
    if stat.S_ISREG(status.st_mode):
        if status.st_size < part.offset:
            return 0
        if part.offset == 0:
            os.ftruncate(descriptor, 0)
        os.lseek(descriptor, part.offset, os.SEEK_SET)
    write_all(descriptor, part.data)
    if part.is_last:
        sync_descriptor(descriptor)
    return part.offset + len(part.data)


def _write_failure(
    routes: OutputRoutes,
    name: str,
    error: OSError | ValueError,
    code: HoldCode = HoldCode.TRANSFER_OUTPUT_ERROR,
) -> HoldError:
    with contextlib.suppress(OSError):
        if destination := routes.destination(name):
            name = os.path.join(destination.named, *destination.chosen)
    remedy = "See that this place can be written and has room, and try again."
    return hold_for(code, f"Transfer output files failure: cannot write {name[:4096]}", error, remedy)


def write_piece(path: str, piece: Piece) -> None:
    if not piece.continues:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
    descriptor = os.open(
        path, os.O_WRONLY | (os.O_APPEND if piece.continues else os.O_CREAT | os.O_EXCL), 0o600
    )
    try:
        write_all(descriptor, piece.data)
    finally:
        os.close(descriptor)


def _is_special(path: str) -> bool:
    """A device, pipe or socket, which is written to and never replaced."""
    try:
        return stat.S_IFMT(os.lstat(path).st_mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
    except OSError:
        return False


def _pour(draft: str, special: str) -> None:
    with open(draft, "rb") as source, open(open_without_waiting(special, os.O_WRONLY), "wb") as target:
        wait_when_writing(target.fileno())
        shutil.copyfileobj(source, target)
    os.unlink(draft)


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).hexdigest()
