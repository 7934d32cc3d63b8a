"""One file of the input cache. Its calls block, so they run in threads.

Jobs run as the starter's account and can reach the file, so only what is in the starter's memory is trusted:
the content's hash, and the status that the file had when it was last known to have that content.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import threading
import time
from typing import BinaryIO

from pybatchd.common.platform.file_system import HAS_CHANGE_TIME, reflink
from pybatchd.common.platform.user_files import close_program, open_without_waiting, remove_tree, write_all

_COPY_BYTES = 2**20
# With an old time on the file, any write to it shows, however coarse the clock.
_BACKDATE_S = 10


class SpoiledError(OSError):
    """A cached file is not what it was."""


class CachedFile:
    """Keeps a copy of an input, and gives it out only while it is unchanged."""

    def __init__(self, path: str, size: int, checksum: bytes) -> None:
        self.path = path
        self.size = size
        self.checksum = checksum
        self.used_at = time.monotonic()
        # The sandboxes' paths that are hard links to the file. Deleting it frees no room while there is one.
        self.links: set[str] = set()
        self._lock = threading.Lock()
        self._status: tuple[int, ...] = ()
        # The ctime at which the content was known to be right. The first use after `store` checks the hash.
        self._trusted_ctime_ns: int | None = None

    def store(self, source: str, mode: int, may_link: bool) -> None:
        """Take the content from an input that has just arrived in a sandbox."""
        os.makedirs(os.path.dirname(self.path), 0o700, exist_ok=True)
        with _open(source) as original:
            if not _duplicate(original, self.path, may_copy=not may_link):
                os.link(source, self.path)
                self.links.add(source)
        if HAS_CHANGE_TIME:
            os.chmod(self.path, _read_only(mode))
        os.utime(self.path, (time.time() - _BACKDATE_S,) * 2)
        self._status = _identity(os.lstat(self.path))

    def place(self, target: str, mode: int, may_link: bool) -> None:
        """Make a reflink or a copy at `target`, or a hard link if that may be. Raise OSError if it fails."""
        self.used_at = time.monotonic()
        try:
            with _open(self.path) as original:
                with self._lock:
                    self._check(original)
                may_link = may_link and os.fstat(original.fileno()).st_mode & 0o777 == _read_only(mode)
                if _duplicate(original, target, may_copy=not may_link):
                    with self._lock:
                        self._check(original)
                else:
                    self._link(original, target)
        except OSError:
            remove_tree(target)
            raise

    def is_intact_at(self, link: str) -> bool:
        """Return whether the file that a job has had through this hard link is as it was."""
        for path in (link, self.path):
            with self._lock, contextlib.suppress(OSError), _open(path) as file:
                # A job may delete its link, or put another file in its place.
                if _identity(os.fstat(file.fileno()))[:2] == self._status[:2]:
                    self._check(file)
                    return True
        return False

    def unlink(self, link: str) -> None:
        """Remove a sandbox's link. That changes the ctime, which would otherwise cost another hash."""
        self.links.discard(link)
        with self._lock, contextlib.suppress(OSError):
            before = os.lstat(link)
            if _identity(before) == self._status:
                os.unlink(link)
                if before.st_ctime_ns == self._trusted_ctime_ns:
                    self._trusted_ctime_ns = os.lstat(self.path).st_ctime_ns

    def _link(self, original: BinaryIO, target: str) -> None:
        with self._lock:
            self._check(original)
            os.link(self.path, target)
            status = os.lstat(target)
            if _identity(status) != self._status:
                raise SpoiledError
            self._trusted_ctime_ns = status.st_ctime_ns
            self.links.add(target)

    def _check(self, file: BinaryIO) -> None:
        status = os.fstat(file.fileno())
        if _identity(status) != self._status:
            raise SpoiledError
        # A job can set the mtime back after a write, but not the ctime.
        if status.st_ctime_ns != self._trusted_ctime_ns:
            file.seek(0)
            if hashlib.file_digest(file, "sha256").digest() != self.checksum:  # type: ignore[call-overload]
                raise SpoiledError
            self._trusted_ctime_ns = status.st_ctime_ns if HAS_CHANGE_TIME else None


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_mode


def _read_only(mode: int) -> int:
    return mode & 0o555 | 0o400


def _open(path: str) -> BinaryIO:
    return open(path, "rb", opener=open_without_waiting)


def _duplicate(original: BinaryIO, target: str, may_copy: bool) -> bool:
    """Make a reflink, or else a copy if that may be. Return False if there is neither."""
    descriptor = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        is_reflink = reflink(original.fileno(), descriptor)
        if may_copy and not is_reflink:
            original.seek(0)
            while data := original.read(_COPY_BYTES):
                write_all(descriptor, data)
    finally:
        close_program(descriptor, target)
    if not (is_reflink or may_copy):
        os.unlink(target)
    return is_reflink or may_copy
