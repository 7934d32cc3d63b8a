"""What runs have held, added up by the hour. It is kept when history drops their jobs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import Universe
from pybatchd.common.job.resources import STANDARD_RESOURCES

HOUR_S = 3600
# A run that seems to have taken longer has met a clock that was set, and is counted as this long.
_LONGEST_RUN_S = 400 * 24 * HOUR_S
_MAX_CHARS = 200


class Account(NamedTuple):
    """Whom usage is charged to."""

    user: str
    project: str
    group: str


# The core, GPU and megabyte seconds of each hour since the epoch and account.
HourlyUsage = dict[tuple[int, Account], list[float]]


def charge(
    usage: HourlyUsage, ad: ClassAd, resources: Mapping[str, int], start: float, end: float, period: int = 1
) -> None:
    """Add what a job held from `start` to `end` to the hours in between, or to periods of many hours."""
    if ad.get("JobUniverse") == Universe.SCHEDULER:
        return
    group = ad.string("AcctGroup")[:_MAX_CHARS]
    account = Account(ad.string("User"), ad.string("ProjectName")[:_MAX_CHARS] or group, group)
    cores, memory_mb, gpus = resources.get("Cpus") or 1, resources.get("Memory", 0), 0
    if len(resources) > len(STANDARD_RESOURCES):
        gpus = sum(amount for name, amount in resources.items() if name.lower() == "gpus")
    start = max(start, end - _LONGEST_RUN_S, 0)
    while start < end:
        hour = int(start // HOUR_S) // period * period
        stop = min(end, (hour + period) * HOUR_S)
        totals = usage.setdefault((hour, account), [0.0, 0.0, 0.0])
        totals[0] += (stop - start) * cores
        totals[1] += (stop - start) * gpus
        totals[2] += (stop - start) * memory_mb
        start = stop
