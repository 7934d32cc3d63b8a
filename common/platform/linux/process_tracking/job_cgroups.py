"""The cgroups that a starter keeps its jobs in.

No code of ours can run between vfork and exec, so a job cannot enter a cgroup by itself, and moving it in
afterwards would miss the children that it has forked by then. So the starter steps into the cgroup, starts
the job, and steps out. Version 1 moves only the calling thread. Version 2 moves the whole starter, so there
jobs start one at a time, and the memory limit is set only once the starter is out of its reach.

systemd removes the empty cgroups below a unit that stops, so any cgroup without a process may vanish.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import threading
import time
import weakref
from collections import Counter

from pybatchd.common.platform.job_process import SPAWN_LOCK
from pybatchd.common.platform.linux.process.processes import read_system_file
from pybatchd.common.platform.linux.process_tracking.cgroups import (
    Layout,
    enable_controllers,
    is_dedicated,
    own_cgroups,
    remove_cgroups,
    write_if_possible,
    write_setting,
)

# A cgroup that is still charged more than this for cached files would leave its next job too little.
_MOST_LEFT_CHARGE_BYTES = 4 * 2**20
# The kernel's peak cannot be reset, so a reused cgroup hides a peak that is lower than an earlier one.
_MOST_HIDDEN_PEAK_BYTES = 32 * 2**20
_REWEIGH_S = 1.0
# A start that takes longer may hang on a mount, and must not hold up the others.
_SLOW_START_S = 0.25
_SHORT_FILE_BYTES = 400


class _ThreadState(threading.local):
    # The cgroup that this thread has stayed in after starting a job.
    cgroup: Cgroup | None = None


class Cgroups:
    """Hands out cgroups, and reuses them because making one costs more than a short job.

    A weight is in cores: a job of weight 2 competes like two ordinary processes.
    """

    def __init__(self, layout: Layout) -> None:
        """Raises OSError if we cannot use that layout."""
        self.layout = layout
        self._kind = CgroupV1 if layout.version == 1 else CgroupV2
        self._mover = _Mover(own_cgroups().get("", ""))
        self._numbers = itertools.count()
        self._spare: list[Cgroup] = []
        self._this_thread = _ThreadState()
        # The cgroups that a thread has stayed in, and whether a job has each.
        self._occupied: dict[Cgroup, bool] = {}
        self._lock = threading.Lock()
        self._total_weight = self._weighed_at = 0.0
        first = self._make()
        first.enter(None, 1.0)
        first.leave()
        self.give_back(first)

    def enter(self, limit_bytes: int | None, weight: float) -> Cgroup | None:
        """Step into an empty cgroup, which the caller must `leave`. Return None if none can be made."""
        limit_bytes = limit_bytes if self.layout.memory else None
        if (kept := self._this_thread.cgroup) and not self._occupied[kept] and kept.is_as_new():
            with contextlib.suppress(OSError):
                kept.enter(limit_bytes, weight)
                self._occupied[kept] = True
                return kept
        self.release_thread()
        while True:
            try:
                cgroup = self._spare.pop()
            except IndexError:
                break
            if self._try_to_enter(cgroup, limit_bytes, weight):
                return cgroup
        with contextlib.suppress(OSError):
            if self._try_to_enter(cgroup := self._make(), limit_bytes, weight):
                return cgroup
        return None

    def leave(self, cgroup: Cgroup, keeps_thread: bool) -> None:
        """Step out of the cgroup. A kept thread leaves only what it must, since each move is costly."""
        if not isinstance(cgroup, CgroupV1):
            cgroup.leave()
            return
        self._this_thread.cgroup, self._occupied[cgroup] = cgroup, True
        if keeps_thread:
            cgroup.leave_memory()
        else:
            self.release_thread()

    def release_thread(self) -> None:
        if cgroup := self._this_thread.cgroup:
            self._this_thread.cgroup = None
            cgroup.leave()
            with self._lock:
                has_job = self._occupied.pop(cgroup)
            if not has_job:
                self.give_back(cgroup)

    def give_back(self, cgroup: Cgroup) -> None:
        with self._lock:
            if cgroup in self._occupied:
                self._occupied[cgroup] = False
                return
        if cgroup.is_as_new():
            self._spare.append(cgroup)
        else:
            cgroup.remove()

    def weigh_all(self, total: float, may_lower: bool) -> None:
        """Give our jobs together the sum of their weights, against other owners' jobs and other programs.

        Starting a job only raises the weight, so that a stream of short jobs writes nothing. It is written
        again now and then while jobs last, because a reload of systemd resets the weight of a scope.
        """
        is_due = may_lower and (
            total != self._total_weight or time.monotonic() > self._weighed_at + _REWEIGH_S
        )
        if self.layout.cpu and (is_due or total > self._total_weight):
            self._total_weight, self._weighed_at = total, time.monotonic()
            self._kind.write_weight(self.layout.cpu, total)
            if is_dedicated(starters := os.path.dirname(self.layout.cpu)):
                self._kind.write_weight(starters, total)

    def _make(self) -> Cgroup:
        layout = self.layout.below(f"job-{next(self._numbers)}")
        for folder in layout.folders:
            os.makedirs(folder, exist_ok=True)
        if layout.version == 2:
            enable_controllers(self.layout.freezer)
        return self._kind(layout, self._mover)

    @staticmethod
    def _try_to_enter(cgroup: Cgroup, limit_bytes: int | None, weight: float) -> bool:
        try:
            cgroup.enter(limit_bytes, weight)
        except OSError:
            cgroup.remove()
            return False
        return True


class _OpenFiles:
    """Files of cgroups that are used for every job, and so stay open."""

    def __init__(self) -> None:
        self._descriptors: dict[str, int] = {}

    def move_self(self, path: str) -> None:
        self.write_number(path, 0)

    def write_number(self, path: str, number: int) -> None:
        os.write(self._open(path, os.O_WRONLY), b"%d" % number)

    def read(self, path: str) -> bytes:
        """Return a short file's bytes, or nothing if there is no such file."""
        try:
            return os.pread(self._open(path, os.O_RDONLY), _SHORT_FILE_BYTES, 0)
        except OSError:
            return read_system_file(path)

    def read_number(self, path: str) -> int:
        return int(self.read(path) or 0)

    def _open(self, path: str, flags: int) -> int:
        if path not in self._descriptors:
            descriptor = self._descriptors[path] = os.open(path, flags)
            weakref.finalize(self, os.close, descriptor)
        return self._descriptors[path]


