"""How long a job's lease is, and how long the schedd waits before it takes a run for dead."""

from __future__ import annotations

from pybatchd.common.classad import ClassAd

_LEASE_FACTOR = 1.1
_LEASE_MARGIN_S = 5.0


def lease_of(ad: ClassAd, default_s: float) -> float:
    lease_s = ad.number("JobLeaseDuration")
    return lease_s if 0 < lease_s < 2**31 else default_s


def with_margin(lease_s: float) -> float:
    """A starter must have killed a run before we start its job again, so we wait longer than it does."""
    return lease_s * _LEASE_FACTOR + _LEASE_MARGIN_S
