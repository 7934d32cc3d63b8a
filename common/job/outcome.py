"""What became of a job, read from its ad."""

from __future__ import annotations

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus

OUTCOME_ATTRIBUTES = (
    *("ClusterId", "ProcId", "JobStatus", "LastJobStatus", "HoldReason", "RemoveReason"),
    *("ExitBySignal", "ExitCode", "ExitSignal", "JobSuccessExitCode"),
)


def final_status(ad: ClassAd) -> JobStatus:
    """A job that leave_in_queue kept has completed, though it must then be removed."""
    if ad.integer("LastJobStatus") == JobStatus.COMPLETED:
        return JobStatus.COMPLETED
    # A damaged record in history has no status.
    return JobStatus(ad.integer("JobStatus") or JobStatus.REMOVED)


def has_succeeded(ad: ClassAd) -> bool:
    exited = final_status(ad) is JobStatus.COMPLETED and not ad.boolean("ExitBySignal")
    return exited and ad.integer("ExitCode") == ad.integer("JobSuccessExitCode")
