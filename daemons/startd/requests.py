"""What commands ask of the startd: draining and vacating. Each function raises UserError to refuse."""

from __future__ import annotations

from pybatchd.common.classad import Expr, decide, holds
from pybatchd.common.errors import UserError
from pybatchd.common.wire.messages.machine import (
    CancelDrain,
    DrainMachine,
    DrainSpeed,
    PauseMachine,
    VacateSlots,
)
from pybatchd.daemons.runtime.events import Now
from pybatchd.daemons.startd.machine import Machine
from pybatchd.daemons.startd.records import Drain, Slot
from pybatchd.daemons.startd.referee import Referee

_LONGEST_REASON = 1000
_VACATED = "the slot was vacated with pyvacate"


def begin_drain(machine: Machine, request: DrainMachine, now: Now) -> Drain:
    _slots_named(machine, request.machine)
    if machine.drain:
        raise UserError(f"{machine.host} is already draining.", "End that drain with `pydrain -cancel`.")
    if len(request.reason) > _LONGEST_REASON:
        raise UserError(f"the reason is longer than {_LONGEST_REASON:,} characters.", "Shorten it.")
    for slot in machine.slots.values() if request.check else ():
        decision = decide(Expr(request.check), slot.ad, None, now.wall)
        if not decision.yes:
            raise UserError(
                f"the check is {decision.fault or 'false'} on {slot.name}.", "Nothing was drained."
            )
    began_at = int(now.wall)
    return Drain(
        str(began_at), request.speed, request.reason or "by user", request.resume_on_completion, began_at
    )


def begin_pause(machine: Machine, request: PauseMachine, now: Now) -> Drain:
    check_only_paused(machine)
    began_at = int(now.wall)
    ends_at = now.wall + request.duration_s if request.duration_s > 0 else None
    return Drain(str(began_at), DrainSpeed.QUICK, "paused with pymaster", False, began_at, True, ends_at)


def check_only_paused(machine: Machine) -> None:
    if machine.drain and not machine.drain.is_pause:
        raise UserError(f"{machine.host} is already draining.", "End that drain with `pydrain -cancel`.")


def check_cancellation(machine: Machine, request: CancelDrain) -> None:
    _slots_named(machine, request.machine)
    if request.request_id and request.request_id != (machine.drain.id if machine.drain else None):
        remedy = "`pystatus -af DrainingRequestId` shows the present one."
        raise UserError(f'no drain has the id "{request.request_id}".', remedy)


def vacate(machine: Machine, referee: Referee, request: VacateSlots, now: Now) -> None:
    slots = [slot for name in request.names or [""] for slot in _slots_named(machine, name)]
    for slot in slots:
        claim = slot.claim
        if claim is None or not holds(Expr(request.constraint or "true"), slot.ad, None, now.wall):
            continue
        if claim.run is None:
            referee.release(claim, _VACATED)
        elif request.fast:
            referee.evict(slot, claim.run, _VACATED, 0.0)
        else:
            referee.retire(claim, claim.run, _VACATED)
            referee.review(slot)


def _slots_named(machine: Machine, name: str) -> list[Slot]:
    if slots := machine.named(name or machine.host):
        return slots
    raise UserError(f'there is no machine or slot "{name}".', "`pystatus` lists them.")
