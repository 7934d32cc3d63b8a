"""What a DAG node's failed job hands on to the job of the node's next attempt."""

from __future__ import annotations

from pybatchd.common.classad import ClassAd
from pybatchd.daemons.schedd.model.job import Job

_OF_FAILURES = ("FailedMachines", "FailedRuns", "NumExcusedFailures", "NumExcusedAttempts")


def lessons_of(job: Job) -> ClassAd | None:
    ad = job.ad
    if not job.is_finished or not ("FailedMachines" in ad or "GrownRequests" in ad):
        return None
    names = [*_OF_FAILURES, "GrownRequests"]
    for resource in ("Memory", "Disk"):
        if resource in ad.string("GrownRequests"):
            names += [f"Request{resource}", f"RetryRequest{resource}"]
    return ClassAd({name: ad[name] for name in names if name in ad})
