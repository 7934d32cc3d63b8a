"""The actions on one job: hold, release, remove, suspend, vacate, complete and leave the queue."""

from __future__ import annotations

from enum import Enum, auto

import attrs

from pybatchd.common.classad import Attribute, ClassAd, Expr, holds
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.nodes import is_parallel
from pybatchd.common.job.outcome import has_succeeded, is_counted
from pybatchd.common.job.run_state import BEING_STOPPED, RunEvent
from pybatchd.common.protocol.messages.queue import Action
from pybatchd.common.protocol.messages.runs import StopCause
from pybatchd.common.userlog.events import EventType
from pybatchd.daemons.schedd.lifecycle.executors import Executors
from pybatchd.daemons.schedd.model import Job, JobTable, QueueEntry, StepContext, Transaction
from pybatchd.daemons.schedd.model.job import COMPLETED, HELD, IDLE, REMOVED, RUNNING
from pybatchd.daemons.schedd.model.job_ads import HOLD_ATTRIBUTES, count_hold
from pybatchd.daemons.schedd.model.records import Order
from pybatchd.daemons.schedd.model.run import LaterEvent, Run, StopOrder
from pybatchd.daemons.schedd.userlog.event_queue import UserLogs
from pybatchd.daemons.schedd.userlog.notifications import Notifications
from pybatchd.daemons.schedd.userlog.shadows import Shadows

# The machine's own limit is usually shorter, and then wins.
_VACATE_GRACE_S = 600.0
USES_A_SPOOL = ("SuccessCheckpointExitCode", "SuccessCheckpointExitSignal", "CleansUpOnRemoval")


class Result(Enum):
    """What an action did to a job."""

    CHANGED = auto()
    ALREADY_SO = auto()
    WRONG_STATUS = auto()
    SUSPENDED_BY_MACHINE = auto()
    AWAITS_A_RERUN = auto()


