"""What a job's ad says about its signals, its memory and what follows its exit."""

from __future__ import annotations

import math
from enum import Enum, auto

from pybatchd.common.classad import ClassAd
from pybatchd.common.platform.signals import SOFT_STOP, signal_number
from pybatchd.common.wire.messages.runs import StartRun, StopCause

# Below this, a shell or an interpreter could not even start.
_SMALLEST_LIMIT_MB = 16
_LARGEST_LIMIT_MB = 2**40
# What a job without a slot may use whatever the state of the host.
_SLOTLESS_SHARE_MB = 128
_SIGNAL_ATTRIBUTES = {
    StopCause.VACATE: ("KillSig",),
    StopCause.HOLD: ("HoldKillSig", "KillSig"),
    StopCause.REMOVE: ("RemoveKillSig", "KillSig"),
}


def soft_signal(job: ClassAd, cause: StopCause) -> int:
    numbers = (signal_number(job.evaluate(name)) for name in _SIGNAL_ATTRIBUTES[cause])
    return next(filter(None, numbers), SOFT_STOP)


def stated_memory_mb(start: StartRun) -> int | None:
    if start.slot is None or start.job.boolean("MemoryIsDefault"):
        return None
    request = start.job.number("RequestMemory", target=start.slot)
    return math.ceil(request) if 0 < request < _LARGEST_LIMIT_MB else None


def memory_limit_kib(start: StartRun) -> int | None:
    request_mb = stated_memory_mb(start)
    return request_mb and max(request_mb, _SMALLEST_LIMIT_MB) * 1024


def memory_share_kib(start: StartRun) -> int:
    """Within this, a job that stated no request is not to blame for a host that runs short."""
    return 1024 * (_SLOTLESS_SHARE_MB if start.slot is None else start.slot.integer("Memory"))


def memory_reason(start: StartRun, peak_kib: int) -> str:
    peak_mb = math.ceil(peak_kib / 1024)
    request_mb = stated_memory_mb(start)
    if request_mb is None:
        return (
            f"The host ran short of memory while the job, which has no memory limit, used {peak_mb} MB. "
            f"Make it use less, or reserve enough with a line such as `request_memory = {2 * peak_mb}`."
        )
    return (
        f"The job went over its memory request of {request_mb} MB: its peak use was at least {peak_mb} MB. "
        f"Raise it with a line such as `request_memory = {2 * max(peak_mb, request_mb)}`."
    )


class AfterExit(Enum):
    DELIVER = auto()
    # Only standard output and error, which say why it failed.
    DELIVER_STREAMS = auto()
    CHECKPOINT_AND_RESTART = auto()
    CHECKPOINT_AND_STOP = auto()
    SAVE_AND_STOP = auto()
    STOP = auto()


def after_exit(job: ClassAd, code: int | None, was_signalled: bool, is_eviction: bool) -> AfterExit:
    """`was_signalled`: we had asked the process to stop."""
    is_checkpoint = code is not None and code == job.integer("SuccessCheckpointExitCode", -1)
    when = job.string("WhenToTransferOutput").upper()
    if was_signalled:
        if is_eviction and is_checkpoint:
            return AfterExit.CHECKPOINT_AND_STOP
        return AfterExit.SAVE_AND_STOP if is_eviction and when == "ON_EXIT_OR_EVICT" else AfterExit.STOP
    if is_checkpoint:
        return AfterExit.CHECKPOINT_AND_RESTART
    if when == "ON_SUCCESS" and has_failed(job, code):
        return AfterExit.DELIVER_STREAMS
    return AfterExit.DELIVER


def has_failed(job: ClassAd, code: int | None) -> bool:
    return code != job.integer("JobSuccessExitCode", 0)


def may_have_checkpoint(job: ClassAd) -> bool:
    evicts_with_files = job.string("WhenToTransferOutput").upper() == "ON_EXIT_OR_EVICT"
    return evicts_with_files or "SuccessCheckpointExitCode" in job
