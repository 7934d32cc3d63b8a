"""The attributes that a job has while the host of its run is out of contact, and the words for that."""

from __future__ import annotations

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.causes import format_utc
from pybatchd.common.job.codes import JobStatus

# When the host was last heard from, its name, and when the run will be given up.
CONTACT_ATTRIBUTES = LOST_AT, LOST_HOST, LEASE_ENDS = (
    "JobDisconnectedDate",
    "DisconnectedHost",
    "JobLeaseExpiration",
)


def what_follows(job: ClassAd) -> str:
    """Return what becomes of the job when its lease ends, and when that is."""
    when = format_utc(job.number(LEASE_ENDS))
    if job.get("JobStatus") == JobStatus.REMOVED:
        return f"leaves the queue at {when}"
    return f"can run again at {when}" if job.get("JobStatus") == JobStatus.HELD else f"runs again at {when}"


def describe_lost_contact(job: ClassAd) -> str:
    return (
        f"Contact with {job.string(LOST_HOST)} is lost. Unless that host returns first, "
        f"the job {what_follows(job)}, when its lease has ended."
    )
