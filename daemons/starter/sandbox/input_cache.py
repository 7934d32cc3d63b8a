"""Decides which large inputs a starter keeps for later jobs, and which it drops to make room."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import trio

from pybatchd.common.config import Config
from pybatchd.common.platform.file_system import HAS_CHANGE_TIME
from pybatchd.common.platform.user_files import remove_tree
from pybatchd.common.pool.home import Home
from pybatchd.common.transfer.names import MB
from pybatchd.daemons.runtime import cache_sizes
from pybatchd.daemons.runtime.threads import Threads
from pybatchd.daemons.starter.sandbox.cached_file import CachedFile

_TRIM_INTERVAL_S = 1.0


class ContentKey(NamedTuple):
    """What an input is kept under. No user gets, or learns of, what was fetched for another."""

    user: str
    size: int
    # This is empty for a file that is on its way, if the shadow has not hashed it yet.
    checksum: bytes


class InputCache:
    """The index of one starter's cached files. It lives on the event loop, and ends with the starter."""

    def __init__(
        self, home: Home, threads: Threads, nursery: trio.Nursery, requested_bytes: Callable[[], int]
    ) -> None:
        """`requested_bytes` returns how much disk the starter's present jobs have asked for."""
        self._home = home
        self._threads = threads
        self._nursery = nursery
        self._requested_bytes = requested_bytes
        self._folder = str(home.execute_folder / "input-cache")
        self._numbers = itertools.count()
        self._limit_bytes = 0
        self._lifetime_s = 0.0
        # The least recently used comes first.
        self._files: dict[ContentKey, CachedFile] = {}
        self._bytes = self._published_bytes = 0
        self._sizes: Counter[tuple[str, int]] = Counter()
        self._arriving: dict[ContentKey, trio.Event] = {}
        # A job has changed these through a hard link, so from now on each job gets a copy.
        self._never_linked: set[ContentKey] = set()
        self._is_watching = False
        cache_sizes.publish_size(home, 0)

    def configure(self, config: Config) -> None:
        self._limit_bytes = config.integer("INPUT_CACHE_MB") * MB
        self._lifetime_s = config.number("INPUT_CACHE_LIFETIME")

    @property
    def is_on(self) -> bool:
        return self._limit_bytes > 0

    def has_files(self) -> bool:
        return bool(self._files)

    def find(self, key: ContentKey) -> CachedFile | None:
        if file := self._files.pop(key, None):
            self._files[key] = file
        return file

    def may_have(self, key: ContentKey) -> bool:
        """Return whether a file of this user and size is here or on its way, so that its hash matters."""
        return self._sizes[key[:2]] > 0

    def arrival_of(self, key: ContentKey) -> trio.Event | None:
        """Return the end of another job's fetch that may bring this file."""
        return self._arriving.get(key, self._arriving.get(key._replace(checksum=b"")))

    @contextlib.contextmanager
    def fetching(self, keys: Iterable[ContentKey]) -> Iterator[None]:
        """Make other jobs wait for these files, unless they are too large to be kept."""
        room, ended = self._room_bytes(), trio.Event()
        ours = {key for key in keys if key.size <= room}
        for key in ours:
            self._arriving[key] = ended
            self._count(key, 1)
        try:
            yield
        finally:
            for key in ours:
                del self._arriving[key]
                self._count(key, -1)
            ended.set()

    def may_link(self, key: ContentKey) -> bool:
        # Without a ctime, a change through a hard link could go unseen.
        return HAS_CHANGE_TIME and key not in self._never_linked

    async def keep(self, key: ContentKey, path: str, mode: int, is_common: bool) -> CachedFile | None:
        """Keep the input that has just arrived at `path`, if there is room."""
        room = self._room_bytes()
        if key in self._files or key.size > room:
            return None
        await self._shrink_to(room - key.size)
        file = CachedFile(os.path.join(self._folder, str(next(self._numbers))), key.size, key.checksum)
        self._bytes += key.size
        try:
            # This is shielded, because an abandoned copy would stay on the disk without being counted.
            with trio.CancelScope(shield=True), contextlib.suppress(OSError):
                await self._threads.run(file.store, path, mode, is_common and self.may_link(key))
                if self._files.setdefault(key, file) is file:
                    self._count(key, 1)
                    self._start_watching()
                    return file
        finally:
            if self._files.get(key) is not file:
                self._bytes -= key.size
                remove_tree(file.path)
        return file if file.links else None

    async def drop(self, key: ContentKey, file: CachedFile, was_linked: bool = False) -> None:
        """Delete a file that can no longer be trusted."""
        if was_linked:
            self._never_linked.add(key)
        if self._files.get(key) is file:
            await self._delete([key])

    async def trim(self) -> None:
        """Drop the least recently used files until the rest fit."""
        if self._files:
            await self._shrink_to(self._room_bytes())

    def _room_bytes(self) -> int:
        """Return how much the cache may hold now.

        That is at most half of the disk that jobs have neither used nor asked for. So the cache is gone by
        the time that the disk is full, whoever fills it.
        """
        try:
            free = shutil.disk_usage(self._home.execute_folder).free
        except OSError:
            return 0
        caches = max(cache_sizes.count_caches(self._home) + (not self._published_bytes), 1)
        return min(self._limit_bytes // caches, (free + self._bytes - self._requested_bytes()) // 2)

    async def _shrink_to(self, room_bytes: int) -> None:
        excess, oldest = self._bytes - room_bytes, time.monotonic() - self._lifetime_s
        unwanted = []
        for key, file in self._files.items():
            if excess <= 0 and file.used_at > oldest:
                break
            if not file.links:
                unwanted.append(key)
                excess -= file.size
        if unwanted:
            await self._delete(unwanted)

    async def _delete(self, keys: list[ContentKey]) -> None:
        paths = [self._files.pop(key).path for key in keys]
        for key in keys:
            self._bytes -= key.size
            self._count(key, -1)
        with trio.CancelScope(shield=True):
            await self._threads.run(lambda: list(map(remove_tree, paths)))
        if not self._bytes:
            remove_tree(self._folder)

    def _count(self, key: ContentKey, change: int) -> None:
        self._sizes[key[:2]] += change
        if not self._sizes[key[:2]]:
            del self._sizes[key[:2]]

    def _start_watching(self) -> None:
        if not self._is_watching:
            self._is_watching = True
            self._nursery.start_soon(self._watch_disk)

    async def _watch_disk(self) -> None:
        try:
            while self._files:
                if self._published_bytes != self._bytes:
                    self._published_bytes = self._bytes
                    cache_sizes.publish_size(self._home, self._bytes)
                await trio.sleep(_TRIM_INTERVAL_S)
                await self.trim()
        finally:
            self._is_watching, self._published_bytes = False, 0
            cache_sizes.publish_size(self._home, 0)
