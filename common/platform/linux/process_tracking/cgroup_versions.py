"""One job's cgroup, with the files by which each version limits, measures, freezes and enters it."""

from __future__ import annotations

import contextlib
import math
import os
import threading
import weakref
from collections import Counter

from pybatchd.common.platform.job_process import SPAWN_LOCK
from pybatchd.common.platform.linux.process.processes import read_system_file
from pybatchd.common.platform.linux.process_tracking.cgroups import (
    Layout,
    remove_cgroups,
    write_if_possible,
    write_setting,
)

# A cgroup that is still charged more than this for cached files would leave its next job too little.
_MOST_LEFT_CHARGE_BYTES = 4 * 2**20
# The kernel's peak cannot be reset, so a reused cgroup hides a peak that is lower than an earlier one.
_MOST_HIDDEN_PEAK_BYTES = 32 * 2**20
# A start that takes longer may hang on a mount, and must not hold up the others.
_SLOW_START_S = 0.25
_SHORT_FILE_BYTES = 400


class _OpenFiles:
    """Files of cgroups that are used for every job, and so stay open."""

    def __init__(self) -> None:
        self._descriptors: dict[str, int] = {}

    def move_self(self, path: str) -> None:
        self.write_number(path, 0)

    def write_number(self, path: str, number: int) -> None:
        os.write(self.open(path, os.O_WRONLY), b"%d" % number)

    def read(self, path: str) -> bytes:
        """Return a short file's bytes, or nothing if there is no such file."""
        try:
            return os.pread(self.open(path, os.O_RDONLY), _SHORT_FILE_BYTES, 0)
        except OSError:
            return read_system_file(path)

    def read_number(self, path: str) -> int:
        return int(self.read(path) or 0)

    def open(self, path: str, flags: int) -> int:
        if path not in self._descriptors:
            descriptor = self._descriptors[path] = os.open(path, flags)
            weakref.finalize(self, os.close, descriptor)
        return self._descriptors[path]


class Mover(_OpenFiles):
    """Moves the starter back to its own cgroups.

    In version 2, it lets the starter into one job's cgroup at a time.
    """

    def __init__(self, home: str) -> None:
        super().__init__()
        self._way_home = f"{home}/cgroup.procs"
        self._guard = threading.Lock()
        self._inside: Cgroup | None = None

    def step_in(self, cgroup: Cgroup) -> None:
        while not SPAWN_LOCK.acquire(timeout=_SLOW_START_S):
            with self._guard:
                # Once the other job's process exists, the starter need not wait there for its exec.
                if self._inside and self._inside.pids():
                    self._go_home()
        try:
            cgroup.files.move_self(f"{cgroup.layout.freezer}/cgroup.procs")
        except OSError:
            SPAWN_LOCK.release()
            raise
        self._inside = cgroup

    def step_out(self, cgroup: Cgroup) -> None:
        with self._guard:
            if self._inside is cgroup:
                self._go_home()

    def _go_home(self) -> None:
        self._inside = None
        try:
            self.move_self(self._way_home)
        finally:
            SPAWN_LOCK.release()


