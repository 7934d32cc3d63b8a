"""One node's state, and the rules for what follows each step: PRE script, jobs, POST script, retry."""

from __future__ import annotations

import attrs

from pybatchd.common.classad import ClassAd
from pybatchd.common.dag.model import Node, Script
from pybatchd.common.protocol.messages.dag_nodes import FailureCause, NodeFailure, NodeState
from pybatchd.daemons.dagman.steps import NOT_SUBMITTED, PRE_FAILED, REMOVED, Step, StepKind, StepResult


@attrs.define
class NodeProgress:
    """How far one node has come."""

    state: NodeState = NodeState.NOT_READY
    attempt: int = 0
    # The current step. It is None before the node starts and after it ends.
    step: Step | None = None
    # Whether that step is in `WaitingSteps`, and the step of a HOLD script that is.
    is_waiting: bool = False
    waiting_hold: Step | None = None
    # The results of the current attempt's PRE script and jobs.
    pre: StepResult | None = None
    job: StepResult | None = None
    # By ProcId, the attributes to carry into a retry. `refunded` counts attempts lost to bad machines.
    retry_attrs: dict[int, ClassAd] | None = None
    refunded: int = 0
    failure: NodeFailure | None = None

    @property
    def details(self) -> str:
        if self.failure:
            return self.failure.text
        return "Had an ancestor node fail" if self.state is NodeState.FUTILE else ""


def script_of(node: Node, kind: StepKind) -> Script | None:
    return {StepKind.PRE: node.pre, StepKind.POST: node.post, StepKind.HOLD: node.hold}.get(kind)


def first_step(node: Node, index: int, attempt: int) -> Step:
    return Step(index, attempt, StepKind.PRE if node.pre else StepKind.JOB)


def deferral_s(node: Node, step: Step, result: StepResult) -> int | None:
    """Return the delay before a script runs again, if its result asks for that with DEFER."""
    script = script_of(node, step.kind)
    return script.defer.delay_s if script and script.defer and script.defer.status == result.code else None


def is_skip(node: Node, step: Step, result: StepResult) -> bool:
    return step.kind is StepKind.PRE and result.code == node.pre_skip


def is_abort(node: Node, result: StepResult) -> bool:
    return node.abort is not None and result.code == node.abort.status


def step_after(node: Node, step: Step, result: StepResult, always_run_post: bool) -> Step | None:
    """Return the next step of the same attempt, or None if this result ends the attempt."""
    if step.kind is StepKind.POST or is_skip(node, step, result):
        return None
    if step.kind is StepKind.PRE and not result.code:
        return Step(step.node, step.attempt, StepKind.JOB)
    runs_post = step.kind is StepKind.JOB or (always_run_post and not is_abort(node, result))
    return Step(step.node, step.attempt, StepKind.POST) if node.post and runs_post else None


def may_retry(node: Node, used: int, result: StepResult) -> bool:
    return (
        max(used, 0) < node.retry.times
        and result.code != node.retry.unless_exit
        and not is_abort(node, result)
    )


def cause_of(kind: StepKind, result: StepResult) -> FailureCause:
    if result.code == NOT_SUBMITTED:
        return FailureCause.NOT_SUBMITTED
    if result.code != REMOVED:
        return FailureCause.SIGNAL if result.code < 0 else FailureCause.EXIT_CODE
    if result.was_held_too_often:
        return FailureCause.HELD_TOO_OFTEN
    # The manager removes a script as soon as it is held.
    is_held_script = kind is not StepKind.JOB and result.job and result.job.last_hold
    return FailureCause.NOT_STARTED if is_held_script else FailureCause.REMOVED


def describe(kind: StepKind, result: StepResult) -> str:
    """Say how a step ended, in words that follow the node's name."""
    job = result.job
    if job is None:
        return "job was skipped" if result.code == PRE_FAILED else "job is a NOOP"
    subject = f"job {job.cluster}.{job.proc}" if kind is StepKind.JOB else f"{kind} script"
    match cause_of(kind, result):
        case FailureCause.NOT_SUBMITTED:
            return f"{'job' if kind is StepKind.JOB else subject} could not be submitted: {job.reason}"
        case FailureCause.NOT_STARTED:
            # Only the hold reason's first sentence is shown. The rest is advice on releasing the job.
            return f"{subject} could not run: {job.last_hold.partition('. ')[0]}"
        case FailureCause.HELD_TOO_OFTEN:
            last = f": {job.last_hold}" if job.last_hold else ""
            return f"{subject} reached DAGMAN_MAX_JOB_HOLDS with hold {job.holds}{last}"
        case FailureCause.REMOVED:
            return f"{subject} was removed: {job.reason}"
        case FailureCause.SIGNAL:
            return f"{subject} died on signal {-result.code}"
        case _:
            return f"{subject} exited with status {result.code}"


def failure_of(kind: StepKind, result: StepResult, jobs: StepResult | None) -> NodeFailure:
    """Return the failure of an attempt that ended with this result. `jobs` is the result of its jobs."""
    cause, text = cause_of(kind, result), describe(kind, result)
    if kind is StepKind.POST and jobs:
        text += f", after its {describe(StepKind.JOB, jobs)}"
    code = abs(result.code) if cause in (FailureCause.EXIT_CODE, FailureCause.SIGNAL) else 0
    job = f"{result.job.cluster}.{result.job.proc}" if result.job else ""
    files = [jobs.job.error_file] if jobs and jobs.job and jobs.job.error_file else []
    return NodeFailure(cause, kind.value, code, job, files, text)
