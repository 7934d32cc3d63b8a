"""Lays out the machine's slots, carves and removes dynamic ones, and keeps their ads up to date."""

from __future__ import annotations

import itertools

from pybatchd.common.classad import Attribute, ClassAd, Expr, quote
from pybatchd.common.job.gpus import AVAILABLE, GPUS, choose_gpus
from pybatchd.common.job.nodes import is_parallel
from pybatchd.common.protocol.messages.session import WindDown
from pybatchd.daemons.runtime.events import WindDownChanged
from pybatchd.daemons.startd.model.events import Context, Measured
from pybatchd.daemons.startd.model.records import Drain, Slot, SlotKind
from pybatchd.daemons.startd.model.settings import Settings
from pybatchd.daemons.startd.model.slot_states import TRANSITIONS, SlotState, Trigger
from pybatchd.daemons.startd.slots import slot_ads
from pybatchd.daemons.startd.slots.advertiser import Advertiser

# A dynamic slot is rounded up to these, in MB and KiB, so that its claim suits jobs that differ a little.
_ROUNDING_STEPS = {"Memory": 32, "Disk": 1024}
_START = Expr("START")
# What a slot shows unless its layout or its job says otherwise.
_DEFAULTS: dict[str, Attribute] = {
    **dict.fromkeys(("GPUs", "TotalGPUs", "TotalSlotGPUs"), 0),
    "TotalJobRunTime": Expr("time() - MY.JobStart - (MY.TotalJobSuspendTime ?: 0)"),
}


