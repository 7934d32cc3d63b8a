"""Whether a job that fits no machine of the pool can look to a borrowing instead."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence

from pybatchd.common.errors import UserError
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.security.membership import read_membership
from pybatchd.common.wire.client import Target
from pybatchd.jobs.batches import IS_BORROWING
from pybatchd.jobs.line import Line, id_of
from pybatchd.jobs.selection import JobSelection
from pybatchd.overflow.demand import Group, assess, slot_from
from pybatchd.overflow.pool_view import waiting_jobs
from pybatchd.overflow.records import State, Terms, read_borrowing

_ACTIVE = f"JobStatus == {JobStatus.IDLE.value} || JobStatus == {JobStatus.RUNNING.value}"


def prospects(target: Target, jobs: Sequence[str]) -> dict[str, str]:
    """A sentence for each of the jobs that some borrowing gets a worker for, as far as the pool can say."""
    found: dict[str, str] = {}
    with contextlib.suppress(UserError), Line(target) as line:
        for cluster, (terms, state) in (_borrowings(target) if jobs else {}).items():
            worker = slot_from(state.shape) if state.shape else None
            sentence = f"Borrowing {cluster} asks Slurm for a worker for it"
            sentence += "." if worker else ", and has yet to learn whether its workers fit."
            waiting = {id_of(job): job for job in line.ads(JobSelection(jobs, (), waiting_jobs(terms)), [])}
            for job_id, why in line.reasons(list(waiting)).items():
                if assess([Group(waiting[job_id], job_id, 1, why)], [], worker, terms, time.time()).workers:
                    found.setdefault(job_id, f"{sentence} See `pyoverflow list`.")
    return found


def _borrowings(target: Target) -> dict[int, tuple[Terms, State]]:
    """Only the central host of an open pool has any."""
    membership = read_membership(target.home)
    if membership is None:
        return {}
    with Line(Target(target.home, membership.central_name)) as central:
        jobs = central.ads(JobSelection(constraint=IS_BORROWING).narrowed(_ACTIVE), [])
        return {job.integer("ClusterId"): read_borrowing(job) for job in jobs}
