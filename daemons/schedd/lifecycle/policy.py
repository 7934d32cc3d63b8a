"""A job's own policies and the administrator's, in HTCondor's order: the first that fires wins.

A sweep tries every job once an interval. A job that has changed or been swept is also tried as it will be
after the next sweep. If time alone makes a rule fire by then, bisection finds the second, and a timer is set.
"""

from __future__ import annotations

import heapq
from bisect import bisect_left
from itertools import islice

from pybatchd.common.classad import Attribute, ClassAd, Decision, Expr, decide, evaluate, holds, unparse
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.ids import JobId
from pybatchd.common.protocol.messages.queue import Action
from pybatchd.daemons.schedd.lifecycle.actions import JobActions
from pybatchd.daemons.schedd.model.job import COMPLETED, HELD, IDLE, REMOVED, Job
from pybatchd.daemons.schedd.model.job_ranges import JobRange
from pybatchd.daemons.schedd.model.job_table import SLICE, Queue
from pybatchd.daemons.schedd.model.records import Order
from pybatchd.daemons.schedd.model.run_totals import ad_at
from pybatchd.daemons.schedd.settings import Periodic

_ACTIONS = {
    Periodic.VACATE: Action.VACATE,
    Periodic.HOLD: Action.HOLD,
    Periodic.RELEASE: Action.RELEASE,
    Periodic.REMOVE: Action.REMOVE,
}
_OWN_POLICIES = {kind: f"Periodic{kind}" for kind in Periodic}
_DURATIONS = (
    ("AllowedJobDuration", "JobCurrentStartDate", "job", HoldCode.JOB_DURATION_EXCEEDED),
    ("AllowedExecuteDuration", "JobCurrentStartExecutingDate", "execute", HoldCode.JOB_EXECUTE_EXCEEDED),
)
_HOLD_OR_REMOVE = (Periodic.HOLD, Periodic.REMOVE)
_MOST_FAULTS_REMEMBERED = 10_000
# Changed jobs are looked at after this delay, by when most short jobs have left the queue.
_CHANGE_DELAY_S = 0.5
# Time limits need sweeps even while PERIODIC_EXPR_INTERVAL turns the periodic rules off.
_FALLBACK_INTERVAL_S = 60.0
# A deferred job asks for a slot only at its time, so getting one must not count as being late.
_DEFERRAL_SLACK_S = 10


