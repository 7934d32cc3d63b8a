"""A run's counts, under HTCondor's names: as attributes of the manager's job, and as script macros."""

from __future__ import annotations

from collections import Counter

from pybatchd.common.classad import Attribute
from pybatchd.common.protocol.messages.dag_nodes import NodeState
from pybatchd.daemons.dagman.steps import NOT_SUBMITTED, REMOVED, Step, StepKind, code_of, is_gone
from pybatchd.daemons.dagman.workflow import Phase, Workflow


def job_attributes(workflow: Workflow) -> dict[str, Attribute]:
    """Return the DAG_* counts for the ad of the manager's job."""
    counts, submitted = workflow.nodes.counts, workflow.submitted
    return {
        "DAG_Status": workflow.status.value,
        "DAG_InRecovery": 0,
        "DAG_NodesTotal": counts.total(),
        "DAG_NodesDone": counts[NodeState.DONE],
        "DAG_NodesFailed": counts[NodeState.ERROR],
        "DAG_NodesFutile": counts[NodeState.FUTILE],
        "DAG_NodesPrerun": counts[NodeState.PRERUN],
        "DAG_NodesQueued": counts[NodeState.SUBMITTED],
        "DAG_NodesPostrun": counts[NodeState.POSTRUN],
        "DAG_NodesHoldrun": submitted.live_by_kind[StepKind.HOLD],
        "DAG_NodesReady": counts[NodeState.READY],
        "DAG_NodesUnready": counts[NodeState.NOT_READY],
        "DAG_JobsSubmitted": submitted.jobs_submitted,
        "DAG_JobsIdle": submitted.jobs_idle,
        "DAG_JobsRunning": submitted.jobs_running,
        "DAG_JobsHeld": submitted.jobs_held,
        "DAG_JobsCompleted": submitted.jobs_completed,
        "DAG_Throttle": ", ".join(workflow.waiting.throttles() if workflow.phase is Phase.RUNNING else ()),
    }


def script_macros(workflow: Workflow, manager: int, index: int, kind: StepKind) -> dict[str, str]:
    """Return the values of `$JOB`, `$RETURN` and the other macros for a script that starts now."""
    node, progress, counts = workflow.dag.nodes[index], workflow.nodes.progress[index], workflow.nodes.counts
    values: dict[str, object] = {
        "$NODE": node.name,
        "$JOB": node.name,
        "$RETRY": progress.attempt,
        "$MAX_RETRIES": node.retry.times,
        "$DAGID": manager,
        "$DAG_STATUS": workflow.status.value,
        "$NODE_COUNT": counts.total(),
        "$DONE_COUNT": counts[NodeState.DONE],
        "$FAILED_COUNT": counts[NodeState.ERROR],
        "$FUTILE_COUNT": counts[NodeState.FUTILE],
        "$QUEUED_COUNT": counts[NodeState.SUBMITTED],
    }
    if kind is not StepKind.PRE:
        values |= _about_jobs(workflow, index)
    return {name: str(value) for name, value in values.items()}


def _about_jobs(workflow: Workflow, index: int) -> dict[str, object]:
    progress = workflow.nodes.progress[index]
    record = workflow.submitted.records.get(Step(index, progress.attempt, StepKind.JOB))
    code = progress.job.code if progress.job else 0
    jobs = sorted(record.jobs.items()) if record and code != NOT_SUBMITTED else []
    ended = [code_of(job) for _, job in jobs if is_gone(job)]
    exits = sorted(Counter(each for each in ended if each != REMOVED).items())
    return {
        "$JOBID": f"{jobs[-1][1].cluster}.{jobs[-1][0]}" if jobs else "-1.-1",
        "$CLUSTERID": jobs[-1][1].cluster if jobs else -1,
        "$JOB_COUNT": len(jobs),
        "$JOB_ABORT_COUNT": ended.count(REMOVED),
        "$SUCCESS": not code,
        "$RETURN": code,
        "$PRE_SCRIPT_RETURN": progress.pre.code if progress.pre else -1,
        "$EXIT_CODES": ",".join(str(each) for each, _ in exits),
        "$EXIT_CODE_COUNTS": ",".join(f"{each}:{count}" for each, count in exits),
        "$EXIT_CODE_LIST": ",".join(map(str, ended)),
    }
