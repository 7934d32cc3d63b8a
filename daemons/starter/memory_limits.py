"""A job's memory limit, and which job goes when the host runs short. Nothing here does I/O."""

from __future__ import annotations

import math
from collections.abc import Iterable

from pybatchd.common.job.codes import OVER_MEMORY, HoldCode
from pybatchd.common.protocol.messages.runs import RunOutcome, StartRun
from pybatchd.daemons.starter.runs import KillReason, StarterRun

# Below this, a shell or an interpreter could not even start.
_SMALLEST_LIMIT_MB = 16
_LARGEST_LIMIT_MB = 2**40
# What a job without a slot may use whatever the state of the host.
_SLOTLESS_SHARE_MB = 128


def limit_kib(start: StartRun) -> int | None:
    request_mb = _stated_mb(start)
    return request_mb and max(request_mb, _SMALLEST_LIMIT_MB) * 1024


def choose_victim(runs: Iterable[StarterRun]) -> StarterRun | None:
    """One that is already dying stays the largest, so only one goes at a time."""
    unlimited = (run for run in runs if not run.ended and _stated_mb(run.start) is None)
    outgrown = (run for run in unlimited if run.usage.memory_kib > _share_kib(run.start))
    return max(outgrown, key=lambda run: run.usage.memory_kib, default=None)


def over_memory_reason(run: StarterRun) -> KillReason:
    reason = _reason(run.start, run.usage.peak_memory_kib)
    return KillReason(RunOutcome.FAILED, reason, int(HoldCode.JOB_OUT_OF_RESOURCES), OVER_MEMORY)


def _stated_mb(start: StartRun) -> int | None:
    if start.slot is None or start.job.boolean("MemoryIsDefault"):
        return None
    request = start.job.number("RequestMemory", target=start.slot)
    return math.ceil(request) if 0 < request < _LARGEST_LIMIT_MB else None


def _share_kib(start: StartRun) -> int:
    """Within this, a job that stated no request is not to blame for a host that runs short."""
    return 1024 * (_SLOTLESS_SHARE_MB if start.slot is None else start.slot.integer("Memory"))


def _reason(start: StartRun, peak_kib: int) -> str:
    peak_mb = math.ceil(peak_kib / 1024)
    request_mb = _stated_mb(start)
    if request_mb is None:
        return (
            f"The host ran short of memory while the job, which has no memory limit, used {peak_mb} MB. "
            f"Make it use less, or reserve enough with a line such as `request_memory = {2 * peak_mb}`."
        )
    return (
        f"The job went over its memory request of {request_mb} MB: its peak use was at least {peak_mb} MB. "
        f"Raise it with a line such as `request_memory = {2 * max(peak_mb, request_mb)}`."
    )
