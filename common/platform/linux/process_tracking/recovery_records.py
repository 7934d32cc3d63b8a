"""What a starter records so that, if it dies, its successor can find and kill its jobs.

A short job costs no write, because the mark in its environment identifies it. The processes of a longer job
are also listed in a file, in case they drop the mark.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterable

from pybatchd.common.platform.drafts import replacing
from pybatchd.common.platform.linux.process.processes import (
    Process,
    all_processes,
    kill_processes,
    mark_of,
    read_system_file,
    repeat_until,
    with_descendants,
)
from pybatchd.common.platform.linux.process_tracking.cgroups import (
    pids_below,
    possible_layouts,
    remove_cgroups,
    thaw_below,
)
from pybatchd.common.platform.pool_folders import PoolFolders

# A process that is stuck in the kernel dies when it comes out, and runs no code before that.
_KILL_PATIENCE_S = 5.0
_CGROUP_PATIENCE_S = 1.0


class RecoveryRecords:
    def __init__(self, home: PoolFolders) -> None:
        digest = hashlib.sha256(os.fsencode(os.path.realpath(home.path) + home.owner)).hexdigest()
        # This names the pool's cgroup, and is the prefix of each of its marks.
        self.pool_name = f"pybatchd-{digest[:16]}"
        self._folder = home.worker_folder / "containers"
        self._boot = read_system_file("/proc/sys/kernel/random/boot_id").strip()

    def note_cgroups(self, folders: Iterable[str]) -> None:
        self._write("cgroups", map(os.fsencode, folders))

    def note_processes(self, number: int, processes: Iterable[Process]) -> None:
        self._write(f"job-{number}", map(_identity, processes))

    def drop_processes(self, number: int) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._folder / f"job-{number}")

    def kill_leftovers(self, descendants_too: bool = False) -> None:
        """Kill what is left of the pool's jobs.

        With `descendants_too`, the caller is the starter, and all processes below it belong to jobs.
        """
        names = os.listdir(self._folder) if os.access(self._folder, os.R_OK) else []
        known = {line for name in names if name.startswith("job-") for line in self._read(name)}
        listed = map(os.fsdecode, self._read("cgroups"))
        # A starter on a full disk could not list its cgroups.
        likely = (folder for layout in possible_layouts(self.pool_name) for folder in layout.folders)
        cgroups = [
            folder
            for folder in {*listed, *likely}
            if os.path.basename(folder) == self.pool_name and os.path.isdir(folder)
        ]

        def kill_round() -> bool:
            victims = self._leftovers(known, cgroups, descendants_too)
            known.update(map(_identity, victims))
            kill_processes(victims)
            for folder in cgroups:
                thaw_below(folder)
            return not victims

        if repeat_until(kill_round, _KILL_PATIENCE_S) and repeat_until(
            lambda: remove_cgroups(cgroups), _CGROUP_PATIENCE_S
        ):
            for name in names:
                (self._folder / name).unlink(missing_ok=True)

    def _leftovers(self, known: set[bytes], cgroups: list[str], descendants_too: bool) -> list[Process]:
        table = {process.pid: process for process in all_processes()}
        inside = {pid for folder in cgroups for pid in pids_below(folder)}
        spared = _ourselves_and_ancestors(table)
        # A job leads its own session, so whoever shares one with a process of a job belongs to that job.
        sessions = {
            process.session
            for pid, process in table.items()
            if pid not in spared
            and (
                pid in inside
                or _identity(process) in known
                or (descendants_too and process.parent == os.getpid())
                or mark_of(pid).startswith(f"{self.pool_name}:")
            )
        }
        ours = {table[pid].session for pid in spared}
        roots = [pid for pid, process in table.items() if process.session in sessions - ours]
        return [process for process in with_descendants(roots).values() if not process.is_dead]

    def _write(self, name: str, lines: Iterable[bytes]) -> None:
        # A full disk must not stop jobs, and the marks still find most of them.
        draft = self._folder / f"{name}.new"
        with contextlib.suppress(OSError), replacing(self._folder / name, draft):
            self._folder.mkdir(exist_ok=True)
            draft.write_bytes(b"\n".join([self._boot, *lines]))

    def _read(self, name: str) -> list[bytes]:
        boot, *lines = read_system_file(str(self._folder / name)).split(b"\n")
        return lines if boot == self._boot else []


def _identity(process: Process) -> bytes:
    return b"%d %d" % (process.pid, process.born)


def _ourselves_and_ancestors(table: dict[int, Process]) -> set[int]:
    found: set[int] = set()
    pid = os.getpid()
    while pid in table and pid not in found:
        found.add(pid)
        pid = table[pid].parent
    return found
