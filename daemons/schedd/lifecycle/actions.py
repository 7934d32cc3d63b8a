"""What can be done to one job: hold, release, remove, suspend, vacate, and leaving the queue."""

from __future__ import annotations

from enum import Enum, auto

from pybatchd.common.classad import Attribute, ClassAd, Expr, holds
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.outcome import has_succeeded, is_counted
from pybatchd.common.protocol.messages.queue import Action
from pybatchd.common.protocol.messages.runs import StopCause, WithdrawRun
from pybatchd.common.userlog.events import EventType
from pybatchd.daemons.schedd.lifecycle.executors import Executors
from pybatchd.daemons.schedd.model.job import (
    COMPLETED,
    HELD,
    HOLD_ATTRIBUTES,
    IDLE,
    REMOVED,
    RUNNING,
    Job,
    LaterEvent,
    Run,
    StopOrder,
)
from pybatchd.daemons.schedd.model.job_table import Queue
from pybatchd.daemons.schedd.model.records import Order
from pybatchd.daemons.schedd.userlog.event_queue import UserLogs
from pybatchd.daemons.schedd.userlog.notifications import Notifications
from pybatchd.daemons.schedd.userlog.shadows import Shadows

# The machine's own limit usually cuts it shorter.
_VACATE_GRACE_S = 600.0
_USES_A_SPOOL = ("SuccessCheckpointExitCode", "SuccessCheckpointExitSignal", "CleansUpOnRemoval")


class Result(Enum):
    CHANGED = auto()
    ALREADY_SO = auto()
    WRONG_STATUS = auto()
    SUSPENDED_BY_MACHINE = auto()


