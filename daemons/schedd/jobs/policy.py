"""A job's own policies and the administrator's, in HTCondor's order: the first that fires wins."""

from __future__ import annotations

from pybatchd.common.classad import Attribute, Decision, decide, evaluate, unparse
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.wire.messages.queue import Action
from pybatchd.daemons.schedd.jobs.job import COMPLETED, HELD, REMOVED, Job
from pybatchd.daemons.schedd.jobs.lifecycle import Lifecycle
from pybatchd.daemons.schedd.jobs.queue import SLICE, Queue
from pybatchd.daemons.schedd.settings import Periodic
from pybatchd.daemons.schedd.storage.records import Order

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
_MOST_FAULTS_REMEMBERED = 10_000


class Policy:
    def __init__(self, queue: Queue, lifecycle: Lifecycle) -> None:
        self._queue = queue
        self._lifecycle = lifecycle
        self._reported: set[tuple[int | None, str, str]] = set()
        self._swept_at = queue.now.steady
        self._unswept: list[Job] = []

    def settle(self) -> None:
        """Look at a slice of the jobs, if a sweep is due or under way."""
        queue, interval_s = self._queue, self._queue.settings.policy_interval_s
        if not interval_s or not queue.clusters:
            return
        if not self._unswept and queue.now.steady >= self._swept_at + interval_s:
            self._unswept = list(queue)[::-1]
        for _ in range(min(SLICE, len(self._unswept))):
            self._swept_at = queue.now.steady
            if (job := self._unswept.pop()) in queue:
                self._sweep(job)
        queue.wake_by(queue.now.steady if self._unswept else self._swept_at + interval_s)

    def at_exit(self, job: Job) -> Order | None:
        """What becomes of a job that has exited. None completes it, and VACATE runs it again."""
        if order := self._periodic(job, (Periodic.HOLD, Periodic.REMOVE)):
            return order
        if order := self._own(job, "OnExitHold", Action.HOLD):
            return order
        condition = job.ad.get("OnExitRemove")
        if condition is None:
            return None
        decision = self._decide(job, "OnExitRemove", condition, job.id.cluster)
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
        self._queue.subject = job
        if job.status is HELD and job.ad.get("HoldReasonCode") == HoldCode.QUARANTINED:
            return
        order = self._overrun(job) or self._periodic(job, self._applicable(job))
        if order is None:
            self._lifecycle.leave_if_due(job)
            return
        if order.action is Action.RELEASE:
            job.add_to("NumSystemReleases")
        self._lifecycle.apply(job, order)

    def _applicable(self, job: Job) -> tuple[Periodic, ...]:
        if job.status is REMOVED:
            return ()
        if job.status is HELD and self._may_be_released(job):
            return (Periodic.RELEASE, Periodic.REMOVE)
        if job.status in (HELD, COMPLETED):
            return (Periodic.REMOVE,)
        if job.run and job.run.has_started and not job.run.stop:
            return (Periodic.VACATE, Periodic.HOLD, Periodic.REMOVE)
        return (Periodic.HOLD, Periodic.REMOVE)

    def _may_be_released(self, job: Job) -> bool:
        most = self._queue.settings.max_releases
        is_users_hold = job.ad.get("HoldReasonCode") == HoldCode.USER_REQUEST
        is_users_hold |= job.awaits_its_inputs
        return not is_users_hold and (most < 0 or job.ad.integer("NumSystemReleases") < most)

    def _overrun(self, job: Job) -> Order | None:
        if not (job.is_running and job.run):
            return None
        now = self._queue.now.wall
        for limit, since, what, code in _DURATIONS if job.run.has_started else _DURATIONS[:1]:
            allowed_s = job.ad.integer(limit, -1, now=now)
            if 0 <= allowed_s < int(now) - job.ad.number(since, now):
                reason = f"The job exceeded allowed {what} duration of {_clock_time(allowed_s)}"
                return Order(Action.HOLD, reason, code.value)
        return None

    def _periodic(self, job: Job, kinds: tuple[Periodic, ...]) -> Order | None:
        for kind in kinds:
            if order := self._own(job, _OWN_POLICIES[kind], _ACTIONS[kind]):
                return order
            for policy in self._queue.settings.system_policies[kind]:
                if self._decide(job, policy.name, policy.condition, None).yes:
                    said = f"The system macro {policy.name} expression '{unparse(policy.condition)}'"
                    order = Order(_ACTIONS[kind], f"{said} evaluated to TRUE", HoldCode.SYSTEM_POLICY.value)
                    return self._in_its_own_words(job, order, policy.reason, policy.subcode)
        return None

    def _own(self, job: Job, name: str, action: Action) -> Order | None:
        condition = job.ad.get(name)
        if not condition or not self._decide(job, name, condition, job.id.cluster).yes:
            return None
        reason = f"The job attribute {name} expression '{unparse(condition)}' evaluated to TRUE"
        order = Order(action, reason, HoldCode.JOB_POLICY.value)
        return self._in_its_own_words(job, order, job.ad.get(f"{name}Reason"), job.ad.get(f"{name}SubCode"))

    def _in_its_own_words(
        self, job: Job, order: Order, reason: Attribute | None, subcode: Attribute | None
    ) -> Order:
        text, number = (
            evaluate(each or False, job.ad, now=self._queue.now.wall) for each in (reason, subcode)
        )
        if isinstance(text, str) and text:
            order.reason = text
        if isinstance(number, int):
            order.hold_subcode = int(number)
        return order

    def _decide(self, job: Job, name: str, condition: Attribute, scope: int | None) -> Decision:
        """A fault is logged once for each cluster, or once in all for the administrator's policy."""
        decision = decide(condition, job.ad, now=self._queue.now.wall)
        if decision.fault and (scope, name, decision.fault) not in self._reported:
            if len(self._reported) >= _MOST_FAULTS_REMEMBERED:
                self._reported.clear()
            self._reported.add((scope, name, decision.fault))
            self._queue.warn("policy_fault", job=str(job.id), policy=name, fault=decision.fault)
        return decision


def _clock_time(seconds: int) -> str:
    days, rest = divmod(seconds, 86400)
    return (f"{days}+" if days else "") + f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"
