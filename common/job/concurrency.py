"""Concurrency limits, as a job names them."""

import math

from pybatchd.common.classad import ClassAd


def concurrency_limits(job: ClassAd) -> dict[str, float]:
    """Return how much of each limit the job takes, by lower-case name: `db:2, licence` is 2 and 1."""
    limits: dict[str, float] = {}
    for entry in job.string("ConcurrencyLimits").replace(",", " ").lower().split():
        name, _, amount = entry.partition(":")
        limits[name] = limits.get(name, 0.0) + _amount(amount)
    return limits


def _amount(text: str) -> float:
    try:
        amount = float(text)
    except ValueError:
        return 1.0
    return amount if math.isfinite(amount) and amount > 0 else 1.0
