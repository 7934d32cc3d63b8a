"""What became of a job, read from its ad. Every table, total and exit status counts jobs by these rules."""

from __future__ import annotations

from enum import StrEnum

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import INTENDED_HOLDS, JobStatus

# A job with one of these attributes only serves other jobs: a DAG's manager or script, or a service such as
# pyoverflow's allocator.
MANAGER_ATTRIBUTES = ("CleansUpOnRemoval", "DAG_NodesTotal", "DAGScript")
OUTCOME_ATTRIBUTES = (
    *("ClusterId", "ProcId", "JobStatus", "LastJobStatus", "HoldReason", "RemoveReason"),
    *("ExitBySignal", "ExitCode", "ExitSignal", "JobSuccessExitCode", *MANAGER_ATTRIBUTES),
)


class JobState(StrEnum):
    """A job's status, with "completed" split into succeeded and failed."""

    IDLE = "idle"
    RUNNING = "running"
    SUSPENDED = "suspended"
    HELD = "held"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    REMOVED = "removed"

    @property
    def has_ended(self) -> bool:
        return self in (JobState.SUCCEEDED, JobState.FAILED, JobState.REMOVED)


def state_of(ad: ClassAd) -> JobState:
    """Return the state of a job, whose ad must include the OUTCOME_ATTRIBUTES."""
    status = final_status(ad)
    if status is JobStatus.COMPLETED:
        return JobState.SUCCEEDED if has_succeeded(ad) else JobState.FAILED
    return JobState[status.name]


def describe_failure(ad: ClassAd) -> str:
    """Return how the job failed, such as "exit code 3", or "" if it has not failed."""
    if state_of(ad) is not JobState.FAILED:
        return ""
    if ad.boolean("ExitBySignal"):
        return f"signal {ad.integer('ExitSignal')}"
    return f"exit code {ad.integer('ExitCode')}"


def is_counted(ad: ClassAd) -> bool:
    """Whether totals count the job. They leave out managers, so that a DAG of one node is one job."""
    return not any(name in ad for name in MANAGER_ATTRIBUTES)


def awaits_release(held: ClassAd) -> bool:
    """Whether a held job was held on purpose or has a periodic_release, so that its hold is no failure."""
    return held.integer("HoldReasonCode") in INTENDED_HOLDS or bool(held.get("PeriodicRelease"))


def is_dag_manager(ad: ClassAd) -> bool:
    """Whether the job manages a DAG. One that has not started may lack the counts of nodes."""
    return "DAG_NodesTotal" in ad or ("CleansUpOnRemoval" in ad and "ExclusiveKey" in ad)


def is_dag_helper(ad: ClassAd) -> bool:
    """Whether the job is a DAG's manager or script, and so no row of its batch."""
    return is_dag_manager(ad) or "DAGScript" in ad


def is_service(ad: ClassAd) -> bool:
    """Whether the job serves other jobs until it is removed, as pyoverflow's allocator does."""
    return "CleansUpOnRemoval" in ad and not is_dag_manager(ad)


def final_status(ad: ClassAd) -> JobStatus:
    """Return the status. A job that leave_in_queue kept counts as completed even after its removal."""
    if ad.integer("LastJobStatus") == JobStatus.COMPLETED:
        return JobStatus.COMPLETED
    # A damaged record in history has no status.
    return JobStatus(ad.integer("JobStatus") or JobStatus.REMOVED)


def has_succeeded(ad: ClassAd) -> bool:
    exited = final_status(ad) is JobStatus.COMPLETED and not ad.boolean("ExitBySignal")
    return exited and ad.integer("ExitCode") == ad.integer("JobSuccessExitCode")
