"""Whether a job that fits no machine of the pool can look to a borrowing instead."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence

from pybatchd.common.base.errors import UserError
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.pool.security.membership import read_membership
from pybatchd.jobs.batches import IS_BORROWING
from pybatchd.jobs.schedd_client import ScheddClient, id_of
from pybatchd.jobs.selection import JobSelection
from pybatchd.overflow.demand import Autocluster, assess, has_outlasted_a_worker, slot_from
from pybatchd.overflow.pool_view import waiting_jobs
from pybatchd.overflow.records import AllocationSpec, AllocatorState, read_borrowing
from pybatchd.rpc.connect import Target

_ACTIVE = f"JobStatus == {JobStatus.IDLE.value} || JobStatus == {JobStatus.RUNNING.value}"

_TOO_LONG = (
    "It had not finished after {ran_s} s, when its borrowed worker left, and would start over on each worker "
    "of borrowing {cluster}. It waits for a machine with more time: borrow with a longer --time-limit."
)


def prospects(target: Target, jobs: Sequence[str]) -> dict[str, str]:
    """A sentence for each of the jobs that a borrowing gets a worker for, or that outlast its workers."""
    found: dict[str, str] = {}
    too_long: dict[str, str] = {}
    with contextlib.suppress(UserError), ScheddClient(target) as line:
        for cluster, (terms, state) in (_borrowings(target) if jobs else {}).items():
            worker = slot_from(state.shape) if state.shape else None
            sentence = f"Borrowing {cluster} asks Slurm for a worker for it"
            sentence += "." if worker else ", and has yet to learn whether its workers fit."
            waiting = {id_of(job): job for job in line.ads(JobSelection(jobs, (), waiting_jobs(terms)), [])}
            for job_id, why in line.reasons(list(waiting)).items():
                if assess(
                    [Autocluster(waiting[job_id], job_id, 1, why)], [], worker, terms, time.time()
                ).workers:
                    found.setdefault(job_id, f"{sentence} See `pyoverflow list`.")
                elif has_outlasted_a_worker(waiting[job_id], terms):
                    ran_s = waiting[job_id].integer("LastRemoteWallClockTime")
                    too_long[job_id] = _TOO_LONG.format(ran_s=ran_s, cluster=cluster)
    return too_long | found


def _borrowings(target: Target) -> dict[int, tuple[AllocationSpec, AllocatorState]]:
    """Only the central host of an open pool has any."""
    membership = read_membership(target.home)
    if membership is None:
        return {}
    with ScheddClient(Target(target.home, membership.central_name)) as central:
        jobs = central.ads(JobSelection(constraint=IS_BORROWING).narrowed(_ACTIVE), [])
        return {job.integer("ClusterId"): read_borrowing(job) for job in jobs}
