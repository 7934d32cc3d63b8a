"""Enforces the owner's policy: IS_OWNER, SUSPEND, CONTINUE, PREEMPT, retirement, WANT_HOLD and KILL."""

from __future__ import annotations

import attrs

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.run_state import RunEvent, RunState
from pybatchd.common.protocol.messages.machine import DrainSpeed, VacateSlots
from pybatchd.common.protocol.messages.runs import FreezeRun, RecallBundle, StopCause, StopRun
from pybatchd.daemons.startd.model.events import Context, KillStarter
from pybatchd.daemons.startd.model.records import Bundle, Claim, Eviction, Slot, SlotKind, SlotRun
from pybatchd.daemons.startd.model.slot_states import SlotState, Trigger
from pybatchd.daemons.startd.slots.claim_table import Claims
from pybatchd.daemons.startd.slots.machine import Machine
from pybatchd.daemons.startd.slots.policy_evaluation import PolicyEvaluator

# This bound keeps an infinite vacate time out of messages.
_LONGEST_GRACE_S = 2.0**31
# In a system pool, a starter is killed if it has not ended a run this long after being told that its lease
# is over. The time does not count from the end of the lease, which the whole machine may have slept through.
OVERSTAY_S = 15.0
VACATED = "the slot was vacated with pyvacate"
_PREEMPTED = "the machine's PREEMPT policy is true"