class Cgroup:
    _CHARGE_FILE: str
    _PEAK_FILE: str

    def __init__(self, layout: Layout, mover: Mover) -> None:
        self.layout = layout
        self.files = _OpenFiles()
        self.limit_bytes: int | None = None
        self._mover = mover
        self._weight = 1.0
        self._earlier_peak_bytes = 0

    @property
    def counts_memory(self) -> bool:
        return bool(self.layout.memory)

    @property
    def descriptor(self) -> int:
        return self.files.open(self.layout.freezer, os.O_RDONLY)

    def enter(self, limit_bytes: int | None, weight: float, steps_in: bool) -> None:
        """Prepare the cgroup for a job. Raises OSError.

        With `steps_in`, a process that this thread starts before `leave` is born inside.
        """
        if weight != self._weight and self.layout.cpu:
            self.write_weight(self.layout.cpu, weight)
            self._weight = weight
        self._prepare_limit(limit_bytes)
        self.limit_bytes = limit_bytes
        if steps_in:
            self._step_in()

    def leave(self) -> None:
        raise NotImplementedError

    def pids(self) -> set[int]:
        # The starter is inside while it starts the job.
        listed = read_system_file(f"{self.layout.freezer}/cgroup.procs")
        return set(map(int, listed.split())) - {os.getpid(), 0}

    def take_in(self, pids: set[int]) -> None:
        """Move back those processes of the job that have been moved out, as a container runtime does."""

    def freeze(self, frozen: bool) -> None:
        raise NotImplementedError

    def finish_killing(self) -> None:
        """Finish a kill, after each process has been sent its signal."""
        self.freeze(False)

    def cpu_s(self) -> float:
        """Return the CPU time of all jobs that were ever inside, or 0 if it is not counted."""
        raise NotImplementedError

    def memory_bytes(self) -> tuple[int, int]:
        """Return the job's private, shared and swapped memory, and what the kernel holds for its files."""
        raise NotImplementedError

    def peak_charge_bytes(self) -> int:
        """Return the highest charge of the present job, or 0 if that is unknown."""
        peak = self.files.read_number(f"{self.layout.memory}/{self._PEAK_FILE}")
        return peak if peak > self._earlier_peak_bytes else 0

    def ran_out_of_memory(self) -> bool:
        raise NotImplementedError

    def is_as_new(self) -> bool:
        if not self.counts_memory:
            return True
        self._earlier_peak_bytes = self.peak_charge_bytes() or self._earlier_peak_bytes
        return (
            self._earlier_peak_bytes <= _MOST_HIDDEN_PEAK_BYTES
            and self.files.read_number(f"{self.layout.memory}/{self._CHARGE_FILE}") <= _MOST_LEFT_CHARGE_BYTES
            and not self.ran_out_of_memory()
        )

    def remove(self) -> None:
        remove_cgroups(self.layout.folders)

    @staticmethod
    def write_weight(folder: str, weight: float) -> None:
        raise NotImplementedError

    def _prepare_limit(self, limit_bytes: int | None) -> None:
        raise NotImplementedError

    def _step_in(self) -> None:
        raise NotImplementedError


class CgroupV1(Cgroup):
    _CHARGE_FILE = "memory.usage_in_bytes"
    _PEAK_FILE = "memory.max_usage_in_bytes"

    def __init__(self, layout: Layout, mover: Mover) -> None:
        super().__init__(layout, mover)
        self._entered: list[str] = []
        self._folders, self._folders_without_memory = layout.folders, layout._replace(memory="").folders

    @property
    def counts_memory(self) -> bool:
        """Return whether the cgroup counts memory. Only a job with a limit enters the memory hierarchy."""
        return self.limit_bytes is not None

    def leave(self) -> None:
        while self._entered:
            starters = self._entered.pop().rsplit("/", 2)[0]
            self._mover.move_self(f"{starters}/tasks")

    def leave_memory(self) -> None:
        """Leave the memory hierarchy, where the kernel could kill the starter for the job's use."""
        if self.layout.memory in self._entered:
            self._entered.remove(self.layout.memory)
            self._mover.move_self(f"{self.layout.memory.rsplit('/', 2)[0]}/tasks")

    def freeze(self, frozen: bool) -> None:
        write_if_possible(f"{self.layout.freezer}/freezer.state", "FROZEN" if frozen else "THAWED")

    def cpu_s(self) -> float:
        return (
            int((self.layout.cpuacct and read_system_file(f"{self.layout.cpuacct}/cpuacct.usage")) or 0) / 1e9
        )

    def memory_bytes(self) -> tuple[int, int]:
        figures = _read_figures(f"{self.layout.memory}/memory.stat")
        used = figures[b"total_rss"] + figures[b"total_shmem"] + figures[b"total_swap"]
        kernel = int(read_system_file(f"{self.layout.memory}/memory.kmem.usage_in_bytes") or 0)
        return used, figures[b"total_cache"] - figures[b"total_shmem"] + kernel

    def ran_out_of_memory(self) -> bool:
        return self.counts_memory and bool(
            _figures(self.files.read(f"{self.layout.memory}/memory.oom_control"))[b"oom_kill"]
        )

    @staticmethod
    def write_weight(folder: str, weight: float) -> None:
        # The kernel itself keeps this within its range.
        write_if_possible(f"{folder}/cpu.shares", round(1024 * weight))

    def _prepare_limit(self, limit_bytes: int | None) -> None:
        if limit_bytes != self.limit_bytes:
            # The limit with swap may never be below the one without.
            is_raised = (limit_bytes or math.inf) > (self.limit_bytes or math.inf)
            if is_raised:
                self._limit_with_swap(limit_bytes)
            self.files.write_number(f"{self.layout.memory}/memory.limit_in_bytes", limit_bytes or -1)
            if not is_raised:
                self._limit_with_swap(limit_bytes)

    def _step_in(self) -> None:
        try:
            for folder in self._folders if self.limit_bytes else self._folders_without_memory:
                if folder not in self._entered:
                    self.files.move_self(f"{folder}/tasks")
                    self._entered.append(folder)
        except OSError:
            self.leave()
            raise

    def _limit_with_swap(self, limit_bytes: int | None) -> None:
        # Some hosts do not count swap.
        with contextlib.suppress(OSError):
            self.files.write_number(f"{self.layout.memory}/memory.memsw.limit_in_bytes", limit_bytes or -1)


