"""The startd's records of slots, claims, runs and drains."""

from __future__ import annotations

import math
from enum import StrEnum

import attrs

from pybatchd.common.classad import Attribute, ClassAd
from pybatchd.common.job.run_state import RunEvent, RunState
from pybatchd.common.protocol.messages.claims import Match
from pybatchd.common.protocol.messages.machine import DrainSpeed, VacateSlots
from pybatchd.common.protocol.messages.nodes import NodeReady
from pybatchd.common.protocol.messages.runs import (
    BundledRun,
    FreezeRun,
    RunAnnounced,
    RunsEnded,
    RunStarted,
    RunUpdate,
    StartBundle,
    StopCause,
    StopRun,
)
from pybatchd.daemons.startd.model.slot_states import SlotState


class SlotKind(StrEnum):
    STATIC = "Static"
    PARTITIONABLE = "Partitionable"
    DYNAMIC = "Dynamic"


@attrs.define(eq=False)
class Slot:
    """A part of the machine's resources that one claim can have, or that dynamic slots are carved from."""

    name: str
    kind: SlotKind
    # A dynamic slot has its parent's numbers.
    number: int
    type_number: int
    size: dict[str, int]
    assigned: dict[str, list[str]]
    parent: str = ""
    state: SlotState = SlotState.UNCLAIMED
    claim: Claim | None = None
    # Matches for this slot that wait for their victims to leave.
    waiting: list[Preemption] = attrs.Factory(list)
    ad: ClassAd = attrs.Factory(ClassAd)
    # The CPUs that its jobs kept busy over the last minute.
    load: float = 0.0
    cpu_busy_since: float | None = None


@attrs.define(eq=False)
class Claim:
    """A schedd's right to run one submitter's jobs on a slot, one after another."""

    id: str
    match: str
    schedd: str
    submitter: str
    slot: Slot
    granted_at: float
    idle_since: float
    rank: float = 0.0
    jobs: int = 0
    # The bundles that have runs without a result, in the order in which they get the slot.
    bundles: list[Bundle] = attrs.Factory(list)
    # The announced run that holds the slot. A run that ends within a moment is never announced.
    run: SlotRun | None = None
    # The last bundle that was recalled or had runs returned. No bundle may wait behind it.
    broken_off: str = ""
    # The latest orders for a run whose announcement has not arrived yet.
    early_orders: list[StopRun | FreezeRun] = attrs.Factory(list)
    # A pyvacate that came while no run was announced. It applies to the next that is.
    vacate_request: VacateSlots | None = None
    # The names of the job's attributes that are copied into the slot's ad.
    copied_attributes: list[str] = attrs.Factory(list)
    # Its schedd has acknowledged every result up to this time.
    known_until: float = attrs.Factory(lambda claim: claim.granted_at, takes_self=True)
    # Why it takes no further job. It is empty until the claim is recalled.
    recalled_because: str = ""
    preemption: Preemption | None = None
    # The attributes of the slot that each StartBundle carries: see `claim_snapshot`.
    snapshot: dict[str, Attribute] = attrs.Factory(dict)
    # The text of its jobs' .machine.ad, and when that was formatted.
    machine_ad: str = ""
    machine_ad_at: float = -math.inf
    # Its own cores, as positions in the host's list of cores.
    cores: tuple[int, ...] = ()


@attrs.define(eq=False)
class Preemption:
    """A match that waits until the claims that it preempts have ended."""

    match: Match
    request: dict[str, int]
    victims: list[Claim]

    def remaining(self) -> list[Claim]:
        return [claim for claim in self.victims if claim.slot.claim is claim]


@attrs.define
class Eviction:
    """The decision to stop a run, with the time at which it is killed."""

    cause: StopCause
    reason: str
    kill_at: float
    # These report the run as lost, or as held with this subcode, instead of as stopped.
    is_lost: bool = False
    hold_subcode: int | None = None


