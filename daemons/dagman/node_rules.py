"""One node's state, and the rules for what follows each step: PRE script, jobs, POST script, retry."""

from __future__ import annotations

from enum import IntEnum

import attrs

from pybatchd.common.classad import ClassAd
from pybatchd.common.dag.model import Node, Script
from pybatchd.daemons.dagman.steps import NOT_SUBMITTED, PRE_FAILED, REMOVED, Step, StepKind, StepResult

# The removal reason of a held script starts with this, so that a restarted manager can tell why.
COULD_NOT_RUN = "could not run: "


class NodeState(IntEnum):
    """A node's state, with the names and numbers of HTCondor's node status file."""

    NOT_READY = 0
    READY = 1
    PRERUN = 2
    SUBMITTED = 3
    POSTRUN = 4
    DONE = 5
    ERROR = 6
    FUTILE = 7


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
    # Why the node failed.
    details: str = ""


def script_of(node: Node, kind: StepKind) -> Script | None:
    return (
        None
        if kind is StepKind.JOB
        else {StepKind.PRE: node.pre, StepKind.POST: node.post, StepKind.HOLD: node.hold}[kind]
    )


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


def describe(kind: StepKind, result: StepResult) -> str:
    """Say how a step ended, in words that follow the node's name."""
    job = result.job
    if job is None:
        return "job was skipped" if result.code == PRE_FAILED else "job is a NOOP"
    subject = "job" if kind is StepKind.JOB else f"{kind} script"
    if result.code == NOT_SUBMITTED:
        return f"{subject} could not be submitted: {job.reason}"
    if kind is StepKind.JOB:
        subject = f"job {job.cluster}.{job.proc}"
    if result.code == REMOVED and job.reason.startswith(COULD_NOT_RUN):
        return f"{subject} {job.reason.partition(' (by user ')[0]}"
    if result.code == REMOVED:
        return f"{subject} was removed: {job.reason}"
    if result.code < 0:
        return f"{subject} died on signal {-result.code}"
    return f"{subject} exited with status {result.code}"
