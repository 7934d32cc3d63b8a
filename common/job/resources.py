"""What a job asks of a slot, and whether the slot has it."""

from __future__ import annotations

import math
from functools import lru_cache

from pybatchd.common.classad import Attribute, ClassAd, Expr, Value

STANDARD_RESOURCES = ("Cpus", "Memory", "Disk")
_MOST = 2**62


def resource_names(slot: ClassAd) -> tuple[str, ...]:
    """Return Cpus, Memory, Disk and the slot's custom resources."""
    return _names_in(slot.string("MachineResources"))


def requested(job: ClassAd, slot: ClassAd, now: float | None = None) -> dict[str, int] | None:
    """Return how much of each of the slot's resources the job wants, rounded up, with at least one CPU.

    An absent request is 0. If a request is negative or not a number, the result is None.
    """
    request = {}
    for name in resource_names(slot):
        attribute = "Request" + name
        amount: Attribute | Value | None = job.get(attribute)
        if amount is None:
            amount = 0
        elif isinstance(amount, Expr):
            amount = job.evaluate(attribute, slot, now)
        if not (isinstance(amount, (int, float)) and 0 <= amount <= _MOST):
            return None
        request[name] = math.ceil(amount)
    request["Cpus"] = max(request["Cpus"], 1)
    return request


def fits(request: dict[str, int], slot: ClassAd) -> bool:
    return all(amount <= slot.integer(name) for name, amount in request.items())


@lru_cache(maxsize=64)
def _names_in(text: str) -> tuple[str, ...]:
    standard = {name.lower() for name in STANDARD_RESOURCES}
    custom = (name for name in text.replace(",", " ").split() if name.lower() not in standard)
    return (*STANDARD_RESOURCES, *custom)
