"""The records that the starter's core keeps of its runs and their controllers."""

from __future__ import annotations

import math
from typing import NamedTuple

import attrs

from pybatchd.common.job.run_state import BEING_STOPPED, RunEvent, RunState
from pybatchd.common.protocol.messages.runs import (
    RunEnded,
    RunOutcome,
    RunStarted,
    RunUpdate,
    RunUsage,
    StartRun,
)
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.runtime.events import Peer

# This many prefetched runs keep a slot busy while the schedd sends more.
_ENOUGH_PREFETCHED = 4


class KillReason(NamedTuple):
    """Why the starter is ending a run. These fields replace those of the run's final report."""

    outcome: RunOutcome
    reason: str
    hold_code: int = 0
    hold_subcode: int = 0


@attrs.define
class Controller:
    """The daemon that gives the starter runs: the startd, or the schedd for local and scheduler jobs."""

    peer: Peer | None = None
    runs: dict[str, StarterRun] = attrs.Factory(dict)
    renew_at: float = math.inf
    # Batched reports, and the time by which they are sent.
    unsent: list[Message] = attrs.Factory(list)
    flush_at: float = math.inf


@attrs.define
class StarterRun:
    """One run, from its StartRun until its controller has committed the result."""

    start: StartRun
    controller: Controller
    lease_ends_at: float
    state: RunState = RunState.ASSIGNED
    # When the grace time of a stopped run ends.
    kill_at: float = math.inf
    # Whether any order to stop it was a hold or a removal, rather than an eviction.
    is_hold_or_removal: bool = False
    # Whether its controller has already asked to forget it, which happens once it has ended.
    is_forgotten: bool = False
    kill_reason: KillReason | None = None
    usage: RunUsage = attrs.Factory(RunUsage)
    update_at: float = math.inf
    # The latest reports, which are sent again on each new connection.
    started: RunStarted | None = None
    update: RunUpdate | None = None
    ended: RunEnded | None = None
    # The ReadOutput and WriteInput requests that are not answered yet.
    open_requests: set[int] = attrs.Factory(set)
    # The prefetched run that gets the slot if this one succeeds.
    successor: StarterRun | None = None
    # An ASSIGNED run is returned to the schedd if it has not got its slot by this time.
    waits_until: float = math.inf

    def advance(self, event: RunEvent) -> None:
        """Change the run's state. No other code in the starter does."""
        self.state = self.state.after(event)

    @property
    def can_take_successor(self) -> bool:
        return not (self.successor or self.state is RunState.ENDED or self.state in BEING_STOPPED)

    @property
    def has_work_queued(self) -> bool:
        run: StarterRun | None = self
        for _ in range(_ENOUGH_PREFETCHED):
            run = run and run.successor
        return run is not None
