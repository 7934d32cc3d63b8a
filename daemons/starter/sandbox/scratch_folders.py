"""Hands out the folders under `execute/`: sandboxes, and temporary folders for jobs without one."""

from __future__ import annotations

import contextlib
import itertools
import os

import trio

from pybatchd.common.base import paths
from pybatchd.daemons.starter.plan.environment import JOB_AD, MACHINE_AD
from pybatchd.daemons.starter.sandbox.folder import remove_when_free

_KEEP_SPARE_S = 0.5
_AD_FILES = {JOB_AD, MACHINE_AD}
_UNTOUCHED_MTIME = 1_000_000_000


class ScratchFolders:
    """Reuses a temporary folder that its job left untouched, which is cheaper than making a new one."""

    def __init__(self, parent: str, nursery: trio.Nursery) -> None:
        self._parent = parent
        self._nursery = nursery
        self._numbers = itertools.count()
        self._modes: dict[str, int] = {}
        self._spare: list[str] = []
        self._is_removal_scheduled = False

    def new_sandbox_path(self) -> str:
        return self._unused_path("dir")

    def take(self) -> str:
        """Return a private folder with only the ad files. On a full disk it is missing, but the job runs."""
        if self._spare:
            return self._spare.pop()
        folder = self._unused_path("tmp")
        with contextlib.suppress(OSError):
            os.mkdir(folder, 0o700)
            for name in _AD_FILES:
                os.close(os.open(os.path.join(folder, name), os.O_WRONLY | os.O_CREAT, 0o600))
            # With an old time on the folder, any added or removed file shows, however coarse the clock.
            os.utime(folder, (_UNTOUCHED_MTIME, _UNTOUCHED_MTIME))
            self._modes[folder] = os.lstat(folder).st_mode
        return folder

    def give_back(self, folder: str) -> None:
        """Keep the folder briefly for the next job if it is unchanged, and otherwise remove it."""
        if not self._is_as_new(folder):
            self._nursery.start_soon(self._remove, [folder])
            return
        self._spare.append(folder)
        if not self._is_removal_scheduled:
            self._is_removal_scheduled = True
            self._nursery.start_soon(self._remove_spare_later)

    def _unused_path(self, kind: str) -> str:
        """Return a new path. Folders that an earlier starter could not remove hold another job's files."""
        candidates = (paths.resolve(self._parent, f"{kind}_{number}") for number in self._numbers)
        return next(path for path in candidates if not os.path.lexists(path))

    def _is_as_new(self, folder: str) -> bool:
        try:
            status = os.lstat(folder)
            is_untouched = (status.st_mode, status.st_mtime) == (self._modes.get(folder), _UNTOUCHED_MTIME)
            # A job can set the time back, as `rsync -a` and `tar` do.
            return is_untouched and set(os.listdir(folder)) == _AD_FILES
        except OSError:
            return False

    async def _remove_spare_later(self) -> None:
        await trio.sleep(_KEEP_SPARE_S)
        spare, self._spare, self._is_removal_scheduled = self._spare, [], False
        await self._remove(spare)

    async def _remove(self, folders: list[str]) -> None:
        for folder in folders:
            self._modes.pop(folder, None)
            await trio.to_thread.run_sync(remove_when_free, folder, abandon_on_cancel=True)
