"""Reads files and folders into batches of bounded size. It blocks, so it runs in threads."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import NamedTuple

from pybatchd.common.job.codes import HoldCode
from pybatchd.common.platform.file_system import mode_of
from pybatchd.common.protocol.messages.transfer import Piece, Pieces
from pybatchd.common.transfer.collisions import have_same_contents
from pybatchd.common.transfer.errors import HoldError, hold_for
from pybatchd.common.transfer.names import DRAFT_PREFIX, MB, Source

BATCH_BYTES = MB
# The first batch is small, because a transfer holds it in memory while it waits for its turn.
FIRST_BATCH_BYTES = 2**16
_MAX_PIECES = 256


class Direction(NamedTuple):
    """The words and hold codes that differ between transfers of input and of output."""

    noun: str
    error_code: HoldCode
    limit_code: HoldCode
    remedy: str


INPUT = Direction(
    "input",
    HoldCode.TRANSFER_INPUT_ERROR,
    HoldCode.MAX_TRANSFER_INPUT_EXCEEDED,
    "Put the file in place and release the job, or correct transfer_input_files.",
)
OUTPUT = Direction(
    "output",
    HoldCode.TRANSFER_OUTPUT_ERROR,
    HoldCode.MAX_TRANSFER_OUTPUT_EXCEEDED,
    "Check that the job makes it, and the names in transfer_output_files or transfer_checkpoint_files. "
    "List an output that may be absent in optional_output_files.",
)


class Packer:
    """Packs the files of one transfer. It leaves out those it cannot send, and keeps the first `problem`."""

    def __init__(
        self, sources: Iterable[Source], direction: Direction, limit_bytes: int | None, folder: str = ""
    ) -> None:
        """Hold reasons show the paths below `folder` as relative paths."""
        self.problem: HoldError | None = None
        self.sent_bytes = 0
        self._direction = direction
        self._limit_bytes = limit_bytes
        self._counted_bytes = 0
        self._prefix = folder and folder + os.sep
        self._broken: list[str] = []
        # The path of the input that was sent under each name.
        self._inputs: dict[str, str] = {}
        self._room = FIRST_BATCH_BYTES
        self._pieces = (piece for source in sources for piece in self._walk(source))

    def next_batch(self) -> Pieces:
        pieces: list[Piece] = []
        for piece in self._pieces:
            pieces.append(piece)
            self._room -= len(piece.data)
            self.sent_bytes += len(piece.data)
            if not self._room or len(pieces) == _MAX_PIECES:
                self._room = BATCH_BYTES
                return Pieces(pieces, is_last=False)
        return Pieces(pieces, is_last=True, broken=self._broken)

    def _walk(self, top: Source) -> Iterator[Piece]:
        pending = [top]
        while pending:
            source = pending.pop()
            try:
                status = os.stat(source.path, follow_symlinks=source.follows_links)
                if stat.S_ISDIR(status.st_mode):
                    pending += _contents(source, is_top=source is top)
                    if source.name:
                        yield Piece(source.name, mode_of(status), is_folder=True)
                elif not source.name:
                    raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
                elif stat.S_ISREG(status.st_mode):
                    self._check_name_is_free(source)
                    yield from self._read(source, status)
                elif source is top:
                    raise OSError(errno.EINVAL, "It is not a plain file or a folder")
            except (OSError, ValueError) as error:
                if not (source.is_optional and isinstance(error, FileNotFoundError)):
                    noun, code, _, remedy = self._direction
                    if isinstance(error, OSError) and error.errno == errno.ENAMETOOLONG:
                        remedy = "Shorten the name, or pack a deep tree into an archive."
                    action = f"Transfer {noun} files failure: cannot read {self._shown(source)}"
                    self.problem = self.problem or hold_for(code, action, error, remedy)

    def _check_name_is_free(self, source: Source) -> None:
        """Refuse two different inputs with one name. A checkpoint may replace an input."""
        if self._direction.error_code != HoldCode.TRANSFER_INPUT_ERROR or source.is_restored:
            return
        earlier = self._inputs.setdefault(source.name, source.path)
        if earlier != source.path and not have_same_contents(earlier, source.path):
            self.problem = self.problem or input_collision(earlier, source.path, source.name)

    def _read(self, source: Source, status: os.stat_result) -> Iterator[Piece]:
        if source.counts_towards_limit and not self._fits(source, status.st_size):
            return
        mode = mode_of(status) | source.added_mode
        with open(source.path, "rb", buffering=0) as file:
            # Files in /proc have content but no size. A file that grows is cut at the size that it had.
            left = status.st_size or BATCH_BYTES
            digest, continues = sha256(), False
            try:
                while left:
                    data = file.read(min(left, self._room))
                    left = left - len(data) if data else 0
                    digest.update(data)
                    checksum = b"" if left else digest.digest()
                    yield Piece(source.name, mode, data, False, continues, source.is_restored, checksum)
                    continues = True
            except OSError:
                self._broken.append(source.name)
                raise

    def _fits(self, source: Source, size: int) -> bool:
        if self._limit_bytes is None or self._counted_bytes + size <= self._limit_bytes:
            self._counted_bytes += size
            return True
        noun = self._direction.noun
        reason = (
            f"The job's {noun} is over its limit of {self._limit_bytes / MB:g} MB: {self._shown(source)} "
            f"brings it to {(self._counted_bytes + size) / MB:.1f} MB. "
            f"Raise max_transfer_{noun}_mb, or transfer less."
        )
        self.problem = self.problem or HoldError(self._direction.limit_code, 0, reason)
        return False

    def _shown(self, source: Source) -> str:
        return source.path.removeprefix(self._prefix)


def input_collision(one: str, other: str, name: str) -> HoldError:
    reason = (
        f"Transfer input files failure: {one} and {other} would both arrive as {name}. "
        "Rename one of them, or set preserve_relative_paths = true."
    )
    return HoldError(HoldCode.TRANSFER_INPUT_ERROR, errno.EEXIST, reason)


def _contents(folder: Source, is_top: bool) -> list[Source]:
    # A link to a folder can form a cycle.
    if not is_top and os.path.islink(folder.path):
        raise IsADirectoryError(errno.EISDIR, "A link to a folder, inside a folder, cannot be transferred")
    prefix = folder.name and f"{folder.name}/"
    return [
        folder._replace(path=os.path.join(folder.path, name), name=prefix + name)
        for name in sorted(os.listdir(folder.path), reverse=True)
        if not name.startswith(DRAFT_PREFIX)
    ]