class JobActions:
    def __init__(self, queue: Queue, executors: Executors, logs: UserLogs, shadows: Shadows) -> None:
        self._queue = queue
        self._executors = executors
        self._logs = logs
        self._shadows = shadows
        self.notifications = Notifications(queue, shadows)
        # Clusters whose children must now go, with the reason.
        self.orphaning: dict[int, str] = {}

    def apply(self, job: Job, order: Order) -> Result:
        self._queue.subject = job
        match order.action:
            case Action.HOLD:
                return self.hold(job, order.reason, order.hold_code, order.hold_subcode)
            case Action.RELEASE:
                return Result.WRONG_STATUS if job.awaits_its_inputs else self.release(job, order.reason)
            case Action.REMOVE:
                return self._remove(job, order.reason)
            case Action.FORCE_REMOVE:
                return self._force_remove(job)
            case Action.SUSPEND | Action.CONTINUE:
                return self._freeze(job, order.action is Action.SUSPEND)
            case Action.VACATE | Action.VACATE_FAST:
                return self._vacate(job, order)

    def hold(self, job: Job, reason: str, code: int, subcode: int = 0) -> Result:
        # A user's hold takes over any other, so that no policy releases the job.
        is_takeover = code == HoldCode.USER_REQUEST != job.ad.get("HoldReasonCode")
        if job.status is HELD and (job.awaits_its_inputs or not is_takeover):
            return Result.ALREADY_SO
        if job.is_finished:
            return Result.WRONG_STATUS
        self._queue.touch(job)
        if job.status is not HELD:
            job.change_status(HELD, self._queue.now.wall)
        details: dict[str, Attribute] = dict(zip(HOLD_ATTRIBUTES, (reason, int(code), subcode), strict=True))
        job.ad.update(details)
        job.count_hold(code)
        self.stop_run(job, StopCause.HOLD, self._stop_grace(job), reason)
        self._record_after_run(job, EventType.JOB_HELD, details)
        self._queue.log("held", job, reason=reason, code=int(code))
        self.notifications.note_hold(job, reason, code)
        return Result.CHANGED

    def set_aside(self, job: Job, fault: str) -> None:
        """Keep a job that we fail on from running, and policies away from it. A finished job stays so."""
        self._queue.touch(job)
        # A damaged record has lost this attribute.
        job.ad["JobStatus"] = job.status.value
        if job.run:
            # Its executor will list a run that we do not know, and be told to kill it.
            self.end_run(job, job.run)
        if job.status is REMOVED:
            self._force_remove(job)
        elif job.status is COMPLETED:
            # It stays in the queue, since its spool may hold results.
            job.ad["SetAsideReason"] = f"The schedd set this job aside: {fault}."
            job.ad["LeaveJobInQueue"] = Expr(f"JobStatus == {COMPLETED.value}")
        else:
            if job.status is HELD:
                job.change_status(IDLE, self._queue.now.wall)
            reason = f"The schedd set this job aside: {fault}. Remove it, or release it to try again."
            self.hold(job, reason, HoldCode.QUARANTINED)

    def stop_run(self, job: Job, cause: StopCause, grace_s: float, reason: str) -> None:
        if run := job.run:
            self._queue.touch(job)
            run.stop = StopOrder(cause, min(grace_s, run.stop.grace_s) if run.stop else grace_s, reason)
            self._executors.repeat_orders(run)

    def withdraw(self, job: Job) -> None:
        """Have the job back if it still waits in line on a slot."""
        if job.run and job.run.waits_on:
            self._executors.tell(job.run, WithdrawRun(job.run.name))

    def end_run(self, job: Job, run: Run) -> None:
        self._executors.detach(job, run)
        for event in run.later_events:
            self._logs.record(job, event.number, event.details.flat())

    def complete(self, job: Job, details: dict[str, Attribute]) -> None:
        self._queue.touch(job)
        job.change_status(COMPLETED, self._queue.now.wall)
        job.ad["CompletionDate"] = int(self._queue.now.wall)
        self._logs.record(job, EventType.JOB_TERMINATED, details)
        if is_counted(job.ad):
            self._queue.statistics.count("JobsCompleted", job.size)
            if not has_succeeded(job.ad):
                self._queue.statistics.count("JobsFailed", job.size)
        self.notifications.note_exit(job)
        self._orphan_children(job, "ended")
        self.leave_if_due(job)

    def leave_if_due(self, job: Job) -> None:
        """Move a finished job to history, unless something still keeps it."""
        if not job.is_finished or job.run or job.owes_cleanup:
            return
        if not holds(job.ad.get("LeaveJobInQueue"), job.ad, now=self._queue.now.wall):
            self._leave(job)

    def _leave(self, job: Job) -> None:
        self._queue.move_to_history(job)
        self._orphan_children(job, "left the queue")
        if _may_have_spool(job):
            self._shadows.drop_spool(job)
        if job.is_spooled:
            self._logs.forget_spooled_log(job)

    def release(self, job: Job, reason: str) -> Result:
        if job.status is not HELD:
            return Result.WRONG_STATUS
        self._queue.touch(job)
        job.change_status(IDLE, self._queue.now.wall)
        job.ad["ReleaseReason"] = reason
        self._record_after_run(job, EventType.JOB_RELEASED, {"Reason": reason})
        self._queue.log("released", job, reason=reason)
        return Result.CHANGED

    def _remove(self, job: Job, reason: str) -> Result:
        if job.status is REMOVED:
            return Result.ALREADY_SO
        self._queue.touch(job)
        job.change_status(REMOVED, self._queue.now.wall)
        job.ad["RemoveReason"] = reason
        self._queue.log("removed", job, reason=reason)
        if job.has_completed:
            self.finish_cleanup(job)
        elif not job.owes_cleanup:
            self.stop_run(job, StopCause.REMOVE, self._stop_grace(job), reason)
            self.notifications.note(job, "removed", reason)
            self._record_after_run(job, EventType.JOB_ABORTED, {"Reason": reason})
        elif job.run and job.run.is_frozen_by_user:
            self._set_frozen(job.run, False)
        self._orphan_children(job, "was removed")
        self.leave_if_due(job)
        return Result.CHANGED

    def finish_cleanup(self, job: Job) -> None:
        if job.owes_cleanup:
            job.ad["CleansUpOnRemoval"] = False
            if not job.has_completed:
                self._logs.record(job, EventType.JOB_ABORTED, {"Reason": job.ad.string("RemoveReason")})
                self.notifications.note(job, "removed", job.ad.string("RemoveReason"))

    def _force_remove(self, job: Job) -> Result:
        if job.status is not REMOVED:
            return Result.WRONG_STATUS
        self._queue.touch(job)
        if run := job.run:
            self.stop_run(job, StopCause.REMOVE, 0.0, job.ad.string("RemoveReason"))
            self.end_run(job, run)
        self.finish_cleanup(job)
        self._leave(job)
        return Result.CHANGED

    def _freeze(self, job: Job, frozen: bool) -> Result:
        """The status follows once the executor reports that the job is frozen or thawed."""
        run = job.run
        if not job.is_running or run is None or run.stop:
            return Result.WRONG_STATUS
        if run.is_frozen_by_user if frozen else job.status is RUNNING and not run.is_frozen_by_user:
            return Result.ALREADY_SO
        if not (frozen or run.is_frozen_by_user):
            return Result.SUSPENDED_BY_MACHINE
        self._queue.touch(job)
        self._set_frozen(run, frozen)
        return Result.CHANGED

    def _set_frozen(self, run: Run, frozen: bool) -> None:
        run.is_frozen_by_user = frozen
        self._executors.repeat_orders(run)

    def _vacate(self, job: Job, order: Order) -> Result:
        if not job.is_running:
            return Result.WRONG_STATUS
        grace_s = 0.0 if order.action is Action.VACATE_FAST else _own_grace(job, _VACATE_GRACE_S)
        if job.run and job.run.stop and job.run.stop.grace_s <= grace_s:
            return Result.ALREADY_SO
        self.stop_run(job, StopCause.VACATE, grace_s, order.reason)
        return Result.CHANGED

    def _stop_grace(self, job: Job) -> float:
        match job.ad.evaluate("WantGracefulRemoval"):
            case True:
                return _own_grace(job, _VACATE_GRACE_S)
            case False:
                return 0.0
            case _:
                return _own_grace(job, self._queue.settings.stop_grace_s)

    def _record_after_run(self, job: Job, number: EventType, details: dict[str, Attribute]) -> None:
        """Whoever reads that a job is held or removed may rely on its processes being gone."""
        if job.run:
            job.run.later_events.append(LaterEvent(number.value, ClassAd(details)))
        else:
            self._logs.record(job, number, details)

    def _orphan_children(self, job: Job, what_happened: str) -> None:
        if job.id.cluster in self._queue.children:
            self.orphaning.setdefault(job.id.cluster, f"its managing job {job.id} {what_happened}")


def _own_grace(job: Job, default: float) -> float:
    stated = job.ad.number("JobMaxVacateTime", job.ad.number("KillSigTimeout", default))
    return min(max(stated, 0.0), 2.0**31)


def _may_have_spool(job: Job) -> bool:
    if job.is_spooled or any(name in job.ad for name in _USES_A_SPOOL):
        return True
    return "EVICT" in job.ad.string("WhenToTransferOutput").upper()
