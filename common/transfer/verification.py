"""Checks a transfer as it arrives: each file's checksum, and the total size and number of files."""

from __future__ import annotations

import errno
from hashlib import sha256

from pybatchd.common.protocol.messages.transfer import Piece, Pieces
from pybatchd.common.transfer.errors import HoldError
from pybatchd.common.transfer.names import MB
from pybatchd.common.transfer.packing import Direction

MAX_TRANSFER_TRIES = 3
# These limits bound the receiver's memory, since it keeps each name until the transfer ends.
MAX_FILES = 1_000_000
_MAX_NAME_CHARACTERS = 128 * MB


class DamagedError(Exception):
    """A file did not arrive as it was sent. Another try may do better."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name[:1000]} did not match its checksum")
        self.name = name[:1000]

    def as_hold(self, direction: Direction) -> HoldError:
        reason = (
            f"Transfer {direction.noun} files failure: {self} in {MAX_TRANSFER_TRIES} tries. "
            "Check the memory of both hosts and the network between them."
        )
        return HoldError(direction.error_code, errno.EBADMSG, reason)


class Verifier:
    """Checks the batches of one transfer, in order."""

    def __init__(self, direction: Direction, limit_bytes: int | None = None) -> None:
        self._direction = direction
        self._limit_bytes = limit_bytes
        self._bytes = self._files = self._name_characters = 0
        self._current: str | None = None
        self._hash = sha256()
        self._unfinished: set[str] = set()

    def check(self, batch: Pieces) -> None:
        """Raise DamagedError if a file is damaged, or HoldError if the transfer is over a limit."""
        for piece in batch.pieces:
            self._count(piece)
            self._verify(piece)
        if batch.is_last:
            self._leave_current()
            if cut_short := self._unfinished.difference(batch.broken):
                raise DamagedError(min(cut_short))

    def _verify(self, piece: Piece) -> None:
        if piece.is_folder or piece.same_as or piece.offered_bytes:
            if piece.data or piece.continues:
                raise DamagedError(piece.name)
            return
        if not piece.continues:
            self._leave_current()
            self._current, self._hash = piece.name, sha256()
        elif piece.name != self._current:
            raise DamagedError(piece.name)
        self._hash.update(piece.data)
        if piece.checksum:
            if piece.checksum != self._hash.digest():
                raise DamagedError(piece.name)
            self._current = None

    def _leave_current(self) -> None:
        if self._current is not None:
            self._unfinished.add(self._current)

    def _count(self, piece: Piece) -> None:
        self._bytes += len(piece.data)
        if not piece.continues:
            self._files += 1
            self._name_characters += len(piece.name)
        noun, code = self._direction.noun, self._direction.limit_code
        if self._limit_bytes is not None and self._bytes > self._limit_bytes:
            reason = (
                f"The job's {noun} is over its limit of {self._limit_bytes / MB:g} MB "
                f"at {piece.name[:1000]}. Raise max_transfer_{noun}_mb, or transfer less."
            )
            raise HoldError(code, 0, reason)
        if self._files > MAX_FILES or self._name_characters > _MAX_NAME_CHARACTERS:
            reason = (
                f"The job's {noun} is over the limit of {MAX_FILES:,} files, or of "
                f"{_MAX_NAME_CHARACTERS // MB} MB in their names. Pack them into an archive."
            )
            raise HoldError(code, 0, reason)
