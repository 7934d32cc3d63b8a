"""The records that the starter's core keeps of its controllers, their bundles and their runs."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import attrs

from pybatchd.common.job.run_state import RunEvent, RunState
from pybatchd.common.protocol.messages.nodes import NodeReady
from pybatchd.common.protocol.messages.runs import (
    BundledRun,
    RunEnded,
    RunOutcome,
    RunStarted,
    RunUpdate,
    RunUsage,
    StartBundle,
)
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.starter.run_spec import RunSpec, make_spec

# A cache grows with each job that needs a new temporary folder.
_LARGEST_CACHE = 32


class KillReason(NamedTuple):
    """Why the starter is ending a run. These fields replace those of the run's final report."""

    outcome: RunOutcome
    reason: str
    hold_code: int = 0
    hold_subcode: int = 0


@attrs.define(eq=False)
class Controller:
    """The daemon that gives the starter bundles: the startd, or the schedd for local and scheduler jobs."""

    role: Role
    peer: Peer | None = None
    bundles: dict[str, Bundle] = attrs.Factory(dict)
    renew_at: float = math.inf


@attrs.define(eq=False)
class Bundle:
    """One bundle, from its StartBundle until its controller has committed all of its results."""

    start: StartBundle
    controller: Controller
    lease_ends_at: float
    # None of its runs gets the slot after this time, because the startd's approval would be stale.
    waits_until: float
    # Its runs that have neither a result nor been returned.
    open_runs: dict[str, StarterRun] = attrs.Factory(dict)
    ended: list[RunEnded] = attrs.Factory(list)
    returned: list[str] = attrs.Factory(list)
    # Whether its controller has already asked to forget it, which happens once no run of it is open.
    is_forgotten: bool = False
    # Whether its journal stays when it is forgotten, so that the next starter reports its runs.
    keeps_journal: bool = False
    # Whether it comes from the journal of an earlier starter.
    is_recovered: bool = False
    # `RunSpec.cache`, by the kind's index and the names of a job's own attributes.
    caches: dict[tuple[int | str, ...], dict[object, Any]] = attrs.Factory(dict)

    def inherit_caches(self, previous: Bundle) -> None:
        """Keep what was worked out for the same kinds of job in the claim's previous bundle.

        Nothing grows old, because the startd renews the machine's ad every few seconds.
        """
        start, before = self.start, previous.start
        if start.machine_ad != before.machine_ad or start.transfer or before.transfer:
            return
        indexes = {kind.id: index for index, kind in enumerate(start.kinds)}
        # The slot's thread may add a cache meanwhile.
        for (old, *names), cache in previous.caches.copy().items():
            assert isinstance(old, int)
            kind = before.kinds[old]
            new = indexes.get(kind.id)
            if (
                new is not None
                and len(cache) < _LARGEST_CACHE
                and start.kinds[new].ad.stored == kind.ad.stored
            ):
                self.caches[new, *names] = cache


@attrs.define(eq=False)
class StarterRun:
    """One run, until the core has its result or has returned it."""

    entry: BundledRun
    bundle: Bundle
    state: RunState = RunState.ASSIGNED
    # When it got the slot, on the steady clock.
    got_slot_at: float = math.inf
    is_announced: bool = False
    # When the grace time of a stopped run ends.
    kill_at: float = math.inf
    # Whether any order to stop it was a hold or a removal, rather than an eviction.
    is_hold_or_removal: bool = False
    kill_reason: KillReason | None = None
    # The latest sample, which a short run never has.
    usage: RunUsage | None = None
    update_at: float = math.inf
    # The latest reports, which are sent once it is announced and again on each new connection.
    ready: NodeReady | None = None
    started: RunStarted | None = None
    update: RunUpdate | None = None

    @property
    def name(self) -> str:
        return self.entry.run

    def spec(self) -> RunSpec:
        cache = self.bundle.caches.setdefault((self.entry.kind, *self.entry.own.stored), {})
        return make_spec(self.bundle.start, self.entry, cache)

    def advance(self, event: RunEvent) -> None:
        """Change the run's state. No other code in the starter does."""
        self.state = self.state.after(event)
