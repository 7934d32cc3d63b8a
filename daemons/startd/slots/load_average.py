"""Splits the machine's load average between its jobs and its owner."""

from __future__ import annotations

import math

from pybatchd.common.protocol.messages.runs import RunEnded, RunUsage
from pybatchd.daemons.startd.model.events import Context
from pybatchd.daemons.startd.model.records import Slot, SlotKind, SlotRun
from pybatchd.daemons.startd.model.slot_states import SlotState
from pybatchd.daemons.startd.slots.machine import Machine
from pybatchd.daemons.startd.slots.policy_evaluation import PolicyEvaluator

# This equals the time constant of the system's load average, so that the two can be subtracted.
_TIME_CONSTANT_S = 60.0
_SHORTEST_SAMPLE_S = 0.5


class LoadMeter:
    """Computes each slot's LoadAvg, CondorLoadAvg and CpuBusyTime."""

    def __init__(self, machine: Machine, policy: PolicyEvaluator, context: Context) -> None:
        self._machine = machine
        self._policy = policy
        self._context = context
        self._averaged_at = context.now.steady
        # CPU seconds of runs that have ended since then.
        self._ended_cpu_s = 0.0

    def note_usage(self, run: SlotRun, usage: RunUsage) -> None:
        now, cpu_s = self._context.now.steady, usage.user_cpu_s + usage.system_cpu_s
        since = run.began_at if run.cpu.read_at is None else run.cpu.read_at
        if now - since >= _SHORTEST_SAMPLE_S:
            run.cpu.rate = max(cpu_s - run.cpu.total_s, 0.0) / (now - since)
            if run.cpu.read_at is None and since < self._averaged_at - _TIME_CONSTANT_S:
                # The run was adopted from an earlier startd, and its past CPU time is not present load.
                run.cpu.counted_s = max(cpu_s - run.cpu.rate * _TIME_CONSTANT_S, 0.0)
            run.cpu.total_s, run.cpu.read_at = cpu_s, now

    def note_results(self, announced: SlotRun | None, rows: list[RunEnded]) -> None:
        cpu_s = sum(row.usage.user_cpu_s + row.usage.system_cpu_s for row in rows)
        if announced and announced.id not in announced.bundle.open_runs:
            cpu_s -= announced.cpu.counted_s
        self._ended_cpu_s += max(cpu_s, 0.0)

    def average(self) -> None:
        """Fold the CPU time since the last call into the averages."""
        machine, now = self._machine, self._context.now.steady
        elapsed_s = max(now - self._averaged_at, 1e-6)
        kept = math.exp(-elapsed_s / _TIME_CONSTANT_S)
        weight = (1 - kept) / elapsed_s
        total_s, self._ended_cpu_s, self._averaged_at = self._ended_cpu_s, 0.0, now
        for slot in machine.slots.values():
            cpu_s = _uncounted_cpu(slot.claim.run, now) if slot.claim and slot.claim.run else 0.0
            slot.load = slot.load * kept + cpu_s * weight
            total_s += cpu_s
        machine.jobs_load = machine.jobs_load * kept + total_s * weight

    def show(self) -> None:
        shares, now = self._owner_shares(), self._context.now.steady
        for slot in self._machine.slots.values():
            slot.ad["CondorLoadAvg"] = round(slot.load, 2)
            slot.ad["LoadAvg"] = round(slot.load + shares.get(slot.parent or slot.name, 0.0), 2)
            if not self._policy.is_true("CPUBUSY", slot):
                slot.cpu_busy_since = None
            elif slot.cpu_busy_since is None:
                slot.cpu_busy_since = now
            slot.ad["CpuIsBusy"] = slot.cpu_busy_since is not None
            slot.ad["CpuBusyTime"] = 0 if slot.cpu_busy_since is None else int(now - slot.cpu_busy_since)

    def _owner_shares(self) -> dict[str, float]:
        """Return each slot's share of the owner's load. Free slots take it first, to spare running jobs."""
        machine = self._machine
        left = max(machine.measured.load_average - machine.jobs_load, 0.0)
        slots = sorted((s for s in machine.slots.values() if s.kind is not SlotKind.DYNAMIC), key=_load_order)
        shares = {}
        for slot in slots:
            shares[slot.name] = left if slot is slots[-1] else min(left, slot.size["Cpus"])
            left -= shares[slot.name]
        return shares


def _load_order(slot: Slot) -> tuple[bool, bool]:
    return slot.state is not SlotState.OWNER, slot.claim is not None


def _uncounted_cpu(run: SlotRun, now: float) -> float:
    """Return the run's CPU time since the last call. Between updates its rate is taken as constant."""
    estimate_s = run.cpu.total_s
    if run.cpu.read_at is not None and not run.decisions.frozen:
        estimate_s += run.cpu.rate * (now - run.cpu.read_at)
    uncounted_s = max(estimate_s - run.cpu.counted_s, 0.0)
    run.cpu.counted_s += uncounted_s
    return uncounted_s
