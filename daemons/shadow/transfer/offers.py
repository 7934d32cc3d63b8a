"""Offers large inputs by their content, so that a host which has them need not fetch them. It blocks."""

from __future__ import annotations

import hashlib
import os
import threading
import time
from collections.abc import Iterator

from pybatchd.common.platform.file_system import HAS_CHANGE_TIME, mode_of
from pybatchd.common.protocol.messages.transfer import FetchInputs, InputForm, Piece
from pybatchd.common.transfer.names import Source
from pybatchd.common.transfer.packing import FIRST_BATCH_BYTES, INPUT, Packer
from pybatchd.daemons.shadow.transfer.job_files import JobFiles

# Some file systems keep times in steps of two seconds, so a younger file could change without showing it.
_SETTLED_NS = 2 * 10**9
_MOST_REMEMBERED = 100_000

_Version = tuple[int, int, int, int, int]


def _version(status: os.stat_result) -> _Version:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class FileHashes:
    """Remembers the SHA-256 of the files that were read, for as long as they cannot have changed."""

    def __init__(self) -> None:
        self._known: dict[_Version, bytes] = {}
        self._changing = threading.Lock()
        # The slots that ask for one file at the same moment wait for a single reading of it.
        self._reading: dict[_Version, threading.Lock] = {}

    def known(self, status: os.stat_result) -> bytes:
        return self._known.get(_version(status), b"")

    def note(self, status: os.stat_result, began_ns: int, checksum: bytes) -> None:
        """Remember the hash of a reading that began at this time, with the file in this state."""
        if HAS_CHANGE_TIME and max(status.st_mtime_ns, status.st_ctime_ns) <= began_ns - _SETTLED_NS:
            with self._changing:
                self._known[_version(status)] = checksum
                if len(self._known) > _MOST_REMEMBERED:
                    del self._known[next(iter(self._known))]

    def of(self, path: str, must_hash: bool) -> tuple[os.stat_result, bytes]:
        """Return the file's status and its hash, which may be empty without `must_hash`.

        The file is opened in any case, which checks the owner's right to it, and makes NFS ask its server.
        """
        with open(path, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            if (checksum := self.known(status)) or not must_hash:
                return status, checksum
            with self._reading.setdefault(_version(status), threading.Lock()):
                try:
                    if not (checksum := self.known(status)):
                        began_ns, checksum = time.time_ns(), hashlib.file_digest(file, "sha256").digest()
                        self.note(status, began_ns, checksum)
                finally:
                    self._reading.pop(_version(status), None)
            return status, checksum


class InputPacker(Packer):
    """Packs the inputs that a FetchInputs asks for, in the form that it asks for."""

    def __init__(self, job: JobFiles, request: FetchInputs, hashes: FileHashes) -> None:
        super().__init__(job.inputs(), INPUT, job.limit_bytes(INPUT))
        self._job = job
        self._form = request.form
        self._wanted = set(request.names)
        self._hashes = hashes

    def _walk(self, top: Source) -> Iterator[Piece]:
        return (piece for piece in super()._walk(top) if not (self._wanted and piece.is_folder))

    def _read(self, source: Source, status: os.stat_result) -> Iterator[Piece]:
        if self._wanted and (source.is_restored or source.name not in self._wanted):
            return
        is_common = self._job.is_common(source)
        if source.is_restored or status.st_size <= (0 if is_common else FIRST_BATCH_BYTES):
            yield from super()._read(source, status)
        elif self._form is InputForm.DATA:
            began_ns = time.time_ns()
            for piece in super()._read(source, status):
                if piece.checksum and _version(os.stat(source.path)) == _version(status):
                    self._hashes.note(status, began_ns, piece.checksum)
                yield piece
        elif self._fits(source, status.st_size):
            status, checksum = self._hashes.of(source.path, self._form is InputForm.HASHED_OFFERS)
            mode = mode_of(status) | source.added_mode
            yield Piece(
                source.name, mode, checksum=checksum, offered_bytes=status.st_size, is_common=is_common
            )
