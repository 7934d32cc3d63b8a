"""A job's cores and its CPU, disk and out-of-memory priorities."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from pybatchd.common.platform.job_process import CpuShare, cores_at
from pybatchd.common.platform.linux.process.processes import Process
from pybatchd.common.platform.linux.process_tracking.cgroups import write_if_possible, write_setting

_Result = TypeVar("_Result")
_IDLE_DISK_NICENESS = 10
_LOWEST_BEST_EFFORT_LEVEL = 7
# When the host runs out of memory, the kernel should kill a job and not a daemon.
_OOM_SCORE_ADJUSTMENT = 800


def weight_of(share: CpuShare) -> float:
    """Return a job's cgroup weight.

    Each step of niceness divides it by 1.25, as the kernel does for a process.
    """
    return share.cpus / 1.25**share.niceness


def _apply_to_this_thread(share: CpuShare) -> None:
    import psutil

    if share.cores:
        os.sched_setaffinity(0, cores_at(share.cores))
    if share.niceness:
        thread = psutil.Process(threading.get_native_id())
        # Some sandboxes have no disk priorities.
        with contextlib.suppress(OSError, psutil.Error):
            if share.niceness >= _IDLE_DISK_NICENESS:
                thread.ionice(psutil.IOPRIO_CLASS_IDLE)
            else:
                thread.ionice(psutil.IOPRIO_CLASS_BE, _LOWEST_BEST_EFFORT_LEVEL)
        os.nice(share.niceness)


class Priorities:
    """Gives one job its cores and priorities."""

    def __init__(self, share: CpuShare) -> None:
        self._share = share
        self.needs_own_thread = bool(share.cores or share.niceness)
        self._thread: ThreadPoolExecutor | None = None
        self._is_first_sample = True
        self._lowered_sessions: set[int] = set()

    def start(self, spawn: Callable[[], _Result]) -> _Result:
        """Call `spawn` in a thread that has the job's cores and priorities, which its process inherits.

        Only root can raise a thread's priority again, so each such job gets a new thread. The thread lasts
        until `close`, because a process may ask to be killed when the thread that started it ends.
        """
        if self._thread is None:
            self._thread = ThreadPoolExecutor(1)
            self._thread.submit(_apply_to_this_thread, self._share).result()
        return self._thread.submit(spawn).result()

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown(wait=False)

    def apply_to(self, members: Iterable[Process]) -> None:
        """Set what is not inherited from a thread. This is done at each sample, so short jobs go without."""
        for process in members:
            if self._is_first_sample:
                write_if_possible(f"/proc/{process.pid}/oom_score_adj", _OOM_SCORE_ADJUSTMENT)
            if self._share.niceness and process.session not in self._lowered_sessions:
                self._lower_autogroup(process)
        self._is_first_sample = False

    def _lower_autogroup(self, process: Process) -> None:
        """Lower the priority of the job's session.

        Outside a CPU cgroup, niceness counts only within one session.
        """
        # The kernel takes ten such changes a second from ordinary users. The next sample tries again.
        with contextlib.suppress(OSError):
            write_setting(f"/proc/{process.pid}/autogroup", self._share.niceness)
            self._lowered_sessions.add(process.session)
