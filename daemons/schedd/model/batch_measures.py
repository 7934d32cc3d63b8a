"""What a batch's jobs took and used, and the request that would have been enough."""

from __future__ import annotations

import math
from collections import Counter

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import OVER_MEMORY, HoldCode
from pybatchd.common.protocol.messages.batches import Distribution
from pybatchd.daemons.schedd.model.batch_records import Batch

# The attribute of each measure, in lower case.
_ATTRIBUTES = {
    "run_s": "lastremotewallclocktime",
    "memory_mb": "memoryusage",
    "cpus": "cpususage",
    "request_memory_mb": "requestmemory",
    "request_cpus": "requestcpus",
}
_PLAIN_TYPES = frozenset((int, float, type(None)))
_LARGEST = 1e12
_MEMORY_MARGIN = 1.2
# A job that keeps one core busy is often measured at slightly more.
_CPU_TOLERANCE = 0.15


def add_measures(batch: Batch, ads: list[ClassAd]) -> None:
    """Add jobs that have ended to the batch's distributions, if they ever ran."""
    ran = [ad for ad in ads if "LastRemoteWallClockTime" in ad.stored]
    for measure, key in _ATTRIBUTES.items() if ran else ():
        values = [ad.find(key) for ad in ran]
        if not _PLAIN_TYPES.issuperset(map(type, values)):
            values = [ad.number(key, -1) for ad in ran]
        for value, jobs in Counter(values).items() if len(values) > 1 else [(values[0], 1)]:
            if isinstance(value, int | float) and 0 <= value < _LARGEST:
                known = batch.measures.get(measure) or batch.measures.setdefault(measure, Distribution())
                _add(known, value, jobs)
    if any(
        was_held_for_memory(ad, "Last")
        for ad in ran
        if "LastHoldReasonCode" in ad.stored and "RemoveReason" in ad
    ):
        batch.ran_out_of_memory = True


def was_held_for_memory(ad: ClassAd, prefix: str = "") -> bool:
    codes = ad.get(f"{prefix}HoldReasonCode"), ad.get(f"{prefix}HoldReasonSubCode")
    return codes == (HoldCode.JOB_OUT_OF_RESOURCES, OVER_MEMORY)


def enough_memory_mb(peak_mb: float) -> int:
    """Return the peak with a margin, rounded up to a size that a person would write."""
    wanted = peak_mb * _MEMORY_MARGIN
    step = 1 << max(int(wanted).bit_length() - 3, 4)
    return math.ceil(wanted / step) * step


def enough_cpus(used: float) -> int:
    return max(math.ceil(used - _CPU_TOLERANCE), 1)


def _add(distribution: Distribution, value: float, jobs: int) -> None:
    distribution.least = min(distribution.least, value) if distribution.count else value
    distribution.most = max(distribution.most, value)
    distribution.count += jobs
    distribution.total += value * jobs
    key = f"{round(value, 2):.2g}"
    distribution.histogram[key] = distribution.histogram.get(key, 0) + jobs
