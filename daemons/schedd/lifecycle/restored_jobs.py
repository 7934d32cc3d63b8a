"""How long a job from a backup waits. The schedd that was replaced may have started it after the backup."""

from __future__ import annotations

from pybatchd.common.job.causes import Cause, format_utc
from pybatchd.common.protocol.messages.explain import UnmatchedReason
from pybatchd.daemons.schedd.lifecycle.leases import lease_of, with_margin
from pybatchd.daemons.schedd.model import QueueEntry, StepContext


def restored_wait_ends(job: QueueEntry, context: StepContext) -> float:
    """Return when any run that we do not know of has ended, or 0 if the job need not wait."""
    restoration = context.identity.restoration
    if job.id.cluster >= restoration.first_cluster:
        return 0.0
    ends_at = restoration.at + with_margin(lease_of(job.ad, context.settings.default_lease_s))
    return ends_at if ends_at > context.now.wall else 0.0


def restored_wait_reason(ends_at: float) -> UnmatchedReason:
    details = [
        "The queue was restored from a backup, and the job may have been started after that was taken.",
        f"It waits out its lease, until {format_utc(ends_at)}, so that it cannot run twice at once.",
        "If you know that it runs nowhere, a shorter JobLeaseDuration ends the wait.",
    ]
    return UnmatchedReason(Cause.START_TIME, "waits out a lease after a restore", details)
