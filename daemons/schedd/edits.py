"""Changing the attributes of queued jobs."""

from __future__ import annotations

from pybatchd.common.classad import Expr, ParseError, parse
from pybatchd.common.errors import UserError
from pybatchd.common.wire.messages.queue import Acted, EditJobs
from pybatchd.daemons.schedd.lifecycle import Lifecycle
from pybatchd.daemons.schedd.queue import Queue
from pybatchd.daemons.schedd.selection import Selector
from pybatchd.daemons.schedd.submits import PROTECTED, check_size

_PRIORITY_LIMIT = 2**31 - 1


def edit_jobs(request: EditJobs, queue: Queue, lifecycle: Lifecycle) -> Acted:
    _check(request)
    jobs = Selector(request.selection, queue.now.wall).select(queue)
    for job in jobs:
        queue.touch(job)
        job.ad.update(request.changes)
        if request.priority_step:
            priority = job.ad.integer("JobPrio") + request.priority_step
            job.ad["JobPrio"] = max(-_PRIORITY_LIMIT, min(priority, _PRIORITY_LIMIT))
        lifecycle.leave_if_due(job)
    return Acted(changed=len(jobs))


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