class Machine:
    """The slots, and the state that concerns them all: settings, measurements, drain and wind-down."""

    def __init__(
        self,
        host: str,
        address: str,
        settings: Settings,
        measured: Measured,
        ads: Advertiser,
        context: Context,
    ) -> None:
        self.host = host
        self.settings = settings
        self.measured = measured
        self.slots: dict[str, Slot] = {}
        self.drain: Drain | None = None
        self.wind_down = WindDownChanged(WindDown.NO, 0.0)
        # True while a claimed slot does not fit the configured layout, which therefore has to wait.
        self.awaits_layout = False
        self.probed: dict[str, dict[str, Attribute]] = {}
        self.jobs_load = 0.0
        self._address = address
        self._ads = ads
        self._context = context
        self._disk_kib = 0
        self._started_at = int(context.now.wall)
        # The parent of each slot's ad, by slot number. It holds all that does not depend on the claim.
        self._base_ads: dict[int, ClassAd] = {}

    def closed_because(self) -> str:
        """Return why no slot may start a job now, or an empty string."""
        if self.wind_down.wind_down is WindDown.SLEEP:
            return "the machine is going to sleep"
        if self.wind_down.wind_down is not WindDown.NO:
            return "the pool is stopping"
        if self.drain:
            return "the machine is draining"
        if self.awaits_layout:
            return "the machine is waiting to change its slots"
        return "" if self._context.starters or self._context.is_system_pool else "the starter is not running"

    def is_evicting_all(self) -> bool:
        return self.wind_down.wind_down in (WindDown.EVICT, WindDown.SLEEP)

    def desktop_problem(self) -> str:
        """Return why the desktop's input cannot be observed, unless a probe supplies KeyboardIdle."""
        problem = self.measured.desktop_problem
        if problem and any(name.lower() == "keyboardidle" for each in self.probed.values() for name in each):
            return ""
        return problem

    def is_empty(self) -> bool:
        return not any(slot.claim for slot in self.slots.values())

    def children(self, parent: Slot) -> list[Slot]:
        return [slot for slot in self.slots.values() if slot.parent == parent.name]

    def named(self, name: str) -> list[Slot]:
        """Return all slots if the name is the host's, or else the named slot with its dynamic slots."""
        slot_name, at, host = name.lower().rpartition("@")
        if host not in (self.host.lower(), self.host.lower().partition(".")[0], "localhost"):
            return []
        wanted = f"{slot_name}@{self.host}"
        return [slot for slot in self.slots.values() if not at or wanted in (slot.name, slot.parent)]

    def change_state(self, slot: Slot, trigger: Trigger) -> None:
        """Apply the trigger to the slot's state, and show the new state in its ad."""
        old, new = slot.state, TRANSITIONS[slot.state][trigger]
        slot.state, ad, now = new, slot.ad, int(self._context.now.wall)
        if new.state_name != old.state_name:
            ad["State"] = new.state_name
            ad["EnteredCurrentState"] = now
        ad["Activity"] = new.activity
        ad["EnteredCurrentActivity"] = now
        if new is SlotState.SUSPENDED or (old is SlotState.SUSPENDED and "JobStart" in ad):
            so_far = ad.integer("TotalJobSuspendTime", now=now)
            ad["TotalJobSuspendTime"] = (
                Expr(f"time() - {now - so_far}") if new is SlotState.SUSPENDED else so_far
            )
        if trigger is Trigger.JOB_STARTS or trigger is Trigger.JOB_ENDS:
            self._ads.active(slot)
        else:
            self._ads.changed(slot)

    def apply_layout(self) -> bool:
        """Apply the configured layout, unless a claimed slot does not fit it. Return whether it was."""
        layout = self.settings.layout
        disk_kib = self._offered_disk()
        planned = {}
        for plan, disk in zip(layout.slots, layout.disk_amounts(disk_kib), strict=True):
            name = f"slot{plan.number}@{self.host}"
            kind = SlotKind.PARTITIONABLE if plan.partitionable else SlotKind.STATIC
            size = {"Cpus": 0, "Memory": 0, "Disk": disk} | plan.amounts
            planned[name] = Slot(name, kind, plan.number, plan.type_number, size, plan.assigned)
        claimed = [slot for slot in self.slots.values() if slot.claim]
        self.awaits_layout = not all(_has_place(slot, planned) for slot in claimed)
        if not self.awaits_layout:
            self._disk_kib = disk_kib
            self._replace_slots(planned, claimed)
        self.refresh_ads()
        self._ads.resend_all()
        return not self.awaits_layout

    def disk_has_changed(self) -> bool:
        return abs(self._offered_disk() - self._disk_kib) > self._disk_kib / 10

    def add(self, slot: Slot) -> None:
        now = int(self._context.now.wall)
        slot.ad = ClassAd(
            {
                "State": slot.state.state_name,
                "Activity": slot.state.activity,
                "EnteredCurrentState": now,
                "EnteredCurrentActivity": now,
                "CurrentRank": 0.0,
            },
            self._base_ads.setdefault(slot.number, ClassAd()),
        )
        self.slots[slot.name] = slot
        self._show_size(slot)

    def carve(self, parent: Slot, request: dict[str, int], job: ClassAd) -> Slot:
        """Make a dynamic slot of the requested size out of a partitionable one."""
        size = {name: _rounded_up(name, amount, parent) for name, amount in request.items()}
        if is_parallel(job):
            # Rounding could take the room that the negotiator has found for the job's other nodes.
            size = dict(request)
        siblings = self.children(parent)
        assigned = {name: _free_members(parent, siblings, name)[: size[name]] for name in parent.assigned}
        if size.get(GPUS):
            assigned[GPUS] = [device.string("Id") for device in choose_gpus(job, parent.ad, size[GPUS])]
        names = (f"slot{parent.number}_{count}@{self.host}" for count in itertools.count(1))
        name = next(name for name in names if name not in self.slots)
        slot = Slot(name, SlotKind.DYNAMIC, parent.number, parent.type_number, size, assigned, parent.name)
        self.add(slot)
        self.recount(parent)
        return slot

    def remove(self, slot: Slot) -> None:
        del self.slots[slot.name]
        self._ads.changed(slot)
        if parent := self.slots.get(slot.parent):
            self.recount(parent)

    def recount(self, slot: Slot) -> None:
        """Show what a partitionable slot has left, after its dynamic slots and the matches that wait."""
        self._ads.changed(slot)
        if slot.kind is not SlotKind.PARTITIONABLE:
            return
        children = self.children(slot)
        for name, left in slot.size.items():
            left -= sum(child.size.get(name, 0) for child in children)
            for waiting in slot.waiting:
                to_be_freed = sum(claim.slot.size.get(name, 0) for claim in waiting.remaining())
                left -= max(waiting.request.get(name, 0) - to_be_freed, 0)
            slot.ad[name] = max(left, 0)
        slot.ad["NumDynamicSlots"] = len(children)
        self._show_gpus(slot, children)

    def refresh_ads(self) -> None:
        """Bring settings, measurements and probes into every slot's ad."""
        settings = self.settings
        shared = {**settings.description, **_DEFAULTS, **self._measurements()}
        probed = {name: value for each in self.probed.values() for name, value in each.items()}
        fixed = {**settings.policies, **self._fixed_attributes()}
        for number in self._base_ads:
            fresh = ClassAd(shared)
            fresh.update(slot_ads.without_reserved(settings.slot_attributes.get(number, {})))
            fresh.update(slot_ads.without_reserved(probed))
            fresh.update(fixed)
            if number in settings.slot_starts:
                fresh["Start"] = settings.slot_starts[number]
            self._base_ads[number] = fresh
        for slot in self.slots.values():
            slot.ad.parent = self._base_ads[slot.number]

    def full_ad(self, slot: Slot) -> ClassAd:
        """Return a flat copy of the slot's ad, with the Requirements that the negotiator and schedds see."""
        ad = ClassAd(slot.ad.flat())
        claim = slot.claim
        ad["Requirements"] = False if self.closed_because() or slot.state is SlotState.OWNER else _START
        if claim:
            ad["Recalled"] = bool(claim.recalled_because or claim.preemption or self.closed_because())
            if claim.preemption:
                ad["PreemptingUser"] = claim.preemption.match.submitter
        return ad

    def gpus_left_by(self, children: list[Slot], slot: Slot) -> Expr:
        """Return the AvailableGPUs that the slot would have with these dynamic slots."""
        ads = self.settings.layout.gpus
        free = [ads.get(name) or f"[Id = {quote(name)}]" for name in _free_members(slot, children, GPUS)]
        return Expr(f"{{{', '.join(free)}}}")

    def _offered_disk(self) -> int:
        return max(self.measured.free_disk_kib - self.settings.reserved_disk_kib, 0)

    def _replace_slots(self, planned: dict[str, Slot], claimed: list[Slot]) -> None:
        old, self.slots = self.slots, {}
        for name, slot in planned.items():
            kept = old.get(name)
            if kept and kept.claim:
                self.slots[name] = kept
                self._show_gpus(kept, [])
            elif kept and kept.kind is slot.kind and kept.size.keys() == slot.size.keys():
                kept.size, kept.assigned, kept.type_number = slot.size, slot.assigned, slot.type_number
                self.slots[name] = kept
                self._show_size(kept)
            else:
                self.add(slot)
        self.slots |= {slot.name: slot for slot in claimed}
        for name in planned:
            self.recount(self.slots[name])

    def _show_size(self, slot: Slot) -> None:
        slot.ad.update(slot_ads.identity_attributes(slot))
        slot.ad.update({f"TotalSlot{name}": amount for name, amount in slot.size.items()})
        self._show_gpus(slot, [])

    def _show_gpus(self, slot: Slot, children: list[Slot]) -> None:
        if GPUS in slot.assigned:
            slot.ad[AVAILABLE] = self.gpus_left_by(children, slot)

    def _measurements(self) -> dict[str, Attribute]:
        measured = self.measured
        return {
            "KeyboardIdle": measured.keyboard_idle_s,
            "ConsoleIdle": measured.console_idle_s,
            "ClockMin": measured.clock_minute,
            "ClockDay": measured.clock_day,
            "TotalLoadAvg": round(measured.load_average, 2),
            "TotalCondorLoadAvg": round(self.jobs_load, 2),
            # These serve a slot that was made after the last measurement.
            "LoadAvg": round(max(measured.load_average - self.jobs_load, 0.0), 2),
            "CondorLoadAvg": 0.0,
            "CpuBusyTime": 0,
            "CpuIsBusy": False,
        }

    def _fixed_attributes(self) -> dict[str, Attribute]:
        totals = {**self.settings.layout.totals, "Disk": self._disk_kib}
        attributes: dict[str, Attribute] = {
            "MyType": "Machine",
            "Machine": self.host,
            "StartdName": self.host,
            "MyAddress": self._address,
            "StartdIpAddr": self._address,
            "DaemonStartTime": self._started_at,
            "TotalSlots": len(self.slots),
            "Draining": self.drain is not None,
            **{f"Total{name}": total for name, total in totals.items()},
            # A real, as in HTCondor, so that `Cpus / TotalCpus` is a fraction.
            "TotalCpus": float(totals["Cpus"]),
        }
        if problem := self.desktop_problem():
            attributes["DesktopProblem"] = problem
        if drain := self.drain:
            attributes["DrainingRequestId"] = drain.id
            attributes["DrainReason"] = drain.reason
            attributes["DrainIsPause"] = drain.is_pause
            if drain.ends_at:
                attributes["DrainEndTime"] = int(drain.ends_at)
            attributes["LastDrainStartTime"] = drain.began_at
        return attributes


