"""The schedd's records of runs and bundles. They are stored, so a new field needs a default."""

from __future__ import annotations

from collections import Counter

import attrs

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.run_state import RunState
from pybatchd.common.protocol.messages.nodes import NodeReady
from pybatchd.common.protocol.messages.runs import RunEnded, RunUpdate, StopCause


@attrs.define
class StopOrder:
    """How a run is to be stopped. It is sent again whenever the run's executor reconnects."""

    cause: StopCause
    grace_s: float
    reason: str


@attrs.define
class LaterEvent:
    """A user log event that must wait until its job's run has ended."""

    number: int
    details: ClassAd


@attrs.define
class Bundle:
    """What the runs that were handed to a claim at once have in common. It never changes."""

    name: str
    # The name of a startd, or that of our own starter in brackets.
    executor: str
    ticket: str = attrs.field(repr=False)
    lease_s: float
    # The claim's id, and its slot's name and resources. All are empty on our own starter.
    claim: str
    slot: str
    resources: dict[str, int]
    # The concurrency limits that the claim holds. Its runs take turns, so they are counted once.
    limits: dict[str, float]
    sent_at: float


@attrs.define
class Node:
    """One slot's part in a parallel job's run. To its executor it is a run like any other."""

    name: str
    number: int
    bundle: Bundle
    # The attributes whose `$$()` was filled in from the slot.
    filled_in: ClassAd | None = None
    # Its executor's latest reports.
    ready: NodeReady | None = None
    started_at: float = 0.0
    input_bytes: int = 0
    update: RunUpdate | None = None
    result: RunEnded | None = None
    # When its program exited, by our clock.
    exited_at: float = 0.0
    # Whether it is frozen because a machine has suspended another node. It is None until that first happens.
    is_frozen_for_others: bool | None = None

    @property
    def state(self) -> RunState:
        return RunState.ENDED if self.result else RunState.RUNNING if self.started_at else RunState.STARTING


@attrs.define
class Run:
    """One attempt at a job, which may have processes on its executor.

    The run of a parallel job has the name and the bundle of its node 0, and lasts until all nodes have ended.
    """

    name: str
    state: RunState
    bundle: Bundle
    # The attributes whose `$$()` was filled in from the slot.
    filled_in: ClassAd | None = None
    # The values that it started with, for attributes that were edited since. History shows these.
    ran_with: ClassAd | None = None
    # When its program started, on its host's clock.
    started_at: float = 0.0
    input_bytes: int = 0
    freezes: int = 0
    checkpoints: int = 0
    # How much of this run is in CommittedTime already.
    committed_s: int = 0
    # It is None until a user suspends or continues the job.
    is_frozen_by_user: bool | None = None
    stop: StopOrder | None = None
    later_events: list[LaterEvent] = attrs.Factory(list)
    nodes: list[Node] = attrs.Factory(list)
    # The number of the node whose end has ended the run. Once all have ended, its result is the run's.
    ended_by: int | None = None

    @property
    def parts(self) -> list[Run] | list[Node]:
        """What executors still have of it: the nodes that have not ended, or else the run itself."""
        return [node for node in self.nodes if not node.result] if self.nodes else [self]

    @property
    def decisive_part(self) -> Run | Node:
        """The node whose result is the run's, or else the run itself."""
        return self.nodes[self.ended_by or 0] if self.nodes else self

    def freeze_order(self, part: Run | Node) -> bool | None:
        """Return whether we want this part frozen, or None if we have never said."""
        if isinstance(part, Node) and part.is_frozen_for_others is not None:
            return part.is_frozen_for_others or bool(self.is_frozen_by_user)
        return self.is_frozen_by_user

    def part(self, name: str) -> Run | Node:
        """Return what an executor means by this run name."""
        return self.node(name) if self.nodes else self

    def node(self, name: str) -> Node:
        """Return the node with this run name or bundle name, each of which ends with its number."""
        return self.nodes[int(name.rpartition("/")[2].removesuffix("+"))]

    @property
    def resources(self) -> dict[str, int]:
        """What its slots have, all together."""
        if not self.nodes:
            return self.bundle.resources
        total: Counter[str] = Counter()
        for node in self.nodes:
            total.update(node.bundle.resources)
        return dict(total)