@attrs.define
class RunDecisions:
    """What the startd has decided about a run. It is saved, because the starter does not know it."""

    frozen_by_user: bool = False
    # When the present suspension by SUSPEND began, and the total length of the earlier ones.
    suspended_at: float | None = None
    suspended_s: float = 0.0
    # Why the run must leave when its retirement ends. This cannot be undone.
    retired_because: str = ""
    is_preempted: bool = False
    stop: Eviction | None = None

    @property
    def frozen(self) -> bool:
        return self.frozen_by_user or self.suspended_at is not None

    def paused_s(self, now: float) -> float:
        """Return the total time for which SUSPEND has frozen the job."""
        return self.suspended_s + (0.0 if self.suspended_at is None else now - self.suspended_at)


@attrs.define
class CpuAccount:
    """The CPU time of a run, as the load averages need it."""

    # The total at the last update, the time of that update, and the CPUs kept busy just before it.
    total_s: float = 0.0
    read_at: float | None = None
    rate: float = 0.0
    # The part of the total that the load averages already include.
    counted_s: float = 0.0


@attrs.define(eq=False)
class Bundle:
    """The runs that a claim was handed at once. The startd keeps it until its schedd has all results."""

    id: str
    start: StartBundle
    claim: Claim
    starter: str
    began_at: float
    lease_ends_at: float
    # The runs that have no result yet, by name.
    open_runs: dict[str, BundledRun]
    # The ad of one job of each kind.
    samples: list[ClassAd]
    # The results so far, which are repeated to a schedd that reconnects.
    results: list[RunsEnded] = attrs.Factory(list)
    # By run name. Most runs have no decisions, and cause no write to disk.
    decisions: dict[str, RunDecisions] = attrs.Factory(dict)
    ended_at: float = 0.0
    # When the startd saw that its lease had ended. After a sleep that is long after the end itself.
    expiry_seen_at: float | None = None
    # Whether its starter was told to return the runs that wait, and to announce the one that holds the slot.
    is_recalled: bool = False
    # Whether its schedd has said that it wants no more reports of it.
    is_forgotten: bool = False

    @property
    def announced(self) -> SlotRun | None:
        """The run that holds the claim's slot, if it is announced and belongs to this bundle."""
        run = self.claim.run
        return run if run and run.bundle is self else None

    @classmethod
    def of(cls, start: StartBundle, claim: Claim, starter: str, now: float) -> Bundle:
        open_runs = {run.run: run for run in start.runs}
        samples = [start.ad_of(run) for run in {run.kind: run for run in start.runs}.values()]
        return cls(start.bundle, start, claim, starter, now, now + start.lease_s, open_runs, samples)


@attrs.define(eq=False)
class SlotRun:
    """An announced run, for as long as it holds its slot."""

    id: str
    job_id: str
    job: ClassAd
    bundle: Bundle
    began_at: float
    # MachineMaxVacateTime, which is fixed when the run is announced.
    vacate_s: float
    decisions: RunDecisions
    state: RunState = RunState.STARTING
    # The starter's latest reports, which are repeated to a schedd that reconnects.
    announcement: RunAnnounced | None = None
    ready_report: NodeReady | None = None
    start_report: RunStarted | None = None
    update_report: RunUpdate | None = None
    cpu: CpuAccount = attrs.Factory(CpuAccount)

    @property
    def claim(self) -> Claim:
        return self.bundle.claim

    @property
    def slot(self) -> Slot:
        return self.bundle.claim.slot

    @property
    def schedd(self) -> str:
        return self.bundle.claim.schedd

    @property
    def starter(self) -> str:
        return self.bundle.starter

    @property
    def has_decisions(self) -> bool:
        return self.id in self.bundle.decisions

    def change_state(self, event: RunEvent) -> None:
        """Apply the event to the run's state. Nothing else in the startd sets that state."""
        self.state = self.state.after(event)


def ids_by_starter(bundles: list[Bundle]) -> dict[str, list[str]]:
    ids: dict[str, list[str]] = {}
    for bundle in bundles:
        ids.setdefault(bundle.starter, []).append(bundle.id)
    return ids


@attrs.define
class Drain:
    """A request that the machine take no more jobs. `pymaster pause` is a drain too."""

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
    # By run id. The file uses the names of these fields, and of their records' fields, as its keys.
    marks: dict[str, RunDecisions] = attrs.Factory(dict)
