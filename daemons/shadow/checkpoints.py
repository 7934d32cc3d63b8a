"""A job's checkpoint in the spool. It blocks, so it runs in threads."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator

from pybatchd.common.job.codes import HoldCode
from pybatchd.common.platform.user_files import (
    remove_tree,
    sync_path,
)
from pybatchd.common.transfer.delivery import write_piece
from pybatchd.common.transfer.holds import HoldError, hold_for
from pybatchd.common.transfer.names import is_safe_name
from pybatchd.common.wire.messages.transfer import Piece, Pieces

_CHECKPOINT_PREFIX = "checkpoint-"


class CheckpointDelivery:
    """A checkpoint replaces the one before it whole or not at all."""

    def __init__(self, folder: str) -> None:
        self.problem: HoldError | None = None
        self._folder = folder
        self._draft = os.path.join(folder, f"draft-{os.urandom(8).hex()}")

    def write(self, batch: Pieces) -> None:
        with self._guard():
            os.makedirs(self._draft, exist_ok=True)
            for piece in [] if self.problem else batch.pieces:
                self._write(piece)
            if batch.is_last:
                for folder, _, files in os.walk(self._draft):
                    for name in [*files, os.curdir]:
                        sync_path(os.path.join(folder, name))

    def commit(self) -> None:
        if self.problem:
            self.discard()
            return
        with self._guard():
            older = os.listdir(self._folder)
            os.rename(self._draft, _checkpoint_path(self._folder, _latest_number(self._folder) + 1))
            sync_path(self._folder)
            sync_path(os.path.dirname(self._folder))
            for name in older:
                remove_tree(os.path.join(self._folder, name))

    def discard(self) -> None:
        remove_tree(self._draft)
        with contextlib.suppress(OSError):
            os.rmdir(self._folder)

    def _write(self, piece: Piece) -> None:
        if not is_safe_name(piece.name):
            raise PermissionError(errno.EPERM, f"{piece.name} leads out of the checkpoint")
        path = os.path.join(self._draft, piece.name)
        os.makedirs(path if piece.is_folder else os.path.dirname(path), exist_ok=True)
        if not piece.is_folder:
            write_piece(path, piece)
        # We must be able to go on writing it, and to read it back.
        os.chmod(path, piece.mode & 0o777 | (0o700 if piece.is_folder else 0o600))

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            attempt = f"Transfer output files failure: cannot save a checkpoint in {self._folder}"
            remedy = "Check the free space there, and release the job."
            self.problem = self.problem or hold_for(HoldCode.TRANSFER_OUTPUT_ERROR, attempt, error, remedy)


def latest_checkpoint(folder: str) -> str | None:
    number = _latest_number(folder)
    return _checkpoint_path(folder, number) if number else None


def _checkpoint_path(folder: str, number: int) -> str:
    return os.path.join(folder, f"{_CHECKPOINT_PREFIX}{number}")


def _latest_number(folder: str) -> int:
    try:
        suffixes = [name.removeprefix(_CHECKPOINT_PREFIX) for name in os.listdir(folder)]
    except FileNotFoundError:
        return 0
    return max((int(suffix) for suffix in suffixes if suffix.isdecimal()), default=0)
