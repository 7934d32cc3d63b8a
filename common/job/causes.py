"""The causes that `pyq -why` reports for a job that waits or has ended."""

import time
from enum import StrEnum

# How many jobs one request may ask about.
MAX_EXPLAINED_JOBS = 500


class Cause(StrEnum):
    # The negotiator finds these causes.
    MATCHED = "matched"
    NO_MACHINES = "no_machines"
    NO_FIT = "no_fit"
    REFUSED = "refused"
    RESTED = "rested"
    PAUSED = "paused"
    BUSY = "busy"
    FAIR_SHARE = "fair_share"
    QUOTA = "quota"
    LIMIT = "limit"
    # The only machines that fit the job are those that it has just failed on.
    AVOIDING = "avoiding"
    # The schedd finds these causes.
    UNJUDGED = "unjudged"
    START_TIME = "start_time"
    AFTER = "after"
    SETBACK = "setback"
    STOPPING = "stopping"
    DAG_THROTTLE = "dag_throttle"
    RUNNING = "running"
    # The host of its run is out of contact.
    DISCONNECTED = "disconnected"
    SUSPENDED = "suspended"
    HELD = "held"
    FAILED = "failed"
    REMOVED = "removed"
    COMPLETED = "completed"
    RERUN = "rerun"


def format_utc(seconds: float) -> str:
    """Format a time in UTC, since the user may be in another time zone than the daemon."""
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds if 0 < seconds < 2**34 else 2**34))
