"""Job policy: the job's own periodic, exit and time-limit rules, and the administrator's.

The rules are tried in HTCondor's order, and the first that fires wins. A sweep tries every job once in each
PERIODIC_EXPR_INTERVAL. A job that has changed or been swept is also tried as it will be after the next sweep.
If the passing of time alone makes a rule fire by then, bisection finds the second, and a timer is set for it.
"""

from __future__ import annotations

import heapq
from bisect import bisect_left
from itertools import islice

import attrs

from pybatchd.common.base.durations import split_duration
from pybatchd.common.classad import Attribute, ClassAd, Decision, Expr, decide, evaluate, holds, unparse
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.ids import JobId
from pybatchd.common.job.run_state import STARTED, RunState
from pybatchd.common.protocol.messages.queue import Action
from pybatchd.daemons.schedd.lifecycle.actions import JobActions, awaits_a_rerun
from pybatchd.daemons.schedd.model import SLICE, Job, JobRange, JobTable, QueueEntry, StepContext, Transaction
from pybatchd.daemons.schedd.model.job import COMPLETED, HELD, IDLE, REMOVED
from pybatchd.daemons.schedd.model.job_ads import add_to
from pybatchd.daemons.schedd.model.records import Order
from pybatchd.daemons.schedd.model.run_totals import ad_at
from pybatchd.daemons.schedd.settings import Periodic

_ACTIONS = {
    Periodic.VACATE: Action.VACATE,
    Periodic.HOLD: Action.HOLD,
    Periodic.RELEASE: Action.RELEASE,
    Periodic.REMOVE: Action.REMOVE,
}
_JOB_RULES = {kind: f"Periodic{kind}" for kind in Periodic}
_DURATIONS = (
    ("AllowedJobDuration", "JobCurrentStartDate", "job", HoldCode.JOB_DURATION_EXCEEDED),
    ("AllowedExecuteDuration", "JobCurrentStartExecutingDate", "execute", HoldCode.JOB_EXECUTE_EXCEEDED),
)
_HOLD_OR_REMOVE = (Periodic.HOLD, Periodic.REMOVE)
_MAX_FAULTS_REMEMBERED = 10_000
# Changed jobs are looked at after this delay, by when most short jobs have left the queue.
_CHANGE_DELAY_S = 0.5
# Time limits need sweeps even while PERIODIC_EXPR_INTERVAL turns the periodic rules off.
_FALLBACK_INTERVAL_S = 60.0
# A deferred job asks for a slot only at its start time, so the wait for one must not make it late.
_DEFERRAL_SLACK_S = 10


