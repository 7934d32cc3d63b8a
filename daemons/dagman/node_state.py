"""One node's way from its PRE script through its jobs to its POST script, and round again on a retry."""

from __future__ import annotations

from enum import IntEnum

import attrs

from pybatchd.common.classad import ClassAd
from pybatchd.common.dag.model import Node, Script
from pybatchd.daemons.dagman.steps import NOT_SUBMITTED, PRE_FAILED, REMOVED, Step, StepKind, StepResult

# Starts the reason for which a held script is removed.
COULD_NOT_RUN = "could not run: "


class NodeState(IntEnum):
    """With HTCondor's numbers and names, as the node status file shows them."""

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
    state: NodeState = NodeState.NOT_READY
    attempt: int = 0
    # None before the node starts and after it ends.
    step: Step | None = None
    # Whether that step, or the HOLD script's, is in the backlog.
    is_waiting: bool = False
    waiting_hold: Step | None = None
    # Of the current attempt.
    pre: StepResult | None = None
    job: StepResult | None = None
    # What each job of its last attempt has learnt, by ProcId, and how many attempts bad machines took.
    lessons: dict[int, ClassAd] | None = None
    excused: int = 0
    # Why it failed.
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
    """After how long a script wants to run again, if it does."""
    script = script_of(node, step.kind)
    return script.defer.delay_s if script and script.defer and script.defer.status == result.code else None


def is_skip(node: Node, step: Step, result: StepResult) -> bool:
    return step.kind is StepKind.PRE and result.code == node.pre_skip


def is_abort(node: Node, result: StepResult) -> bool:
    return node.abort is not None and result.code == node.abort.status


def step_after(node: Node, step: Step, result: StepResult, always_run_post: bool) -> Step | None:
    """The next step of the same attempt. None if this result is the attempt's."""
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
    """How a step ended, as the end of a sentence about its node."""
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
