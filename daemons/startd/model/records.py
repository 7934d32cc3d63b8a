"""Slots, claims and runs: what the startd knows."""

from __future__ import annotations

import math
from enum import StrEnum

import attrs

from pybatchd.common.classad import Attribute, ClassAd
from pybatchd.common.protocol.messages.claims import Match
from pybatchd.common.protocol.messages.machine import DrainSpeed
from pybatchd.common.protocol.messages.runs import RunEnded, RunStarted, RunUpdate, StopCause, StopRun
from pybatchd.daemons.startd.model.slot_states import SlotState


class SlotKind(StrEnum):
    STATIC = "Static"
    PARTITIONABLE = "Partitionable"
    DYNAMIC = "Dynamic"


@attrs.define(eq=False)
class Slot:
    name: str
    kind: SlotKind
    # A dynamic slot has its parent's numbers.
    number: int
    type_number: int
    size: dict[str, int]
    assigned: dict[str, list[str]]
    parent: str = ""
    phase: SlotState = SlotState.UNCLAIMED
    claim: Claim | None = None
    # Matches for this slot that wait for their victims to leave.
    waiting: list[Preemption] = attrs.Factory(list)
    ad: ClassAd = attrs.Factory(ClassAd)
    # The CPUs that its jobs kept busy over the last minute.
    load: float = 0.0
    cpu_busy_since: float | None = None


@attrs.define(eq=False)
class Claim:
    id: str
    match: str
    schedd: str
    submitter: str
    slot: Slot
    granted_at: float
    idle_since: float
    rank: float = 0.0
    jobs: int = 0
    run: SlotRun | None = None
    # The approved runs that the starter begins in turn, each as the one before it succeeds.
    line: list[SlotRun] = attrs.Factory(list)
    # Its schedd knows of all that had happened to it by this time.
    known_until: float = attrs.Factory(lambda claim: claim.granted_at, takes_self=True)
    # Why it takes no further job, once that is so.
    recalled_because: str = ""
    successor: Preemption | None = None
    # What each StartRun tells the starter about the slot.
    ticket: dict[str, Attribute] = attrs.Factory(dict)
    # The text of its jobs' .machine.ad, and when that was formatted.
    machine_ad: str = ""
    machine_ad_at: float = -math.inf
    # Positions in the host's list of cores that no other claim has.
    cores: tuple[int, ...] = ()


@attrs.define(eq=False)
class Preemption:
    match: Match
    request: dict[str, int]
    victims: list[Claim]

    def remaining(self) -> list[Claim]:
        return [claim for claim in self.victims if claim.slot.claim is claim]


@attrs.define
class Eviction:
    cause: StopCause
    reason: str
    kill_at: float
    # The run is reported as lost, or as one to hold with this subcode, and not as merely stopped.
    is_lost: bool = False
    hold_subcode: int | None = None


@attrs.define
class RunDecisions:
    """What was decided about a run. It is saved, since the starter cannot tell a new startd."""

    frozen_by_user: bool = False
    # Since when SUSPEND has had it frozen, and for how long before that.
    suspended_at: float | None = None
    suspended_s: float = 0.0
    # Why it has to leave when its retirement ends, whatever happens meanwhile.
    retired_because: str = ""
    is_preempted: bool = False
    stop: Eviction | None = None

    @property
    def frozen(self) -> bool:
        return self.frozen_by_user or self.suspended_at is not None

    def paused_s(self, now: float) -> float:
        """How long SUSPEND has kept the job frozen in all."""
        return self.suspended_s + (0.0 if self.suspended_at is None else now - self.suspended_at)


@attrs.define(eq=False)
class SlotRun:
    id: str
    job_id: str
    job: ClassAd
    schedd: str
    # None while the run waits in line, and once it has ended.
    claim: Claim | None
    began_at: float
    lease_s: float
    lease_ends_at: float
    starter: str
    # Its claim for the whole of its life, and when it gave the slot back.
    sent_to: Claim | None = None
    left_at: float = 0.0
    # What its schedd ordered while it was in line.
    early_stop: StopRun | None = None
    # MachineMaxVacateTime, which is fixed when the run begins.
    vacate_s: float = 0.0
    marks: RunDecisions = attrs.Factory(RunDecisions)
    # The job's attributes that are copied into the slot's ad.
    shown: list[str] = attrs.Factory(list)
    is_saved: bool = False
    is_unwanted: bool = False
    started: RunStarted | None = None
    update: RunUpdate | None = None
    ended: RunEnded | None = None
    # CPU seconds at the last update, their rate then, and how many the load averages have counted.
    cpu_s: float = 0.0
    cpu_read_at: float | None = None
    cpu_rate: float = 0.0
    cpu_counted_s: float = 0.0

    @property
    def is_in_line(self) -> bool:
        return self.sent_to is not None and self.claim is None and self.ended is None


def ids_by_starter(runs: list[SlotRun]) -> dict[str, list[str]]:
    ids: dict[str, list[str]] = {}
    for run in runs:
        ids.setdefault(run.starter, []).append(run.id)
    return ids


@attrs.define
class Drain:
    id: str
    speed: DrainSpeed
    reason: str
    resume_on_completion: bool
    # Seconds since the epoch.
    began_at: int
    is_pause: bool = False
    ends_at: float | None = None


@attrs.define
class SavedState:
    """What a new startd takes over from its predecessor."""

    drain: Drain | None = None
    marks: dict[str, RunDecisions] = attrs.Factory(dict)