@attrs.define
class JobActions:
    """Changes a job's status, stops its run if need be, and records the events and notifications."""

    _context: StepContext
    _table: JobTable
    _transaction: Transaction
    _executors: Executors
    _logs: UserLogs
    _shadows: Shadows
    _notifications: Notifications
    # The managers whose children must now be removed, by cluster id, each with the reason.
    orphaning: dict[int, str] = attrs.Factory(dict)

    def apply(self, job: QueueEntry, order: Order) -> Result:
        self._context.work_on(job)
        match order.action:
            case Action.HOLD:
                return self.hold(job, order.reason, order.hold_code, order.hold_subcode)
            case Action.RELEASE if awaits_a_rerun(job):
                return Result.AWAITS_A_RERUN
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
            case Action.VACATE_FORCE:
                return self._force_vacate(job, order.reason)

    def hold(self, job: QueueEntry, reason: str, code: int, subcode: int = 0) -> Result:
        # A user's hold replaces any other hold, so that no policy releases the job.
        is_takeover = code == HoldCode.USER_REQUEST != job.ad.get("HoldReasonCode")
        if job.status is HELD and (job.awaits_its_inputs or not is_takeover):
            return Result.ALREADY_SO
        if job.is_finished:
            return Result.WRONG_STATUS
        ad = self._transaction.edit(job)
        if job.status is not HELD:
            self._transaction.set_status(job, HELD)
        details: dict[str, Attribute] = dict(zip(HOLD_ATTRIBUTES, (reason, int(code), subcode), strict=True))
        ad.update(details)
        count_hold(ad, code)
        self.stop_run(job, StopCause.HOLD, self._stop_grace(job), reason)
        self._record_after_run(job, EventType.JOB_HELD, details)
        self._context.log("held", job, reason=reason, code=int(code))
        self._notifications.notify_hold(job, reason, code)
        return Result.CHANGED

    def set_aside(self, job: QueueEntry, fault: str) -> None:
        """Hold a job that is damaged or made us fail, and keep policies off it. A finished job stays so."""
        ad = self._transaction.edit(job)
        # A damaged record has lost this attribute.
        ad["JobStatus"] = job.status.value
        if isinstance(job, Job) and job.run:
            # Its executor is told to forget the bundle, or to kill the run if it announces it.
            self.end_run(job, job.run)
        if job.status is REMOVED:
            self._force_remove(job)
        elif job.status is COMPLETED:
            # It stays in the queue, since its spool may hold results.
            ad["SetAsideReason"] = f"The schedd set this job aside: {fault}."
            ad["LeaveJobInQueue"] = Expr(f"JobStatus == {COMPLETED.value}")
        else:
            if job.status is HELD:
                self._transaction.set_status(job, IDLE)
            reason = f"The schedd set this job aside: {fault}. Remove it, or release it to try again."
            self.hold(job, reason, HoldCode.QUARANTINED)

    def stop_run(self, job: QueueEntry, cause: StopCause, grace_s: float, reason: str) -> None:
        """Tell the executor to stop the job's run, if there is one. A repeat can only shorten its grace."""
        if isinstance(job, Job) and (run := job.run):
            self._transaction.advance_run(job, run, RunEvent.TOLD_TO_STOP)
            run.stop = StopOrder(cause, min(grace_s, run.stop.grace_s) if run.stop else grace_s, reason)
            self._executors.send_orders(run)

    def end_run(self, job: Job, run: Run) -> None:
        """Detach the job from its run, and log the events that waited for the run's end."""
        self._executors.detach(job, run)
        for event in run.later_events:
            self._logs.record(job, event.number, event.details.flat())

    def complete(self, job: QueueEntry, details: dict[str, Attribute]) -> None:
        self._transaction.set_status(job, COMPLETED)
        self._transaction.edit(job)["CompletionDate"] = int(self._context.now.wall)
        self._logs.record(job, EventType.JOB_TERMINATED, details)
        if is_counted(job.ad):
            self._context.statistics.count("JobsCompleted", job.size)
            if not has_succeeded(job.ad):
                self._context.statistics.count("JobsFailed", job.size)
        self._notifications.notify_exit(job)
        self._orphan_children(job, "ended")
        self.leave_if_due(job)

    def leave_if_due(self, job: QueueEntry) -> None:
        """Move a finished job to history, unless its run, its clean-up or LeaveJobInQueue keeps it."""
        if not job.is_finished or job.run or job.needs_cleanup:
            return
        if not holds(job.ad.get("LeaveJobInQueue"), job.ad, now=self._context.now.wall):
            self._leave(job)

    def _leave(self, job: QueueEntry) -> None:
        self._transaction.move_to_history(job)
        self._orphan_children(job, "left the queue")
        if may_have_spool(job):
            self._shadows.drop_spool(job)
        if job.is_spooled:
            self._logs.forget_spooled_log(job)

    def release(self, job: QueueEntry, reason: str) -> Result:
        if job.status is not HELD:
            return Result.WRONG_STATUS
        self._transaction.set_status(job, IDLE)
        self._transaction.edit(job)["ReleaseReason"] = reason
        self._record_after_run(job, EventType.JOB_RELEASED, {"Reason": reason})
        self._context.log("released", job, reason=reason)
        return Result.CHANGED

    def _remove(self, job: QueueEntry, reason: str) -> Result:
        if job.status is REMOVED:
            return Result.ALREADY_SO
        self._transaction.set_status(job, REMOVED)
        self._transaction.edit(job)["RemoveReason"] = reason
        self._context.log("removed", job, reason=reason)
        if job.has_completed:
            self.finish_cleanup(job)
        elif not job.needs_cleanup:
            self.stop_run(job, StopCause.REMOVE, self._stop_grace(job), reason)
            self._notifications.notify(job, "removed", reason)
            self._record_after_run(job, EventType.JOB_ABORTED, {"Reason": reason})
        elif job.run and job.run.is_frozen_by_user:
            self._set_frozen(job, job.run, False)
        self._orphan_children(job, "was removed")
        self.leave_if_due(job)
        return Result.CHANGED

    def finish_cleanup(self, job: QueueEntry) -> None:
        """Record that a removed DAG manager need not run again."""
        if job.needs_cleanup:
            self._transaction.edit(job)["CleansUpOnRemoval"] = False
            if not job.has_completed:
                self._logs.record(job, EventType.JOB_ABORTED, {"Reason": job.ad.string("RemoveReason")})
                self._notifications.notify(job, "removed", job.ad.string("RemoveReason"))

    def _force_remove(self, job: QueueEntry) -> Result:
        """Make a removed job leave the queue without waiting for its run to end."""
        if job.status is not REMOVED:
            return Result.WRONG_STATUS
        if isinstance(job, Job) and (run := job.run):
            self.stop_run(job, StopCause.REMOVE, 0.0, job.ad.string("RemoveReason"))
            self.end_run(job, run)
        self.finish_cleanup(job)
        self._leave(job)
        return Result.CHANGED

    def _freeze(self, job: QueueEntry, frozen: bool) -> Result:
        """Suspend or continue a job for a user. Its status changes once the executor reports that."""
        run = job.run
        if not job.is_running or run is None or run.state in BEING_STOPPED:
            return Result.WRONG_STATUS
        if run.is_frozen_by_user if frozen else job.status is RUNNING and not run.is_frozen_by_user:
            return Result.ALREADY_SO
        if not (frozen or run.is_frozen_by_user):
            return Result.SUSPENDED_BY_MACHINE
        self._set_frozen(job, run, frozen)
        return Result.CHANGED

    def _set_frozen(self, job: QueueEntry, run: Run, frozen: bool) -> None:
        self._transaction.edit(job)
        run.is_frozen_by_user = frozen
        self._executors.send_orders(run)

    def _vacate(self, job: QueueEntry, order: Order) -> Result:
        if not job.is_running:
            return Result.WRONG_STATUS
        grace_s = 0.0 if order.action is Action.VACATE_FAST else own_grace(job, _VACATE_GRACE_S)
        if job.run and job.run.stop and job.run.stop.grace_s <= grace_s:
            return Result.ALREADY_SO
        self.stop_run(job, StopCause.VACATE, grace_s, order.reason)
        return Result.CHANGED

    def _force_vacate(self, job: QueueEntry, reason: str) -> Result:
        if not (isinstance(job, Job) and job.run):
            return Result.WRONG_STATUS
        self.stop_run(job, StopCause.VACATE, 0.0, reason)
        self._executors.give_up(job, reason)
        return Result.CHANGED

    def _stop_grace(self, job: QueueEntry) -> float:
        match job.ad.evaluate("WantGracefulRemoval"):
            case True:
                return own_grace(job, _VACATE_GRACE_S)
            case False:
                return 0.0
            case _:
                return own_grace(job, self._context.settings.stop_grace_s)

    def _record_after_run(self, job: QueueEntry, number: EventType, details: dict[str, Attribute]) -> None:
        """Log an event once the job's run has ended, since its readers rely on the processes being gone."""
        if job.run:
            self._transaction.edit(job)
            job.run.later_events.append(LaterEvent(number.value, ClassAd(details)))
        else:
            self._logs.record(job, number, details)

    def _orphan_children(self, job: QueueEntry, what_happened: str) -> None:
        if job.id.cluster in self._table.children:
            self.orphaning.setdefault(job.id.cluster, f"its managing job {job.id} {what_happened}")


def awaits_a_rerun(job: QueueEntry) -> bool:
    """Whether the job is held because a cluster that it waits for has failed. No release can end that."""
    return job.status is HELD and job.ad.get("HoldReasonCode") == HoldCode.AWAITED_CLUSTER_FAILED


def own_grace(job: QueueEntry, default: float) -> float:
    stated = job.ad.number("JobMaxVacateTime", job.ad.number("KillSigTimeout", default))
    return min(max(stated, 0.0), 2.0**31)


def may_have_spool(job: QueueEntry) -> bool:
    if job.is_spooled or any(map(job.ad.__contains__, USES_A_SPOOL)):
        return True
    return "EVICT" in job.ad.string("WhenToTransferOutput").upper() or is_parallel(job.cluster.ad)
