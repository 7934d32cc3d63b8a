"""What a job's ad says about its signals and what follows its exit."""

from __future__ import annotations

from enum import Enum, auto

from pybatchd.common.classad import ClassAd
from pybatchd.common.platform.signals import SOFT_STOP, signal_number
from pybatchd.common.wire.messages.runs import StopCause

_SIGNAL_ATTRIBUTES = {
    StopCause.VACATE: ("KillSig",),
    StopCause.HOLD: ("HoldKillSig", "KillSig"),
    StopCause.REMOVE: ("RemoveKillSig", "KillSig"),
}


def soft_signal(job: ClassAd, cause: StopCause) -> int:
    numbers = (signal_number(job.evaluate(name)) for name in _SIGNAL_ATTRIBUTES[cause])
    return next(filter(None, numbers), SOFT_STOP)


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
