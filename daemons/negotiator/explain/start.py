"""Why a machine that fits a job does not take it."""

from __future__ import annotations

from typing import NamedTuple

from pybatchd.common.classad import ClassAd, Expr, decide, holds
from pybatchd.common.classad.tracing import shortened
from pybatchd.common.job.causes import Cause, format_utc
from pybatchd.common.job.clauses import clauses_of
from pybatchd.daemons.negotiator.inventory.demand import Autocluster
from pybatchd.daemons.negotiator.inventory.slots import is_volatile
from pybatchd.daemons.negotiator.matching.round_state import Host, RoundState

_LONGEST_REASON = 400


class SlotRefusal(NamedTuple):
    cause: Cause
    brief: str
    detail: str
    # It is about the job alone, so no change of the machine's state ends it.
    is_lasting: bool = False


def refusal_of(group: Autocluster, host: Host, books: RoundState) -> SlotRefusal | None:
    slot, wall = host.emptied, books.now.wall
    if slot.name in books.hosts and group.kind.judge(slot, host.capacity, wall):
        back_off = group.back_offs.get(slot.name)
        if back_off and group.avoids(slot.name, books.now.steady):
            detail = f"the last match came to nothing ({shortened(back_off.reason)}), and is tried again soon"
            return SlotRefusal(Cause.REFUSED, f"match refused: {shortened(back_off.reason)}", detail)
        return None
    if closure := _closure(slot.ad, group.kind.ad, wall):
        return closure
    if slot.name not in books.hosts:
        return SlotRefusal(
            Cause.REFUSED, "machines do not answer", "it has not answered a match, or is changing hands"
        )
    view = group.kind.view_of(slot, host.capacity)
    if view not in group.kind.objections:
        with group.kind.allowance(wall):
            group.kind.objections[view] = _objection(slot.having(host.capacity), group.kind.ad, wall)
    detail, is_lasting = group.kind.objections[view]
    return SlotRefusal(Cause.REFUSED, f"machines refuse it: {detail}", detail, is_lasting)


def _closure(slot: ClassAd, job: ClassAd, wall: float) -> SlotRefusal | None:
    """What closes it, apart from START. A rest may be for other jobs only."""
    reason = slot.string("RestReason")[:_LONGEST_REASON]
    if reason and (slot.get("Requirements") is False or holds(slot.get("Start"), slot, job, wall)):
        until = f" until {format_utc(end)}" if (end := slot.number("RestUntil")) else ""
        return SlotRefusal(Cause.RESTED, "machines are resting", f"resting{until}: {reason}")
    if slot.boolean("Draining") or slot.string("State") == "Drained":
        reason = shortened(slot.string("DrainReason"))
        if reason.startswith("paused"):
            return SlotRefusal(
                Cause.PAUSED, "machines are paused", "paused; `pymaster resume` there ends that"
            )
        detail = f"draining ({reason or 'no reason given'}); `pydrain -cancel` ends that"
        return SlotRefusal(Cause.PAUSED, "machines are draining", detail)
    is_owners = slot.string("State") == "Owner"
    problem = slot.string("DesktopProblem")[:_LONGEST_REASON]
    if problem and (is_owners or not holds(slot.get("Start"), slot, job, wall)):
        return SlotRefusal(Cause.REFUSED, "machines cannot see their desktops", problem)
    if is_owners:
        return SlotRefusal(Cause.REFUSED, "machines are kept for their owners", "its IS_OWNER policy is true")
    if slot.get("Requirements") is False:
        detail = "it is stopping, changing its slots, or without a starter"
        return SlotRefusal(Cause.REFUSED, "machines take no jobs now", detail)
    return None


def _objection(offer: ClassAd, job: ClassAd, wall: float) -> tuple[str, bool]:
    """The clause of its policy that fails, and whether that reads nothing but the job."""
    name = "START" if "Start" in offer and not holds(offer["Start"], offer, job, wall) else "Requirements"
    for clause in clauses_of(offer.find(name.lower()) or False):
        expression = Expr(str(clause))
        decision = decide(expression, offer, job, wall)
        if decision.yes:
            continue
        if not expression.references:
            return f"{name} is {shortened(expression.text)}", False
        is_of_job = not any(each in offer for each in expression.references) and not is_volatile([expression])
        fault = f", which is {shortened(decision.fault)}" if decision.fault else ""
        return f"{name} demands {shortened(expression.text)}{fault}", is_of_job
    return "its policy did not accept the job when it was last asked", False
