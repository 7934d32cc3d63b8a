"""Cgroups of either version, in a folder that we create below our own cgroup.

Nothing can run between vfork and exec, so a job cannot enter a cgroup by itself. In version 1 the thread that
starts it steps in for that moment, and the job is born inside. Version 2 moves only whole processes, so there
a job is moved in when it is first measured.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import weakref
from collections.abc import Iterator
from typing import NamedTuple

from pybatchd.common.platform.containers.processes import read_system_file

# A cgroup that is still charged more than this, for files in memory, would cheat its next job.
_MOST_LEFT_CHARGE_BYTES = 4 * 2**20


class Layout(NamedTuple):
    """The pool's folders. In version 2 they are one and the same."""

    version: int
    freezer: str
    # Empty if memory cannot be limited.
    memory: str

    @property
    def folders(self) -> list[str]:
        return sorted({self.freezer, self.memory} - {""})


def possible_layouts(name: str) -> list[Layout]:
    """Where a folder of that name would lie, the most capable first."""
    own = _own_cgroups()
    layouts = []
    if "freezer" in own:
        memory = own.get("memory", "")
        layouts.append(Layout(1, f"{own['freezer']}/{name}", memory and f"{memory}/{name}"))
    if "" in own:
        has_memory = b"memory" in read_system_file(f"{own['']}/cgroup.subtree_control").split()
        folder = f"{own['']}/{name}"
        layouts.append(Layout(2, folder, folder if has_memory else ""))
    return sorted(layouts, key=lambda layout: not layout.memory)


