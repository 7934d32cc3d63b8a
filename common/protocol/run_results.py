"""Classifies a run that has ended as a success, a failure or neither."""

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.protocol.messages.runs import RunEnded, RunOutcome


def has_succeeded(ended: RunEnded, job: ClassAd) -> bool:
    return ended.outcome is RunOutcome.EXITED and ended.exit_code == job.integer("JobSuccessExitCode")


def has_failed(ended: RunEnded, job: ClassAd) -> bool:
    """Whether the run failed in a way that a broken machine can cause. An eviction is not a failure."""
    if ended.outcome is not RunOutcome.FAILED:
        return ended.outcome is RunOutcome.EXITED and not has_succeeded(ended, job)
    if ended.hold_code == HoldCode.TRANSFER_OUTPUT_ERROR:
        return ended.exit_code != job.integer("JobSuccessExitCode")
    return ended.hold_code == HoldCode.FAILED_TO_CREATE_PROCESS
