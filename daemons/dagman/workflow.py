"""A DAG run as a whole: its ordinary nodes, then FINAL, then the removal of its services. It does no I/O."""

from __future__ import annotations

from enum import Enum, IntEnum, auto

from pybatchd.common.dag import Dag, NodeKind
from pybatchd.common.dag.rescue import format_rescue
from pybatchd.common.dag.settings import DagSettings
from pybatchd.common.protocol.messages.dag_nodes import NodeState
from pybatchd.common.protocol.messages.queue import ChildJob
from pybatchd.daemons.dagman.nodes import Nodes
from pybatchd.daemons.dagman.steps import Step, StepKind, StepRecord
from pybatchd.daemons.dagman.submitted_steps import SubmittedSteps
from pybatchd.daemons.dagman.throttles import WaitingSteps

EXIT_FAILED = 1
EXIT_REMOVED = 2


class DagStatus(IntEnum):
    """The value of DAG_Status, with HTCondor's names and numbers."""

    OK = 0
    ERROR = 1
    NODE_FAILED = 2
    ABORT = 3
    RM = 4
    HALTED = 6


class Phase(Enum):
    RUNNING = auto()
    # The DAG was removed or aborted, and waits for its jobs to end.
    ABORTING = auto()
    FINAL = auto()
    STOPPING_SERVICES = auto()
    OVER = auto()


