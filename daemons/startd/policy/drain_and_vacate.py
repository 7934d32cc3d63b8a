"""Serves the commands that drain, pause and vacate the machine."""

from __future__ import annotations

from collections.abc import Callable

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import Expr, decide, holds
from pybatchd.common.protocol.messages.machine import (
    CancelDrain,
    DrainMachine,
    DrainSpeed,
    PauseMachine,
    ResumeMachine,
    VacateSlots,
)
from pybatchd.common.protocol.messages.session import Done, Refusal
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.startd.model.events import Context
from pybatchd.daemons.startd.model.records import Drain, Slot
from pybatchd.daemons.startd.policy.policy_enforcement import VACATED, PolicyEnforcer
from pybatchd.daemons.startd.policy.rests import Rests
from pybatchd.daemons.startd.slots.machine import Machine

_LONGEST_REASON = 1000
_LONGEST_PAUSE_S = 365 * 86400
_RETIRING = "is retiring: it runs on until its retirement time ends, and -fast kills it now"


@attrs.define
class AdminRequests:
    """Serves `pydrain`, `pyvacate`, `pymaster pause` and `pymaster resume`."""

    _machine: Machine
    _enforcer: PolicyEnforcer
    _rests: Rests
    _context: Context
    # Makes the core review every slot.
    _on_change: Callable[[], None]
    # The commands that are answered once the drain is on disk.
    awaiting_save: list[Peer] = attrs.Factory(list)

    def serve(self, client: Peer, request: Message) -> None:
        try:
            if isinstance(request, VacateSlots):
                self._context.send(client, Done(self._vacate(request)))
            else:
                self.set_drain(self._drain_after(request))
                self.awaiting_save.append(client)
        except UserError as error:
            self._context.send(client, Refusal(error.problem, error.remedy))

    def set_drain(self, drain: Drain | None) -> None:
        if drain:
            self._context.log("drain_began", speed=drain.speed, reason=drain.reason)
        elif self._machine.drain:
            self._context.log("drain_ended")
        self._machine.drain = drain
        self._context.must_save = True
        self._on_change()

    def end_pause_if_due(self) -> None:
        drain, now = self._machine.drain, self._context.now
        if (
            drain
            and drain.ends_at
            and self._context.is_due_else_set_timer(now.steady + drain.ends_at - now.wall)
        ):
            self.set_drain(None)

    def _drain_after(self, request: Message) -> Drain | None:
        """Return the drain that is in force after the request, or raise UserError."""
        drain = self._machine.drain
        match request:
            case DrainMachine():
                return self._new_drain(request)
            case CancelDrain():
                self._check_cancellation(request)
                self._rests.end_all()
                return None
            case PauseMachine() | ResumeMachine() if drain and not drain.is_pause:
                raise self._already_draining()
            case PauseMachine() if request.duration_s > _LONGEST_PAUSE_S:
                raise UserError("the pause is longer than a year.", "Pause without an end instead.")
            case PauseMachine():
                return _pause(request.duration_s, self._context.now.wall)
            case ResumeMachine() if drain is None:
                raise UserError(f"{self._machine.host} is not paused.", "`pystatus` shows its state.")
            case ResumeMachine():
                return None
        raise UserError(f"the startd does not take {type(request).__name__}.")

    def _new_drain(self, request: DrainMachine) -> Drain:
        self._slots_named(request.machine)
        if self._machine.drain:
            raise self._already_draining()
        if len(request.reason) > _LONGEST_REASON:
            raise UserError(f"the reason is longer than {_LONGEST_REASON:,} characters.", "Shorten it.")
        now = self._context.now.wall
        for slot in self._machine.slots.values() if request.check else ():
            decision = decide(Expr(request.check), slot.ad, None, now)
            if not decision.yes:
                problem = f"the check is {decision.fault or 'false'} on {slot.name}."
                raise UserError(problem, "Nothing was drained.")
        reason = request.reason or "by user"
        return Drain(str(int(now)), request.speed, reason, request.resume_on_completion, int(now))

    def _check_cancellation(self, request: CancelDrain) -> None:
        self._slots_named(request.machine)
        drain = self._machine.drain
        if request.request_id and request.request_id != (drain.id if drain else None):
            remedy = "`pystatus -af DrainingRequestId` shows the present one."
            raise UserError(f'no drain has the id "{request.request_id}".', remedy)
        if drain is None and not self._rests.has_any():
            raise UserError(f"{self._machine.host} is not draining.", "There is nothing to cancel.")

    def _vacate(self, request: VacateSlots) -> list[str]:
        """Vacate the slots, and return a sentence about each job that must leave."""
        slots = {slot.name: slot for name in request.names or [""] for slot in self._slots_named(name)}
        report = []
        constraint = Expr(request.constraint or "true")
        for slot in slots.values():
            claim = slot.claim
            if claim is None or not holds(constraint, slot.ad, None, self._context.now.wall):
                continue
            if (run := claim.run) is None:
                self._enforcer.end_claim(claim, VACATED)
                if claim.bundles:
                    claim.vacate_request = request
                    report.append(f"The short jobs on {slot.name} are being recalled")
                continue
            self._enforcer.vacate(run, request)
            self._enforcer.review(slot)
            fate = (
                "is being killed" if request.fast else "is being evicted" if run.decisions.stop else _RETIRING
            )
            report.append(f"Job {run.job_id} on {slot.name} {fate}")
        return report

    def _slots_named(self, name: str) -> list[Slot]:
        if slots := self._machine.named(name or self._machine.host):
            return slots
        raise UserError(f'there is no machine or slot "{name}".', "`pystatus` lists them.")

    def _already_draining(self) -> UserError:
        remedy = "End that drain with `pydrain -cancel`."
        return UserError(f"{self._machine.host} is already draining.", remedy)


def _pause(duration_s: float, now: float) -> Drain:
    ends_at = now + duration_s if duration_s > 0 else None
    return Drain(str(int(now)), DrainSpeed.QUICK, "paused with pymaster", False, int(now), True, ends_at)
