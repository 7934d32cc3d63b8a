"""The snapshot of a claim and its slot that each StartBundle carries.

The starter keeps it, and a new startd rebuilds the claim from it.
"""

from __future__ import annotations

from pybatchd.common.classad import Attribute, ClassAd
from pybatchd.common.job.gpus import AVAILABLE, GPUS
from pybatchd.common.job.resources import resource_names
from pybatchd.daemons.runtime.events import Now
from pybatchd.daemons.startd.model.records import Claim, Slot, SlotKind
from pybatchd.daemons.startd.slots import slot_ads


def of_claim(claim: Claim, host: str) -> dict[str, Attribute]:
    """Return the part of the snapshot that is the same for all bundles of the claim."""
    snapshot = {
        **slot_ads.identity_attributes(claim.slot),
        **slot_ads.claim_attributes(claim),
        "Machine": host,
    }
    snapshot["CpuCores"] = " ".join(map(str, claim.cores))
    if claim.slot.assigned.get(GPUS):
        snapshot[AVAILABLE] = claim.slot.ad[AVAILABLE]
    return snapshot


def of_bundle(claim: Claim, now: Now) -> ClassAd:
    return ClassAd({**claim.snapshot, "JobStart": int(now.wall), "SteadyJobStart": now.steady})


def began_at(snapshot: ClassAd) -> float:
    return snapshot.number("SteadyJobStart")


def rebuild_claim(claim_id: str, snapshot: ClassAd, now: Now) -> Claim:
    size = {name: snapshot.integer(name) for name in resource_names(snapshot)}
    listed = {name: snapshot.string(f"Assigned{name}") for name in size if f"Assigned{name}" in snapshot}
    slot = Slot(
        name=snapshot.string("Name"),
        kind=SlotKind(snapshot.string("SlotType")),
        number=snapshot.integer("SlotID"),
        type_number=snapshot.integer("SlotTypeID"),
        size=size,
        assigned={name: ids.split(",") if ids else [] for name, ids in listed.items()},
        parent=snapshot.string("ParentSlot"),
    )
    return Claim(
        id=claim_id,
        match=snapshot.string("MatchId"),
        schedd=snapshot.string("RemoteScheddName"),
        submitter=snapshot.string("RemoteUser"),
        slot=slot,
        granted_at=now.steady,
        idle_since=now.steady,
        recalled_because="the startd was restarted",
        cores=tuple(map(int, snapshot.string("CpuCores").split())),
    )