def _own_cgroups() -> dict[str, str]:
    """Our folder for each controller that we may write to. Version 2 goes by the empty name."""
    paths = {}
    for line in os.fsdecode(read_system_file("/proc/self/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), path))
    folders = {}
    for line in os.fsdecode(read_system_file("/proc/self/mountinfo")).splitlines():
        mount, _, source = (part.split(" ") for part in line.partition(" - "))
        names = {"cgroup2": [""], "cgroup": source[-1].split(",")}.get(source[0], [])
        root = mount[3].rstrip("/")
        for name in names:
            if name in paths and f"{paths[name]}/".startswith(f"{root}/"):
                folder = mount[4] + paths[name].removeprefix(root).rstrip("/")
                if os.access(folder, os.W_OK):
                    folders[name] = folder
    return folders


class Cgroups:
    """Hands out cgroups, and reuses them: making one costs more than a short job. Raises OSError."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._numbers = itertools.count()
        self._spare: list[Cgroup] = []
        for folder in layout.folders:
            os.makedirs(folder, exist_ok=True)
        if layout.version == 2 and layout.memory:
            _write(f"{layout.memory}/cgroup.subtree_control", "+memory")
        trial = self.take(None)
        trial.freeze(False)
        self.give_back(trial)

    def take(self, limit_bytes: int | None) -> Cgroup:
        try:
            cgroup = self._spare.pop()
        except IndexError:
            kind = CgroupV1 if self.layout.version == 1 else CgroupV2
            cgroup = kind(self.layout, f"job-{next(self._numbers)}")
        cgroup.limit_memory(limit_bytes if self.layout.memory else None)
        return cgroup

    def give_back(self, cgroup: Cgroup) -> None:
        if cgroup.is_as_new():
            self._spare.append(cgroup)
        else:
            for folder in {cgroup.freezer, cgroup.memory} - {""}:
                remove_cgroup(folder)


class Cgroup:
    _EVENTS_FILE: str
    _CHARGE_FILE: str

    def __init__(self, layout: Layout, name: str) -> None:
        self._layout = layout
        self.freezer = f"{layout.freezer}/{name}"
        self.memory = layout.memory and f"{layout.memory}/{name}"
        self.limit_bytes: int | None = None
        for folder in layout.folders:
            os.makedirs(f"{folder}/{name}", exist_ok=True)

    def pids(self) -> set[int]:
        # A thread of ours is inside while it starts the job.
        return set(map(int, read_system_file(f"{self.freezer}/cgroup.procs").split())) - {os.getpid(), 0}

    def limit_memory(self, limit_bytes: int | None) -> None:
        if limit_bytes != self.limit_bytes:
            self._write_limit(limit_bytes)
            self.limit_bytes = limit_bytes

    def ran_out_of_memory(self) -> bool:
        if self.limit_bytes is None:
            return False
        words = read_system_file(f"{self.memory}/{self._EVENTS_FILE}").split()
        return dict(zip(words[::2], words[1::2], strict=True)).get(b"oom_kill", b"0") != b"0"

    def is_as_new(self) -> bool:
        if not self.memory or (self.limit_bytes is None and self._layout.version == 1):
            return True
        charge = int(read_system_file(f"{self.memory}/{self._CHARGE_FILE}") or 0)
        return charge <= _MOST_LEFT_CHARGE_BYTES and not self.ran_out_of_memory()

    @contextlib.contextmanager
    def giving_birth(self) -> Iterator[None]:
        """Surrounds the start of the job's first process."""
        yield

    def take_in(self, pids: set[int]) -> None:
        """Move in those processes of the job that were not born inside."""

    def freeze(self, frozen: bool) -> None:
        raise NotImplementedError

    def finish_killing(self) -> None:
        """Called after each process was sent its kill signal."""
        self.freeze(False)

    def _write_limit(self, limit_bytes: int | None) -> None:
        raise NotImplementedError


class CgroupV1(Cgroup):
    _EVENTS_FILE = "memory.oom_control"
    _CHARGE_FILE = "memory.usage_in_bytes"

    def __init__(self, layout: Layout, name: str) -> None:
        super().__init__(layout, name)
        # Each folder's `tasks`, kept open for the next job.
        self._doors: dict[str, int] = {}

    @contextlib.contextmanager
    def giving_birth(self) -> Iterator[None]:
        folders = [self.freezer] if self.limit_bytes is None else [self.freezer, self.memory]
        try:
            for folder in folders:
                self._move_thread_to(folder)
            yield
        finally:
            for folder in folders:
                self._move_thread_to(folder.rpartition("/")[0])

    def _move_thread_to(self, folder: str) -> None:
        if folder not in self._doors:
            self._doors[folder] = os.open(f"{folder}/tasks", os.O_WRONLY)
            weakref.finalize(self, os.close, self._doors[folder])
        os.write(self._doors[folder], b"0")

    def freeze(self, frozen: bool) -> None:
        _write(f"{self.freezer}/freezer.state", "FROZEN" if frozen else "THAWED")

    def _write_limit(self, limit_bytes: int | None) -> None:
        # The limit with swap may never be below the one without, and some hosts do not count swap.
        with_swap = f"{self.memory}/memory.memsw.limit_in_bytes"
        _write_if_present(with_swap, "-1")
        _write(f"{self.memory}/memory.limit_in_bytes", str(limit_bytes or -1))
        _write_if_present(with_swap, str(limit_bytes or -1))


class CgroupV2(Cgroup):
    _EVENTS_FILE = "memory.events"
    _CHARGE_FILE = "memory.current"

    def take_in(self, pids: set[int]) -> None:
        for pid in pids:
            with contextlib.suppress(OSError):
                _write(f"{self.freezer}/cgroup.procs", str(pid))

    def freeze(self, frozen: bool) -> None:
        _write(f"{self.freezer}/cgroup.freeze", str(int(frozen)))

    def finish_killing(self) -> None:
        # This also reaches a process that has changed its user.
        _write_if_present(f"{self.freezer}/cgroup.kill", "1")
        self.freeze(False)

    def _write_limit(self, limit_bytes: int | None) -> None:
        _write(f"{self.memory}/memory.max", str(limit_bytes or "max"))
        _write_if_present(f"{self.memory}/memory.swap.max", "0" if limit_bytes else "max")


def pids_below(top: str) -> set[int]:
    lists = (read_system_file(f"{folder}/cgroup.procs") for folder, _, _ in os.walk(top))
    return {int(pid) for listed in lists for pid in listed.split()}


def thaw_below(top: str) -> None:
    """In version 1, a frozen process does not die of its kill signal."""
    for folder, _, _ in os.walk(top):
        _write_if_present(f"{folder}/freezer.state", "THAWED")


def remove_cgroup(top: str) -> bool:
    """With all below it. False if a process is still inside."""
    for folder, _, _ in os.walk(top, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(folder)
    return not os.path.exists(top)


def _write(path: str, text: str) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC)
    try:
        os.write(descriptor, text.encode("ascii"))
    finally:
        os.close(descriptor)


def _write_if_present(path: str, text: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        _write(path, text)
