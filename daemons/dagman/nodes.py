"""The state of every node, derived from the submitted steps.

A node looks up each of its steps in `SubmittedSteps`, and asks for it to be submitted only if it is not
there. So a restarted manager replays the schedd's reports through the same code that handles them live.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable

from pybatchd.common.dag import Dag, Frontier, NodeKind
from pybatchd.common.dag.settings import DagSettings
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.protocol.messages.dag_nodes import FailureCause, NodeFailure, NodeState
from pybatchd.daemons.dagman import node_rules as rules
from pybatchd.daemons.dagman.node_events import NO_ID, NodeEvent, about_change, about_result
from pybatchd.daemons.dagman.node_rules import NodeProgress
from pybatchd.daemons.dagman.steps import PRE_FAILED, Step, StepKind, StepRecord, StepResult
from pybatchd.daemons.dagman.submitted_steps import SubmittedSteps

_STATE_DURING = {
    StepKind.PRE: NodeState.PRERUN,
    StepKind.JOB: NodeState.SUBMITTED,
    StepKind.POST: NodeState.POSTRUN,
}


class Nodes:
    """Moves each node through its steps, retries it, and starts its children when it succeeds."""

    def __init__(
        self, dag: Dag, settings: DagSettings, submitted: SubmittedSteps, ask_for: Callable[[Step, int], None]
    ) -> None:
        """`ask_for` takes a step that should be submitted, and the seconds to wait first."""
        self._dag = dag
        self._settings = settings
        self._submitted = submitted
        self._ask_for = ask_for
        self._frontier = Frontier(dag)
        self._due: deque[int] = deque()
        self.progress = [NodeProgress() for _ in dag.nodes]
        self.counts = Counter({NodeState.NOT_READY: dag.counted_nodes})
        self.changes = 0
        # The nodes of which the schedd's stored copy may be out of date.
        self.unreported = set(range(len(dag.nodes)))
        # The node whose ABORT-DAG-ON applies. If several do, it is the first in the file.
        self.aborting_node: int | None = None
        self.events: list[NodeEvent] = []
        for index, node in enumerate(dag.nodes):
            if node.done:
                self._set_state(index, NodeState.DONE)
            elif node.kind is NodeKind.SERVICE:
                self.start(index)
        for index in self._frontier.roots:
            self.start(index)

    def start(self, index: int) -> None:
        self.progress[index].step = rules.first_step(self._dag.nodes[index], index, 0)
        self._due.append(index)

    def mark_changed(self, index: int) -> None:
        self.unreported.add(index)
        self._due.append(index)

    def advance(self) -> None:
        while self._due:
            index = self._due.popleft()
            if not self._dag.nodes[index].done:
                self._advance(index)
            elif self.progress[index].step:
                self._succeed(index)

    def interrupt(self, index: int, why: str) -> None:
        """Fail a node that has begun, and can go no further."""
        step = self.progress[index].step
        if step and (step.round or step != rules.first_step(self._dag.nodes[index], index, 0)):
            self._fail(index, NodeFailure(FailureCause.CUT_SHORT, step.kind.value, 0, "", [], why))

    def leave_unstarted(self) -> None:
        """Show as ready the nodes whose PRE script was waiting for its turn, which will now never come."""
        for index, progress in enumerate(self.progress):
            if progress.state is NodeState.PRERUN and self._dag.nodes[index].kind.is_ordinary:
                self._set_state(index, NodeState.READY)

    def validate(self) -> None:
        pairs = list(zip(self._dag.nodes, self.progress, strict=True))
        assert self.counts == Counter(each.state for node, each in pairs if node.kind is not NodeKind.SERVICE)
        for index, (node, progress) in enumerate(pairs):
            if step := progress.step:
                assert (step.node, step.attempt) == (index, progress.attempt), f"{node.name} has a stale step"
                assert progress.state not in (NodeState.ERROR, NodeState.FUTILE), f"{node.name} has ended"

    def _advance(self, index: int) -> None:
        progress, node = self.progress[index], self._dag.nodes[index]
        delay_s = 0
        while step := progress.step:
            record = self._submitted.records.get(step)
            if step.kind is StepKind.JOB and node.noop:
                result = StepResult(0)
            elif record is None:
                self._wait_for_turn(step, delay_s)
                return
            else:
                progress.is_waiting = False
                self._read_changes(step, record)
                # A node never has two live scripts, so its HOLD script ends first.
                if not record.is_over or self._submitted.live_holds[index]:
                    self._set_state(index, _STATE_DURING[step.kind])
                    return
                progress.waiting_hold = None
                result = record.result(self._settings.max_job_holds if step.kind is StepKind.JOB else 0)
                if step.kind is StepKind.JOB:
                    _keep_retry_attrs(progress, record)
            deferral_s = rules.deferral_s(node, step, result)
            delay_s = deferral_s or 0
            if deferral_s is None:
                self.events += about_result(node.name, step, result)
                self._end_step(step, result)
            else:
                text = f"Node {node.name}: {rules.describe(step.kind, result)}, and runs again in {delay_s} s"
                self.events.append(NodeEvent(index, step.attempt, "", NO_ID, text))
                progress.step = step._replace(round=step.round + 1)

    def _wait_for_turn(self, step: Step, delay_s: int) -> None:
        progress = self.progress[step.node]
        self._set_state(step.node, NodeState.READY if step.kind is StepKind.JOB else _STATE_DURING[step.kind])
        if not progress.is_waiting:
            progress.is_waiting = True
            self._ask_for(step, delay_s)

    def _read_changes(self, step: Step, record: StepRecord) -> None:
        changes, record.changes = record.changes, []
        self.changes += len(changes)
        for before, job in changes:
            self.events += about_change(self._dag.nodes[step.node].name, step, before, job)
            if step.kind is StepKind.JOB and job.status is JobStatus.HELD:
                cause = f"{job.proc}.{job.version}"
                self._start_hold_script(Step(step.node, step.attempt, StepKind.HOLD, cause=cause), 0)

    def on_hold_script(self, step: Step, record: StepRecord) -> None:
        progress, node = self.progress[step.node], self._dag.nodes[step.node]
        if progress.waiting_hold == step:
            progress.waiting_hold = None
        has_changes = bool(record.changes)
        self._read_changes(step, record)
        if has_changes and record.is_over:
            self.events += about_result(node.name, step, record.result())
            job = self._submitted.live.get(Step(step.node, step.attempt, StepKind.JOB))
            if job and (delay_s := rules.deferral_s(node, step, record.result())) is not None:
                self._start_hold_script(step._replace(round=step.round + 1), delay_s)

    def _start_hold_script(self, step: Step, delay_s: int) -> None:
        progress = self.progress[step.node]
        is_busy = progress.waiting_hold or self._submitted.live_holds[step.node]
        if self._dag.nodes[step.node].hold and not is_busy and step not in self._submitted.records:
            progress.waiting_hold = step
            self._ask_for(step, delay_s)

    def _end_step(self, step: Step, result: StepResult) -> None:
        progress, node = self.progress[step.node], self._dag.nodes[step.node]
        if step.kind is StepKind.PRE:
            progress.pre, progress.job = result, StepResult(PRE_FAILED)
        elif step.kind is StepKind.JOB:
            progress.job = result
        if following := rules.step_after(node, step, result, self._settings.always_run_post):
            progress.step = following
        elif rules.is_skip(node, step, result):
            text = f"PRE_SKIP return value {result.code} indicates we are done (successfully)"
            text += f" with node {node.name}"
            self.events.append(NodeEvent(step.node, step.attempt, "PRESKIP", NO_ID, text))
            self._succeed(step.node)
        else:
            self._end_attempt(step, result)

    def _end_attempt(self, step: Step, result: StepResult) -> None:
        index = step.node
        progress, node = self.progress[index], self._dag.nodes[index]
        if rules.is_abort(node, result):
            self.aborting_node = index if self.aborting_node is None else min(index, self.aborting_node)
        if not result.code:
            self._succeed(index)
        elif rules.may_retry(node, step.attempt - progress.refunded, result):
            progress.attempt += 1
            progress.pre = progress.job = None
            progress.step = rules.first_step(node, index, progress.attempt)
            retries = node.retry.times + progress.refunded
            text = f"Retrying node {node.name} (retry #{progress.attempt} of {retries})"
            if progress.refunded:
                text += f", with {progress.refunded} given back for failures on a machine that is now resting"
            self.events.append(NodeEvent(index, step.attempt, "", "", text))
        else:
            self._fail(index, rules.failure_of(step.kind, result, progress.job))

    def _succeed(self, index: int) -> None:
        self.progress[index].step = self.progress[index].retry_attrs = None
        self._set_state(index, NodeState.DONE)
        for child in self._frontier.finish(index):
            self.start(child)

    def _fail(self, index: int, failure: NodeFailure) -> None:
        progress = self.progress[index]
        progress.step = None
        progress.failure = failure
        failure.text += f" (after {progress.attempt} node retries)" if progress.attempt else ""
        self._set_state(index, NodeState.ERROR)
        for descendant in self._frontier.fail(index):
            if not self._dag.nodes[descendant].done:
                self._set_state(descendant, NodeState.FUTILE)

    def _set_state(self, index: int, state: NodeState) -> None:
        progress = self.progress[index]
        if state is progress.state:
            return
        if self._dag.nodes[index].kind is not NodeKind.SERVICE:
            self.counts[progress.state] -= 1
            self.counts[state] += 1
        progress.state = state
        self.unreported.add(index)
        self.changes += 1


def _keep_retry_attrs(progress: NodeProgress, record: StepRecord) -> None:
    for proc, job in record.jobs.items():
        if job.lessons is not None:
            progress.retry_attrs = progress.retry_attrs or {}
            progress.retry_attrs[proc] = job.lessons
            refunded = min(job.lessons.integer("NumExcusedAttempts"), progress.attempt + 1)
            progress.refunded = max(progress.refunded, refunded)
