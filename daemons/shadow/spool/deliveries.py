"""Receives checkpoints and spooled inputs, which arrive whole or not at all. It runs in threads."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator, Mapping

from pybatchd.common.job.codes import HoldCode
from pybatchd.common.platform.file_system import set_mode, why_unstorable
from pybatchd.common.platform.user_files import remove_tree, sync_path
from pybatchd.common.protocol.messages.transfer import Piece, Pieces
from pybatchd.common.transfer.delivery import write_piece
from pybatchd.common.transfer.errors import HoldError, hold_for
from pybatchd.common.transfer.folder_walk import entries_below
from pybatchd.common.transfer.names import SPOOLED_INPUT, is_safe_name
from pybatchd.common.transfer.parallel_sync import sync_all
from pybatchd.common.transfer.verification import DamagedError

_CHECKPOINT_PREFIX = "checkpoint-"
_DRAFT_PREFIX = "draft-"


class _FolderDelivery:
    """Writes files into a draft folder, which is renamed into the spool once it is whole and synced."""

    def __init__(self, spool: str, code: HoldCode, action: str) -> None:
        self.problem: HoldError | None = None
        self._spool = spool
        self._code, self._action = code, action
        self._draft = os.path.join(spool, _DRAFT_PREFIX + os.urandom(8).hex())

    @property
    def must_abort(self) -> bool:
        return self.problem is not None

    def write(self, batch: Pieces) -> None:
        with self._guard():
            os.makedirs(self._spool, 0o700, exist_ok=True)
            os.makedirs(self._draft, exist_ok=True)
            for piece in batch.pieces:
                self._write(piece)
            if batch.is_last:
                self._sync()

    def discard(self) -> None:
        remove_tree(self._draft)
        with contextlib.suppress(OSError):
            os.rmdir(self._spool)

    def _sync(self) -> None:
        paths = [self._draft, *(entry.path for entry in entries_below(self._draft))]
        for error in sync_all(paths).values():
            raise error

    def _put_in_place(self, name: str, supersedes: tuple[str, ...]) -> None:
        older = [each for each in os.listdir(self._spool) if each.startswith(supersedes)]
        os.rename(self._draft, os.path.join(self._spool, name))
        sync_path(self._spool)
        sync_path(os.path.dirname(self._spool))
        for each in older:
            remove_tree(os.path.join(self._spool, each))

    def _write(self, piece: Piece) -> None:
        if not is_safe_name(piece.name):
            raise PermissionError(errno.EPERM, f"{piece.name[:1000]} leads out of the job's spool")
        if problem := why_unstorable(piece.name):
            raise OSError(errno.EINVAL, problem)
        path = os.path.join(self._draft, piece.name)
        os.makedirs(path if piece.is_folder else os.path.dirname(path), exist_ok=True)
        # Whatever its mode, we must be able to go on writing it, and to read it back.
        if piece.is_folder:
            os.chmod(path, piece.mode & 0o777 | 0o700)
        else:
            self._write_file(path, piece)
            if piece.checksum:
                set_mode(path, piece.mode & 0o777 | 0o400)

    def _write_file(self, path: str, piece: Piece) -> None:
        write_piece(path, piece)

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            action = f"{self._action} in {self._spool}"
            remedy = "Check the free space there, and try again."
            self.problem = self.problem or hold_for(self._code, action, error, remedy)


class CheckpointDelivery(_FolderDelivery):
    """Receives a checkpoint, which replaces the job's earlier ones."""

    def __init__(self, spool: str) -> None:
        action = "Transfer output files failure: cannot save a checkpoint"
        super().__init__(spool, HoldCode.TRANSFER_OUTPUT_ERROR, action)

    def commit(self) -> None:
        with self._guard():
            name = f"{_CHECKPOINT_PREFIX}{_latest_number(self._spool) + 1}"
            self._put_in_place(name, supersedes=(_CHECKPOINT_PREFIX, _DRAFT_PREFIX))


class InputDelivery(_FolderDelivery):
    """Receives the inputs of a job that is submitted with -spool."""

    def __init__(self, spool: str, filled: Mapping[str, str]) -> None:
        """`filled` maps other jobs to their spools, whose identical inputs this job may link to."""
        super().__init__(spool, HoldCode.TRANSFER_INPUT_ERROR, "The submit host cannot keep the job's inputs")
        self._filled = filled

    def commit(self) -> None:
        with self._guard():
            remove_tree(os.path.join(self._spool, SPOOLED_INPUT))
            self._put_in_place(SPOOLED_INPUT, supersedes=(_DRAFT_PREFIX,))

    def _write_file(self, path: str, piece: Piece) -> None:
        if not piece.same_as:
            write_piece(path, piece)
            return
        if piece.same_as not in self._filled:
            raise DamagedError(piece.name)
        original = os.path.join(self._filled[piece.same_as], SPOOLED_INPUT, piece.name)
        remove_tree(path)
        try:
            _link_or_copy(original, path)
        except FileNotFoundError:
            # That job was removed meanwhile, so the file must be sent after all.
            raise DamagedError(piece.name) from None


def _link_or_copy(original: str, path: str) -> None:
    try:
        os.link(original, path, follow_symlinks=False)
    except OSError:
        # A file can have only so many names, and on some file systems only one.
        shutil.copy(original, path, follow_symlinks=False)


def latest_checkpoint(spool: str) -> str | None:
    number = _latest_number(spool)
    return os.path.join(spool, f"{_CHECKPOINT_PREFIX}{number}") if number else None


def _latest_number(spool: str) -> int:
    try:
        suffixes = [name.removeprefix(_CHECKPOINT_PREFIX) for name in os.listdir(spool)]
    except FileNotFoundError:
        return 0
    return max((int(suffix) for suffix in suffixes if suffix.isdecimal()), default=0)
