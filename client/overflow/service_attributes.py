"""The attributes of the allocator's job, through which other commands tell users about a borrowing.

`jobs/services.py` describes them. No code outside this folder knows about Slurm or borrowings.
"""

from __future__ import annotations

from pybatchd.common.classad import Attribute, ClassAd, Expr, quote
from pybatchd.common.classad.formats import format_long
from pybatchd.overflow.offer import SHOWN_RUNTIME, finishes_within, longest_job_s
from pybatchd.overflow.pool_view import waiting_jobs
from pybatchd.overflow.records import IS_BORROWING, AllocationSpec


def service_attributes(spec: AllocationSpec, cluster: int, worker: ClassAd | None) -> dict[str, Attribute]:
    """Return the attributes. `worker` is the slot of a new worker, once its size is known."""
    longest_s, is_waiting = longest_job_s(spec.time_limit_s), waiting_jobs(spec, "TARGET")
    doubt = "" if worker else ", and has yet to learn whether its workers fit"
    too_long = quote(
        f" s, when its borrowed worker left, and would start over on each worker of borrowing {cluster}."
        " It waits for a machine with more time: borrow with a longer --time-limit."
    )
    return {
        "OnRemoveWarning": f"this also ends borrowing {cluster}, and cancels its workers in Slurm.",
        "OnRemoveRemedy": (
            f"`pyoverflow add` starts another. To spare one, add -constraint '!{IS_BORROWING}'."
        ),
        "OnHoldWarning": f"this also holds borrowing {cluster}, which submits no workers meanwhile.",
        "OnHoldRemedy": f"`pyrelease {cluster}` lets it go on.",
        "ProvisionRequirements": Expr(f"{is_waiting} && {finishes_within(str(longest_s))}"),
        "ProvisionedSlot": format_long(worker) if worker else "",
        "ProvisionNote": f"Borrowing {cluster} asks Slurm for a worker for it{doubt}. See `pyoverflow list`.",
        "ProvisionRefusal": Expr(
            f"{is_waiting} && {SHOWN_RUNTIME} > {longest_s}"
            f' ? strcat("It had not finished after ", int(TARGET.LastRemoteWallClockTime), {too_long}) : ""'
        ),
    }
