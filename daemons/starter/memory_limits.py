"""Works out a job's memory limit, and which job to kill when the host runs short. It does no I/O."""

from __future__ import annotations

import math
from collections.abc import Iterable

from pybatchd.common.job.codes import OVER_MEMORY, HoldCode
from pybatchd.common.protocol.messages.runs import RunOutcome
from pybatchd.daemons.starter.run_spec import RunSpec
from pybatchd.daemons.starter.runs import KillReason, StarterRun

# Below this, a shell or an interpreter could not even start.
_MIN_LIMIT_MB = 16
_MAX_LIMIT_MB = 2**40
# A job without a slot is never killed for the host's sake while it uses less than this.
_SLOTLESS_SHARE_MB = 128


def limit_kib(start: RunSpec) -> int | None:
    """Return the run's memory limit, or None if its job did not state a request."""
    request_mb = _explicit_request_mb(start)
    return request_mb and max(request_mb, _MIN_LIMIT_MB) * 1024


def choose_victim(runs: Iterable[StarterRun]) -> StarterRun | None:
    """Return the largest run that has no limit and uses more than its share.

    A run that is already being killed stays the largest, so only one is killed at a time.
    """
    sizes = {run: run.usage.memory_kib for run in runs if run.usage}
    unlimited = (run for run in sizes if _explicit_request_mb(run.spec()) is None)
    over_share = (run for run in unlimited if sizes[run] > _share_kib(run.spec()))
    return max(over_share, key=sizes.__getitem__, default=None)


def over_memory_reason(run: StarterRun) -> KillReason:
    """Return the reason with which the run is held for using too much memory."""
    reason = _reason(run.spec(), run.usage.peak_memory_kib if run.usage else 0)
    return KillReason(RunOutcome.FAILED, reason, int(HoldCode.JOB_OUT_OF_RESOURCES), OVER_MEMORY)


def _explicit_request_mb(start: RunSpec) -> int | None:
    if start.slot is None or start.job.boolean("MemoryIsDefault"):
        return None
    request = start.job.number("RequestMemory", target=start.slot)
    return math.ceil(request) if 0 < request < _MAX_LIMIT_MB else None


def _share_kib(start: RunSpec) -> int:
    """Return how much a job that stated no request may use without being killed for the host's sake."""
    return 1024 * (_SLOTLESS_SHARE_MB if start.slot is None else start.slot.integer("Memory"))


def _reason(start: RunSpec, peak_kib: int) -> str:
    peak_mb = math.ceil(peak_kib / 1024)
    request_mb = _explicit_request_mb(start)
    if request_mb is None:
        return (
            f"The host ran short of memory while the job, which has no memory limit, used {peak_mb} MB. "
            f"Make it use less, or reserve enough with a line such as `request_memory = {2 * peak_mb}`."
        )
    return (
        f"The job went over its memory request of {request_mb} MB: its peak use was at least {peak_mb} MB. "
        f"Raise it with a line such as `request_memory = {2 * max(peak_mb, request_mb)}`."
    )