@attrs.define
class PolicyEnforcer:
    """Decides when a run is suspended, retired or evicted, and when a claim ends."""

    _machine: Machine
    _claims: Claims
    _policy: PolicyEvaluator
    _context: Context

    def review(self, slot: Slot) -> None:
        """Apply the policy to the slot. A job is frozen or thawed once at most, so policies cannot loop."""
        claim = slot.claim
        if claim is None:
            self._review_vacant(slot)
        elif not claim.bundles:
            if reason := self._reason_to_close(claim):
                self.release(claim, reason)
        else:
            for bundle in claim.bundles:
                self.check_lease(bundle)
                self.review_bundle(bundle)
            if run := claim.run:
                with self._policy.budget_for(run.schedd, run.job):
                    if run.decisions.stop is None:
                        self._review_running(run)
                    if run.decisions.stop and slot.state is SlotState.VACATING:
                        self._review_vacating(run, run.decisions.stop)

    def review_bundle(self, bundle: Bundle) -> None:
        """Break off the claim's work if a policy would act on a job of the bundle that is not announced.

        The run that holds the slot is then announced, and the policy is applied to it as to any other.
        """
        claim, run = bundle.claim, bundle.announced
        if bundle.is_forgotten:
            self._claims.break_off(claim)
            if run and run.decisions.stop is None:
                self.evict(run, "its schedd does not want it", 0.0)
        elif len(bundle.open_runs) > bool(run) and not bundle.is_recalled:
            with self._policy.budget_for(claim.schedd, bundle.samples[0]):
                if self._reason_to_close(claim) or any(self._acts_on(claim.slot, j) for j in bundle.samples):
                    self._claims.break_off(claim)

    def check_lease(self, bundle: Bundle) -> None:
        """Evict the bundle's run if its lease has expired, and otherwise set the timer for that.

        The starter enforces each lease too, but a job can freeze its own starter.
        """
        context, run = self._context, bundle.announced
        if not context.is_due_else_set_timer(bundle.lease_ends_at):
            bundle.expiry_seen_at = None
            return
        self._claims.break_off(bundle.claim)
        now = context.now.steady
        if run and not (run.decisions.stop and run.decisions.stop.kill_at <= now):
            reason = f"its schedd was silent for the lease of {bundle.start.lease_s:g} s"
            self.stop(run, Eviction(StopCause.VACATE, reason, now, is_lost=True))
        if bundle.expiry_seen_at is None:
            bundle.expiry_seen_at = now
        if context.is_system_pool and context.is_due_else_set_timer(bundle.expiry_seen_at + OVERSTAY_S):
            context.effects.append(KillStarter(bundle.starter))

    def allows_waiting(self, claim: Claim) -> bool:
        """Return whether a bundle may wait behind the claim's present work."""
        return not ((claim.run and claim.run.has_decisions) or self._reason_to_close(claim))

    def repeat_orders(self, claim: Claim) -> None:
        """Tell a starter that has just connected what was decided about the claim's work."""
        for bundle in claim.bundles:
            if bundle.is_recalled:
                self._context.tell_starter(bundle.starter, RecallBundle(bundle.id))
        if claim.run and claim.run.has_decisions:
            self.enforce(claim.run)

    def release(self, claim: Claim, reason: str) -> None:
        self._claims.close(claim, reason)
        if claim.slot.kind is SlotKind.STATIC:
            self._review_vacant(claim.slot)

    def end_claim(self, claim: Claim, reason: str) -> None:
        """End the claim now, or after its present run if it has one."""
        if claim.bundles:
            self._claims.recall(claim, reason)
        else:
            self.release(claim, reason)

    def retire(self, run: SlotRun, reason: str) -> None:
        """Decide, for good, that the job leaves when its retirement ends."""
        run.decisions.retired_because = run.decisions.retired_because or reason
        self._claims.recall(run.claim, reason)
        self._save(run)

    def vacate(self, run: SlotRun, request: VacateSlots) -> None:
        if request.fast:
            self.evict(run, VACATED, 0.0)
        else:
            self.retire(run, VACATED)

    def stop(self, run: SlotRun, stop: Eviction) -> None:
        """Begin to stop the run. If it is already stopping, its kill can only be brought forward."""
        if earlier := run.decisions.stop:
            earlier.kill_at = min(earlier.kill_at, stop.kill_at)
        else:
            run.decisions.stop = stop
            grace_s = round(stop.kill_at - self._context.now.steady, 3)
            self._context.log(
                "stopping_job", job=run.job_id, slot=run.slot.name, reason=stop.reason, grace_s=grace_s
            )
        self._save(run)
        self.enforce(run)

    def evict(self, run: SlotRun, reason: str, grace_s: float) -> None:
        self.stop(run, Eviction(StopCause.VACATE, reason, self._kill_time(grace_s)))

    def freeze_for_user(self, run: SlotRun, frozen: bool) -> None:
        if run.decisions.stop is None and run.decisions.frozen_by_user != frozen:
            run.decisions.frozen_by_user = frozen
            self._save(run)
            self.enforce(run)
            self.review(run.slot)

    def enforce(self, run: SlotRun) -> None:
        """Send the run's decisions to its starter, and update the states of the run and its slot."""
        context, stop = self._context, run.decisions.stop
        if stop is None:
            run.change_state(RunEvent.FREEZES if run.decisions.frozen else RunEvent.THAWS)
            context.tell_starter(run.starter, FreezeRun(run.id, run.decisions.frozen))
            self._show_activity(run)
            return
        run.change_state(RunEvent.TOLD_TO_STOP)
        is_due = context.is_due_else_set_timer(stop.kill_at)
        grace_s = 0.0 if is_due else stop.kill_at - context.now.steady
        context.tell_starter(run.starter, StopRun(run.id, stop.cause, grace_s, stop.reason))
        if run.slot.state is not (SlotState.KILLING if is_due else SlotState.VACATING):
            self._machine.change_state(run.slot, Trigger.KILL if is_due else Trigger.VACATE)
        self._claims.recall(run.claim, stop.reason)

    def _review_vacant(self, slot: Slot) -> None:
        machine = self._machine
        if machine.drain:
            if slot.state in (SlotState.OWNER, SlotState.UNCLAIMED):
                machine.change_state(slot, Trigger.DRAIN_BEGINS)
            if slot.state is SlotState.DRAINING and machine.is_empty():
                machine.change_state(slot, Trigger.DRAIN_COMPLETES)
            return
        if slot.state in (SlotState.DRAINING, SlotState.DRAINED):
            machine.change_state(slot, Trigger.DRAIN_ENDS)
        is_owner = self._policy.is_true("IS_OWNER", slot)
        if is_owner != (slot.state is SlotState.OWNER):
            machine.change_state(slot, Trigger.OWNER_ARRIVES if is_owner else Trigger.OWNER_LEAVES)

    def _reason_to_close(self, claim: Claim) -> str:
        """Return why the claim may take no further job, or an empty string."""
        context, settings = self._context, self._machine.settings
        if reason := self._machine.closed_because():
            return reason
        if claim.preemption:
            return _preemption_reason(claim)
        if claim.jobs and claim.recalled_because:
            return claim.recalled_because
        if claim.jobs and 0 <= settings.claim_worklife_s <= context.now.steady - claim.granted_at:
            return "the claim is older than CLAIM_WORKLIFE"
        if self._policy.is_true("IS_OWNER", claim.slot):
            return "the machine's IS_OWNER policy is true"
        if not claim.bundles and context.is_due_else_set_timer(claim.idle_since + settings.max_claim_idle_s):
            return "the claim had no job for MAX_CLAIM_IDLE_TIME"
        return ""

    def _acts_on(self, slot: Slot, job: ClassAd) -> bool:
        """Return whether the job would be suspended or preempted if it held the slot."""
        wants_suspend = self._policy.is_true_for_job("WANT_SUSPEND", slot, job)
        return self._policy.is_true_for_job("SUSPEND" if wants_suspend else "PREEMPT", slot, job)

    def _review_running(self, run: SlotRun) -> None:
        """Evaluate SUSPEND, PREEMPT and CONTINUE. As in HTCondor, WANT_SUSPEND shields a job from PREEMPT."""
        slot, decisions = run.slot, run.decisions
        if self._evict_without_retirement(run):
            return
        was_suspended = decisions.suspended_at is not None
        if not decisions.frozen and self._policy.is_true_for_job("WANT_SUSPEND", slot, run.job):
            if run.state is RunState.RUNNING and self._policy.is_true_for_job("SUSPEND", slot, run.job):
                self._suspend(run)
            may_preempt = slot.state is SlotState.SUSPENDED
        else:
            may_preempt = True
        preempts_now = (
            may_preempt
            and not decisions.is_preempted
            and self._policy.is_true_for_job("PREEMPT", slot, run.job)
        )
        if preempts_now:
            decisions.is_preempted = True
            self.retire(run, _PREEMPTED)
        if (reason := self._reason_to_leave(run)) and self._evict_if_retired(run, reason):
            return
        if was_suspended and (preempts_now or self._policy.is_true_for_job("CONTINUE", slot, run.job)):
            self._resume(run)
        self._show_activity(run)
        limit_s = self._machine.settings.max_suspend_s
        if decisions.suspended_at is not None and self._context.is_due_else_set_timer(
            decisions.suspended_at + limit_s
        ):
            reason = f"it was suspended for MAX_POLICY_SUSPEND_TIME, {limit_s:g} s"
            self.evict(run, reason, self._policy.vacate_time(run))

    def _evict_without_retirement(self, run: SlotRun) -> bool:
        """Evict the run if the pool stops or a drain is not graceful, and return whether it was."""
        wind_down, drain = self._machine.wind_down, self._machine.drain
        if self._machine.is_evicting_all():
            grace_s = min(wind_down.grace_s, self._policy.vacate_time(run))
        elif drain and drain.speed is not DrainSpeed.GRACEFUL:
            grace_s = self._policy.vacate_time(run) if drain.speed is DrainSpeed.QUICK else 0.0
        else:
            return False
        self.evict(run, self._machine.closed_because(), grace_s)
        return True

    def _reason_to_leave(self, run: SlotRun) -> str:
        """Return why the run must leave after its retirement, or an empty string."""
        if run.decisions.retired_because:
            return run.decisions.retired_because
        if run.claim.preemption:
            return _preemption_reason(run.claim)
        return "the machine is draining" if self._machine.drain else ""

    def _evict_if_retired(self, run: SlotRun, reason: str) -> bool:
        """Evict the run if its vacate time would end with its retirement, and return whether it was."""
        policy, is_preempted = self._policy, run.decisions.is_preempted
        is_gentle = not is_preempted or policy.is_true_for_job("WANT_VACATE", run.slot, run.job)
        grace_s = policy.vacate_time(run) if is_gentle else 0.0
        due_at = policy.retirement_ends_at(run) - grace_s
        # While the job is suspended its retirement stands still, so there is no deadline to wake for.
        if due_at > self._context.now.steady and (
            run.decisions.suspended_at or not self._context.is_due_else_set_timer(due_at)
        ):
            return False
        if is_preempted and policy.is_true("WANT_HOLD", run.slot, run.job):
            self.stop(run, self._hold(run, grace_s))
        else:
            self.evict(run, reason, grace_s)
        return True

    def _hold(self, run: SlotRun, grace_s: float) -> Eviction:
        now = self._context.now.wall
        reason = run.slot.ad.string("WANT_HOLD_REASON", target=run.job, now=now)
        subcode = run.slot.ad.integer("WANT_HOLD_SUBCODE", target=run.job, now=now)
        return Eviction(
            StopCause.HOLD,
            reason or "the machine's WANT_HOLD policy is true",
            self._kill_time(grace_s),
            hold_subcode=subcode if abs(subcode) < 2**31 else 0,
        )

    def _review_vacating(self, run: SlotRun, stop: Eviction) -> None:
        """Kill the run if its grace time is over, KILL is true, or a stop or a drain cannot wait."""
        wind_down, drain = self._machine.wind_down, self._machine.drain
        if self._machine.is_evicting_all() and self._kill_time(wind_down.grace_s) < stop.kill_at:
            self.evict(run, stop.reason, wind_down.grace_s)
        is_fast_drain = drain is not None and drain.speed is DrainSpeed.FAST
        if (
            is_fast_drain
            or self._context.is_due_else_set_timer(stop.kill_at)
            or self._policy.is_true_for_job("KILL", run.slot, run.job)
        ):
            self.evict(run, stop.reason, 0.0)

    def _suspend(self, run: SlotRun) -> None:
        run.decisions.suspended_at = self._context.now.steady
        self._context.log("job_suspended", job=run.job_id, slot=run.slot.name)
        self._save(run)
        self.enforce(run)

    def _resume(self, run: SlotRun) -> None:
        decisions, now = run.decisions, self._context.now.steady
        decisions.suspended_s = decisions.paused_s(now)
        decisions.suspended_at = None
        self._context.log("suspension_ended", job=run.job_id, slot=run.slot.name)
        self._save(run)
        self.enforce(run)
        if reason := self._reason_to_leave(run):
            self._evict_if_retired(run, reason)

    def _show_activity(self, run: SlotRun) -> None:
        if run.decisions.stop:
            return
        if run.decisions.frozen:
            if run.slot.state is not SlotState.SUSPENDED:
                self._machine.change_state(run.slot, Trigger.SUSPEND)
        elif reason := self._reason_to_leave(run):
            if run.slot.state is not SlotState.RETIRING:
                self._machine.change_state(run.slot, Trigger.RETIRE)
                self._context.log("job_retiring", job=run.job_id, slot=run.slot.name, reason=reason)
        elif run.slot.state is not SlotState.BUSY:
            self._machine.change_state(
                run.slot, Trigger.CONTINUE if run.slot.state is SlotState.SUSPENDED else Trigger.UNRETIRE
            )

    def _kill_time(self, grace_s: float) -> float:
        return self._context.now.steady + min(max(grace_s, 0.0), _LONGEST_GRACE_S)

    def _save(self, run: SlotRun) -> None:
        run.bundle.decisions[run.id] = run.decisions
        self._context.must_save = True


def _preemption_reason(claim: Claim) -> str:
    if claim.preemption and claim.preemption.match.by_priority:
        return "a user with a better priority needs the slot"
    return "the machine's RANK prefers another job"
