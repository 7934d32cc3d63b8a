"""The cgroups that a starter keeps its jobs in.

No code of ours can run between vfork and exec, so a job cannot enter a cgroup by itself, and moving it in
afterwards would miss the children that it has forked by then. A recent system can create a process directly
in a cgroup of version 2. Otherwise the starter steps into the cgroup, starts the job, and steps out. Version
1 moves only the calling thread. Version 2 moves the whole starter, so those jobs start one at a time.

In version 2 the memory limit is set after the exec, when the starter is out of its reach.

systemd removes the empty cgroups below a unit that stops, so any cgroup without a process may vanish.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
import time

from pybatchd.common.platform.linux.process.spawn import can_be_born_in
from pybatchd.common.platform.linux.process_tracking.cgroup_versions import Cgroup, CgroupV1, CgroupV2, Mover
from pybatchd.common.platform.linux.process_tracking.cgroups import (
    Layout,
    enable_controllers,
    is_dedicated,
    own_cgroups,
)

_REWEIGH_S = 1.0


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
        self._mover = Mover(own_cgroups().get("", ""))
        self._numbers = itertools.count()
        self._spare: list[Cgroup] = []
        self._this_thread = _ThreadState()
        # The cgroups that a thread has stayed in, and whether a job has each.
        self._occupied: dict[Cgroup, bool] = {}
        self._lock = threading.Lock()
        self._total_weight = self._weighed_at = 0.0
        first = self._make()
        first.enter(None, 1.0, steps_in=True)
        first.leave()
        self.can_start_directly = layout.version == 2 and can_be_born_in(first.descriptor)
        self.give_back(first)

    def enter(self, limit_bytes: int | None, weight: float, steps_in: bool) -> Cgroup | None:
        """Take an empty cgroup for one start, and `leave` it afterwards. Return None if none can be made."""
        limit_bytes = limit_bytes if self.layout.memory else None
        if (kept := self._this_thread.cgroup) and not self._occupied[kept] and kept.is_as_new():
            with contextlib.suppress(OSError):
                kept.enter(limit_bytes, weight, steps_in)
                self._occupied[kept] = True
                return kept
        self.release_thread()
        while True:
            try:
                cgroup = self._spare.pop()
            except IndexError:
                break
            if self._try_to_enter(cgroup, limit_bytes, weight, steps_in):
                return cgroup
        with contextlib.suppress(OSError):
            if self._try_to_enter(cgroup := self._make(), limit_bytes, weight, steps_in):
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
    def _try_to_enter(cgroup: Cgroup, limit_bytes: int | None, weight: float, steps_in: bool) -> bool:
        try:
            cgroup.enter(limit_bytes, weight, steps_in)
        except OSError:
            cgroup.remove()
            return False
        return True
