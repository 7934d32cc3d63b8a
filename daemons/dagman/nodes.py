"""The state of every node, worked out from the ledger.

A node looks up each of its steps in the ledger, and asks for it to be submitted only if it is not there.
So a restarted manager replays the schedd's facts through the very code that handles them live.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable

from pybatchd.common.dag import Dag, Frontier, NodeKind
from pybatchd.common.dag.settings import DagSettings
from pybatchd.common.job.codes import JobStatus
from pybatchd.daemons.dagman import node_state as rules
from pybatchd.daemons.dagman.node_events import NO_ID, NodeEvent, about_news, about_result
from pybatchd.daemons.dagman.node_state import NodeProgress, NodeState
from pybatchd.daemons.dagman.steps import PRE_FAILED, Step, StepKind, StepRecord, StepResult
from pybatchd.daemons.dagman.submitted_steps import SubmittedSteps

_STATE_DURING = {
    StepKind.PRE: NodeState.PRERUN,
    StepKind.JOB: NodeState.SUBMITTED,
    StepKind.POST: NodeState.POSTRUN,
}


class Nodes:
    def __init__(
        self, dag: Dag, settings: DagSettings, ledger: SubmittedSteps, ask_for: Callable[[Step, int], None]
    ) -> None:
        """`ask_for` takes a step that should be submitted, and the seconds to wait first."""
        self._dag = dag
        self._settings = settings
        self._ledger = ledger
        self._ask_for = ask_for
        self._frontier = Frontier(dag)
        self._due: deque[int] = deque()
        self.progress = [NodeProgress() for _ in dag.nodes]
        self.counts = Counter({NodeState.NOT_READY: dag.counted_nodes})
        self.changes = 0
        # The node whose ABORT-DAG-ON applies: of several, the first in the file.
        self.aborter: int | None = None
        self.notes: list[NodeEvent] = []
        for index, node in enumerate(dag.nodes):
            if node.done:
                self._enter(index, NodeState.DONE)
            elif node.kind is NodeKind.SERVICE:
                self.start(index)
        for index in self._frontier.roots:
            self.start(index)

    def start(self, index: int) -> None:
        self.progress[index].step = rules.first_step(self._dag.nodes[index], index, 0)
        self._due.append(index)

    def look_again(self, index: int) -> None:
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
            self._fail(index, why)

    def _advance(self, index: int) -> None:
        progress, node = self.progress[index], self._dag.nodes[index]
        delay_s = 0
        while step := progress.step:
            record = self._ledger.records.get(step)
            if step.kind is StepKind.JOB and node.noop:
                result = StepResult(0)
            elif record is None:
                self._wait_for_turn(step, delay_s)
                return
            else:
                progress.is_waiting = False
                self._read_news(step, record)
                # A node never has two live scripts, so its HOLD script ends first.
                if not record.is_over or self._ledger.live_holds[index]:
                    self._enter(index, _STATE_DURING[step.kind])
                    return
                progress.waiting_hold = None
                result = record.result()
                if step.kind is StepKind.JOB:
                    _keep_lessons(progress, record)
            deferral_s = rules.deferral_s(node, step, result)
            delay_s = deferral_s or 0
            if deferral_s is None:
                self.notes += about_result(step, result)
                self._move_on(step, result)
            else:
                text = f"{rules.describe(step.kind, result)}, and runs again in {delay_s} s"
                self.notes.append(NodeEvent(index, step.attempt, "", NO_ID, text))
                progress.step = step._replace(round=step.round + 1)

    def _wait_for_turn(self, step: Step, delay_s: int) -> None:
        progress = self.progress[step.node]
        self._enter(step.node, NodeState.READY if step.kind is StepKind.JOB else _STATE_DURING[step.kind])
        if not progress.is_waiting:
            progress.is_waiting = True
            self._ask_for(step, delay_s)

    def _read_news(self, step: Step, record: StepRecord) -> None:
        news, record.news = record.news, []
        self.changes += len(news)
        for before, job in news:
            self.notes += about_news(step, before, job)
            if step.kind is StepKind.JOB and job.status is JobStatus.HELD:
                self._answer_hold(
                    Step(step.node, step.attempt, StepKind.HOLD, 0, f"{job.proc}.{job.version}"), 0
                )

    def on_hold_script(self, step: Step, record: StepRecord) -> None:
        progress, node = self.progress[step.node], self._dag.nodes[step.node]
        if progress.waiting_hold == step:
            progress.waiting_hold = None
        has_news = bool(record.news)
        self._read_news(step, record)
        if has_news and record.is_over:
            self.notes += about_result(step, record.result())
            job = self._ledger.live.get(Step(step.node, step.attempt, StepKind.JOB))
            if job and (delay_s := rules.deferral_s(node, step, record.result())) is not None:
                self._answer_hold(step._replace(round=step.round + 1), delay_s)

    def _answer_hold(self, step: Step, delay_s: int) -> None:
        progress = self.progress[step.node]
        is_busy = progress.waiting_hold or self._ledger.live_holds[step.node]
        if self._dag.nodes[step.node].hold and not is_busy and step not in self._ledger.records:
            progress.waiting_hold = step
            self._ask_for(step, delay_s)

    def _move_on(self, step: Step, result: StepResult) -> None:
        progress, node = self.progress[step.node], self._dag.nodes[step.node]
        if step.kind is StepKind.PRE:
            progress.pre, progress.job = result, StepResult(PRE_FAILED)
        elif step.kind is StepKind.JOB:
            progress.job = result
        if following := rules.step_after(node, step, result, self._settings.always_run_post):
            progress.step = following
        elif rules.is_skip(node, step, result):
            self.notes.append(
                NodeEvent(step.node, step.attempt, "PRESKIP", NO_ID, "skipped, as PRE_SKIP says")
            )
            self._succeed(step.node)
        else:
            self._end_attempt(step, result)

    def _end_attempt(self, step: Step, result: StepResult) -> None:
        index = step.node
        progress, node = self.progress[index], self._dag.nodes[index]
        if rules.is_abort(node, result):
            self.aborter = index if self.aborter is None else min(index, self.aborter)
        if not result.code:
            self._succeed(index)
        elif rules.may_retry(node, step.attempt - progress.excused, result):
            progress.attempt += 1
            progress.pre = progress.job = None
            progress.step = rules.first_step(node, index, progress.attempt)
            text = f"retry {progress.attempt} of {node.retry.times + progress.excused}"
            if progress.excused:
                text += f", with {progress.excused} given back for failures on a machine that rests"
            self.notes.append(NodeEvent(index, step.attempt, "", "", text))
        else:
            why = rules.describe(step.kind, result)
            if step.kind is StepKind.POST and progress.job:
                why += f", after its {rules.describe(StepKind.JOB, progress.job)}"
            self._fail(index, why)

    def _succeed(self, index: int) -> None:
        self.progress[index].step = self.progress[index].lessons = None
        self._enter(index, NodeState.DONE)
        for child in self._frontier.finish(index):
            self.start(child)

    def _fail(self, index: int, why: str) -> None:
        progress = self.progress[index]
        progress.step = None
        progress.details = why + (f" (after {progress.attempt} node retries)" if progress.attempt else "")
        self._enter(index, NodeState.ERROR)
        for descendant in self._frontier.fail(index):
            if not self._dag.nodes[descendant].done:
                self.progress[descendant].details = "Had an ancestor node fail"
                self._enter(descendant, NodeState.FUTILE)

    def _enter(self, index: int, state: NodeState) -> None:
        progress = self.progress[index]
        if state is progress.state:
            return
        if self._dag.nodes[index].kind is not NodeKind.SERVICE:
            self.counts[progress.state] -= 1
            self.counts[state] += 1
        progress.state = state
        self.changes += 1


def _keep_lessons(progress: NodeProgress, record: StepRecord) -> None:
    for proc, job in record.jobs.items():
        if job.lessons is not None:
            progress.lessons = progress.lessons or {}
            progress.lessons[proc] = job.lessons
            excused = min(job.lessons.integer("NumExcusedAttempts"), progress.attempt + 1)
            progress.excused = max(progress.excused, excused)
