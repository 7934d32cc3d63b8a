"""The starter's real journal, in real files, on a simulated host's clock and disk."""

import contextlib
import errno
import os
import shutil
import types
from unittest import mock

from pybatchd.daemons.starter import journal


class SimulatedJournal:
    """Passes each call to the product's journal, which meanwhile sees this host's clock and disk."""

    host_in_use = None

    def __init__(self, host, starter):
        self._host, self._folder = host, _folder(host, starter)
        self._real = journal.Journal(self._folder)

    def __getattr__(self, name):
        SimulatedJournal.host_in_use = self._host
        return getattr(self._real, name)

    def recover(self):
        SimulatedJournal.host_in_use = self._host
        for path in self._folder.glob("*"):
            os.utime(path, (self._host.now().wall,) * 2)
        return list(self._real.recover())

    def close(self):
        """Close the files, as the death of a real starter does."""
        while self._real._files:
            if (file := self._real._files.popitem()[1]) is not None:
                os.close(file)


@contextlib.contextmanager
def simulated_clock_and_disk():
    write_all = journal.write_all

    def write(file, data):
        if SimulatedJournal.host_in_use.is_disk_full:
            raise OSError(errno.ENOSPC, "the disk is full")
        write_all(file, data)

    clock = types.SimpleNamespace(time=lambda: SimulatedJournal.host_in_use.now().wall)
    with mock.patch.multiple(
        journal, time=clock, steady_time=lambda: SimulatedJournal.host_in_use.now().steady, write_all=write
    ):
        yield


def lose_unsynced(host):
    """Journals are never synced, so a power loss may cut each one short anywhere."""
    host.may_have_lost_journals = True
    for path in sorted(host.world.folder.glob(f"{host}-*.bundles/*")):
        if host.world.happens(0.5):
            os.truncate(path, host.world.chance.randint(0, path.stat().st_size))


def starters_with_journals(host):
    """Return the names of the starters, alive or dead, that have left a journal's folder on the host."""
    folders = host.world.folder.glob(f"{host}-*.bundles")
    return {folder.name.removeprefix(f"{host}-").removesuffix(".bundles") for folder in folders}


def remove(host, starter):
    shutil.rmtree(_folder(host, starter), ignore_errors=True)


def _folder(host, starter):
    return host.world.folder / f"{host}-{starter}.bundles"
