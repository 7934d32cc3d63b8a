"""Tracks the process families of a running starter.

The starter adopts every orphan of its jobs, so a job's processes are those below its first one and below its
orphans. An orphan is recognised by its cgroup, an earlier sighting, its session or its mark. One that has
shed them all is killed when the last job that could have made it ends.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import shlex
import signal
import threading
import time

from pybatchd.common.base.backoff import backoff_pauses
from pybatchd.common.platform.job_process import (
    SPAWN_LOCK,
    Command,
    CpuShare,
    FamilyEndedError,
    Reading,
)
from pybatchd.common.platform.linux.process import processes
from pybatchd.common.platform.linux.process.processes import Process
from pybatchd.common.platform.linux.process.spawn import Child, Ending, collect, retry_while_busy
from pybatchd.common.platform.linux.process_tracking.cgroup_versions import Cgroup
from pybatchd.common.platform.linux.process_tracking.cgroups import (
    possible_layouts,
    remove_cgroups,
    take_over_own_cgroup,
)
from pybatchd.common.platform.linux.process_tracking.job_cgroups import Cgroups
from pybatchd.common.platform.linux.process_tracking.meter import Meter
from pybatchd.common.platform.linux.process_tracking.priority import Priorities, weight_of
from pybatchd.common.platform.linux.process_tracking.recovery_records import RecoveryRecords
from pybatchd.common.platform.pool_folders import PoolFolders

# The versions of cgroups that each method of tracking may use.
TRACKING_METHODS = {"auto": (1, 2), "cgroup_v1": (1,), "cgroup_v2": (2,), "tree": ()}
# A start that takes longer than this is hanging on a mount. Its process is killed if it ever appears.
_START_PATIENCE_S = 2.0
_LONGEST_PAUSE_S = 0.5
_MOST_FREEZE_ROUNDS = 100
# A session's leader gets a controlling terminal by opening one.
_EXTRA_PROCESS_START = 'if [ -t 0 ]; then exec "$@" <>/proc/self/fd/0; else exec "$@"; fi'


class ProcessTracker:
    def __init__(self, home: PoolFolders, method: str) -> None:
        self.records = RecoveryRecords(home)
        self.cgroups = self._make_cgroups(TRACKING_METHODS[method])
        self.is_closed = False
        self._numbers = itertools.count()
        self._open: set[ProcessFamily] = set()
        self._total_weight = 0.0
        self._weighing = threading.Lock()
        # For each child of ours, the families that it may belong to.
        self._owners: dict[int, frozenset[ProcessFamily]] = {}

    @property
    def method(self) -> str:
        return f"cgroup_v{self.cgroups.layout.version}" if self.cgroups else "tree"

    def create(self, memory_limit_kib: int | None, share: CpuShare | None = None) -> ProcessFamily:
        family = ProcessFamily(self, next(self._numbers), memory_limit_kib, share or CpuShare())
        self._open.add(family)
        with self._weighing:
            self._total_weight += family.weight
        return family

    def release_thread(self) -> None:
        """Take the calling thread out of the cgroup in which it has stayed, if any."""
        if self.cgroups:
            self.cgroups.release_thread()

    def keep_host_awake(self, is_wanted: bool) -> None:
        """Do nothing, since only Windows is asked not to sleep while jobs run."""

    def close(self) -> None:
        """Kill every job and remove the cgroups. Threads that started jobs must be told to end first."""
        self.is_closed = True
        self.records.kill_leftovers(descendants_too=True)

    def note_child(self, pid: int, family: ProcessFamily) -> None:
        self._owners[pid] = frozenset({family})

    def collect_child(self, pid: int) -> Ending | None:
        if ending := collect(pid):
            self._owners.pop(pid, None)
        return ending

    def forget(self, family: ProcessFamily) -> None:
        self._open.discard(family)
        with self._weighing:
            self._total_weight -= family.weight

    def weigh_jobs(self, may_lower: bool) -> None:
        if self.cgroups:
            self.cgroups.weigh_all(round(self._total_weight, 3), may_lower)

    def may_have_orphans(self, family: ProcessFamily) -> bool:
        return any(family in self._owners.get(pid, (family,)) for pid in processes.adopted_pids())

    def children_of(self, family: ProcessFamily) -> list[int]:
        """Return our children that surely belong to the family.

        Once it has ended, add those that no other job could own.
        """
        found = []
        for pid in processes.adopted_pids():
            owners = self._owners.get(pid) or self._recognise(pid)
            if owners is not None and (
                owners == {family}
                or (family.has_ended and len(owners) != 1 and all(each.has_ended for each in owners))
            ):
                found.append(pid)
        return found

    def _recognise(self, pid: int) -> frozenset[ProcessFamily] | None:
        process = processes.find_process(pid)
        if process is None:
            return None
        candidates = [each for each in self._open.copy() if each.born <= process.born]
        if not processes.LISTS_CHILDREN and any(each.is_starting for each in candidates):
            return None
        sure = [each for each in candidates if each.has_seen(process)]
        if not sure:
            mark = processes.mark_of(pid)
            sure = [each for each in candidates if each.mark == mark or each.cgroup_holds(pid)]
        return self._owners.setdefault(pid, frozenset(sure[:1] or candidates))

    def _make_cgroups(self, versions: tuple[int, ...]) -> Cgroups | None:
        if 2 in versions:
            take_over_own_cgroup()
        for layout in possible_layouts(self.records.pool_name):
            if layout.version in versions:
                self.records.note_cgroups(layout.folders)
                try:
                    return Cgroups(layout)
                except OSError:
                    remove_cgroups(layout.folders)
        return None


class ProcessFamily:
    """Holds one process and all that it starts. `start`, `measure`, `freeze` and `kill` may block."""

    def __init__(
        self, tracker: ProcessTracker, number: int, memory_limit_kib: int | None, share: CpuShare
    ) -> None:
        self.mark = f"{tracker.records.pool_name}:{number}"
        self.born = processes.ticks_now()
        self.child: Child | None = None
        self.ending: Ending | None = None
        self.has_ended = False
        self.weight = weight_of(share)
        self._tracker = tracker
        self._number = number
        self._limit_kib = memory_limit_kib
        self._cgroup: Cgroup | None = None
        self._starting = threading.Lock()
        self._is_given_up = False
        self._is_frozen = False
        self._seen: dict[int, Process] = {}
        self._noted: set[int] = set()
        # The processes that `enter` has started, and how each ended. Two threads may race to reap one.
        self._extra_processes: dict[int, Ending | None] = {}
        self._reaping = threading.Lock()
        self._meter = Meter(memory_limit_kib)
        self._priorities = Priorities(share)

    @property
    def is_starting(self) -> bool:
        return self._starting.locked()

    @property
    def is_frozen(self) -> bool:
        return self._is_frozen

    def start(self, command: Command, keeps_thread: bool = False) -> Child:
        """Start the family's first process.

        With `keeps_thread`, the calling thread may stay in the job's cgroup, which its next job then gets for
        free. It must call `release_thread` before the job is frozen, and before it starts a thread.
        """
        with self._starting:
            if self.has_ended or self._tracker.is_closed:
                raise FamilyEndedError
            self._tracker.weigh_jobs(may_lower=False)
            if self._priorities.needs_own_thread:
                self._tracker.release_thread()
                return retry_while_busy(lambda: self._priorities.start(lambda: self._spawn(command, False)))
            return retry_while_busy(lambda: self._spawn(command, keeps_thread))

    def enter(self, command: Command) -> Child:
        """Start an extra process in the family, as for a shell. The caller must `collect_extra_process` it.

        The process moves itself into the cgroup, because the starter could be frozen or killed in there.
        """
        with self._starting:
            if self.has_ended or self._tracker.is_closed:
                raise FamilyEndedError
            steps = []
            if cgroup := self._cgroup:
                layout = cgroup.layout if cgroup.counts_memory else cgroup.layout._replace(memory="")
                steps = [f"echo $$ > {shlex.quote(folder)}/cgroup.procs" for folder in layout.folders]
            # The folder may be on a mount that hangs, which must not happen while we hold the locks.
            script = " && ".join([*steps, f"cd {shlex.quote(command.folder)}", _EXTRA_PROCESS_START])
            command = command._replace(arguments=["/bin/sh", "-c", script, "sh", *command.arguments])
            return self._priorities.start(lambda: self._spawn_extra_process(command))

    def collect_extra_process(self, extra: Child) -> tuple[int, bool]:
        """Reap an exited extra process. Return its status as a shell gives it, and whether it was killed."""
        self._collect(extra.pid)
        extra.close()
        ending = self._extra_processes.pop(extra.pid)
        number = ending.signal if ending else signal.SIGKILL
        status = 128 + number if number else (ending and ending.code) or 0
        return status, status == 128 + signal.SIGKILL

    def hang_up(self, extra: Child, kills: bool) -> None:
        """Send SIGHUP to an extra process's group, or kill it and its descendants."""
        # Until the process is reaped, its pid cannot pass to another process.
        with self._reaping, contextlib.suppress(ProcessLookupError, PermissionError):
            if self._extra_processes[extra.pid] is not None:
                return
            if kills:
                processes.kill_processes(processes.with_descendants([extra.pid]).values())
            else:
                os.killpg(extra.pid, signal.SIGHUP)

    def measure(self) -> Reading:
        members = self._members().values()
        if not self.has_ended:
            if (pids := {each.pid for each in members}) - self._noted:
                self._noted = pids
                self._tracker.records.note_processes(self._number, members)
            self._priorities.apply_to(members)
            self._tracker.weigh_jobs(may_lower=True)
        return self._meter.sample(members, self._cgroup)

    def final_reading(self) -> Reading:
        return self._meter.final_reading(self._cgroup)

    def freeze(self, frozen: bool) -> None:
        self._is_frozen = frozen
        if self._cgroup:
            self._cgroup.freeze(frozen)
        done: set[int] = set()
        # A process may fork before its turn comes.
        for _ in range(_MOST_FREEZE_ROUNDS):
            fresh = [each for pid, each in self._members().items() if pid not in done]
            if not fresh:
                return
            done.update(each.pid for each in fresh)
            if not self._cgroup:
                for process in fresh:
                    processes.signal_process(process, signal.SIGSTOP if frozen else signal.SIGCONT)

    def end_if_empty(self) -> bool:
        """End the family quickly if its job has exited and left no process.

        Otherwise the caller must `kill` it.
        """
        self.has_ended = True
        if self.child is None or self._is_frozen or self.is_starting or self._unreaped_extra_processes():
            return False
        self._collect(self.child.pid)
        return self.ending is not None and not self._tracker.may_have_orphans(self)

    def kill(self) -> None:
        """Kill the family, and return when no process is left."""
        self.has_ended = True
        if self._starting.acquire(timeout=_START_PATIENCE_S):
            self._starting.release()
            self._kill_members()
        else:
            self._is_given_up = True
            threading.Thread(target=self._clear_up_late, daemon=True).start()

    def release(self) -> None:
        """Free the family's resources. Call this once it is empty."""
        if not self._is_given_up:
            self._release()

    def has_seen(self, process: Process) -> bool:
        """Return whether this process, or its session, has been seen in the family."""
        if (self.child and process.session == self.child.pid) or process.session in self._extra_processes:
            return True
        seen = self._seen.get(process.pid) or self._seen.get(process.session)
        return seen is not None and (seen.born == process.born or seen.session == process.session)

    def cgroup_holds(self, pid: int) -> bool:
        cgroup = self._cgroup
        return cgroup is not None and pid in cgroup.pids()

    def _spawn(self, command: Command, keeps_thread: bool) -> Child:
        cgroups = self._tracker.cgroups
        if cgroups and cgroups.can_start_directly and not command.limits:
            # A faulty cgroup gives the same errors as a faulty program. Stepping in tells the two apart.
            with contextlib.suppress(OSError):
                return self._spawn_in_cgroup(command, keeps_thread, steps_in=False)
        return self._spawn_in_cgroup(command, keeps_thread, steps_in=True)

    def _spawn_in_cgroup(self, command: Command, keeps_thread: bool, steps_in: bool) -> Child:
        if cgroups := self._tracker.cgroups:
            # An earlier attempt may have failed.
            self._give_back_cgroup()
            self._cgroup = cgroups.enter(self._limit_kib and self._limit_kib * 1024, self.weight, steps_in)
        try:
            descriptor = self._cgroup.descriptor if self._cgroup and not steps_in else None
            self.child = Child(command, self.mark, descriptor)
            self._tracker.note_child(self.child.pid, self)
        finally:
            if cgroups and self._cgroup:
                cgroups.leave(self._cgroup, keeps_thread)
        return self.child

    def _spawn_extra_process(self, command: Command) -> Child:
        with SPAWN_LOCK, self._reaping:
            extra = Child(command._replace(folder="/"), self.mark)
            self._extra_processes[extra.pid] = None
        self._tracker.note_child(extra.pid, self)
        return extra

    def _clear_up_late(self) -> None:
        # A process that hangs in exec is in the cgroup already, and may die of a signal there.
        if self._cgroup:
            processes.kill_processes(processes.with_descendants(self._cgroup.pids()).values())
        with self._starting:
            self._kill_members()
        self._release()

    def _kill_members(self) -> None:
        pauses_s = backoff_pauses(0.0005, _LONGEST_PAUSE_S)
        # A process that moves to us while we look can be missed once, but not twice.
        while self.child and (members := self._members() or self._members()):
            processes.kill_processes(members.values())
            if self._cgroup:
                self._cgroup.finish_killing()
            if self._tracker.is_closed:
                return
            time.sleep(next(pauses_s))
        if self._cgroup and self._is_frozen:
            self._cgroup.freeze(False)

    def _release(self) -> None:
        self._tracker.forget(self)
        self._priorities.close()
        if self.child:
            self.child.close()
        if self._noted:
            self._tracker.records.drop_processes(self._number)
        self._give_back_cgroup()

    def _give_back_cgroup(self) -> None:
        cgroup, self._cgroup = self._cgroup, None
        if cgroup and self._tracker.cgroups:
            self._tracker.cgroups.give_back(cgroup)

    def _members(self) -> dict[int, Process]:
        """Return the family's live processes, and reap its dead ones.

        The first process is reaped only after the family has ended.
        """
        first = [self.child.pid] if self.child and self.ending is None else []
        roots = {*first, *self._unreaped_extra_processes(), *self._tracker.children_of(self)}
        alive = {pid for pid in roots if (pid in first and not self.has_ended) or not self._collect(pid)}
        cgroup = self._cgroup
        inside = cgroup.pids() if cgroup else set()
        self._seen = members = processes.with_descendants(alive | inside)
        if cgroup and not self.has_ended:
            cgroup.take_in(members.keys() - inside)
        return members

    def _unreaped_extra_processes(self) -> list[int]:
        return [pid for pid, ending in self._extra_processes.copy().items() if ending is None]

    def _collect(self, pid: int) -> bool:
        with self._reaping:
            ending = self._tracker.collect_child(pid)
            if ending is None:
                return False
            if pid in self._extra_processes:
                self._extra_processes[pid] = ending
        self._meter.note_ending(ending)
        if self.child and pid == self.child.pid and self.ending is None:
            self.ending = ending
        return True
