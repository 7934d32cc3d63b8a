"""Writes a run's outputs, first as drafts and then under their final names. It runs in threads."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import itertools
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pybatchd.common.base import paths
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.platform.file_system import make_folder, replace_file, set_mode, wait_when_writing
from pybatchd.common.platform.user_files import open_without_waiting, sync_path, write_all
from pybatchd.common.protocol.messages.transfer import Piece, Pieces
from pybatchd.common.transfer.collisions import find_same_file, have_same_contents, real_name
from pybatchd.common.transfer.errors import HoldError, hold_for
from pybatchd.common.transfer.names import DRAFT_PREFIX, STDERR, STDOUT
from pybatchd.common.transfer.parallel_sync import sync_all
from pybatchd.common.transfer.routes import STREAM_KEYWORDS, Destination, OutputRoutes


class _Draft(NamedTuple):
    """An output that has arrived under a temporary name, and is not yet in its place."""

    name: str
    # The temporary file. This is empty for a folder.
    path: str
    destination: Destination
    mode: int


class OutputDelivery:
    """Receives a run's outputs. It leaves out those it cannot write, and keeps the first `problem`.

    On a full disk it keeps no output, so that the files of an earlier run stay as they were. An output that
    would overwrite another file of the job is kept under a new name, which is a problem too.
    """

    def __init__(
        self,
        run: str,
        routes: OutputRoutes,
        spool: str,
        job: str = "",
        run_number: int = 0,
        is_success: bool = True,
        absent: Sequence[str] = (),
    ) -> None:
        """`job` is the same for all of a job's runs, which `run_number` counts.

        SendOutputs explains `is_success` and `absent`.
        """
        self.problem: HoldError | None = None
        self.must_abort = False
        self._routes = routes
        self._spool = spool
        self._run_number = run_number
        self._is_success = is_success
        self._absent = absent
        self._job_prefix = f"{DRAFT_PREFIX}{_digest(job)}-"
        # Draft names are the same on every try, so a repeat overwrites what a dead shadow left.
        self._draft_prefix = f"{self._job_prefix}{run_number}-{_digest(run)}-"
        # The drafts by output name. If a name comes again, its earlier draft moves to a key with a NUL.
        self._drafts: dict[str, _Draft] = {}
        self._changed_folders: set[str] = set()
        self._known_folders: set[str] = set()
        # The name of the output that this delivery has put at each path.
        self._delivered: dict[str, str] = {}

    def write(self, batch: Pieces) -> None:
        for piece in batch.pieces:
            if not self.must_abort and (not piece.continues or piece.name in self._drafts):
                with self._guard(piece.name):
                    self._write(piece)
        if batch.is_last:
            for name in batch.broken:
                self._drop(name)
            self._sync({draft.path: key for key, draft in self._drafts.items() if draft.path})

    def commit(self) -> None:
        """Give the drafts their final names, and sync the folders."""
        if self._run_number > 1:
            self._drop_drafts_of_earlier_runs()
        for key, draft in sorted(self._drafts.items(), key=lambda item: _precedence(item[1])):
            with self._guard(key):
                self._put_in_place(draft)
                del self._drafts[key]
        self._sync({folder: folder for folder in self._changed_folders})
        for name in self._absent:
            with contextlib.suppress(OSError, ValueError):
                self._refuse_old_output(name)

    def discard(self) -> None:
        for name in list(self._drafts):
            self._drop(name)

    def _sync(self, names_by_path: dict[str, str]) -> None:
        for path, error in sync_all(list(names_by_path)).items():
            self._fail(names_by_path[path], error)

    def _write(self, piece: Piece) -> None:
        if not piece.continues:
            repeat = f"\0{len(self._drafts)}" if piece.name in self._drafts else ""
            if repeat:
                self._drafts[piece.name + repeat] = self._drafts.pop(piece.name)
            destination = self._routes.destination(piece.name, piece.is_folder)
            # Only a run that succeeded may update its input through its standard output.
            if destination is None or (
                piece.name == STDOUT and not self._is_success and self._routes.stdout_updates_input()
            ):
                return
            path = "" if piece.is_folder else self._draft_path(piece.name + repeat, destination)
            self._drafts[piece.name] = _Draft(piece.name, path, destination, piece.mode & 0o777)
        if path := self._drafts[piece.name].path:
            write_piece(path, piece)

    def _draft_path(self, name: str, destination: Destination) -> str:
        """Return a path on the destination's file system, in a folder that exists already."""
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
        named = os.path.realpath(draft.destination.named)
        path = os.path.join(named, *draft.destination.chosen)
        # The folder that holds what the user named has no links in its path, so it needs no further check.
        if os.path.isdir(top := named if draft.destination.chosen else os.path.dirname(named)):
            self._known_folders.add(top)
        if not draft.path:
            self._make_folder(path, draft.mode | 0o700)
            self._delivered[os.path.normcase(path)] = f"{draft.name}/"
            return
        self._make_folder(os.path.dirname(path), 0o777)
        if _is_special(path):
            _copy_into_special(draft.path, path)
            return
        if os.path.normcase(path) not in self._delivered:
            path = self._inside_if_remapped(path, draft.name)
        earlier = self._delivered.get(os.path.normcase(path))
        if earlier == STDOUT and draft.name == STDERR:
            _append(draft.path, path)
            return
        if conflict := self._find_conflict(draft, path, earlier):
            wanted, path = path, _conflict_name(path, draft.path)
            reason = (
                f"Transfer output files failure: {_describe(draft.name)} and {conflict} are both bound "
                f"for {wanted}. The former is kept as {path}. "
                "Rename one of them, or use transfer_output_remaps."
            )
            self.problem = self.problem or HoldError(HoldCode.TRANSFER_OUTPUT_ERROR, errno.EEXIST, reason)
        self._replace(draft, path)
        self._delivered[os.path.normcase(path)] = draft.name

    def _inside_if_remapped(self, path: str, name: str) -> str:
        """Return the path inside the folder if the file is remapped to it, as `cp` does."""
        if (remapped := self._routes.remapped_name(name)) and os.path.isdir(path):
            return os.path.realpath(os.path.join(path, paths.base_name(remapped)))
        return path

    def _find_conflict(self, draft: _Draft, path: str, earlier: str | None) -> str:
        """Describe the file of this job that would be lost if the draft went to `path`, or return ""."""
        if earlier is not None:
            is_empty_stream = earlier in STREAM_KEYWORDS and not os.path.getsize(path)
            return "" if is_empty_stream or have_same_contents(draft.path, path) else _describe(earlier)
        protected = self._routes.protected_from(draft.name)
        victim = find_same_file(path, protected)
        if victim is None or (protected[victim] != "log" and have_same_contents(draft.path, path)):
            return ""
        return f"the job's {protected[victim]}"

    def _refuse_old_output(self, name: str) -> None:
        """Hold the job if it left no such output, and an old file could be taken for its result."""
        destination = self._routes.destination(name)
        path = self._inside_if_remapped(destination.path, name) if destination else ""
        if os.path.isfile(path) and real_name(path) not in self._delivered:
            reason = (
                f"The job did not leave {_describe(name)} to replace the old output {path}, which is kept. "
                "Check that the job writes it, or delete the old file."
            )
            self.problem = self.problem or HoldError(HoldCode.TRANSFER_OUTPUT_ERROR, errno.ENOENT, reason)

    def _replace(self, draft: _Draft, path: str) -> None:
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
        """Make the folder and its parents. The user's links are resolved already, so any link is refused."""
        # Each level is checked from the top down, because lstat follows a link above the last part.
        unchecked = []
        folder = path
        while folder not in self._known_folders and folder not in ("", os.path.dirname(folder)):
            unchecked.append(folder)
            folder = os.path.dirname(folder)
        for folder in reversed(unchecked):
            if not os.path.lexists(folder):
                # Another job's delivery may make the same folder at the same moment.
                with contextlib.suppress(FileExistsError):
                    make_folder(folder, mode if folder == path else 0o777)
                self._changed_folders.add(os.path.dirname(folder))
            if not stat.S_ISDIR(os.lstat(folder).st_mode):
                raise NotADirectoryError(errno.ENOTDIR, f"{folder} is a link or a file, not a folder")
            self._known_folders.add(folder)

    def _drop(self, name: str) -> None:
        if (draft := self._drafts.pop(name, None)) and draft.path:
            with contextlib.suppress(OSError):
                os.unlink(draft.path)

    def _drop_drafts_of_earlier_runs(self) -> None:
        """Delete the drafts that a dead shadow left of a run that was then lost."""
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
        failure = write_failure(
            self._routes, self._drafts[name].name if name in self._drafts else name, error
        )
        self.must_abort |= failure.is_full_disk
        self.problem = failure if failure.is_full_disk else self.problem or failure
        self._drop(name)