class Workflow:
    """The run's state.

    Call `note_job` for each report, then `advance`, then submit what `next_step` gives.
    """

    def __init__(self, dag: Dag, settings: DagSettings) -> None:
        self.dag = dag
        self.settings = settings
        self.phase = Phase.RUNNING
        self.is_removed = False
        # Some nodes could never start, because their category's MAXJOBS is 0.
        self.is_stuck = False
        # The run ended with nodes that had yet to start, because of its halt file.
        self.was_halted = False
        self.submitted = SubmittedSteps(dag)
        self.waiting = WaitingSteps(dag, settings, self.submitted)
        self.nodes = Nodes(dag, settings, self.submitted, self._ask_for)
        self._now = 0.0
        self._changed: dict[Step, None] = {}
        # The caller performs these requests and clears them. The clusters to remove are listed by reason.
        self.wants_rescue = False
        self.removals: dict[str, list[int]] = {}

    @property
    def is_over(self) -> bool:
        return self.phase is Phase.OVER

    @property
    def status(self) -> DagStatus:
        if self.is_removed:
            return DagStatus.RM
        if self.nodes.aborting_node is not None:
            return DagStatus.ABORT if self._abort_code(self.nodes.aborting_node) else DagStatus.OK
        if self.was_halted:
            return DagStatus.HALTED
        if self.nodes.counts[NodeState.ERROR]:
            return DagStatus.NODE_FAILED
        return DagStatus.ERROR if self.is_stuck else DagStatus.OK

    @property
    def exit_code(self) -> int:
        if self.dag.final is not None:
            return 0 if self.nodes.progress[self.dag.final].state is NodeState.DONE else EXIT_FAILED
        if self.is_removed:
            return EXIT_REMOVED
        if self.nodes.aborting_node is not None:
            return self._abort_code(self.nodes.aborting_node)
        return EXIT_FAILED if self.status else 0

    def in_state(self, state: NodeState) -> list[int]:
        return [index for index, progress in enumerate(self.nodes.progress) if progress.state is state]

    def failed(self) -> list[int]:
        """Return the failed nodes, except SERVICE nodes, whose results do not count."""
        nodes = self.dag.nodes
        return [
            index for index in self.in_state(NodeState.ERROR) if nodes[index].kind is not NodeKind.SERVICE
        ]

    def rescue_text(self, now: float) -> str:
        used = {index: max(each.attempt - each.refunded, 0) for index, each in enumerate(self.nodes.progress)}
        done = self.in_state(NodeState.DONE)
        return format_rescue(
            self.dag, done, self.failed(), now, None if self.settings.reset_retries else used
        )

    def note_job(self, report: ChildJob) -> None:
        step = Step.of(report.key)
        self.submitted.apply(step, report)
        self._changed[step] = None

    @property
    def has_final_started(self) -> bool:
        return self.dag.final is not None and bool(self.submitted.steps_of.get(self.dag.final))

    def note_submitted(self, step: Step, cluster: int, size: int) -> None:
        """Record the submit of the step that `next_step` has just returned."""
        self.waiting.take(step)
        self.submitted.open(step, cluster, size)
        self._changed[step] = None

    def withdraw(self, step: Step) -> None:
        """Make a step wait for its turn again, because its submit was refused or lost."""
        self.submitted.withdraw(step)
        progress = self.nodes.progress[step.node]
        if step.kind is StepKind.HOLD:
            progress.waiting_hold = step
            self._ask_for(step, 0)
        else:
            progress.is_waiting = False
        self._changed[step] = None

    def lose_contact(self) -> None:
        """Repeat the unconfirmed submits and the removals, since any of them may have been lost."""
        for step in sorted(self.submitted.unconfirmed):
            self.withdraw(step)
        self._review_live_steps()

    def advance(self, now: float) -> None:
        """Move nodes and the phase on. Call this only when the schedd has reported all jobs."""
        self._now = now
        self.waiting.wake(now)
        phase = None
        while phase is not self.phase:
            phase = self.phase
            changed, self._changed = self._changed, {}
            for step in changed:
                self._on_step_changed(step)
            self.nodes.advance()
            self._change_phase()

    def next_step(self) -> Step | None:
        while step := self.waiting.peek():
            progress = self.nodes.progress[step.node]
            if step in (progress.step, progress.waiting_hold) and step not in self.submitted.records:
                return step
            # The step was queued after all, or its node has moved on.
            self.waiting.take(step)
            self.waiting.reopen(self.dag.nodes[step.node].category)
        return None

    def _ask_for(self, step: Step, delay_s: int) -> None:
        if not self._may_run(step.node):
            return
        if delay_s:
            self.waiting.defer(step, self._now + delay_s)
        else:
            self.waiting.add(step)

    def _may_run(self, index: int) -> bool:
        kind = self.dag.nodes[index].kind
        if kind is NodeKind.SERVICE:
            return self.phase in (Phase.RUNNING, Phase.FINAL) and not self._is_aborted
        return kind is NodeKind.FINAL or self.phase is Phase.RUNNING

    @property
    def _is_aborted(self) -> bool:
        return self.is_removed or self.nodes.aborting_node is not None

    def _abort_code(self, index: int) -> int:
        abort = self.dag.nodes[index].abort
        assert abort
        return (abort.status if abort.exit_code is None else abort.exit_code) % 256

    def _on_step_changed(self, step: Step) -> None:
        record = self.submitted.records.get(step)
        self.nodes.mark_changed(step.node)
        if record and step.kind is StepKind.HOLD:
            self.nodes.on_hold_script(step, record)
        if record is None or record.is_over:
            if step.kind is StepKind.JOB:
                self.waiting.reopen(self.dag.nodes[step.node].category)
        elif not record.is_being_removed and (reason := self._removal_reason(step, record)):
            record.is_being_removed = True
            self.removals.setdefault(reason, []).append(record.cluster)

    def _removal_reason(self, step: Step, record: StepRecord) -> str:
        if not self._may_run(step.node):
            # The schedd removes the jobs of a removed DAG by itself.
            return (
                "" if self.is_removed else "its DAG was aborted" if self._is_aborted else "its DAG has ended"
            )
        if step.kind is not StepKind.JOB:
            return "it is a DAG's script that cannot run" if record.held else ""
        if record.failed:
            return "another job of its DAG node failed"
        limit = self.settings.max_job_holds
        return (
            f"its DAG node reached DAGMAN_MAX_JOB_HOLDS = {limit}" if 0 < limit <= record.most_holds else ""
        )

    def _review_live_steps(self) -> None:
        for step, record in self.submitted.live.items():
            record.is_being_removed = False
            self._changed[step] = None

    def _change_phase(self) -> None:
        is_idle, counts = not self.submitted.live_by_kind.total(), self.nodes.counts
        if self.phase is Phase.RUNNING and self._is_aborted:
            self.wants_rescue = self.status is not DagStatus.OK
            self._close_to_all_but_final(Phase.ABORTING)
        elif self.phase is Phase.RUNNING and is_idle and not self._has_work_waiting():
            self.is_stuck = counts[NodeState.READY] > 0 and not self.waiting.is_halted
            if self.waiting.is_halted and (counts[NodeState.READY] or counts[NodeState.PRERUN]):
                self.was_halted = True
                self._close_to_all_but_final(Phase.FINAL)
            self._begin_final()
        elif self.phase is Phase.ABORTING and is_idle:
            why = "the DAG was removed" if self.is_removed else "the DAG was aborted"
            for index in range(len(self.dag.nodes)):
                self.nodes.interrupt(index, f"it was cut short, because {why}")
            self._begin_final()
        elif self.phase is Phase.FINAL and self._is_final_over():
            self._close_to_all_but_final(Phase.STOPPING_SERVICES)
        elif self.phase is Phase.STOPPING_SERVICES and not self.submitted.live:
            self.wants_rescue |= bool(self.status or self.exit_code)
            self.nodes.leave_unstarted()
            self.phase = Phase.OVER

    def _has_work_waiting(self) -> bool:
        counts = self.nodes.counts
        if counts[NodeState.POSTRUN] or (counts[NodeState.PRERUN] and not self.waiting.is_halted):
            return True
        # A ready node may be in a category that admits none. `next_step` skips those.
        return counts[NodeState.READY] > 0 and self.next_step() is not None

    def _close_to_all_but_final(self, phase: Phase) -> None:
        self.phase = phase
        self.waiting.keep_only(self.dag.final)
        self._review_live_steps()

    def _begin_final(self) -> None:
        self.phase = Phase.FINAL
        if self.dag.final is not None:
            self.wants_rescue |= self.status is not DagStatus.OK
            self.nodes.start(self.dag.final)

    def _is_final_over(self) -> bool:
        return self.dag.final is None or self.nodes.progress[self.dag.final].step is None
