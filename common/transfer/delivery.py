"""Writes a run's outputs, first as drafts and then under their final names. It runs in threads."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import itertools
import os
import shutil
import stat
from collections.abc import Sequence
from typing import NamedTuple

from pybatchd.common.base import paths
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.platform.file_system import replace_file, set_mode, wait_when_writing
from pybatchd.common.platform.user_files import open_without_waiting, sync_path, write_all
from pybatchd.common.protocol.messages.transfer import Piece, Pieces
from pybatchd.common.transfer.collisions import find_same_file, have_same_contents, real_name
from pybatchd.common.transfer.errors import HoldError, hold_for
from pybatchd.common.transfer.names import STDERR, STDOUT
from pybatchd.common.transfer.node_outputs import NodeOutputs
from pybatchd.common.transfer.output_folders import OutputFolders, file_type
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
        folders: OutputFolders,
        is_success: bool = True,
        absent: Sequence[str] = (),
        node: NodeOutputs | None = None,
    ) -> None:
        """SendOutputs explains `is_success` and `absent`."""
        self.problem: HoldError | None = None
        self.must_abort = False
        self._routes = routes
        self._folders = folders
        self._run = run
        self._is_success = is_success
        self._absent = absent
        self._node = node
        # The drafts by output name. If a name comes again, its earlier draft moves to a key with a NUL.
        self._drafts: dict[str, _Draft] = {}
        self._changed_folders: set[str] = set()
        # The name of the output that this delivery has put at each path.
        self._delivered: dict[str, str] = {}

    def write(self, batch: Pieces) -> None:
        self.write_pieces(batch.pieces)
        if batch.is_last:
            for name in batch.broken:
                self._drop(name)
            sync_drafts([self], self._folders)

    def write_pieces(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            if not self.must_abort and (not piece.continues or piece.name in self._drafts):
                try:
                    self._write(piece)
                except (OSError, ValueError) as error:
                    self._fail(piece.name, error)

    def commit(self) -> None:
        with self._node.lock if self._node else contextlib.nullcontext():
            commit_all([self])

    def discard(self) -> None:
        for name in list(self._drafts):
            self._drop(name)

    def _rename_drafts(self) -> None:
        for key, draft in sorted(self._drafts.items(), key=lambda item: _precedence(item[1])):
            try:
                self._put_in_place(draft)
                del self._drafts[key]
            except (OSError, ValueError) as error:
                self._fail(key, error)
        for name in self._absent:
            with contextlib.suppress(OSError, ValueError):
                self._refuse_old_output(name)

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
        named, kind = self._folders.resolve(destination.named)
        if destination.chosen and kind == stat.S_IFDIR:
            folder = named
        elif _is_special(kind):
            folder = self._folders.spool
        else:
            # Folders for outputs are made, but a job's own folder that is gone is not brought back.
            folder = self._folders.nearest_existing(os.path.dirname(named), self._routes.folder)
        # The name is the same on every try, so a repeat overwrites what an earlier try left.
        return self._folders.draft_path(folder, _digest(f"{self._run}\0{name}"))

    def _put_in_place(self, draft: _Draft) -> None:
        folders, chosen = self._folders, draft.destination.chosen
        named, kind = folders.resolve(draft.destination.named)
        path = os.path.join(named, *chosen)
        folders.trust(named if chosen else os.path.dirname(named))
        if not draft.path:
            folders.make(path, draft.mode | 0o700, self._changed_folders)
            self._delivered[os.path.normcase(path)] = f"{draft.name}/"
            return
        folders.make(os.path.dirname(path), 0o777, self._changed_folders)
        if _is_special(file_type(path) if chosen else kind):
            _copy_into_special(draft.path, path)
            return
        if os.path.normcase(path) not in self._delivered:
            path = self._inside_if_remapped(path, draft.name)
        if self._node and not find_same_file(path, self._routes.protected_from(draft.name)):
            path = self._node.choose_path(draft.path, path, self._changed_folders)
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
            nearer = self._folders.draft_path(os.path.dirname(path), _digest(draft.path))
            try:
                shutil.move(draft.path, nearer)
                sync_path(nearer)
                replace_file(nearer, path)
            finally:
                with contextlib.suppress(OSError):
                    os.unlink(nearer)
        self._changed_folders.add(os.path.dirname(path))

    def _drop(self, name: str) -> None:
        if (draft := self._drafts.pop(name, None)) and draft.path:
            with contextlib.suppress(OSError):
                os.unlink(draft.path)

    def _fail(self, name: str, error: OSError | ValueError) -> None:
        failure = write_failure(
            self._routes, self._drafts[name].name if name in self._drafts else name, error
        )
        self.must_abort |= failure.is_full_disk
        self.problem = failure if failure.is_full_disk else self.problem or failure
        self._drop(name)


def sync_drafts(deliveries: Sequence[OutputDelivery], folders: OutputFolders) -> None:
    """Put all drafts of these deliveries on disk."""
    drafts = {
        draft.path: (delivery, key)
        for delivery in deliveries
        for key, draft in delivery._drafts.items()
        if draft.path
    }
    for path, error in sync_all([*drafts, *folders.unsynced]).items():
        if path in drafts:
            delivery, key = drafts[path]
            delivery._fail(key, error)


def commit_all(deliveries: Sequence[OutputDelivery]) -> None:
    """Give the drafts their final names, in the order of the deliveries, and sync each folder once."""
    for delivery in deliveries:
        delivery._rename_drafts()
    folders = {folder for delivery in deliveries for folder in delivery._changed_folders}
    for folder, error in sync_all(list(folders)).items():
        for delivery in deliveries:
            if folder in delivery._changed_folders:
                delivery._fail(folder, error)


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
    flags = os.O_WRONLY | (os.O_APPEND if piece.continues else os.O_CREAT | os.O_EXCL)
    try:
        descriptor = os.open(path, flags, 0o600)
    except FileExistsError:
        os.unlink(path)
        descriptor = os.open(path, flags, 0o600)
    try:
        write_all(descriptor, piece.data)
    finally:
        os.close(descriptor)


def _is_special(kind: int) -> bool:
    """Return whether this is the type of a device, pipe or socket, which is written to and never replaced."""
    return kind not in (0, stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)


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
    return hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=16).hexdigest()
