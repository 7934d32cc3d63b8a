"""What runs have held, added up by the hour. It is kept when history drops their jobs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import Universe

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
# When a run started and ended.
Interval = tuple[float, float]


def charge(
    usage: HourlyUsage, ad: ClassAd, resources: Mapping[str, int], runs: Iterable[Interval], period: int = 1
) -> None:
    """Add what a job, or jobs like it, held during these runs to each hour, or to periods of many hours."""
    if ad.get("JobUniverse") == Universe.SCHEDULER:
        return
    seconds: dict[int, float] = {}
    for start, end in runs:
        start = max(start, end - _LONGEST_RUN_S, 0)
        while start < end:
            hour = int(start // HOUR_S) // period * period
            stop = min(end, (hour + period) * HOUR_S)
            seconds[hour] = seconds.get(hour, 0.0) + (stop - start)
            start = stop
    group = ad.string("AcctGroup")[:_MAX_CHARS]
    account = Account(ad.string("User"), ad.string("ProjectName")[:_MAX_CHARS] or group, group)
    gpus = sum(amount for name, amount in resources.items() if name.lower() == "gpus")
    for hour, held_s in seconds.items():
        totals = usage.setdefault((hour, account), [0.0, 0.0, 0.0])
        totals[0] += held_s * (resources.get("Cpus") or 1)
        totals[1] += held_s * gpus
        totals[2] += held_s * resources.get("Memory", 0)
