"""Why a machine that fits a job does not take it: START, a drain, a pause, or a rest after failures."""

from __future__ import annotations

from typing import NamedTuple

from pybatchd.common.classad import ClassAd, Expr, decide, holds
from pybatchd.common.classad.tracing import shortened
from pybatchd.common.job.causes import Cause, format_utc
from pybatchd.common.job.clauses import clauses_of
from pybatchd.daemons.negotiator.inventory.demand import Autocluster
from pybatchd.daemons.negotiator.inventory.slots import is_volatile
from pybatchd.daemons.negotiator.matching.round_state import Machine, RoundState

_MAX_REASON_CHARS = 400


class SlotRefusal(NamedTuple):
    """One machine's reason for refusing a job."""

    cause: Cause
    brief: str
    detail: str
    # No change of the machine's state ends the refusal, as when the failing clause reads only the job.
    is_lasting: bool = False


def refusals_of(job: Autocluster, machines: list[Machine], state: RoundState) -> dict[Machine, SlotRefusal]:
    return {each: refusal for each in machines if (refusal := _refusal_of(job, each, state))}


def _refusal_of(autocluster: Autocluster, machine: Machine, state: RoundState) -> SlotRefusal | None:
    """Return why the machine would refuse the job even if it were empty, or None if it would not."""
    job, slot, wall = autocluster.job, machine.emptied, state.now.wall
    if slot.name in state.machines and job.try_match(slot, machine.capacity, wall):
        back_off = autocluster.back_offs.get(slot.name)
        if back_off and autocluster.avoids(slot.name, state.now.steady):
            detail = f"the last match came to nothing ({shortened(back_off.reason)}), and is tried again soon"
            return SlotRefusal(Cause.REFUSED, f"match refused: {shortened(back_off.reason)}", detail)
        return None
    if autocluster.is_node_kind and slot.ad.get("START_PARALLEL_UNIVERSE") is False:
        detail = "it runs no parallel jobs, until its owner sets START_PARALLEL_UNIVERSE = true"
        return SlotRefusal(Cause.REFUSED, "machines run no parallel jobs", detail, is_lasting=True)
    if closed := _why_closed(slot.ad, job.ad, wall):
        return closed
    if slot.name not in state.machines:
        return SlotRefusal(
            Cause.REFUSED, "machines do not answer", "it has not answered a match, or is changing hands"
        )
    key = job.cache_key(slot, machine.capacity)
    if key not in job.start_failures:
        with job.eval_budget(wall):
            job.start_failures[key] = _failing_clause(slot.having(machine.capacity), job.ad, wall)
    detail, is_lasting = job.start_failures[key]
    return SlotRefusal(Cause.REFUSED, f"machines refuse it: {detail}", detail, is_lasting)


def _why_closed(slot: ClassAd, job: ClassAd, wall: float) -> SlotRefusal | None:
    """Return a reason other than START for which the slot takes no jobs. A rest may spare some users."""
    reason = slot.string("RestReason")[:_MAX_REASON_CHARS]
    if reason and (slot.get("Requirements") is False or holds(slot.get("Start"), slot, job, wall)):
        until = f" until {format_utc(end)}" if (end := slot.number("RestUntil")) else ""
        return SlotRefusal(Cause.RESTED, "machines are resting", f"resting{until}: {reason}")
    if slot.boolean("Draining") or slot.string("State") == "Drained":
        if slot.boolean("DrainIsPause"):
            detail = "paused; `pymaster resume` there ends that"
            return SlotRefusal(Cause.PAUSED, "machines are paused", detail)
        reason = shortened(slot.string("DrainReason"))
        detail = f"draining ({reason or 'no reason given'}); `pydrain -cancel` ends that"
        return SlotRefusal(Cause.PAUSED, "machines are draining", detail)
    is_owners = slot.string("State") == "Owner"
    problem = slot.string("DesktopProblem")[:_MAX_REASON_CHARS]
    if problem and (is_owners or not holds(slot.get("Start"), slot, job, wall)):
        return SlotRefusal(Cause.REFUSED, "machines cannot see their desktops", problem)
    if is_owners:
        return SlotRefusal(Cause.REFUSED, "machines are kept for their owners", "its IS_OWNER policy is true")
    if slot.get("Requirements") is False:
        detail = "it is stopping, changing its slots, or without a starter"
        return SlotRefusal(Cause.REFUSED, "machines take no jobs now", detail)
    return None


def _failing_clause(offer: ClassAd, job: ClassAd, wall: float) -> tuple[str, bool]:
    """Describe the first clause of the slot's policy that fails, and say whether it reads only the job."""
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
