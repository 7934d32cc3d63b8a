"""Every step that was submitted, with the running totals that limits and reports need."""

from __future__ import annotations

from collections import Counter

from pybatchd.common.dag import Dag
from pybatchd.common.protocol.messages.queue import ChildJob
from pybatchd.daemons.dagman.steps import NOT_SUBMITTED, Step, StepKind, StepRecord


class SubmittedSteps:
    """The record of each submitted step. `_count` keeps the totals in step with the records."""

    def __init__(self, dag: Dag) -> None:
        self._nodes = dag.nodes
        self.records: dict[Step, StepRecord] = {}
        self.steps_of: dict[int, list[Step]] = {}
        # The steps that are not over, and those among them that the schedd has not confirmed.
        self.live: dict[Step, StepRecord] = {}
        self.unconfirmed: set[Step] = set()
        self.live_holds: Counter[int] = Counter()
        # These count ordinary nodes only, since throttles do not apply to FINAL and SERVICE nodes.
        self.live_by_kind: Counter[StepKind] = Counter()
        self.live_by_category: Counter[str | None] = Counter()
        self.ordinary_idle = 0
        self.jobs_submitted = self.jobs_idle = self.jobs_running = self.jobs_held = self.jobs_completed = 0

    def open(self, step: Step, cluster: int, size: int) -> None:
        record = self._add(step, cluster, size)
        self.unconfirmed.add(step)
        self._count(step, record, 1)

    def withdraw(self, step: Step) -> None:
        """Forget a step whose submit, as far as we know, did not reach the queue."""
        self.unconfirmed.remove(step)
        self.steps_of[step.node].remove(step)
        self._count(step, self.records.pop(step), -1)

    def apply(self, step: Step, report: ChildJob) -> None:
        if record := self.records.get(step):
            self._count(step, record, -1)
        else:
            record = self._add(step, report.cluster, report.jobs_in_cluster)
        self.unconfirmed.discard(step)
        record.apply(report)
        self._count(step, record, 1)

    def validate(self, dag: Dag) -> None:
        recount = SubmittedSteps(dag)
        recount.records, recount.steps_of = self.records, self.steps_of
        assert {step for steps in self.steps_of.values() for step in steps} == self.records.keys()
        recount.unconfirmed = {step for step, record in self.records.items() if not record.jobs}
        for step, record in self.records.items():
            record.validate()
            recount._count(step, record, 1)
        for name, value in vars(recount).items():
            assert getattr(self, name) == value, f"{name} disagrees with the steps' records"

    def _add(self, step: Step, cluster: int, size: int) -> StepRecord:
        self.records[step] = record = StepRecord(cluster, size)
        self.steps_of.setdefault(step.node, []).append(step)
        return record

    def _count(self, step: Step, record: StepRecord, sign: int) -> None:
        node = self._nodes[step.node]
        if step.kind is StepKind.JOB and not (0 in record.jobs and record.jobs[0].exit_code == NOT_SUBMITTED):
            self.jobs_submitted += sign * record.size
            self.jobs_idle += sign * (record.idle - record.held)
            self.jobs_running += sign * record.running
            self.jobs_held += sign * record.held
            self.jobs_completed += sign * (record.gone - record.failed)
        if record.is_over:
            return
        if sign > 0:
            self.live[step] = record
        else:
            del self.live[step]
        if step.kind is StepKind.HOLD:
            self.live_holds[step.node] += sign
        if node.kind.is_ordinary:
            self.live_by_kind[step.kind] += sign
            if step.kind is StepKind.JOB:
                self.live_by_category[node.category] += sign
                self.ordinary_idle += sign * record.idle
