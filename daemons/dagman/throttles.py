"""The steps that wait to be submitted: because of a throttle (maxjobs, maxidle, MAXJOBS), or a DEFER."""

from __future__ import annotations

import heapq
import math
from collections.abc import Mapping
from itertools import islice

from pybatchd.common.dag import Dag
from pybatchd.common.dag.settings import DagSettings
from pybatchd.common.submit.dag_managers import LIMIT_ATTRIBUTES
from pybatchd.daemons.dagman.steps import Step, StepKind
from pybatchd.daemons.dagman.submitted_steps import SubmittedSteps

# (minus the node's priority, order of arrival, step)
_Entry = tuple[int, int, Step]
# Steps are submitted in this order of kinds.
_FLAGS = {StepKind.POST: "maxpost", StepKind.HOLD: "maxhold", StepKind.JOB: "maxjobs", StepKind.PRE: "maxpre"}


class WaitingSteps:
    """Chooses the next step to submit: the one of highest priority that no throttle holds back."""

    def __init__(self, dag: Dag, settings: DagSettings, submitted: SubmittedSteps) -> None:
        self._dag = dag
        self._settings = settings
        self._submitted = submitted
        # By flag. Users may edit them while the DAG runs.
        self._limits = {
            "maxjobs": settings.max_jobs,
            "maxidle": settings.max_idle,
            "maxpre": settings.max_pre,
            "maxpost": settings.max_post,
            "maxhold": settings.max_hold,
        }
        # A halted DAG starts no further jobs or PRE scripts.
        self.is_halted = False
        self._arrivals = 0
        # FINAL and SERVICE nodes never wait for a limit.
        self._unlimited: list[Step] = []
        self._queues: dict[StepKind, list[_Entry]] = {kind: [] for kind in _FLAGS}
        self._by_full_category: dict[str, list[_Entry]] = {}
        self._deferred: list[tuple[float, Step]] = []

    @property
    def wake_at(self) -> float:
        return self._deferred[0][0] if self._deferred else math.inf

    @property
    def count(self) -> int:
        return len(self._unlimited) + sum(map(len, self._queues.values()))

    @property
    def limit_attributes(self) -> dict[str, int]:
        return {LIMIT_ATTRIBUTES[flag]: limit for flag, limit in self._limits.items()}

    def set_limits(self, attributes: Mapping[str, int]) -> None:
        for flag, name in LIMIT_ATTRIBUTES.items():
            self._limits[flag] = attributes.get(name, self._limits[flag])

    def throttles(self) -> list[str]:
        """Describe the limits that hold steps back now."""
        if self.is_halted:
            return ["its .halt file"]
        flags = (self._limit_reached(kind) for kind, queue in self._queues.items() if queue)
        names = [f"{flag} = {self._limits[flag]}" for flag in flags if flag]
        full = (category for category, waiting in self._by_full_category.items() if waiting)
        return names + [f"MAXJOBS {name} {self._dag.category_limits[name]}" for name in islice(full, 5)]

    def add(self, step: Step) -> None:
        node, settings = self._dag.nodes[step.node], self._settings
        if not node.kind.is_ordinary:
            self._unlimited.append(step)
            return
        self._arrivals += 1
        goes_first = step.kind is StepKind.JOB and (
            settings.retry_first if step.attempt else settings.depth_first
        )
        order = -self._arrivals if goes_first else self._arrivals
        heapq.heappush(self._queues[step.kind], (-node.priority, order, step))

    def defer(self, step: Step, until: float) -> None:
        heapq.heappush(self._deferred, (until, step))

    def wake(self, now: float) -> None:
        while self.wake_at <= now:
            self.add(heapq.heappop(self._deferred)[1])

    def reopen(self, category: str | None) -> None:
        """Let the category's next step compete again, because one of its nodes has ended or been skipped."""
        if category and (waiting := self._by_full_category.get(category)):
            heapq.heappush(self._queues[StepKind.JOB], heapq.heappop(waiting))

    def peek(self) -> Step | None:
        """Return the step that may start next, if any."""
        if self._unlimited:
            return self._unlimited[0]
        for kind, queue in self._queues.items():
            if self.is_halted and kind in (StepKind.JOB, StepKind.PRE):
                continue
            while queue and not self._limit_reached(kind):
                step = queue[0][2]
                category = self._dag.nodes[step.node].category
                if kind is not StepKind.JOB or category is None or not self._is_full(category):
                    return step
                heapq.heappush(self._by_full_category.setdefault(category, []), heapq.heappop(queue))
        return None

    def take(self, step: Step) -> None:
        """Remove the step that `peek` has just returned."""
        if self._unlimited:
            del self._unlimited[0]
        else:
            heapq.heappop(self._queues[step.kind])

    def keep_only(self, node: int | None) -> None:
        self._unlimited = [step for step in self._unlimited if step.node == node]
        self._deferred = sorted(entry for entry in self._deferred if entry[1].node == node)
        self._by_full_category.clear()
        for queue in self._queues.values():
            queue.clear()

    def _limit_reached(self, kind: StepKind) -> str:
        """Return the flag whose limit holds this kind of step back, or ""."""
        if 0 < self._limits[_FLAGS[kind]] <= self._submitted.live_by_kind[kind]:
            return _FLAGS[kind]
        is_idle_full = 0 < self._limits["maxidle"] <= self._submitted.ordinary_idle
        return "maxidle" if kind is StepKind.JOB and is_idle_full else ""

    def _is_full(self, category: str) -> bool:
        return self._submitted.live_by_category[category] >= self._dag.category_limits.get(category, math.inf)
