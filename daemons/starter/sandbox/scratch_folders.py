"""The folders that jobs get under `execute/`."""

from __future__ import annotations

import contextlib
import itertools
import os

import trio

from pybatchd.common.base import paths
from pybatchd.daemons.starter.plan.environment import JOB_AD, MACHINE_AD
from pybatchd.daemons.starter.sandbox.folder import remove_when_free

_SPARE_FOR_S = 0.5
_AD_FILES = {JOB_AD, MACHINE_AD}
_UNTOUCHED = 1_000_000_000


class ScratchFolders:
    """A temporary folder that its job left untouched passes to the next job, which saves making one."""

    def __init__(self, parent: str, nursery: trio.Nursery) -> None:
        self._parent = parent
        self._nursery = nursery
        self._numbers = itertools.count()
        self._modes: dict[str, int] = {}
        self._spare: list[str] = []
        self._will_tidy = False

    def name_sandbox(self) -> str:
        return self._unused_path("dir")

    def take(self) -> str:
        """A private folder with only the ad files. On a full disk it is missing, but the job still runs."""
        if self._spare:
            return self._spare.pop()
        folder = self._unused_path("tmp")
        with contextlib.suppress(OSError):
            os.mkdir(folder, 0o700)
            for name in _AD_FILES:
                os.close(os.open(os.path.join(folder, name), os.O_WRONLY | os.O_CREAT, 0o600))
            # Any file that comes or goes then shows, however coarse the clock.
            os.utime(folder, (_UNTOUCHED, _UNTOUCHED))
            self._modes[folder] = os.lstat(folder).st_mode
        return folder

    def give_back(self, folder: str) -> None:
        if not self._is_as_new(folder):
            self._nursery.start_soon(self._remove, [folder])
            return
        self._spare.append(folder)
        if not self._will_tidy:
            self._will_tidy = True
            self._nursery.start_soon(self._remove_spare_later)

    def _unused_path(self, kind: str) -> str:
        """Skip folders that an earlier starter could not remove, since they hold another job's files."""
        candidates = (paths.resolve(self._parent, f"{kind}_{number}") for number in self._numbers)
        return next(path for path in candidates if not os.path.lexists(path))

    def _is_as_new(self, folder: str) -> bool:
        try:
            status = os.lstat(folder)
            is_untouched = (status.st_mode, status.st_mtime) == (self._modes.get(folder), _UNTOUCHED)
            # A job can set the time back, as `rsync -a` and `tar` do.
            return is_untouched and set(os.listdir(folder)) == _AD_FILES
        except OSError:
            return False

    async def _remove_spare_later(self) -> None:
        await trio.sleep(_SPARE_FOR_S)
        spare, self._spare, self._will_tidy = self._spare, [], False
        await self._remove(spare)

    async def _remove(self, folders: list[str]) -> None:
        for folder in folders:
            self._modes.pop(folder, None)
            await trio.to_thread.run_sync(remove_when_free, folder, abandon_on_cancel=True)
