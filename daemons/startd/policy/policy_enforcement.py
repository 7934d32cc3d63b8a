"""Applies the owner's policy to a slot: who may stay, who pauses and who leaves."""

from __future__ import annotations

from pybatchd.common.protocol.messages.machine import DrainSpeed
from pybatchd.common.protocol.messages.runs import FreezeRun, StopCause, StopRun
from pybatchd.daemons.startd.model.events import Context
from pybatchd.daemons.startd.model.records import Claim, Eviction, Slot, SlotKind, SlotRun
from pybatchd.daemons.startd.model.slot_states import SlotState, Trigger
from pybatchd.daemons.startd.slots.claim_table import Claims
from pybatchd.daemons.startd.slots.machine import Machine
from pybatchd.daemons.startd.slots.policy_evaluation import Policy

# Keeps an infinite vacate time off the wire.
_LONGEST_GRACE_S = 2.0**31
_PREEMPTED = "the machine's PREEMPT policy is true"


class PolicyEnforcer:
    def __init__(self, machine: Machine, claims: Claims, policy: Policy, out: Context) -> None:
        self._machine = machine
        self._claims = claims
        self._policy = policy
        self._out = out

    def review(self, slot: Slot) -> None:
        """A review freezes or thaws a job once at most, so contradictory policies cannot spin."""
        claim = slot.claim
        if claim is None:
            self._review_vacant(slot)
        elif claim.run is None:
            if reason := self._reason_to_close(claim):
                self.release(claim, reason)
        else:
            run = claim.run
            with self._policy.allowance_for(run.schedd, run.job):
                if run.marks.stop is None:
                    self._review_running(claim, run)
                if run.marks.stop and slot.phase is SlotState.VACATING:
                    self._review_vacating(slot, run, run.marks.stop)

    def lets_line_grow(self, claim: Claim) -> bool:
        is_disturbed = claim.run is not None and claim.run.is_saved
        return not (is_disturbed or self._reason_to_close(claim))

    def release(self, claim: Claim, reason: str) -> None:
        self._claims.close(claim, reason)
        if claim.slot.kind is SlotKind.STATIC:
            self._review_vacant(claim.slot)

    def retire(self, claim: Claim, run: SlotRun, reason: str) -> None:
        """The job leaves when its retirement ends, whatever happens meanwhile."""
        run.marks.retired_because = run.marks.retired_because or reason
        self._claims.recall(claim, reason)
        self._save(run)

    def stop(self, slot: Slot, run: SlotRun, stop: Eviction) -> None:
        """A second stop can only bring the kill nearer."""
        if earlier := run.marks.stop:
            earlier.kill_at = min(earlier.kill_at, stop.kill_at)
        else:
            run.marks.stop = stop
            grace_s = round(stop.kill_at - self._out.now.steady, 3)
            self._out.log("stopping_job", job=run.job_id, slot=slot.name, reason=stop.reason, grace_s=grace_s)
        self._save(run)
        self.enforce(slot, run)

    def evict(self, slot: Slot, run: SlotRun, reason: str, grace_s: float) -> None:
        self.stop(slot, run, Eviction(StopCause.VACATE, reason, self._kill_time(grace_s)))

    def freeze_for_user(self, slot: Slot, run: SlotRun, frozen: bool) -> None:
        if run.marks.stop is None and run.marks.frozen_by_user != frozen:
            run.marks.frozen_by_user = frozen
            self._save(run)
            self.enforce(slot, run)
            self.review(slot)

    def enforce(self, slot: Slot, run: SlotRun) -> None:
        """Tell the starter what was decided, again if need be, and show it in the slot's activity."""
        out, stop = self._out, run.marks.stop
        if stop is None:
            out.tell_starter(run.starter, FreezeRun(run.id, run.marks.frozen))
            self._show_activity(slot, run)
            return
        is_due = out.has_passed(stop.kill_at)
        grace_s = 0.0 if is_due else stop.kill_at - out.now.steady
        out.tell_starter(run.starter, StopRun(run.id, stop.cause, grace_s, stop.reason))
        if slot.phase is not (SlotState.KILLING if is_due else SlotState.VACATING):
            self._machine.move(slot, Trigger.KILL if is_due else Trigger.VACATE)
        if slot.claim:
            self._claims.recall(slot.claim, stop.reason)

    def _review_vacant(self, slot: Slot) -> None:
        machine = self._machine
        if machine.drain:
            if slot.phase in (SlotState.OWNER, SlotState.UNCLAIMED):
                machine.move(slot, Trigger.DRAIN_BEGINS)
            if slot.phase is SlotState.DRAINING and machine.is_empty():
                machine.move(slot, Trigger.DRAIN_COMPLETES)
            return
        if slot.phase in (SlotState.DRAINING, SlotState.DRAINED):
            machine.move(slot, Trigger.DRAIN_ENDS)
        is_owner = self._policy.says("IS_OWNER", slot)
        if is_owner != (slot.phase is SlotState.OWNER):
            machine.move(slot, Trigger.OWNER_ARRIVES if is_owner else Trigger.OWNER_LEAVES)

    def _reason_to_close(self, claim: Claim) -> str:
        out, settings = self._out, self._machine.settings
        if reason := self._machine.closed_because():
            return reason
        if claim.successor:
            return _displacement(claim)
        if claim.jobs and claim.recalled_because:
            return claim.recalled_because
        if claim.jobs and 0 <= settings.claim_worklife_s <= out.now.steady - claim.granted_at:
            return "the claim is older than CLAIM_WORKLIFE"
        if self._policy.says("IS_OWNER", claim.slot):
            return "the machine's IS_OWNER policy is true"
        if not claim.run and out.has_passed(claim.idle_since + settings.max_claim_idle_s):
            return "the claim had no job for MAX_CLAIM_IDLE_TIME"
        return ""

    def _review_running(self, claim: Claim, run: SlotRun) -> None:
        slot, marks = claim.slot, run.marks
        if self._evict_without_retirement(slot, run):
            return
        was_suspended = marks.suspended_at is not None
        if not marks.frozen and self._policy.says_of("WANT_SUSPEND", slot, run.job):
            if run.started and self._policy.says_of("SUSPEND", slot, run.job):
                self._suspend(slot, run)
            is_exposed = slot.phase is SlotState.SUSPENDED
        else:
            is_exposed = True
        fired = is_exposed and not marks.is_preempted and self._policy.says_of("PREEMPT", slot, run.job)
        if fired:
            marks.is_preempted = True
            self.retire(claim, run, _PREEMPTED)
        if (reason := self._reason_to_leave(slot, run)) and self._evict_if_retired(slot, run, reason):
            return
        if was_suspended and (fired or self._policy.says_of("CONTINUE", slot, run.job)):
            self._resume(slot, run)
        self._show_activity(slot, run)
        limit_s = self._machine.settings.max_suspend_s
        if marks.suspended_at is not None and self._out.has_passed(marks.suspended_at + limit_s):
            reason = f"it was suspended for MAX_POLICY_SUSPEND_TIME, {limit_s:g} s"
            self.evict(slot, run, reason, self._policy.vacate_time(slot, run))

    def _evict_without_retirement(self, slot: Slot, run: SlotRun) -> bool:
        wind_down, drain = self._machine.wind_down, self._machine.drain
        if self._machine.is_evicting_all():
            grace_s = min(wind_down.grace_s, self._policy.vacate_time(slot, run))
        elif drain and drain.speed is not DrainSpeed.GRACEFUL:
            grace_s = self._policy.vacate_time(slot, run) if drain.speed is DrainSpeed.QUICK else 0.0
        else:
            return False
        self.evict(slot, run, self._machine.closed_because(), grace_s)
        return True

    def _reason_to_leave(self, slot: Slot, run: SlotRun) -> str:
        if run.marks.retired_because:
            return run.marks.retired_because
        if slot.claim and slot.claim.successor:
            return _displacement(slot.claim)
        return "the machine is draining" if self._machine.drain else ""

    def _evict_if_retired(self, slot: Slot, run: SlotRun, reason: str) -> bool:
        """Eviction begins early enough for the vacate time to end with the retirement."""
        policy, is_preempted = self._policy, run.marks.is_preempted
        is_gentle = not is_preempted or policy.says_of("WANT_VACATE", slot, run.job)
        grace_s = policy.vacate_time(slot, run) if is_gentle else 0.0
        due_at = policy.retirement_ends_at(slot, run) - grace_s
        # While the job is suspended its retirement stands still, so there is no deadline to wake for.
        if due_at > self._out.now.steady and (run.marks.suspended_at or not self._out.has_passed(due_at)):
            return False
        if is_preempted and policy.says("WANT_HOLD", slot, run.job):
            self.stop(slot, run, self._hold(slot, run, grace_s))
        else:
            self.evict(slot, run, reason, grace_s)
        return True

    def _hold(self, slot: Slot, run: SlotRun, grace_s: float) -> Eviction:
        now = self._out.now.wall
        reason = slot.ad.string("WANT_HOLD_REASON", target=run.job, now=now)
        subcode = slot.ad.integer("WANT_HOLD_SUBCODE", target=run.job, now=now)
        return Eviction(
            StopCause.HOLD,
            reason or "the machine's WANT_HOLD policy is true",
            self._kill_time(grace_s),
            hold_subcode=subcode if abs(subcode) < 2**31 else 0,
        )

    def _review_vacating(self, slot: Slot, run: SlotRun, stop: Eviction) -> None:
        wind_down, drain = self._machine.wind_down, self._machine.drain
        if self._machine.is_evicting_all() and self._kill_time(wind_down.grace_s) < stop.kill_at:
            self.evict(slot, run, stop.reason, wind_down.grace_s)
        is_hurried = drain is not None and drain.speed is DrainSpeed.FAST
        if is_hurried or self._out.has_passed(stop.kill_at) or self._policy.says_of("KILL", slot, run.job):
            self.evict(slot, run, stop.reason, 0.0)

    def _suspend(self, slot: Slot, run: SlotRun) -> None:
        run.marks.suspended_at = self._out.now.steady
        self._out.log("job_suspended", job=run.job_id, slot=slot.name)
        self._save(run)
        self.enforce(slot, run)

    def _resume(self, slot: Slot, run: SlotRun) -> None:
        marks, now = run.marks, self._out.now.steady
        marks.suspended_s = marks.paused_s(now)
        marks.suspended_at = None
        self._out.log("suspension_ended", job=run.job_id, slot=slot.name)
        self._save(run)
        self.enforce(slot, run)
        if reason := self._reason_to_leave(slot, run):
            self._evict_if_retired(slot, run, reason)

    def _show_activity(self, slot: Slot, run: SlotRun) -> None:
        if run.marks.stop:
            return
        if run.marks.frozen:
            if slot.phase is not SlotState.SUSPENDED:
                self._machine.move(slot, Trigger.SUSPEND)
        elif reason := self._reason_to_leave(slot, run):
            if slot.phase is not SlotState.RETIRING:
                self._machine.move(slot, Trigger.RETIRE)
                self._out.log("job_retiring", job=run.job_id, slot=slot.name, reason=reason)
        elif slot.phase is not SlotState.BUSY:
            self._machine.move(
                slot, Trigger.CONTINUE if slot.phase is SlotState.SUSPENDED else Trigger.UNRETIRE
            )

    def _kill_time(self, grace_s: float) -> float:
        return self._out.now.steady + min(max(grace_s, 0.0), _LONGEST_GRACE_S)

    def _save(self, run: SlotRun) -> None:
        run.is_saved = self._out.must_save = True


def _displacement(claim: Claim) -> str:
    if claim.successor and claim.successor.match.by_priority:
        return "a user with a better priority needs the slot"
    return "the machine's RANK prefers another job"
