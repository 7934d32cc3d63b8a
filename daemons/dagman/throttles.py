"""The steps that wait to be submitted: because of a throttle (maxjobs, maxidle, MAXJOBS), or a DEFER."""

from __future__ import annotations

import heapq
import math
from itertools import islice

from pybatchd.common.dag import Dag
from pybatchd.common.dag.settings import DagSettings
from pybatchd.daemons.dagman.steps import Step, StepKind
from pybatchd.daemons.dagman.submitted_steps import SubmittedSteps

# (minus the node's priority, order of arrival, step)
_Entry = tuple[int, int, Step]
_FLAGS = {StepKind.JOB: "maxjobs", StepKind.PRE: "maxpre", StepKind.POST: "maxpost", StepKind.HOLD: "maxhold"}


class WaitingSteps:
    """Chooses the next step to submit: the one of highest priority that no throttle holds back."""

    def __init__(self, dag: Dag, settings: DagSettings, submitted: SubmittedSteps) -> None:
        self._dag = dag
        self._settings = settings
        self._submitted = submitted
        self._limits = {
            StepKind.POST: settings.max_post,
            StepKind.HOLD: settings.max_hold,
            StepKind.JOB: settings.max_jobs,
            StepKind.PRE: settings.max_pre,
        }
        self._arrivals = 0
        # FINAL and SERVICE nodes never wait for a limit.
        self._unlimited: list[Step] = []
        self._queues: dict[StepKind, list[_Entry]] = {kind: [] for kind in self._limits}
        self._by_full_category: dict[str, list[_Entry]] = {}
        self._deferred: list[tuple[float, Step]] = []

    @property
    def wake_at(self) -> float:
        return self._deferred[0][0] if self._deferred else math.inf

    @property
    def count(self) -> int:
        return len(self._unlimited) + sum(map(len, self._queues.values()))

    def throttles(self) -> list[str]:
        """Describe the limits that hold steps back now."""
        names = [
            f"{_FLAGS[kind]} = {self._limits[kind]}"
            if 0 < self._limits[kind] <= self._submitted.live_by_kind[kind]
            else f"maxidle = {self._settings.max_idle}"
            for kind, queue in self._queues.items()
            if queue and not self._has_room(kind)
        ]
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
            while queue and self._has_room(kind):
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

    def _has_room(self, kind: StepKind) -> bool:
        if kind is StepKind.JOB and 0 < self._settings.max_idle <= self._submitted.ordinary_idle:
            return False
        return not 0 < self._limits[kind] <= self._submitted.live_by_kind[kind]

    def _is_full(self, category: str) -> bool:
        return self._submitted.live_by_category[category] >= self._dag.category_limits.get(category, math.inf)
