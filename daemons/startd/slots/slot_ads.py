"""The attributes by which a slot shows its resources, its claim and its job."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from pybatchd.common.classad import Attribute, ClassAd, Expr, unparse
from pybatchd.common.job.url_secrets import public_attribute
from pybatchd.common.protocol.messages.runs import RunUsage
from pybatchd.daemons.startd.model.records import Claim, Slot, SlotKind
from pybatchd.daemons.startd.model.settings import POLICIES

_NO_USAGE: dict[str, Attribute] = {
    "ImageSize": 0,
    "ResidentSetSize": 0,
    "MemoryUsage": 0,
    "DiskUsage": 0,
    "CpusUsage": 0.0,
}
_OF_A_RUN = ("JobId", "JobStart", "TotalJobSuspendTime", *_NO_USAGE)
_OF_A_CLAIM = ("RemoteUser", "RemoteOwner", "RemoteScheddName", "MatchId")
_OF_A_SLOT = """MyType Name Machine StartdName MyAddress SlotID SlotType SlotTypeID PartitionableSlot
    DynamicSlot ParentSlot State Activity EnteredCurrentState EnteredCurrentActivity Requirements CurrentRank
    MachineResources Recalled PreemptingUser Draining Cpus Memory Disk AvailableGPUs"""
_RESERVED = frozenset(
    name.lower() for name in (*_OF_A_SLOT.split(), *_OF_A_CLAIM, "JobId", "JobStart", *POLICIES.values())
)


def without_reserved(attributes: Mapping[str, Attribute]) -> dict[str, Attribute]:
    """Drop the attributes that identify a slot or its claim, which settings and probes may not set."""
    return {name: value for name, value in attributes.items() if name.lower() not in _RESERVED}


def identity_attributes(slot: Slot) -> dict[str, Attribute]:
    """Return the attributes that give the slot's name and resources."""
    attributes: dict[str, Attribute] = {
        "Name": slot.name,
        "SlotID": slot.number,
        "SlotType": slot.kind.value,
        "SlotTypeID": slot.type_number,
        "MachineResources": " ".join(slot.size),
        **slot.size,
        **{f"Assigned{name}": ",".join(ids) for name, ids in slot.assigned.items()},
    }
    if slot.kind is SlotKind.PARTITIONABLE:
        attributes["PartitionableSlot"] = True
    elif slot.kind is SlotKind.DYNAMIC:
        attributes |= {"DynamicSlot": True, "ParentSlot": slot.parent, "ParentSlotId": slot.number}
        attributes["DSlotId"] = int(slot.name.partition("@")[0].rpartition("_")[2])
    return attributes


def child_lists(children: list[Slot]) -> dict[str, Attribute]:
    """Return a partitionable slot's lists of its dynamic slots' attributes, all in the same order."""
    claimed = [child for child in children if child.claim]
    return {
        f"Child{name}": Expr("{" + ", ".join(unparse(child.ad[name]) for child in claimed) + "}")
        for name in ("Name", "Cpus", "Memory", "Disk", "GPUs", "RemoteUser")
    }


def claim_attributes(claim: Claim) -> dict[str, Attribute]:
    user = claim.submitter
    return dict(zip(_OF_A_CLAIM, (user, user, claim.schedd, claim.match), strict=True))


def clear_claim(ad: ClassAd) -> None:
    ad["CurrentRank"] = 0.0
    for name in _OF_A_CLAIM:
        ad.pop(name)


def show_job(claim: Claim, job_id: str, job: ClassAd, began_at: int, copied: Iterable[str]) -> None:
    ad = claim.slot.ad
    ad["JobId"] = job_id
    ad["JobStart"] = ad["EnteredCurrentActivity"] = began_at
    ad["RemoteOwner"] = job.string("User") or ad["RemoteUser"]
    ad.update(_NO_USAGE)
    for name in copied:
        if name not in ad.stored and name.lower() not in _RESERVED and (value := job.get(name)) is not None:
            ad[name] = public_attribute(name, value)
            claim.copied_attributes.append(name)


def clear_job(ad: ClassAd, claim: Claim) -> None:
    for name in (*_OF_A_RUN, *claim.copied_attributes):
        ad.pop(name)


def usage_attributes(usage: RunUsage, cpu_rate: float) -> dict[str, Attribute]:
    peak_kib = max(usage.peak_memory_kib, usage.memory_kib)
    return {
        "ImageSize": peak_kib,
        "ResidentSetSize": usage.memory_kib,
        "MemoryUsage": math.ceil(peak_kib / 1024),
        "DiskUsage": usage.disk_kib,
        "CpusUsage": round(cpu_rate, 3),
    }
