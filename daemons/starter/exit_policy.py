"""Decides from a job's ad which signal stops it, and what follows when its program exits."""

from __future__ import annotations

from enum import Enum, auto

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.images import image_kind
from pybatchd.common.platform.signals import SOFT_STOP, signal_number
from pybatchd.common.protocol.messages.runs import RunEnded, StopCause

_SIGNAL_ATTRIBUTES = {
    StopCause.VACATE: ("KillSig",),
    StopCause.HOLD: ("HoldKillSig", "KillSig"),
    StopCause.REMOVE: ("RemoveKillSig", "KillSig"),
}


def soft_signal(job: ClassAd, cause: StopCause) -> int:
    """Return the signal that asks the job to stop: its own for this cause, or else the default."""
    numbers = (signal_number(job.evaluate(name)) for name in _SIGNAL_ATTRIBUTES[cause])
    return next(filter(None, numbers), SOFT_STOP)


class AfterExit(Enum):
    """What the starter does with a job's files once its program has exited."""

    DELIVER = auto()
    # Deliver only standard output and error, which say why the job failed.
    DELIVER_STREAMS = auto()
    CHECKPOINT_AND_RESTART = auto()
    CHECKPOINT_AND_STOP = auto()
    SAVE_AND_STOP = auto()
    STOP = auto()


def after_exit(job: ClassAd, ended: RunEnded, was_signalled: bool, is_eviction: bool) -> AfterExit:
    """Decide what follows an exit. `was_signalled` says that the starter had asked the process to stop."""
    is_checkpoint = asks_for_checkpoint(job, ended)
    when = job.string("WhenToTransferOutput").upper()
    if was_signalled:
        if is_eviction and is_checkpoint:
            return AfterExit.CHECKPOINT_AND_STOP
        return AfterExit.SAVE_AND_STOP if is_eviction and when == "ON_EXIT_OR_EVICT" else AfterExit.STOP
    if is_checkpoint:
        return AfterExit.CHECKPOINT_AND_RESTART
    if when == "ON_SUCCESS" and has_failed(job, ended.exit_code):
        return AfterExit.DELIVER_STREAMS
    return AfterExit.DELIVER


def asks_for_checkpoint(job: ClassAd, ended: RunEnded) -> bool:
    """Return whether the program exited with the code or signal that means "I have checkpointed"."""
    code = ended.exit_code
    if number := _checkpoint_signal(job):
        # A container runtime reports a signal as an exit code, as a shell does.
        return ended.exit_signal == number or (code == 128 + number and image_kind(job) is not None)
    return code is not None and code == job.integer("SuccessCheckpointExitCode", -1)


def _checkpoint_signal(job: ClassAd) -> int | None:
    if "SuccessCheckpointExitSignal" not in job:
        return None
    is_by_signal = job.boolean("SuccessCheckpointExitBySignal", "SuccessCheckpointExitCode" not in job)
    return signal_number(job.evaluate("SuccessCheckpointExitSignal")) if is_by_signal else None


def has_failed(job: ClassAd, code: int | None) -> bool:
    return code != job.integer("JobSuccessExitCode", 0)


def may_have_checkpoint(job: ClassAd) -> bool:
    """Return whether an earlier run of the job may have saved files in the spool."""
    evicts_with_files = job.string("WhenToTransferOutput").upper() == "ON_EXIT_OR_EVICT"
    return evicts_with_files or "SuccessCheckpointExitCode" in job or "SuccessCheckpointExitSignal" in job