def _rounded_up(name: str, amount: int, parent: Slot) -> int:
    """Round a request up, but never so far that fewer such jobs would fit the parent."""
    step = _ROUNDING_STEPS.get(name)
    if step is None:
        return amount
    whole = parent.size[name]
    fair_part = whole // max(min(whole // max(amount, 1), parent.size["Cpus"]), 1)
    return max(amount, min(-(-amount // step) * step, fair_part, parent.ad.integer(name)))


def _free_members(parent: Slot, children: list[Slot], resource: str) -> list[str]:
    taken = {member for slot in children for member in slot.assigned.get(resource, ())}
    return [member for member in parent.assigned[resource] if member not in taken]


def _has_place(slot: Slot, planned: dict[str, Slot]) -> bool:
    place = planned.get(slot.parent or slot.name)
    if place is None or (place.kind is SlotKind.PARTITIONABLE) != (slot.kind is SlotKind.DYNAMIC):
        return False
    if slot.kind is SlotKind.DYNAMIC:
        # A device that has moved to another slot, or changed its name, could be assigned twice.
        return all(set(ids) <= set(place.assigned.get(name, ())) for name, ids in slot.assigned.items())
    return place.assigned == slot.assigned and place.size | {"Disk": 0} == slot.size | {"Disk": 0}
