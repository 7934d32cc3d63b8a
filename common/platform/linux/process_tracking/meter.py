"""Measuring the CPU time and memory of one job. Pages of files never count as its memory.

Each source sees only a part of the truth, so a figure is the highest of what the sources give.
"""

from __future__ import annotations

from collections.abc import Collection

from pybatchd.common.platform.job_process import Reading
from pybatchd.common.platform.linux.process import processes
from pybatchd.common.platform.linux.process.processes import TICKS_PER_SECOND, Process
from pybatchd.common.platform.linux.process.spawn import Ending
from pybatchd.common.platform.linux.process_tracking.cgroup_versions import Cgroup


class Meter:
    def __init__(self, limit_kib: int | None) -> None:
        self._limit_kib = limit_kib
        self._cpu = _CpuMeter()
        # The largest sample. No other figure is sure enough to end a job for.
        self._sampled_kib = 0
        # The kernel's peaks also cover the time between two samples, but include pages of files. Those are
        # taken off as far as they are known: what was mapped, what was cached, and what was read or written.
        self._process_peak = _Peak()
        self._charge_peak = _Peak()
        self._faulted_kib = self._disk_traffic_kib = 0

    def note_ending(self, ending: Ending) -> None:
        self._cpu.note_ending(ending)
        self._process_peak.note(ending.peak_memory_kib, 0)
        self._faulted_kib = max(self._faulted_kib, processes.most_faulted_kib(ending.page_faults))
        self._disk_traffic_kib += ending.disk_traffic_kib

    def sample(self, members: Collection[Process], cgroup: Cgroup | None) -> Reading:
        self._cpu.sample(members, cgroup)
        alive = [each for each in members if not each.is_dead]
        figures = {each.pid: processes.memory_of(each.pid) for each in alive}
        for process in alive:
            self._process_peak.note(figures[process.pid].peak_kib, figures[process.pid].file_kib)
            self._faulted_kib = max(self._faulted_kib, processes.most_faulted_kib(process.page_faults))
        if cgroup and cgroup.counts_memory:
            memory_kib = self._sample_cgroup(cgroup)
        else:
            # Between vfork and exec a child has its parent's very memory.
            pids = [each.pid for each in alive if figures[each.pid] != figures.get(each.parent)]
            memory_kib = sum(figures[pid].used_kib for pid in pids)
            if memory_kib > self._sampled_kib:
                # Forked workers share pages, which the plain sum counts many times.
                memory_kib = sum(map(processes.proportional_kib, pids))
            self._sampled_kib = max(self._sampled_kib, memory_kib)
        return self._reading(memory_kib, len(alive), cgroup)

    def final_reading(self, cgroup: Cgroup | None) -> Reading:
        self._cpu.finish(cgroup)
        if cgroup and cgroup.counts_memory and (peak_bytes := cgroup.peak_charge_bytes()):
            self._sample_cgroup(cgroup)
            self._charge_peak.note(peak_bytes // 1024, self._disk_traffic_kib)
        return self._reading(0, 0, cgroup)

    def _sample_cgroup(self, cgroup: Cgroup) -> int:
        memory_kib, files_kib = (size // 1024 for size in cgroup.memory_bytes())
        self._sampled_kib = max(self._sampled_kib, memory_kib)
        self._charge_peak.note(0, files_kib)
        return memory_kib

    def _reading(self, memory_kib: int, count: int, cgroup: Cgroup | None) -> Reading:
        of_process = min(self._process_peak.without_files_kib, self._faulted_kib)
        peak_kib = max(self._sampled_kib, of_process, self._charge_peak.without_files_kib)
        if cgroup and cgroup.limit_bytes:
            is_over = was_killed = cgroup.ran_out_of_memory()
            limit_kib = cgroup.limit_bytes // 1024
            peak_kib = limit_kib if was_killed else min(peak_kib, limit_kib)
        else:
            is_over, was_killed = self._limit_kib is not None and self._sampled_kib > self._limit_kib, False
        return Reading(*self._cpu.seconds, memory_kib, peak_kib, count, is_over, was_killed)


class _Peak:
    def __init__(self) -> None:
        self._total_kib = self._files_kib = 0

    @property
    def without_files_kib(self) -> int:
        return self._total_kib - self._files_kib

    def note(self, total_kib: int, files_kib: int) -> None:
        self._total_kib, self._files_kib = max(self._total_kib, total_kib), max(self._files_kib, files_kib)


class _CpuMeter:
    """Measures a job's CPU time.

    A process passes its time on to the parent that waits for it, but not to one that ignores SIGCHLD. That
    time is found in the cgroup, or else in the last sample of the process.
    """

    def __init__(self) -> None:
        # User and system time.
        self.seconds = (0.0, 0.0)
        self._collected_user_s = self._collected_system_s = 0.0
        self._own_ticks: dict[tuple[int, int], int] = {}
        self._vanished_ticks = 0
        # What the cgroup's earlier jobs used. A job too short for a sample never pays for reading it.
        self._earlier_s: float | None = None

    def note_ending(self, ending: Ending) -> None:
        self._collected_user_s += ending.user_cpu_s
        self._collected_system_s += ending.system_cpu_s

    def sample(self, members: Collection[Process], cgroup: Cgroup | None) -> None:
        user_s = self._collected_user_s + sum(each.user_ticks for each in members) / TICKS_PER_SECOND
        system_s = self._collected_system_s + sum(each.system_ticks for each in members) / TICKS_PER_SECOND
        present = {(each.pid, each.born): each.own_ticks for each in members}
        self._vanished_ticks += sum(ticks for name, ticks in self._own_ticks.items() if name not in present)
        self._own_ticks = present
        total_s = (self._vanished_ticks + sum(present.values())) / TICKS_PER_SECOND
        if cgroup and (counted_s := cgroup.cpu_s()):
            if self._earlier_s is None:
                self._earlier_s = counted_s - user_s - system_s
            total_s = max(total_s, counted_s - self._earlier_s)
        self.seconds = (max(user_s, total_s - system_s), system_s)

    def finish(self, cgroup: Cgroup | None) -> None:
        if self._own_ticks or self._vanished_ticks or self._earlier_s is not None:
            self.sample((), None if self._earlier_s is None else cgroup)
        else:
            self.seconds = (self._collected_user_s, self._collected_system_s)
