"""How many more workers the idle jobs could use, or why none. Nothing here does I/O."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from pybatchd.commands.overflow.offer import RUNTIME_ATTRIBUTES, finishes_within, longest_job_s
from pybatchd.commands.overflow.records import Terms
from pybatchd.common.classad import ClassAd, Expr, attribute_from, holds, matches, referenced_closure, unparse
from pybatchd.common.job.resources import fits, requested, resource_names


class Group(NamedTuple):
    """Idle jobs that no slot can tell apart."""

    ad: ClassAd
    size: int


class Demand(NamedTuple):
    # Besides those that have joined.
    workers: int
    # Why the jobs that are not counted would get nothing from a worker.
    reason: str


def attributes_to_read(slots: Iterable[ClassAd]) -> list[str]:
    """Of a job, to match it with these."""
    names = {"Requirements", "User", "ConcurrencyLimits", "RequestCpus", *RUNTIME_ATTRIBUTES}
    for slot in slots:
        names |= referenced_closure(slot, ["Requirements"])
        names |= {f"Request{name}" for name in resource_names(slot)}
    return sorted({name.lower() for name in names})


def grouped(jobs: Iterable[ClassAd]) -> list[Group]:
    ads: dict[str, ClassAd] = {}
    sizes: Counter[str] = Counter()
    for job in jobs:
        ads.setdefault(key := repr(sorted(job.items())), job)
        sizes[key] += 1
    return [Group(ad, sizes[key]) for key, ad in ads.items()]


def shape_of(slot: ClassAd) -> dict[str, str]:
    """A worker's partitionable slot as it is while empty, and with all of its time ahead."""
    whole = {name: slot.integer(f"TotalSlot{name}") for name in resource_names(slot)}
    fresh = ClassAd(slot.flat())
    fresh.update({**whole, "Requirements": Expr("START"), "OverflowRetiresAt": 2**62})
    return {name: unparse(value) for name, value in fresh.items()}


def slot_from(shape: dict[str, str]) -> ClassAd:
    return ClassAd({name: attribute_from(Expr(text)) for name, text in shape.items()})


def describe_slot(slot: ClassAd) -> str:
    gpus = f", {slot.integer('GPUs')} GPUs" if slot.integer("GPUs") else ""
    return f"{slot.integer('Cpus')} CPUs, {slot.integer('Memory')} MB{gpus}"


def assess(
    groups: list[Group], free: list[ClassAd], worker: ClassAd | None, terms: Terms, now: float
) -> Demand:
    """`free` are the pool's unclaimed slots, and `worker` the slot of a new worker if that is known."""
    longest_s = longest_job_s(terms.time_limit_s)
    in_time = Expr(finishes_within(str(longest_s)))
    passed_over: Counter[str] = Counter()
    shares = 0.0
    for job, size in groups:
        if not holds(in_time, ClassAd(), job, now):
            passed_over[f"may run for longer than a worker's {longest_s} s"] += size
        elif any(_share(job, slot, now) for slot in free):
            passed_over["would fit a slot that is free already (see pyq -why)"] += size
        elif worker is None:
            shares = 1.0
        elif share := _share(job, worker, now):
            # The limit may let none of them run, which shows once a worker has room to spare.
            shares += min(share * size, 1.0) if job.string("ConcurrencyLimits") else share * size
        else:
            passed_over[f"would not match a worker, which has {describe_slot(worker)}"] += size
    reasons = [f"{size} idle job{'s' * (size != 1)} {why}" for why, size in passed_over.most_common()]
    nothing = f"no job of {', '.join(terms.users)} is idle" if terms.users else "no job is idle"
    return Demand(math.ceil(round(shares, 6)), "; ".join(reasons) or nothing)


def _share(job: ClassAd, slot: ClassAd, now: float) -> float:
    """The part of the slot that the job takes among others like it, or 0 if it cannot run there."""
    request = requested(job, slot, now)
    if request is None or not fits(request, slot) or not matches(job, slot, now):
        return 0.0
    return 1 / min(slot.integer(name) // amount for name, amount in request.items() if amount)
