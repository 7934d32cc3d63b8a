"""Running a job again with more memory or disk, once it has outgrown its request."""

from __future__ import annotations

import math
from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, Expr, unparse
from pybatchd.common.job.codes import OVER_DISK, OVER_MEMORY, HoldCode
from pybatchd.common.protocol.messages.runs import RunEnded, RunOutcome
from pybatchd.daemons.schedd.lifecycle.admission import admit_edit
from pybatchd.daemons.schedd.model import Job, StepContext, Transaction
from pybatchd.daemons.schedd.model.run import Run
from pybatchd.daemons.schedd.userlog.notifications import Notifications

_LARGEST = 2**62


class Resource(NamedTuple):
    """Memory or disk, with the names and units of its attributes."""

    name: str
    # The attribute with the run's peak use, and how many of its units make a MB.
    usage: str
    units_per_mb: int
    hold_subcode: int

    @property
    def request(self) -> str:
        return f"Request{self.name}"

    def in_mb(self, amount: float) -> int:
        return math.ceil(amount / self.units_per_mb)


MEMORY = Resource("Memory", "MemoryUsage", 1, OVER_MEMORY)
DISK = Resource("Disk", "DiskUsage", 1024, OVER_DISK)


def with_larger_request(
    job: Job,
    run: Run,
    ended: RunEnded,
    context: StepContext,
    transaction: Transaction,
    notifications: Notifications,
) -> RunEnded:
    """Raise the request that a run outgrew, if the job allows that, and return the amended report.

    The run then counts as evicted. Otherwise the report gets a hold reason that says what to change.
    """
    resource, now = _outgrown(run, ended), context.now.wall
    if resource is None or not run.bundle.resources or not job.is_running:
        return ended
    amount = _larger_request(job.ad, run, resource, now)
    objection = "" if amount is None else _objection_to(job.ad, resource, amount, context)
    if amount is not None and not objection:
        _grow(transaction.edit(job), resource, amount, now)
        word = resource.name.lower()
        reason = f"The job outgrew its {word} request, and runs again with {resource.in_mb(amount)} MB."
        notifications.notify(job, "retried", reason)
        return ended.replace(outcome=RunOutcome.STOPPED, reason=reason)
    if ended.outcome is RunOutcome.LOST:
        return ended
    reason = f"{ended.reason} {objection}" if objection else _hold_reason(job.ad, resource, ended, now)
    return ended.replace(reason=reason, hold_subcode=resource.hold_subcode)


def _objection_to(job: ClassAd, resource: Resource, amount: int, context: StepContext) -> str:
    """Return why the submit requirements refuse the larger request, or "" if they do not."""
    try:
        admit_edit(job, ClassAd({resource.request: amount}, job), [resource.request], context)
    except UserError as error:
        return f"With its next larger request {error.problem} {error.remedy}"
    return ""


def _outgrown(run: Run, ended: RunEnded) -> Resource | None:
    """Return the resource for lack of which the run ended, if any."""
    if ended.outcome is RunOutcome.LOST:
        is_too_large = ended.usage.disk_kib > run.bundle.resources.get("Disk", _LARGEST)
        return DISK if ended.hold_code and is_too_large else None
    if ended.outcome is not RunOutcome.FAILED:
        return None
    if ended.hold_code == HoldCode.JOB_OUT_OF_RESOURCES:
        return DISK if ended.hold_subcode == DISK.hold_subcode else MEMORY
    if ended.hold_code == HoldCode.STARTD_HELD_JOB:
        return next((each for each in (MEMORY, DISK) if each.hold_subcode == ended.hold_subcode), None)
    return None


def _larger_request(job: ClassAd, run: Run, resource: Resource, now: float) -> int | None:
    """Return the amount to ask for next, if the job allows for more than the run had."""
    present = job.number(resource.request, now=now)
    if run.bundle.resources.get(resource.name, _LARGEST) < present < _LARGEST:
        # The request was raised while the job ran.
        return math.ceil(present)
    sizes = _listed_sizes(job, resource, now)
    if f"Next{resource.request}" in job:
        most = job.number(f"Max{resource.request}", now=now)
        sizes.append(min(job.number(f"Next{resource.request}", now=now), most))
    return next((math.ceil(size) for size in sizes if present < size < _LARGEST), None)


def _grow(job: ClassAd, resource: Resource, amount: int, now: float) -> None:
    listed = f"Retry{resource.request}"
    if listed in job:
        # At its end the list becomes plain numbers, or `RequestMemory * 2` would grow for ever.
        sizes = _listed_sizes(job, resource, now)
        if not sizes or amount >= sizes[-1]:
            job[listed] = Expr("{" + ", ".join(map(unparse, sizes)) + "}")
    job[resource.request] = amount
    grown = job.string("GrownRequests").split(",")
    job["GrownRequests"] = ",".join(dict.fromkeys(filter(None, [*grown, resource.name])))


def _hold_reason(job: ClassAd, resource: Resource, ended: RunEnded, now: float) -> str:
    """Return a hold reason that states the peak use and the submit line to add."""
    word = resource.name.lower()
    peak_mb = resource.in_mb(min(job.integer(resource.usage), _LARGEST))
    request_mb = resource.in_mb(job.integer(resource.request, now=now))
    enough = f"{2 * max(peak_mb, request_mb)}M"
    reason = ended.reason
    if ended.hold_code == HoldCode.STARTD_HELD_JOB:
        reason = (
            f"{reason.rstrip('.')}: its peak use was at least {peak_mb} MB of the {request_mb} MB requested. "
            f"Raise it with a line such as `request_{word} = {enough}`."
        )
    if f"Retry{resource.request}" in job or f"Next{resource.request}" in job:
        return f"{reason} Its retry_request_{word} lines allow for no more."
    return f"{reason} With `retry_request_{word} = {enough}` it would run again by itself."


def _listed_sizes(job: ClassAd, resource: Resource, now: float) -> list[float]:
    listed = job.evaluate(f"Retry{resource.request}", None, now)
    members = listed if isinstance(listed, list | tuple) else [listed]
    return [size for size in members if isinstance(size, int | float) and 0 < size < _LARGEST]