@attrs.define
class JobPolicy:
    """Decides when a job is held, released, removed, vacated or run again by rule."""

    _context: StepContext
    _table: JobTable
    _transaction: Transaction
    _actions: JobActions
    _swept_at: float
    # The jobs that the current sweep has yet to try, last first.
    _unswept: list[QueueEntry] = attrs.Factory(list)
    # Each changed job with the time of its last change, and when to look at them.
    _changed: dict[QueueEntry, float] = attrs.Factory(dict)
    _look_at_changes_at: float = 0.0
    # Each job's deadline by the wall clock, and a heap that may also hold outdated ones. The id is part of
    # a deadline because a range's id changes as its jobs are materialized.
    _deadlines: dict[QueueEntry, tuple[int, JobId]] = attrs.Factory(dict)
    _timers: list[tuple[int, JobId]] = attrs.Factory(list)
    _logged_faults: set[tuple[int | None, str, str]] = attrs.Factory(set)

    def on_changed(self, job: QueueEntry) -> None:
        """Plan to look at a changed job soon, or forget one that has left."""
        if job not in self._table:
            self._changed.pop(job, None)
            self._deadlines.pop(job, None)
            return
        if job.run and job.run.state is RunState.ASSIGNED:
            # It will change again within moments, when its run ends, is announced or is returned.
            return
        if not self._changed:
            self._look_at_changes_at = self._context.now.steady + _CHANGE_DELAY_S
        self._changed[job] = self._context.now.wall

    def reconsider(self) -> None:
        """Look at every job again, because the administrator's rules may have changed."""
        for job in self._table:
            self.on_changed(job)

    def settle(self) -> None:
        """Do one slice each of the timers, the changed jobs and the sweep, as far as they are due."""
        now = self._context.now
        for _ in range(SLICE):
            if not self._timers or self._timers[0][0] > now.wall:
                break
            deadline, job_id = heapq.heappop(self._timers)
            if (job := self._table.find(job_id)) and self._deadlines.get(job) == (deadline, job_id):
                self._sweep(job)
        if now.steady >= self._look_at_changes_at:
            for job in list(islice(self._changed, SLICE)):
                self._look_at_change(job, self._changed.pop(job))
        if not self._unswept and now.steady >= self._swept_at + self._interval_s:
            self._unswept = list(self._table)[::-1]
        for _ in range(min(SLICE, len(self._unswept))):
            self._swept_at = now.steady
            self._sweep(self._unswept.pop())

    def ask_for_wake(self) -> None:
        context, now = self._context, self._context.now
        if self._timers:
            context.wake_by(now.steady + self._timers[0][0] - now.wall)
        if self._changed:
            context.wake_by(self._look_at_changes_at)
        if self._table.clusters:
            context.wake_by(now.steady if self._unswept else self._swept_at + self._interval_s)

    def validate(self) -> None:
        assert all(job in self._table for job in (*self._changed, *self._deadlines)), (
            "a policy's job has left"
        )
        assert set(self._deadlines.values()) <= set(self._timers), "a deadline has no timer"

    def before_start(self, job: QueueEntry) -> Order | None:
        """Return the order that keeps an idle job from starting. A short job might end before any sweep."""
        order = self._passed_deadline(job, self._context.now.wall)
        if order or job.ad.get("NumJobStarts") or not self._context.settings.policy_interval_s:
            return order
        return self._periodic(job, _HOLD_OR_REMOVE)

    def at_exit(self, job: Job, has_succeeded: bool) -> Order | None:
        """Decide what becomes of a job that has exited. None completes it, and VACATE runs it again."""
        order = self._on_exit(job)
        if order is None and has_succeeded:
            # A periodic rule can no longer stop anything, and would only spoil a good result.
            return None
        # The stored ad is used, because its totals include the run by now.
        return self._periodic(job, _HOLD_OR_REMOVE, job.ad) or order

    @property
    def _interval_s(self) -> float:
        return self._context.settings.policy_interval_s or _FALLBACK_INTERVAL_S

    def _on_exit(self, job: Job) -> Order | None:
        if order := self._job_rule(job, job.ad, "OnExitHold", Action.HOLD):
            return order
        condition = job.ad.get("OnExitRemove")
        if condition is None:
            return None
        decision = self._decide(job, job.ad, "OnExitRemove", condition, job.id.cluster)
        if decision.yes:
            return None
        said = f"The job attribute OnExitRemove expression '{unparse(condition)}' evaluated to"
        if decision.fault is None:
            return Order(Action.VACATE, f"{said} FALSE")
        if "JobMaxRetries" not in job.ad:
            reason = f"{said} neither true nor false: {decision.fault}. Fix it with pyqedit, then release it."
            return Order(Action.HOLD, reason, HoldCode.JOB_POLICY_UNDEFINED.value)
        has_retries = job.ad.integer("NumJobCompletions") <= job.ad.integer("JobMaxRetries")
        return Order(Action.VACATE, f"{said} {decision.fault}") if has_retries else None

    def _sweep(self, job: QueueEntry) -> None:
        self._deadlines.pop(job, None)
        if not self._work_on_if_allowed(job):
            return
        now = self._context.now.wall
        order = self._passed_deadline(job, now) or self._periodic(job, self._applicable(job))
        if order is None:
            self._set_timer(job, now)
            self._actions.leave_if_due(job)
            return
        if order.action is Action.RELEASE:
            add_to(self._transaction.edit(job), "NumSystemReleases")
        self._actions.apply(job, order)

    def _look_at_change(self, job: QueueEntry, changed_at: float) -> None:
        """Hold or remove a running job at once. Other rules that are true already wait for the sweep.

        That keeps a rule such as `periodic_release = true` from making a tight loop.
        """
        if not self._work_on_if_allowed(job):
            return
        order = self._passed_deadline(job, self._context.now.wall)
        if order is None and Periodic.VACATE in self._applicable(job):
            order = self._periodic(job, _HOLD_OR_REMOVE)
        if order:
            self._actions.apply(job, order)
        else:
            self._set_timer(job, changed_at)

    def _work_on_if_allowed(self, job: QueueEntry) -> bool:
        """Make the job the current one, and return whether policies may be applied to it."""
        is_set_aside = job.status is HELD and job.ad.get("HoldReasonCode") == HoldCode.QUARANTINED
        if is_set_aside or "SetAsideReason" in job.ad or job not in self._table:
            return False
        self._context.work_on(job)
        return not isinstance(job, JobRange) or job.is_uniform

    def _set_timer(self, job: QueueEntry, since: float) -> None:
        # Looking ahead has its own evaluation budget, so it takes none from the owner's real decisions.
        with self._context.eval_budget_of(f"{job.user} timers"):
            deadline = self._next_deadline(job, min(since, self._context.now.wall))
        if deadline is not None and self._deadlines.get(job) != (deadline, job.id):
            self._deadlines[job] = deadline, job.id
            heapq.heappush(self._timers, (deadline, job.id))

    def _next_deadline(self, job: QueueEntry, since: float) -> int | None:
        """Return the first second after `since` at which a rule newly fires, if that is soon."""
        seconds = range(int(since), int(self._context.now.wall + min(2 * self._interval_s, 2**31)) + 2)
        policies = self._context.settings.system_policies
        conditions = [
            condition
            for kind in self._applicable(job)
            for condition in (job.ad.get(_JOB_RULES[kind]), *(each.condition for each in policies[kind]))
            if isinstance(condition, Expr)
            and _holds_at(condition, job, seconds[-1])
            and not _holds_at(condition, job, since)
        ]

        def fires(at: int) -> bool:
            return bool(self._passed_deadline(job, at)) or any(
                _holds_at(each, job, at) for each in conditions
            )

        if not (conditions or fires(seconds[-1])):
            return None
        return seconds[bisect_left(seconds, True, lo=1, hi=len(seconds) - 1, key=fires)]

    def _applicable(self, job: QueueEntry) -> tuple[Periodic, ...]:
        """Return the kinds of periodic rule that apply to the job as it is now."""
        if job.status is REMOVED or not self._context.settings.policy_interval_s:
            return ()
        if job.status is HELD and self._may_be_released(job):
            return (Periodic.RELEASE, Periodic.REMOVE)
        if job.status in (HELD, COMPLETED):
            return (Periodic.REMOVE,)
        if job.run and job.run.state in (RunState.RUNNING, RunState.SUSPENDED):
            return (Periodic.VACATE, Periodic.HOLD, Periodic.REMOVE)
        return _HOLD_OR_REMOVE

    def _may_be_released(self, job: QueueEntry) -> bool:
        most = self._context.settings.max_releases
        is_users_hold = job.ad.get("HoldReasonCode") == HoldCode.USER_REQUEST
        is_users_hold |= job.awaits_its_inputs or awaits_a_rerun(job)
        return not is_users_hold and (most < 0 or job.ad.integer("NumSystemReleases") < most)

    def _passed_deadline(self, job: QueueEntry, now: float) -> Order | None:
        """Return the order that follows from TimerRemove, a missed start time or an allowed duration."""
        if job.status is not REMOVED and 0 <= job.ad.integer("TimerRemove", -1, now=now) < int(now):
            said = f"The job attribute TimerRemove expression '{unparse(job.ad['TimerRemove'])}'"
            return Order(Action.REMOVE, f"{said} names a time that has passed")
        if job.status is IDLE:
            return _missed_start(job.ad, now)
        if not (job.is_running and job.run):
            return None
        for limit, since, what, code in _DURATIONS if job.run.state in STARTED else _DURATIONS[:1]:
            allowed_s = job.ad.integer(limit, -1, now=now)
            if 0 <= allowed_s < int(now) - job.ad.number(since, now):
                reason = f"The job exceeded allowed {what} duration of {_clock_time(allowed_s)}"
                return Order(Action.HOLD, reason, code.value)
        return None

    def _periodic(
        self, job: QueueEntry, kinds: tuple[Periodic, ...], ad: ClassAd | None = None
    ) -> Order | None:
        """Return the order of the first rule of these kinds that fires. The job's own rule is tried first."""
        ad = ad or ad_at(job, self._context.now.wall)
        for kind in kinds:
            if order := self._job_rule(job, ad, _JOB_RULES[kind], _ACTIONS[kind]):
                return order
            for policy in self._context.settings.system_policies[kind]:
                if self._decide(job, ad, policy.name, policy.condition, None).yes:
                    said = f"The system macro {policy.name} expression '{unparse(policy.condition)}'"
                    order = Order(_ACTIONS[kind], f"{said} evaluated to TRUE", HoldCode.SYSTEM_POLICY.value)
                    return self._with_custom_reason(ad, order, policy.reason, policy.subcode)
        return None

    def _job_rule(self, job: QueueEntry, ad: ClassAd, name: str, action: Action) -> Order | None:
        condition = ad.get(name)
        if not condition or not self._decide(job, ad, name, condition, job.id.cluster).yes:
            return None
        reason = f"The job attribute {name} expression '{unparse(condition)}' evaluated to TRUE"
        order = Order(action, reason, HoldCode.JOB_POLICY.value)
        return self._with_custom_reason(ad, order, ad.get(f"{name}Reason"), ad.get(f"{name}SubCode"))

    def _with_custom_reason(
        self, ad: ClassAd, order: Order, reason: Attribute | None, subcode: Attribute | None
    ) -> Order:
        """Give the order the reason and subcode that its rule states, if it states them."""
        text, number = (evaluate(each or False, ad, now=self._context.now.wall) for each in (reason, subcode))
        if isinstance(text, str) and text:
            order.reason = text
        if isinstance(number, int):
            order.hold_subcode = int(number)
        return order

    def _decide(
        self, job: QueueEntry, ad: ClassAd, name: str, condition: Attribute, scope: int | None
    ) -> Decision:
        """Evaluate a rule. A fault is logged once for each cluster, or once in all for a system rule."""
        decision = decide(condition, ad, now=self._context.now.wall)
        if decision.fault and (scope, name, decision.fault) not in self._logged_faults:
            if len(self._logged_faults) >= _MAX_FAULTS_REMEMBERED:
                self._logged_faults.clear()
            self._logged_faults.add((scope, name, decision.fault))
            self._context.warn("policy_fault", job=str(job.id), policy=name, fault=decision.fault)
        return decision


def _holds_at(condition: Expr, job: QueueEntry, now: float) -> bool:
    return holds(condition, ad_at(job, now), now=now)


def _missed_start(ad: ClassAd, now: float) -> Order | None:
    if "DeferralTime" not in ad or ad.integer("JobCurrentStartDate") >= ad.integer("DeferralTime", now=now):
        return None
    late_s = int(now) - ad.integer("DeferralTime", int(now), now=now)
    if late_s <= ad.integer("DeferralWindow", now=now) + _DEFERRAL_SLACK_S:
        return None
    reason = f"Job missed deferred execution time by {late_s} s. Allow for more with deferral_window."
    return Order(Action.HOLD, reason, HoldCode.MISSED_DEFERRED_START.value)


def _clock_time(total_s: int) -> str:
    days, hours, minutes, seconds = split_duration(total_s)
    return (f"{days}+" if days else "") + f"{hours:02}:{minutes:02}:{seconds:02}"