class _Mover(_OpenFiles):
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

    def __init__(self, layout: Layout, mover: _Mover) -> None:
        self.layout = layout
        self.files = _OpenFiles()
        self.limit_bytes: int | None = None
        self._mover = mover
        self._weight = 1.0
        self._earlier_peak_bytes = 0

    @property
    def counts_memory(self) -> bool:
        return bool(self.layout.memory)

    def enter(self, limit_bytes: int | None, weight: float) -> None:
        """Enter the cgroup.

        Until `leave`, a process that this thread starts is born inside. Raises OSError.
        """
        if weight != self._weight and self.layout.cpu:
            self.write_weight(self.layout.cpu, weight)
            self._weight = weight
        self._step_in(limit_bytes)
        self.limit_bytes = limit_bytes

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

    def _step_in(self, limit_bytes: int | None) -> None:
        raise NotImplementedError


class CgroupV1(Cgroup):
    _CHARGE_FILE = "memory.usage_in_bytes"
    _PEAK_FILE = "memory.max_usage_in_bytes"

    def __init__(self, layout: Layout, mover: _Mover) -> None:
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

    def _step_in(self, limit_bytes: int | None) -> None:
        if limit_bytes != self.limit_bytes:
            # The limit with swap may never be below the one without.
            is_raised = (limit_bytes or math.inf) > (self.limit_bytes or math.inf)
            if is_raised:
                self._limit_with_swap(limit_bytes)
            self.files.write_number(f"{self.layout.memory}/memory.limit_in_bytes", limit_bytes or -1)
            if not is_raised:
                self._limit_with_swap(limit_bytes)
        try:
            for folder in self._folders if limit_bytes else self._folders_without_memory:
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

    def _step_in(self, limit_bytes: int | None) -> None:
        memory = self.layout.memory
        if self.limit_bytes:
            write_setting(f"{memory}/memory.max", "max")
        if bool(limit_bytes) != bool(self.limit_bytes):
            write_if_possible(f"{memory}/memory.swap.max", 0 if limit_bytes else "max")
            # All of the job dies at once, or a script would see its child die and go on to its next line.
            write_if_possible(f"{memory}/memory.oom.group", int(bool(limit_bytes)))
        self._mover.step_in(self)


def _read_figures(path: str) -> Counter[bytes]:
    return _figures(read_system_file(path))


def _figures(text: bytes) -> Counter[bytes]:
    """Parse a file of named figures. A figure that this kernel lacks reads as 0."""
    words = text.split()
    return Counter(dict(zip(words[::2], map(int, words[1::2]), strict=True)))
