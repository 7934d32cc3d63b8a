"""The slot ad in a StartRun. The starter keeps it, and a new startd rebuilds the claim from it."""

from __future__ import annotations

from pybatchd.common.classad import Attribute, ClassAd
from pybatchd.common.job.gpus import AVAILABLE, GPUS
from pybatchd.common.job.resources import resource_names
from pybatchd.daemons.runtime.events import Now
from pybatchd.daemons.startd.model.records import Claim, Slot, SlotKind
from pybatchd.daemons.startd.slots import slot_ads


def write_ticket(claim: Claim, host: str) -> dict[str, Attribute]:
    """The part that is the same for all runs of the claim."""
    ticket = {**slot_ads.identity(claim.slot), **slot_ads.claim_attributes(claim), "Machine": host}
    ticket["CpuCores"] = " ".join(map(str, claim.cores))
    if claim.slot.assigned.get(GPUS):
        ticket[AVAILABLE] = claim.slot.ad[AVAILABLE]
    return ticket


def ticket_for_run(claim: Claim, now: Now) -> ClassAd:
    return ClassAd({**claim.ticket, "JobStart": int(now.wall), "SteadyJobStart": now.steady})


def began_at(ticket: ClassAd) -> float:
    return ticket.number("SteadyJobStart")


def read_ticket(claim_id: str, ticket: ClassAd, now: Now) -> Claim:
    size = {name: ticket.integer(name) for name in resource_names(ticket)}
    listed = {name: ticket.string(f"Assigned{name}") for name in size if f"Assigned{name}" in ticket}
    slot = Slot(
        name=ticket.string("Name"),
        kind=SlotKind(ticket.string("SlotType")),
        number=ticket.integer("SlotID"),
        type_number=ticket.integer("SlotTypeID"),
        size=size,
        assigned={name: ids.split(",") if ids else [] for name, ids in listed.items()},
        parent=ticket.string("ParentSlot"),
    )
    return Claim(
        id=claim_id,
        match=ticket.string("MatchId"),
        schedd=ticket.string("RemoteScheddName"),
        submitter=ticket.string("RemoteUser"),
        slot=slot,
        granted_at=now.steady,
        idle_since=now.steady,
        recalled_because="the startd was restarted",
        cores=tuple(map(int, ticket.string("CpuCores").split())),
    )
