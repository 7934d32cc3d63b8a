"""Tracks the process families of a running starter."""

from __future__ import annotations

import time

from pybatchd.common.platform.job_process import Command, CpuShare, FamilyEndedError, Reading
from pybatchd.common.platform.pool_folders import PoolFolders
from pybatchd.common.platform.windows.api.job_objects import JobObject
from pybatchd.common.platform.windows.api.process_handles import TICKS_PER_SECOND, ProcessHandle
from pybatchd.common.platform.windows.api.win32 import function
from pybatchd.common.platform.windows.process.detached import kill_tree
from pybatchd.common.platform.windows.process.signals import KILL
from pybatchd.common.platform.windows.process.spawn import Child, Ending

_KILL_POLL_S = 0.01
_MOST_FREEZE_ROUNDS = 100
# Windows limits what a job has allocated, and programs allocate much that they never touch.
_CEILING_FACTOR, _CEILING_EXTRA_KIB = 2, 2**20
_CONTINUOUS, _SYSTEM_REQUIRED = 0x80000000, 1
_set_execution_state = function("kernel32.SetThreadExecutionState", "u:u")


def keep_awake(is_wanted: bool) -> bool:
    """Ask Windows to stay awake, or stop asking. Return whether it has accepted."""
    return bool(_set_execution_state(_CONTINUOUS | _SYSTEM_REQUIRED * is_wanted))


class ProcessTracker:
    """Keeps each job in a Job Object of its own."""

    method = "job_object"

    def __init__(self, home: PoolFolders, method: str) -> None:
        self._open: set[ProcessFamily] = set()

    def create(self, memory_limit_kib: int | None, share: CpuShare | None = None) -> ProcessFamily:
        family = ProcessFamily(self, memory_limit_kib, share or CpuShare())
        self._open.add(family)
        return family

    def forget(self, family: ProcessFamily) -> None:
        self._open.discard(family)

    def release_thread(self) -> None:
        """Do nothing, since no thread of ours ever enters a Job Object."""

    def keep_host_awake(self, is_wanted: bool) -> None:
        """Windows ties this request to a thread, so the same thread must make every call."""
        keep_awake(is_wanted)

    def close(self) -> None:
        for family in self._open.copy():
            family.kill()


class ProcessFamily:
    """Holds one process and all that it starts. `start`, `measure`, `freeze` and `kill` may block."""

    def __init__(self, tracker: ProcessTracker, memory_limit_kib: int | None, share: CpuShare) -> None:
        self._share = share
        self.child: Child | None = None
        self.has_ended = False
        self._tracker = tracker
        self._limit_kib = memory_limit_kib
        self.job = JobObject()
        if memory_limit_kib is not None:
            self.job.limit_memory(1024 * (_CEILING_FACTOR * memory_limit_kib + _CEILING_EXTRA_KIB))
        # A process goes by its pid and the time of its birth.
        self._frozen: set[tuple[int, int]] = set()
        self._cpu_ticks: dict[tuple[int, int], tuple[int, int]] = {}
        self._peak_kib = 0

    @property
    def ending(self) -> Ending | None:
        return self.child.ending() if self.child else None

    @property
    def is_frozen(self) -> bool:
        return bool(self._frozen)

    def enter(self, command: Command) -> Child:
        """Start an extra process in the family, such as a shell. `collect_extra_process` must follow."""
        if self.has_ended:
            raise FamilyEndedError
        return Child(command, self.job, self._share.cores)

    def collect_extra_process(self, extra: Child) -> tuple[int, bool]:
        """Return the status of an extra process that has exited, and whether it may have been killed."""
        status = extra.process.exit_code() or 0
        extra.close()
        return status, status != 0

    def hang_up(self, extra: Child, kills: bool) -> None:
        """Kill an extra process and its descendants, since Windows has no signal for a lost terminal."""
        kill_tree(extra.pid)

    def start(self, command: Command, keeps_thread: bool = False) -> Child:
        if self.has_ended:
            raise FamilyEndedError
        # If it is released while this hangs on a share, the process cannot join and is killed unstarted.
        self.child = Child(command, self.job, self._share.cores)
        return self.child

    def measure(self) -> Reading:
        sizes = [self._note_usage(process) for process in self.job.members()]
        self._peak_kib = max(self._peak_kib, sum(sizes))
        return self._reading(sum(sizes), len(sizes))

    def final_reading(self) -> Reading:
        if self.child:
            self._note_usage(self.child.process)
        return self._reading(0, 0)

    def freeze(self, frozen: bool) -> None:
        # A process may start another before its turn comes.
        for _ in range(_MOST_FREEZE_ROUNDS):
            before = len(self._frozen)
            for process in self.job.members():
                name = (process.pid, process.ticks()[0])
                if frozen and name not in self._frozen:
                    self._frozen.add(name)
                    process.suspend()
                elif not frozen and name in self._frozen:
                    self._frozen.remove(name)
                    process.resume()
            if len(self._frozen) == before:
                return

    def end_if_empty(self) -> bool:
        """End the family quickly if its job has exited and left no process.

        Otherwise the caller must `kill` it.
        """
        self.has_ended = True
        return self.ending is not None and not self.job.pids()

    def kill(self) -> None:
        """Kill the family, and return when no process is left."""
        self.has_ended = True
        while self.job.pids() or (self.child and not self.child.has_exited()):
            if self.child:
                self.child.send_signal(KILL)
            time.sleep(_KILL_POLL_S)

    def release(self) -> None:
        """Free the family's resources. Call this once it is empty."""
        self._tracker.forget(self)
        self.job.close()
        if self.child:
            self.child.close()

    def _note_usage(self, process: ProcessHandle) -> int:
        """Record what the process has used, and return its present size."""
        born, user, system = process.ticks()
        earlier = self._cpu_ticks.get((process.pid, born), (0, 0))
        self._cpu_ticks[process.pid, born] = max(earlier, (user, system))
        size_kib, peak_kib = process.resident_kib()
        self._peak_kib = max(self._peak_kib, peak_kib)
        return size_kib

    def _reading(self, memory_kib: int, count: int) -> Reading:
        seen = list(self._cpu_ticks.values())
        # The job's own account also has the processes that came and went between two looks.
        user, system = max(
            self.job.cpu_ticks(), (sum(each[0] for each in seen), sum(each[1] for each in seen))
        )
        was_refused = False
        if self._limit_kib is not None and (was_refused := self.job.has_hit_memory_limit()):
            self._peak_kib = max(self._peak_kib, self._limit_kib + 1)
        is_over = self._limit_kib is not None and self._peak_kib > self._limit_kib
        cpu_s = user / TICKS_PER_SECOND, system / TICKS_PER_SECOND
        return Reading(*cpu_s, memory_kib, self._peak_kib, count, is_over, was_refused)
