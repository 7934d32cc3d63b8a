"""Hands out the folders under `execute/`: sandboxes, and temporary folders for jobs without one."""

from __future__ import annotations

import contextlib
import itertools
import os
import time

import trio

from pybatchd.common.base import paths
from pybatchd.common.platform.file_system import HAS_CHANGE_TIME
from pybatchd.common.platform.user_files import write_all
from pybatchd.daemons.starter.plan.environment import JOB_AD, MACHINE_AD
from pybatchd.daemons.starter.run_spec import RunSpec
from pybatchd.daemons.starter.sandbox.ad_files import ad_texts
from pybatchd.daemons.starter.sandbox.folder import remove_when_free

_KEEP_SPARE_S = 0.5
_AD_FILES = {JOB_AD, MACHINE_AD}
# With an old time on a file or folder, any change to it shows, however coarse the clock.
_UNTOUCHED_MTIME = 1_000_000_000
# The times of files are at least this fine. On a file system with whole seconds, ctime is not relied on.
_CLOCK_TICK_S = 0.05


class TemporaryFolder:
    """A private folder with only the ad files. On a full disk it is missing, but the job still runs."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._mode: int | None = None
        self._machine_ad: str | None = None
        self._machine_ad_mode = 0
        # A ctime at which the folder was seen to hold only the ad files, and which no later change can have.
        self._clean_ctime_ns = 0
        with contextlib.suppress(OSError):
            os.mkdir(path, 0o700)
            for name in _AD_FILES:
                os.close(os.open(os.path.join(path, name), os.O_WRONLY | os.O_CREAT, 0o600))
            os.utime(path, (_UNTOUCHED_MTIME, _UNTOUCHED_MTIME))
            self._mode = os.lstat(path).st_mode

    def write_ads(self, spec: RunSpec) -> None:
        """Write the ads over those of the folder's last job. On a full disk, the job runs without them."""
        texts = ad_texts(spec)
        _overwrite(f"{self.path}{os.sep}{JOB_AD}", texts[JOB_AD])
        path = f"{self.path}{os.sep}{MACHINE_AD}"
        with contextlib.suppress(OSError):
            if self._machine_ad == texts[MACHINE_AD]:
                status = os.lstat(path)
                if (status.st_mode, status.st_mtime) == (self._machine_ad_mode, _UNTOUCHED_MTIME):
                    return
            self._machine_ad = None
            _overwrite(path, texts[MACHINE_AD])
            os.utime(path, (_UNTOUCHED_MTIME, _UNTOUCHED_MTIME))
            self._machine_ad, self._machine_ad_mode = texts[MACHINE_AD], os.lstat(path).st_mode

    def is_as_new(self) -> bool:
        try:
            status = os.lstat(self.path)
            if (status.st_mode, status.st_mtime) != (self._mode, _UNTOUCHED_MTIME):
                return False
            if status.st_ctime_ns == self._clean_ctime_ns:
                return True
            # A job can set mtime back, as `rsync -a` and `tar` do. Only POSIX has a ctime that shows it.
            if HAS_CHANGE_TIME and status.st_ctime % 1 and status.st_ctime < time.time() - _CLOCK_TICK_S:
                self._clean_ctime_ns = status.st_ctime_ns
            return set(os.listdir(self.path)) == _AD_FILES
        except OSError:
            return False


def _overwrite(path: str, text: str) -> None:
    data = text.encode("utf-8", "surrogateescape")
    try:
        # O_TRUNC is left out, because ext4 would then flush the file to disk when it is closed.
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            status = os.fstat(descriptor)
            if status.st_nlink <= 1:
                write_all(descriptor, data)
                if status.st_size > len(data):
                    os.ftruncate(descriptor, len(data))
                return
        finally:
            os.close(descriptor)
        # An earlier job has kept its ad through a hard link, so this job needs a new file.
        os.unlink(path)
        _overwrite(path, text)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(path)


class ScratchFolders:
    """Reuses a temporary folder that its job left untouched, which is cheaper than making a new one.

    The slots' threads and the event loop all call it.
    """

    def __init__(self, parent: str, nursery: trio.Nursery) -> None:
        self._parent = parent
        self._nursery = nursery
        self._token = trio.lowlevel.current_trio_token()
        self._numbers = itertools.count()
        self._spare: list[TemporaryFolder] = []
        self._is_removal_scheduled = False

    def new_sandbox_path(self) -> str:
        return self._unused_path("dir")

    def take(self) -> TemporaryFolder:
        try:
            return self._spare.pop()
        except IndexError:
            return TemporaryFolder(self._unused_path("tmp"))

    def give_back(self, folder: TemporaryFolder) -> None:
        """Keep the folder briefly for the next job if it is unchanged, and otherwise remove it."""
        if not folder.is_as_new():
            self._token.run_sync_soon(self._start_removal, folder)
            return
        self._spare.append(folder)
        if not self._is_removal_scheduled:
            self._is_removal_scheduled = True
            self._token.run_sync_soon(self._start_removal, None)

    def _unused_path(self, kind: str) -> str:
        """Return a new path. Folders that an earlier starter could not remove hold another job's files."""
        candidates = (paths.resolve(self._parent, f"{kind}_{number}") for number in self._numbers)
        return next(path for path in candidates if not os.path.lexists(path))

    def _start_removal(self, folder: TemporaryFolder | None) -> None:
        # The nursery is closed if the starter is ending, and then all folders are removed anyway.
        with contextlib.suppress(RuntimeError):
            self._nursery.start_soon(self._remove, folder)

    async def _remove(self, folder: TemporaryFolder | None) -> None:
        """Remove this folder, or else those that are still spare in a moment."""
        folders = [folder] if folder else []
        if folder is None:
            await trio.sleep(_KEEP_SPARE_S)
            self._is_removal_scheduled = False
            with contextlib.suppress(IndexError):
                while True:
                    folders.append(self._spare.pop())
        for each in folders:
            await trio.to_thread.run_sync(remove_when_free, each.path, abandon_on_cancel=True)