def write_failure(
    routes: OutputRoutes,
    name: str,
    error: OSError | ValueError,
    code: HoldCode = HoldCode.TRANSFER_OUTPUT_ERROR,
) -> HoldError:
    """Return the hold for an output that cannot be written, naming its destination if that is known."""
    with contextlib.suppress(OSError):
        if destination := routes.destination(name):
            name = os.path.join(destination.named, *destination.chosen)
    remedy = "See that this place can be written and has room, and try again."
    return hold_for(code, f"Transfer output files failure: cannot write {name[:4096]}", error, remedy)


def write_piece(path: str, piece: Piece) -> None:
    """Start the file anew with this piece, or append the piece if it continues the file."""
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
    """Return whether it is a device, pipe or socket, which is written to and never replaced."""
    try:
        return stat.S_IFMT(os.lstat(path).st_mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
    except OSError:
        return False


def _copy_into_special(draft: str, special: str) -> None:
    with open(draft, "rb") as source, open(open_without_waiting(special, os.O_WRONLY), "wb") as target:
        wait_when_writing(target.fileno())
        shutil.copyfileobj(source, target)
    os.unlink(draft)


def _precedence(draft: _Draft) -> tuple[bool, bool, bool]:
    """Sort folders first, then stdout, stderr and the rest. Of two with one destination, the first wins."""
    return bool(draft.path), draft.name != STDOUT, draft.name != STDERR


def _append(draft: str, path: str) -> None:
    """Append standard error to standard output, whose file it shares under another name."""
    with open(draft, "rb") as source, open(path, "ab") as target:
        shutil.copyfileobj(source, target)
    sync_path(path)
    os.unlink(draft)


def _conflict_name(path: str, draft: str) -> str:
    """Return a free name for a conflicting output, or that of the copy which an earlier try made."""
    candidates = (f"{path}.conflict{number}" for number in itertools.count(1))
    return next(name for name in candidates if not os.path.lexists(name) or have_same_contents(draft, name))


def _describe(name: str) -> str:
    return f"standard {STREAM_KEYWORDS[name]}" if name in STREAM_KEYWORDS else f"the output {name[:1000]}"


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).hexdigest()
