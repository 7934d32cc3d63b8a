"""The events of a node, as `.dagman.out` and JOBSTATE_LOG report them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from pybatchd.common.job.codes import JobStatus
from pybatchd.common.protocol.messages.queue import ChildJob
from pybatchd.daemons.dagman.node_rules import describe
from pybatchd.daemons.dagman.steps import NOT_SUBMITTED, Step, StepKind, StepResult, is_gone

NO_ID = "-"


class NodeEvent(NamedTuple):
    node: int
    attempt: int
    # The event's name in JOBSTATE_LOG. It is empty if that file leaves the event out.
    name: str
    # A job's id, or the exit code for JOB_SUCCESS and JOB_FAILURE.
    subject: str
    # The line for `.dagman.out`. It is empty if that file leaves the event out.
    text: str = ""


def about_change(step: Step, before: ChildJob | None, job: ChildJob) -> Iterator[NodeEvent]:
    """Yield the events that lie between two reports about one job."""

    def event(name: str, text: str = "") -> NodeEvent:
        subject = f"{job.cluster}.{job.proc}" if step.kind is StepKind.JOB else NO_ID
        return NodeEvent(step.node, step.attempt, name, subject, text)

    if job.exit_code == NOT_SUBMITTED or (before and is_gone(before)):
        return
    if step.kind is not StepKind.JOB:
        if before is None:
            yield event(f"{step.kind}_SCRIPT_STARTED", f"running the {step.kind} script")
        return
    was = before.status if before else JobStatus.IDLE
    if before is None:
        yield event(
            "SUBMIT", "" if job.proc else f"submitted {job.jobs_in_cluster} job(s) to cluster {job.cluster}"
        )
    if was is JobStatus.HELD and job.status not in (JobStatus.HELD, JobStatus.REMOVED):
        yield event("JOB_RELEASED", f"job {job.cluster}.{job.proc} was released")
    if was in (JobStatus.IDLE, JobStatus.HELD) and job.status in (JobStatus.RUNNING, JobStatus.COMPLETED):
        yield event("EXECUTE")
    if was is JobStatus.RUNNING and job.status is JobStatus.IDLE:
        yield event("JOB_EVICTED")
    if job.status is JobStatus.HELD and (before is None or before.version != job.version):
        yield event("JOB_HELD", f"job {job.cluster}.{job.proc} is held: {job.reason}")
    if is_gone(job):
        yield event("JOB_TERMINATED" if job.status is JobStatus.COMPLETED else "JOB_ABORTED")


def about_result(step: Step, result: StepResult) -> Iterator[NodeEvent]:
    outcome, text = "FAILURE" if result.code else "SUCCESS", describe(step.kind, result)
    if step.kind is not StepKind.JOB:
        if step.kind is StepKind.POST:
            yield NodeEvent(step.node, step.attempt, "POST_SCRIPT_TERMINATED", NO_ID)
        yield NodeEvent(step.node, step.attempt, f"{step.kind}_SCRIPT_{outcome}", NO_ID, text)
    elif result.code == NOT_SUBMITTED:
        yield NodeEvent(step.node, step.attempt, "SUBMIT_FAILURE", NO_ID, text)
    else:
        yield NodeEvent(step.node, step.attempt, f"JOB_{outcome}", str(result.code), text)
