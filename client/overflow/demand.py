"""Works out how many more workers the idle jobs could use, or why they could use none. It does no I/O."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from pybatchd.common.classad import ClassAd, Expr, attribute_from, holds, matches, referenced_closure, unparse
from pybatchd.common.job.causes import Cause
from pybatchd.common.job.resources import fits, requested, resource_names
from pybatchd.common.protocol.messages.explain import Explanation
from pybatchd.overflow.offer import (
    RUNTIME_ATTRIBUTES,
    SHOWN_RUNTIME,
    SHOWN_RUNTIME_ATTRIBUTES,
    finishes_within,
    longest_job_s,
)
from pybatchd.overflow.records import AllocationSpec

_MAX_REASONS = 4
_WANTS_A_MACHINE = (
    Cause.NO_MACHINES,
    Cause.NO_FIT,
    Cause.REFUSED,
    Cause.RESTED,
    Cause.PAUSED,
    Cause.BUSY,
    Cause.FAIR_SHARE,
    Cause.SETBACK,
)


class Autocluster(NamedTuple):
    """Idle jobs that no slot can tell apart."""

    ad: ClassAd
    last_job: str
    size: int
    # Why the last job is idle, according to its schedd.
    why: Explanation | None = None


class Demand(NamedTuple):
    """How many more workers the idle jobs could use."""

    # This does not count the workers that have joined.
    workers: int
    # Why a worker would not help the other idle jobs.
    reason: str
    # The workers that run nothing, although jobs that fit them wait.
    unused: frozenset[str] = frozenset()


def attributes_to_read(slots: Iterable[ClassAd]) -> list[str]:
    """Return the job attributes that are needed to match a job with these slots."""
    names = {
        "ClusterId",
        "ProcId",
        "Requirements",
        "User",
        "ConcurrencyLimits",
        "AccountingGroup",
        "DeferralTime",
        "RequestCpus",
        *RUNTIME_ATTRIBUTES,
        *SHOWN_RUNTIME_ATTRIBUTES,
    }
    for slot in slots:
        names |= referenced_closure(slot, ["Requirements", "Start"])
        names |= {f"Request{name}" for name in resource_names(slot)}
    return sorted({name.lower() for name in names})


def grouped(jobs: Iterable[ClassAd]) -> list[Autocluster]:
    groups: dict[str, Autocluster] = {}
    for job in jobs:
        job_id = f"{job.pop('ClusterId')}.{job.pop('ProcId')}"
        earlier = groups.get(key := repr(sorted(job.items())))
        groups[key] = Autocluster(job, job_id, earlier.size + 1 if earlier else 1)
    return list(groups.values())


def shape_of(slot: ClassAd) -> dict[str, str]:
    """Return a worker's partitionable slot as it would be if it were empty and had just started."""
    whole = {name: slot.integer(f"TotalSlot{name}") for name in resource_names(slot)}
    fresh = _willing(slot)
    fresh.update({**whole, "OverflowRetiresAt": 2**62})
    # A job may exclude this host by name, but the next worker has another name.
    fresh.update(dict.fromkeys(("Name", "Machine", "StartdName"), "a new worker"))
    return {name: unparse(value) for name, value in fresh.items()}


def slot_from(shape: dict[str, str]) -> ClassAd:
    return ClassAd({name: attribute_from(Expr(text)) for name, text in shape.items()})


def describe_slot(slot: ClassAd) -> str:
    gpus = f", {slot.integer('GPUs')} GPUs" if slot.integer("GPUs") else ""
    return f"{slot.integer('Cpus')} CPUs, {slot.integer('Memory')} MB{gpus}"


def assess(
    groups: list[Autocluster],
    present: list[ClassAd],
    worker: ClassAd | None,
    spec: AllocationSpec,
    now: float,
) -> Demand:
    """Compute the demand.

    `present` are the partitionable slots of the workers in the pool, and `worker` is the slot of a new one if
    its size is known.
    """
    longest_s = longest_job_s(spec.time_limit_s)
    in_time = Expr(finishes_within(str(longest_s)))
    passed_over: Counter[str] = Counter()
    empty = [_willing(slot) for slot in present if is_empty(slot)]
    shares, unused = 0.0, set()
    for job, _, size, why in groups:
        if why and why.cause not in (*_WANTS_A_MACHINE, Cause.MATCHED):
            passed_over[f"cannot start for another reason: {why.brief or why.cause}"] += size
            continue
        unused |= {slot.string("Machine") for slot in empty if _share(job, slot, now)}
        if (why and why.cause == Cause.MATCHED) or any(_share(job, slot, now) for slot in present):
            passed_over["can start where there is room already"] += size
        elif _has_outlasted_a_worker(job, spec):
            passed_over[f"did not finish within a worker's {longest_s} s, and would start over"] += size
        elif not holds(in_time, ClassAd(), job, now):
            passed_over[f"may run for longer than a worker's {longest_s} s"] += size
        elif worker is None:
            shares = 1.0
        elif share := _share(job, worker, now):
            # A concurrency limit may let only a few of them run, so they get one worker at a time.
            shares += min(share * size, 1.0) if job.string("ConcurrencyLimits") else share * size
        else:
            passed_over[f"would not match a worker, which has {describe_slot(worker)}"] += size
    reasons = [
        f"{size} idle job{'s' * (size != 1)} {why}" for why, size in passed_over.most_common(_MAX_REASONS)
    ]
    nothing = f"no job of {', '.join(spec.users)} is idle" if spec.users else "no job is idle"
    return Demand(math.ceil(round(shares, 6)), "; ".join(reasons) or nothing, frozenset(unused))


def _has_outlasted_a_worker(job: ClassAd, spec: AllocationSpec) -> bool:
    return holds(Expr(f"{SHOWN_RUNTIME} > {longest_job_s(spec.time_limit_s)}"), ClassAd(), job)


def is_empty(slot: ClassAd) -> bool:
    return not slot.integer("NumDynamicSlots")


def _willing(slot: ClassAd) -> ClassAd:
    """Return the slot as it would be if only its START policy kept jobs away."""
    return ClassAd({**slot.flat(), "Requirements": Expr("START")})


def _share(job: ClassAd, slot: ClassAd, now: float) -> float:
    """Return the fraction of the slot that one such job takes, or 0 if the job cannot run there."""
    request = requested(job, slot, now)
    if request is None or not fits(request, slot) or not matches(job, slot, now):
        return 0.0
    return 1 / min(slot.integer(name) // amount for name, amount in request.items() if amount)
