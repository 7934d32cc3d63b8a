"""Changing the attributes of queued jobs."""

from __future__ import annotations

from pybatchd.common.classad import ClassAd, Expr, ParseError, parse
from pybatchd.common.errors import UserError
from pybatchd.common.wire.messages.queue import Acted, EditJobs
from pybatchd.daemons.schedd.jobs.job import Job
from pybatchd.daemons.schedd.jobs.lifecycle import Lifecycle
from pybatchd.daemons.schedd.jobs.queue import Queue
from pybatchd.daemons.schedd.requests.rights import PROTECTED, Caller, check_site_rules
from pybatchd.daemons.schedd.requests.selection import Selector
from pybatchd.daemons.schedd.requests.submits import check_size

_PRIORITY_LIMIT = 2**31 - 1


def edit_jobs(request: EditJobs, caller: Caller, queue: Queue, lifecycle: Lifecycle) -> Acted:
    _check(request)
    jobs = Selector(request.selection, caller, queue.now.wall).select(queue)
    with queue.allowance_of(caller.user):
        for job in jobs:
            ad = _as_edited(job, request)
            check_size(ClassAd(ad.own()))
            check_site_rules(ad, queue)
    for job in jobs:
        queue.touch(job)
        job.ad = _as_edited(job, request)
        lifecycle.withdraw(job)
        lifecycle.leave_if_due(job)
    return Acted(changed=sum(job.size for job in jobs))


def _as_edited(job: Job, request: EditJobs) -> ClassAd:
    ad = job.ad.copy()
    ad.update(request.changes)
    if "RequestMemory" in request.changes and "MemoryIsDefault" in ad:
        ad["MemoryIsDefault"] = False
    if request.priority_step:
        priority = ad.integer("JobPrio") + request.priority_step
        ad["JobPrio"] = max(-_PRIORITY_LIMIT, min(priority, _PRIORITY_LIMIT))
    return ad


def _check(request: EditJobs) -> None:
    check_size(request.changes)
    for name, value in request.changes.items():
        if name.lower() in PROTECTED:
            raise UserError(f"{name} is protected and cannot be edited.")
        if not (name.isascii() and name.isidentifier()):
            raise UserError(
                f'"{name[:80]}" is not an attribute name.', "Use letters, digits and underscores."
            )
        if isinstance(value, Expr):
            try:
                parse(value.text)
            except ParseError as error:
                raise UserError(f"the value of {name} does not parse: {error.problem}.") from None
