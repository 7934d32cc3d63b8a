"""The events of a node, as `.dagman.out` and JOBSTATE_LOG report them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from pybatchd.common.job.codes import JobStatus
from pybatchd.common.protocol.messages.queue import ChildJob
from pybatchd.daemons.dagman.node_rules import describe
from pybatchd.daemons.dagman.steps import NOT_SUBMITTED, REMOVED, Step, StepKind, StepResult, code_of, is_gone

NO_ID = "-"
_LOGGED_EVENTS = frozenset(
    "SUBMIT EXECUTE JOB_EVICTED JOB_HELD JOB_RELEASED"
    " JOB_TERMINATED JOB_ABORTED POST_SCRIPT_TERMINATED".split()
)


class NodeEvent(NamedTuple):
    node: int
    attempt: int
    # The event's name in JOBSTATE_LOG. It is empty if that file leaves the event out.
    name: str
    # A job's id, or the exit code for JOB_SUCCESS and JOB_FAILURE.
    subject: str
    # The line for `.dagman.out`, in HTCondor's words where it has some, since monitors search for those.
    text: str = ""


def out_lines(event: NodeEvent, node: str, stamp: str) -> Iterator[str]:
    """Yield the event's lines in `.dagman.out`."""
    if event.name in _LOGGED_EVENTS:
        yield f"Event: ULOG_{event.name} for HTCondor Node {node} ({event.subject}.0) {{{stamp}}}"
    if event.text:
        yield event.text


def about_change(node: str, step: Step, before: ChildJob | None, job: ChildJob) -> Iterator[NodeEvent]:
    """Yield the events that lie between two reports about one job."""

    def event(name: str, text: str = "") -> NodeEvent:
        subject = f"{job.cluster}.{job.proc}" if step.kind is StepKind.JOB else NO_ID
        return NodeEvent(step.node, step.attempt, name, subject, text)

    if job.exit_code == NOT_SUBMITTED or (before and is_gone(before)):
        return
    if step.kind is not StepKind.JOB:
        if before is None:
            yield event(f"{step.kind}_SCRIPT_STARTED", f"Running {step.kind} script of Node {node}...")
        return
    was = before.status if before else JobStatus.IDLE
    if before is None:
        if not job.proc:
            yield event("", f"Submitting HTCondor Node {node} job(s)...")
        yield event("SUBMIT")
    if was is JobStatus.HELD and job.status not in (JobStatus.HELD, JobStatus.REMOVED):
        yield event("JOB_RELEASED")
    if was in (JobStatus.IDLE, JobStatus.HELD) and job.status in (JobStatus.RUNNING, JobStatus.COMPLETED):
        yield event("EXECUTE")
    if was is JobStatus.RUNNING and job.status is JobStatus.IDLE:
        yield event("JOB_EVICTED")
    if job.status is JobStatus.HELD and (before is None or before.version != job.version):
        yield event("JOB_HELD", f"  Hold reason: {job.reason}")
    if is_gone(job) and job.status is JobStatus.COMPLETED:
        yield event(
            "JOB_TERMINATED", f"Node {node} job proc ({job.cluster}.{job.proc}.0) {_ending(code_of(job))}."
        )
    elif is_gone(job):
        yield event("JOB_ABORTED", f"  Removal reason: {job.reason}")


def about_result(node: str, step: Step, result: StepResult) -> Iterator[NodeEvent]:
    def event(name: str, subject: str, text: str = "") -> NodeEvent:
        return NodeEvent(step.node, step.attempt, name, subject, text)

    outcome, job = "FAILURE" if result.code else "SUCCESS", result.job
    has_exited = job is not None and result.code not in (NOT_SUBMITTED, REMOVED)
    text = f"Node {node}: {describe(step.kind, result)}"
    if step.kind is not StepKind.JOB:
        if step.kind is StepKind.POST and job:
            yield event("POST_SCRIPT_TERMINATED", f"{job.cluster}.{job.proc}")
        # HTCondor spells the word differently in this one message.
        word = "Node" if step.kind is StepKind.PRE and result.code > 0 else "node"
        text = f"{step.kind} Script of {word} {node} {_ending(result.code)}." if has_exited else text
        yield event(f"{step.kind}_SCRIPT_{outcome}", NO_ID, text)
    elif result.code == NOT_SUBMITTED:
        yield event("SUBMIT_FAILURE", NO_ID, text)
    else:
        yield event(f"JOB_{outcome}", str(result.code), f"Node {node} job completed" if job else text)


def _ending(code: int) -> str:
    if not code:
        return "completed successfully"
    return f"failed with signal {-code}" if code < 0 else f"failed with status {code}"
