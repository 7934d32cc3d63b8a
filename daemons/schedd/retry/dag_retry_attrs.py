"""The attributes that a DAG node's failed job hands on to the job of the node's next attempt."""

from __future__ import annotations

from pybatchd.common.classad import ClassAd
from pybatchd.daemons.schedd.model import QueueEntry

_FAILURE_ATTRIBUTES = ("FailedMachines", "FailedRuns", "NumExcusedFailures", "NumExcusedAttempts")


def retry_attrs_of(job: QueueEntry) -> ClassAd | None:
    """Return where a finished job failed and how its requests grew, or None if there is neither."""
    ad = job.ad
    if not job.is_finished or not ("FailedMachines" in ad or "GrownRequests" in ad):
        return None
    names = [*_FAILURE_ATTRIBUTES, "GrownRequests"]
    for resource in ("Memory", "Disk"):
        if resource in ad.string("GrownRequests"):
            names += [f"Request{resource}", f"RetryRequest{resource}"]
    handed_on = ClassAd({name: ad[name] for name in names if name in ad})
    if "FailedRuns" in ad:
        handed_on["InheritedFailedRuns"] = ad["FailedRuns"]
    return handed_on
