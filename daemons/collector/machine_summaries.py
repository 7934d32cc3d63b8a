"""Sums up the collector's ads by machine, and for the whole pool. Nothing here does I/O."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from operator import is_
from typing import NamedTuple

from pybatchd.common.protocol.messages.collector import AdPage
from pybatchd.common.protocol.messages.pool_use import (
    MACHINE_STATES,
    Amount,
    MachineSummaries,
    MachineSummary,
    PoolTotals,
    QueryMachines,
    QuerySlots,
)
from pybatchd.daemons.collector.queries import project
from pybatchd.daemons.collector.store import AdStore, Source, StoredAd

_JOB_STATES = ("idle", "running", "suspended", "held")
_MAX_TEXT = 1000
_MAX_AMOUNT = 2**40
_MAX_WORDS = 20


class _Slot(NamedTuple):
    """What the sums need of one ad. It is worked out once for each version of the ad."""

    entry: StoredAd
    machine: str
    state: str
    # A partitionable slot's ad has only what is left of it, so the sum over all slots is the whole.
    amounts: tuple[int, ...]
    has_job: bool

    @property
    def is_in_use(self) -> bool:
        return self.state in ("Claimed", "Preempting")


class PoolSummary:
    """Keeps a summary of each machine, and renews only those whose ads have changed."""

    def __init__(self, store: AdStore) -> None:
        self._store = store
        # The key is the id of the stored ad, which the `_Slot` keeps alive.
        self._slots: dict[int, _Slot] = {}
        self._machines: dict[str, tuple[list[_Slot], MachineSummary]] = {}

    def machines(self, query: QueryMachines) -> MachineSummaries:
        machines, words = self._current(), query.search.lower().split()[:_MAX_WORDS]
        found = [each for each in machines if query.name in ("", each.name) and _fits(each, words)]
        found.sort(key=lambda each: (MACHINE_STATES.index(each.state), each.name))
        return MachineSummaries(found[: max(query.limit, 0)], len(found), len(machines))

    def slots(self, query: QuerySlots) -> AdPage:
        self._current()
        slots = self._machines[query.machine][0] if query.machine in self._machines else []
        return AdPage([project(slot.entry.ad, query.projection) for slot in slots], None)

    def totals(self) -> PoolTotals:
        machines = self._current()
        totals = PoolTotals(dict(Counter(each.state for each in machines)))
        if present := [each for each in machines if each.state != "lost"]:
            totals.cpus = _sum(each.cpus for each in present)
            totals.memory = _sum(each.memory for each in present)
            totals.gpus = _sum(each.gpus for each in present)
        for key, entry in self._store.in_order("scheduler"):
            totals.schedds.append(key.name)
            if _is_lost(entry.source):
                totals.lost_schedds.append(key.name)
                continue
            jobs = totals.jobs = totals.jobs or dict.fromkeys(_JOB_STATES, 0)
            for state in _JOB_STATES:
                jobs[state] += _bounded(entry.ad.integer(f"Total{state.title()}Jobs"))
        return totals

    def _current(self) -> list[MachineSummary]:
        entries = (entry for key, entry in self._store.entries.items() if key.type == "machine")
        self._slots = {id(entry): self._slots.get(id(entry)) or _read(entry) for entry in entries}
        by_machine: dict[str, list[_Slot]] = {}
        for slot in self._slots.values():
            by_machine.setdefault(slot.machine, []).append(slot)
        known, self._machines, summaries = self._machines, {}, []
        for name, slots in by_machine.items():
            old = known.get(name)
            is_same = old and len(old[0]) == len(slots) and all(map(is_, old[0], slots))
            summary = old[1] if old and is_same else _summary(name, slots)
            self._machines[name] = slots, summary
            source = slots[0].entry.source
            summary.heard_at = source.heard_at
            summaries.append(summary.replace(state="lost") if _is_lost(source) else summary)
        return summaries


def _read(entry: StoredAd) -> _Slot:
    ad = entry.ad
    amounts = tuple(_bounded(ad.integer(name)) for name in ("Cpus", "Memory", "GPUs"))
    machine = (ad.string("Machine") or ad.string("Name"))[:_MAX_TEXT]
    return _Slot(entry, machine, ad.string("State"), amounts, "JobId" in ad)


def _summary(name: str, slots: Sequence[_Slot]) -> MachineSummary:
    ad, in_use = slots[0].entry.ad, [slot for slot in slots if slot.is_in_use]
    rest = next((slot.entry.ad for slot in slots if slot.entry.ad.string("RestReason")), None)
    reason, until = ad.string("DrainReason"), ad.integer("DrainEndTime")
    if ad.boolean("DrainIsPause"):
        state = "paused"
    elif ad.boolean("Draining"):
        state = "draining" if in_use else "drained"
    elif rest is not None:
        state, reason, until = "resting", rest.string("RestReason"), rest.integer("RestUntil")
    elif in_use:
        state = "busy"
    else:
        state = "owner" if all(slot.state == "Owner" for slot in slots) else "idle"
    cpus, memory, gpus = (
        Amount(sum(slot.amounts[index] for slot in in_use), sum(slot.amounts[index] for slot in slots))
        for index in range(3)
    )
    load = ad.number("TotalLoadAvg")
    return MachineSummary(
        name=name,
        state=state,
        cpus=cpus,
        memory=memory,
        gpus=gpus,
        jobs=sum(slot.has_job for slot in slots),
        load=load if 0 <= load < _MAX_AMOUNT else 0.0,
        system=f"{ad.string('OpSys').title()} {ad.string('Arch').lower()}".strip()[:_MAX_TEXT],
        desktop_problem=ad.string("DesktopProblem")[:_MAX_TEXT],
        reason=reason[:_MAX_TEXT],
        until=_bounded(until),
        heard_at=0.0,
        drain=ad.string("DrainingRequestId")[:_MAX_TEXT],
    )


def _fits(machine: MachineSummary, words: Sequence[str]) -> bool:
    state = "lost contact" if machine.state == "lost" else machine.state
    text = f"{machine.name} {state} {machine.reason}".lower()
    return all(word in text for word in words)


def _is_lost(source: Source) -> bool:
    return source.peer is not None and not source.is_connected


def _bounded(amount: int) -> int:
    """Keep a wrong ad from making a sum that no message can hold."""
    return min(max(amount, 0), _MAX_AMOUNT)


def _sum(amounts: Iterable[Amount]) -> Amount:
    total = Amount()
    for each in amounts:
        total.used += each.used
        total.total += each.total
    return total
