"""The pool's use, now and over the last day."""

from __future__ import annotations

import contextlib
import math
from collections import deque
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.queue import Selection
from pybatchd.web.machines import RESOURCES, amounts
from pybatchd.web.pool_client import Json, PoolClient

SAMPLE_INTERVAL_S = 5
SPANS_S = (300, 3600, 21600, 86400)
JOB_COUNTS = {"idle": "IdleJobs", "running": "RunningJobs", "suspended": "SuspendedJobs", "held": "HeldJobs"}

_POINTS = 180
_MAX_PAST_JOBS = 10_000
_PAST_NAMES = ("JobCurrentStartDate", "LastRemoteWallClockTime", "EnteredCurrentStatus", "CpusProvisioned")


class Sample(NamedTuple):
    time: float
    used: float
    # For the time before pyweb started, only `used` is known.
    cpus: float | None = None
    idle: float | None = None
    held: float | None = None


class RunInterval(NamedTuple):
    start: float
    end: float
    cpus: int


def job_counts(pool: PoolClient) -> dict[str, int]:
    schedds = pool.ads("Scheduler", [f"Total{name}" for name in JOB_COUNTS.values()])
    return {key: sum(ad.integer(f"Total{name}") for ad in schedds) for key, name in JOB_COUNTS.items()}


def describe_present(pool: PoolClient) -> Json:
    slots = pool.slots()
    return {
        "jobs": job_counts(pool),
        "machines": len({slot.string("Machine") for slot in slots}),
        **{key: amounts(slots, name) for key, name in RESOURCES.items()},
    }


class UsageHistory:
    """The last day's samples of the pool's use."""

    def __init__(self) -> None:
        self._samples: deque[Sample] = deque(maxlen=SPANS_S[-1] // SAMPLE_INTERVAL_S)

    def sample(self, pool: PoolClient, now: float) -> None:
        """Record a sample. If the pool does not answer, the chart has a gap."""
        with contextlib.suppress(UserError, OSError):
            slots, jobs = pool.slots(), job_counts(pool)
            if not self._samples:
                with contextlib.suppress(UserError):
                    self._samples.extend(_recall_past(pool, slots, now))
            self._samples.append(Sample(now, *amounts(slots, "Cpus"), jobs["idle"], jobs["held"]))

    def describe(self, span_s: int | None, now: float) -> Json:
        """Return the chart's points. The default span is five minutes, or an hour once there is more data."""
        samples = self._samples.copy()
        span_s = span_s or SPANS_S[bool(samples) and samples[0].time < now - 2 * SPANS_S[0]]
        # A step is at least twice the interval, so that a late sample leaves no gap.
        step_s = max(span_s / _POINTS, 2 * SAMPLE_INTERVAL_S)
        buckets: dict[float, list[Sample]] = {}
        for sample in samples:
            if sample.time >= now - span_s:
                buckets.setdefault(sample.time // step_s, []).append(sample)
        points = [_mean(bucket)._asdict() for bucket in buckets.values()]
        return {"start": now - span_s, "end": now, "step": step_s, "points": points}


def _mean(samples: Sequence[Sample]) -> Sample:
    columns = ([value for value in column if value is not None] for column in zip(*samples, strict=True))
    times, used, *others = columns
    return Sample(fmean(times), fmean(used), *(fmean(column) if column else None for column in others))


def _recall_past(pool: PoolClient, slots: Sequence[ClassAd], now: float) -> list[Sample]:
    """Reconstruct earlier samples from the running jobs, and from the last run of each job in history."""
    jobs, more = pool.jobs(Selection(), _PAST_NAMES, _MAX_PAST_JOBS, history=True)
    runs = [
        RunInterval(slot.number("JobStart"), now, slot.integer("Cpus"))
        for slot in slots
        if "JobStart" in slot
    ]
    for job in jobs:
        if start := job.number("JobCurrentStartDate"):
            end = start + job.number("LastRemoteWallClockTime")
            runs.append(RunInterval(start, end, job.integer("CpusProvisioned")))
    known_from = min((run.start for run in runs), default=now)
    if more is not None and jobs:
        # Jobs that left earlier were not read.
        known_from = jobs[-1].number("EnteredCurrentStatus")
    return cores_in_use(runs, max(known_from, now - SPANS_S[-1]), now)


def cores_in_use(runs: Iterable[RunInterval], start: float, end: float) -> list[Sample]:
    times = range(math.ceil(start), math.ceil(end), SAMPLE_INTERVAL_S)
    changes = sorted(change for run in runs for change in ((run.start, run.cpus), (run.end, -run.cpus)))
    pending, used, samples = deque(changes), 0, []
    for time in times:
        while pending and pending[0][0] <= time:
            used += pending.popleft()[1]
        samples.append(Sample(time, used))
    return samples