class CgroupV2(Cgroup):
    _CHARGE_FILE = "memory.current"
    _PEAK_FILE = "memory.peak"
    _was_killed = False

    def is_as_new(self) -> bool:
        # Some kernels kill a process at birth if it is created directly in a cgroup that was once killed.
        return not self._was_killed and super().is_as_new()

    def leave(self) -> None:
        self._mover.step_out(self)
        if self.limit_bytes:
            # If the job is over its limit already, the kernel kills it now.
            write_if_possible(f"{self.layout.memory}/memory.max", self.limit_bytes)

    def take_in(self, pids: set[int]) -> None:
        for pid in pids:
            write_if_possible(f"{self.layout.freezer}/cgroup.procs", pid)

    def freeze(self, frozen: bool) -> None:
        write_if_possible(f"{self.layout.freezer}/cgroup.freeze", int(frozen))

    def finish_killing(self) -> None:
        # This also reaches a process that has changed its user.
        write_if_possible(f"{self.layout.freezer}/cgroup.kill", 1)
        self._was_killed = True
        self.freeze(False)

    def cpu_s(self) -> float:
        return _read_figures(f"{self.layout.cpuacct}/cpu.stat")[b"usage_usec"] / 1e6

    def memory_bytes(self) -> tuple[int, int]:
        figures = _read_figures(f"{self.layout.memory}/memory.stat")
        swapped = int(read_system_file(f"{self.layout.memory}/memory.swap.current") or 0)
        used = figures[b"anon"] + figures[b"shmem"] + max(swapped - figures[b"swapcached"], 0)
        return used, figures[b"file"] - figures[b"shmem"] + figures[b"kernel"]

    def ran_out_of_memory(self) -> bool:
        if self.limit_bytes is None:
            return False
        events = _figures(self.files.read(f"{self.layout.memory}/memory.events"))
        # A kill without an `oom` event happened because the whole host ran out.
        return bool(events[b"oom"] and events[b"oom_kill"])

    @staticmethod
    def write_weight(folder: str, weight: float) -> None:
        write_if_possible(f"{folder}/cpu.weight", min(max(round(100 * weight), 1), 10_000))

    def _prepare_limit(self, limit_bytes: int | None) -> None:
        memory = self.layout.memory
        if self.limit_bytes:
            write_setting(f"{memory}/memory.max", "max")
        if bool(limit_bytes) != bool(self.limit_bytes):
            write_if_possible(f"{memory}/memory.swap.max", 0 if limit_bytes else "max")
            # All of the job dies at once, or a script would see its child die and go on to its next line.
            write_if_possible(f"{memory}/memory.oom.group", int(bool(limit_bytes)))

    def _step_in(self) -> None:
        self._mover.step_in(self)


def _read_figures(path: str) -> Counter[bytes]:
    return _figures(read_system_file(path))


def _figures(text: bytes) -> Counter[bytes]:
    """Parse a file of named figures. A figure that this kernel lacks reads as 0."""
    words = text.split()
    return Counter(dict(zip(words[::2], map(int, words[1::2]), strict=True)))