class JobPolicy:
    def __init__(self, queue: Queue, lifecycle: JobActions) -> None:
        self._queue = queue
        self._lifecycle = lifecycle
        self._reported: set[tuple[int | None, str, str]] = set()
        self._swept_at = queue.now.steady
        self._unswept: list[Job] = []
        # Each changed job with the time of its last change, and when to look at them.
        self._changed: dict[Job, float] = {}
        self._look_at_changes_at = 0.0
        # Each job's deadline by the wall clock, and a heap that may also hold outdated ones. The id is
        # part of a deadline because a span's id changes as its jobs are made.
        self._deadlines: dict[Job, tuple[int, JobId]] = {}
        self._timers: list[tuple[int, JobId]] = []

    def note(self, job: Job) -> None:
        """Call it after any change of a job."""
        if job not in self._queue:
            self._changed.pop(job, None)
            self._deadlines.pop(job, None)
            return
        if not self._changed:
            self._look_at_changes_at = self._queue.now.steady + _CHANGE_DELAY_S
        self._changed[job] = self._queue.now.wall

    def reconsider(self) -> None:
        """The administrator's rules may have changed, and with them the deadlines."""
        for job in self._queue:
            self.note(job)

    def settle(self) -> None:
        """Do one slice each of the timers, the changed jobs and the sweep, as far as they are due."""
        queue, now = self._queue, self._queue.now
        for _ in range(SLICE):
            if not self._timers or self._timers[0][0] > now.wall:
                break
            deadline, job_id = heapq.heappop(self._timers)
            if (job := queue.find(job_id)) and self._deadlines.get(job) == (deadline, job_id):
                self._sweep(job)
        if now.steady >= self._look_at_changes_at:
            for job in list(islice(self._changed, SLICE)):
                self._look_at_change(job, self._changed.pop(job))
        if not self._unswept and now.steady >= self._swept_at + self._interval_s:
            self._unswept = list(queue)[::-1]
        for _ in range(min(SLICE, len(self._unswept))):
            self._swept_at = now.steady
            self._sweep(self._unswept.pop())

    def ask_for_wake(self) -> None:
        queue, now = self._queue, self._queue.now
        if self._timers:
            queue.wake_by(now.steady + self._timers[0][0] - now.wall)
        if self._changed:
            queue.wake_by(self._look_at_changes_at)
        if queue.clusters:
            queue.wake_by(now.steady if self._unswept else self._swept_at + self._interval_s)

    def before_start(self, job: Job) -> Order | None:
        """What keeps an idle job from starting. A short job might be over before any sweep sees it."""
        order = self._passed_deadline(job, self._queue.now.wall)
        if order or job.ad.get("NumJobStarts") or not self._queue.settings.policy_interval_s:
            return order
        return self._periodic(job, _HOLD_OR_REMOVE)

    def at_exit(self, job: Job, has_succeeded: bool) -> Order | None:
        """What becomes of a job that has exited. None completes it, and VACATE runs it again."""
        order = self._on_exit(job)
        if order is None and has_succeeded:
            # A periodic rule can no longer stop anything, and would only spoil a good result.
            return None
        # The run is in the stored totals by now.
        return self._periodic(job, _HOLD_OR_REMOVE, job.ad) or order

    @property
    def _interval_s(self) -> float:
        return self._queue.settings.policy_interval_s or _FALLBACK_INTERVAL_S

    def _on_exit(self, job: Job) -> Order | None:
        if order := self._own(job, job.ad, "OnExitHold", Action.HOLD):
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
            reason = (
                f"{said} neither true nor false: {decision.fault}. Mend it with pyqedit, then release it."
            )
            return Order(Action.HOLD, reason, HoldCode.JOB_POLICY_UNDEFINED.value)
        has_retries = job.ad.integer("NumJobCompletions") <= job.ad.integer("JobMaxRetries")
        return Order(Action.VACATE, f"{said} {decision.fault}") if has_retries else None

    def _sweep(self, job: Job) -> None:
        self._deadlines.pop(job, None)
        if not self._take_up(job):
            return
        now = self._queue.now.wall
        order = self._passed_deadline(job, now) or self._periodic(job, self._applicable(job))
        if order is None:
            self._set_timer(job, now)
            self._lifecycle.leave_if_due(job)
            return
        if order.action is Action.RELEASE:
            job.add_to("NumSystemReleases")
        self._lifecycle.apply(job, order)

    def _look_at_change(self, job: Job, changed_at: float) -> None:
        """A running job is held or removed at once. Other rules that are true already wait for the sweep.

        That keeps a rule such as `periodic_release = true` from making a tight loop.
        """
        if not self._take_up(job):
            return
        order = self._passed_deadline(job, self._queue.now.wall)
        if order is None and Periodic.VACATE in self._applicable(job):
            order = self._periodic(job, _HOLD_OR_REMOVE)
        if order:
            self._lifecycle.apply(job, order)
        else:
            self._set_timer(job, changed_at)

    def _take_up(self, job: Job) -> bool:
        """Make the job the queue's subject, unless policies must keep away from it."""
        is_set_aside = job.status is HELD and job.ad.get("HoldReasonCode") == HoldCode.QUARANTINED
        if is_set_aside or "SetAsideReason" in job.ad or job not in self._queue:
            return False
        self._queue.subject = job
        return not isinstance(job, JobRange) or job.is_alike

    def _set_timer(self, job: Job, since: float) -> None:
        # Looking ahead has an allowance of its own, so that it takes none from the owner's real decisions.
        with self._queue.allowance_of(f"{job.user} timers"):
            deadline = self._next_deadline(job, min(since, self._queue.now.wall))
        if deadline is not None and self._deadlines.get(job) != (deadline, job.id):
            self._deadlines[job] = deadline, job.id
            heapq.heappush(self._timers, (deadline, job.id))

    def _next_deadline(self, job: Job, since: float) -> int | None:
        """The first second after `since` at which a rule fires that did not fire then, if that is soon."""
        seconds = range(int(since), int(self._queue.now.wall + min(2 * self._interval_s, 2**31)) + 2)
        policies = self._queue.settings.system_policies
        conditions = [
            condition
            for kind in self._applicable(job)
            for condition in (job.ad.get(_OWN_POLICIES[kind]), *(each.condition for each in policies[kind]))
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

    def _applicable(self, job: Job) -> tuple[Periodic, ...]:
        if job.status is REMOVED or not self._queue.settings.policy_interval_s:
            return ()
        if job.status is HELD and self._may_be_released(job):
            return (Periodic.RELEASE, Periodic.REMOVE)
        if job.status in (HELD, COMPLETED):
            return (Periodic.REMOVE,)
        if job.run and job.run.has_started and not job.run.stop:
            return (Periodic.VACATE, Periodic.HOLD, Periodic.REMOVE)
        return _HOLD_OR_REMOVE

    def _may_be_released(self, job: Job) -> bool:
        most = self._queue.settings.max_releases
        is_users_hold = job.ad.get("HoldReasonCode") == HoldCode.USER_REQUEST
        is_users_hold |= job.awaits_its_inputs
        return not is_users_hold and (most < 0 or job.ad.integer("NumSystemReleases") < most)

    def _passed_deadline(self, job: Job, now: float) -> Order | None:
        if job.status is not REMOVED and 0 <= job.ad.integer("TimerRemove", -1, now=now) < int(now):
            said = f"The job attribute TimerRemove expression '{unparse(job.ad['TimerRemove'])}'"
            return Order(Action.REMOVE, f"{said} names a time that has passed")
        if job.status is IDLE:
            return _missed_start(job.ad, now)
        if not (job.is_running and job.run):
            return None
        for limit, since, what, code in _DURATIONS if job.run.has_started else _DURATIONS[:1]:
            allowed_s = job.ad.integer(limit, -1, now=now)
            if 0 <= allowed_s < int(now) - job.ad.number(since, now):
                reason = f"The job exceeded allowed {what} duration of {_clock_time(allowed_s)}"
                return Order(Action.HOLD, reason, code.value)
        return None

    def _periodic(self, job: Job, kinds: tuple[Periodic, ...], ad: ClassAd | None = None) -> Order | None:
        ad = ad or ad_at(job, self._queue.now.wall)
        for kind in kinds:
            if order := self._own(job, ad, _OWN_POLICIES[kind], _ACTIONS[kind]):
                return order
            for policy in self._queue.settings.system_policies[kind]:
                if self._decide(job, ad, policy.name, policy.condition, None).yes:
                    said = f"The system macro {policy.name} expression '{unparse(policy.condition)}'"
                    order = Order(_ACTIONS[kind], f"{said} evaluated to TRUE", HoldCode.SYSTEM_POLICY.value)
                    return self._in_its_own_words(ad, order, policy.reason, policy.subcode)
        return None

    def _own(self, job: Job, ad: ClassAd, name: str, action: Action) -> Order | None:
        condition = ad.get(name)
        if not condition or not self._decide(job, ad, name, condition, job.id.cluster).yes:
            return None
        reason = f"The job attribute {name} expression '{unparse(condition)}' evaluated to TRUE"
        order = Order(action, reason, HoldCode.JOB_POLICY.value)
        return self._in_its_own_words(ad, order, ad.get(f"{name}Reason"), ad.get(f"{name}SubCode"))

    def _in_its_own_words(
        self, ad: ClassAd, order: Order, reason: Attribute | None, subcode: Attribute | None
    ) -> Order:
        text, number = (evaluate(each or False, ad, now=self._queue.now.wall) for each in (reason, subcode))
        if isinstance(text, str) and text:
            order.reason = text
        if isinstance(number, int):
            order.hold_subcode = int(number)
        return order

    def _decide(self, job: Job, ad: ClassAd, name: str, condition: Attribute, scope: int | None) -> Decision:
        """A fault is logged once for each cluster, or once in all for the administrator's policy."""
        decision = decide(condition, ad, now=self._queue.now.wall)
        if decision.fault and (scope, name, decision.fault) not in self._reported:
            if len(self._reported) >= _MOST_FAULTS_REMEMBERED:
                self._reported.clear()
            self._reported.add((scope, name, decision.fault))
            self._queue.warn("policy_fault", job=str(job.id), policy=name, fault=decision.fault)
        return decision


def _holds_at(condition: Expr, job: Job, now: float) -> bool:
    return holds(condition, ad_at(job, now), now=now)


def _missed_start(ad: ClassAd, now: float) -> Order | None:
    if "DeferralTime" not in ad or ad.integer("JobCurrentStartDate") >= ad.integer("DeferralTime", now=now):
        return None
    late_s = int(now) - ad.integer("DeferralTime", int(now), now=now)
    if late_s <= ad.integer("DeferralWindow", now=now) + _DEFERRAL_SLACK_S:
        return None
    reason = f"Job missed deferred execution time by {late_s} s. Allow for more with deferral_window."
    return Order(Action.HOLD, reason, HoldCode.MISSED_DEFERRED_START.value)


def _clock_time(seconds: int) -> str:
    days, rest = divmod(seconds, 86400)
    return (f"{days}+" if days else "") + f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"
