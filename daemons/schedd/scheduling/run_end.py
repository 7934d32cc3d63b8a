"""What becomes of a job when its run ends: it completes, is held, or is idle again."""

from __future__ import annotations

import attrs

from pybatchd.common.job.cron import has_cron
from pybatchd.common.job.run_state import STARTED, WAITING_FOR_SLOT
from pybatchd.common.protocol.messages.queue import Action
from pybatchd.common.protocol.messages.runs import RunEnded, RunOutcome
from pybatchd.common.protocol.run_results import has_failed, has_succeeded
from pybatchd.common.userlog.events import EventType
from pybatchd.daemons.schedd.lifecycle.actions import JobActions
from pybatchd.daemons.schedd.lifecycle.policy import JobPolicy
from pybatchd.daemons.schedd.lifecycle.run_usage import (
    Details,
    add_run_to_totals,
    exit_details,
    folders_left_behind,
    record_exit,
    run_details,
)
from pybatchd.daemons.schedd.model import Job, StepContext, Transaction
from pybatchd.daemons.schedd.model.job import IDLE
from pybatchd.daemons.schedd.model.job_ads import add_to
from pybatchd.daemons.schedd.model.records import Order
from pybatchd.daemons.schedd.model.run import Run
from pybatchd.daemons.schedd.model.usage import charge
from pybatchd.daemons.schedd.retry.blackhole_reports import BlackholeReports
from pybatchd.daemons.schedd.retry.elsewhere import RetryElsewhere
from pybatchd.daemons.schedd.retry.full_disks import try_elsewhere_or_later
from pybatchd.daemons.schedd.retry.resource_escalation import with_larger_request
from pybatchd.daemons.schedd.scheduling.idle_jobs import IdleJobs
from pybatchd.daemons.schedd.scheduling.run_start import give_slot
from pybatchd.daemons.schedd.scheduling.start_failures import may_be_the_hosts_fault
from pybatchd.daemons.schedd.userlog.event_queue import UserLogs
from pybatchd.daemons.schedd.userlog.notifications import Notifications

_MAX_CLEANUP_TRIES = 5
MAX_TEXT_CHARS = 2048


@attrs.define
class RunEndings:
    """Records an ended run in its job's ad and log, and applies the exit policy and the retry rules."""

    _context: StepContext
    _transaction: Transaction
    _logs: UserLogs
    _notifications: Notifications
    actions: JobActions
    _policy: JobPolicy
    _idle: IdleJobs
    _retries: RetryElsewhere
    _blackholes: BlackholeReports

    def end(self, job: Job, run: Run, ended: RunEnded) -> None:
        ad, now = self._transaction.edit(job), self._context.now.wall
        if ended.outcome is RunOutcome.FAILED or ended.hold_code:
            give_slot(job, run, self._transaction, now)
        if run.state in WAITING_FOR_SLOT:
            # It never had the slot, so nothing has happened to the job.
            self.actions.end_run(job, run)
            self.actions.leave_if_due(job)
            return
        self._context.log("run_ended", job, outcome=ended.outcome, code=ended.exit_code, reason=ended.reason)
        had_started = run.state in STARTED
        if had_started:
            add_run_to_totals(ad, run, ended, now)
            interval = run.started_at or now, min(ended.at, now)
            charge(self._transaction.changes.usage, ad, run.resources, [interval])
        if host := ad.pop("RemoteHost"):
            ad["LastRemoteHost"] = host
        ad.pop("ShadowBday")
        if ended.stderr_tail:
            ad["StderrTail"] = ended.stderr_tail[-MAX_TEXT_CHARS:]
        elif had_started:
            ad.pop("StderrTail")
        if had_started:
            self._record_folders_left_behind(job, run, ended.folders_left_behind)
        details = run_details(ad, run, ended)
        if job.needs_cleanup:
            self._after_cleanup_run(job, run, ended, details)
        elif ended.outcome is RunOutcome.EXITED and not job.is_finished:
            record_exit(ad, ended)
            self.after_exit(job, run, ended, details | exit_details(ended.exit_code, ended.exit_signal))
        else:
            ended = with_larger_request(
                job, run, ended, self._context, self._transaction, self._notifications
            )
            self._record_eviction(job, run, ended, details)
            self.actions.end_run(job, run)
            self._record_result_on_machine(job, run, ended)
            self._after_interruption(job, run, ended, had_started)

    def _record_folders_left_behind(self, job: Job, run: Run, folders: list[str]) -> None:
        ad = self._transaction.edit(job)
        if not folders:
            ad.pop("FoldersLeftBehind")
            return
        ad["FoldersLeftBehind"] = names = ", ".join(folders)[:MAX_TEXT_CHARS]
        source: Details = {"CriticalError": False, "Daemon": "starter", "ExecuteHost": run.bundle.executor}
        self._logs.record(job, EventType.REMOTE_ERROR, source | {"ErrorMsg": folders_left_behind(names)})

    def _record_result_on_machine(self, job: Job, run: Run, ended: RunEnded) -> None:
        """Remember on which machine the job succeeded or failed. Runs on our own starter do not count.

        Nor do those of parallel jobs, where one node's failure is often another's doing.
        """
        if run.nodes or not run.bundle.resources:
            return
        if has_succeeded(ended, job.ad):
            self._blackholes.on_success(job, run)
        elif has_failed(ended, job.ad):
            self._blackholes.on_failure(job, run)
            if ended.outcome is RunOutcome.EXITED and job.is_running:
                self._retries.on_failure(job, run)

    def _record_eviction(self, job: Job, run: Run, ended: RunEnded, details: Details) -> None:
        if run.state in STARTED:
            self._transaction.edit(job)["LastVacateTime"] = int(self._context.now.wall)
            self._logs.record(job, EventType.JOB_EVICTED, {**details, "Reason": ended.reason})

    def after_exit(self, job: Job, run: Run, ended: RunEnded, details: Details) -> None:
        """Apply the exit policy. The job may have been held, or even released, while its result travelled."""
        self._record_result_on_machine(job, run, ended)
        if order := self._policy.at_exit(job, has_succeeded(ended, job.ad)):
            self.apply_exit_order(job, run, order, details)
            return
        # A hold that came too late to stop anything is left out of the log.
        run.later_events.clear()
        self.actions.end_run(job, run)
        if run.ran_with:
            self._transaction.edit(job).update(run.ran_with.stored)
        self._idle.reset_backoff(job)
        self.actions.complete(job, details)

    def apply_exit_order(self, job: Job, run: Run, order: Order, details: Details) -> None:
        """Hold, remove or requeue a job that has exited, as its policy has decided."""
        self._idle.reset_backoff(job)
        was_held = not job.is_running
        if was_held or order.action is Action.VACATE:
            requeued: Details = {"TerminatedAndRequeued": True, "Reason": order.reason}
            self._logs.record(job, EventType.JOB_EVICTED, details | requeued)
        self.actions.end_run(job, run)
        if has_cron(job.ad):
            self._transaction.edit(job).pop("DeferralTime")
        if order.action is not Action.VACATE:
            self.actions.apply(job, order)
        elif not was_held:
            self._transaction.set_status(job, IDLE)
            self._notifications.notify(job, "retried", order.reason)

    def _after_interruption(self, job: Job, run: Run, ended: RunEnded, had_started: bool) -> None:
        """Hold the job if its run failed, and otherwise let it run again."""
        ad, decisive = self._transaction.edit(job), run.decisive_part
        if not job.is_running:
            self.actions.leave_if_due(job)
        elif not (decisive.started_at if run.nodes else had_started) and may_be_the_hosts_fault(job, ended):
            self._idle.start_failures.on_failure(job, decisive.bundle.executor, ended)
        elif ended.outcome is RunOutcome.FAILED or not self._may_run_again(job, run, ended, had_started):
            if ended.exit_code is not None:
                ad.update({"ExitBySignal": False, "ExitCode": ended.exit_code})
            elif ended.exit_signal is not None:
                ad.update({"ExitBySignal": True, "ExitSignal": ended.exit_signal})
            self.actions.hold(job, ended.reason, ended.hold_code, ended.hold_subcode)
        else:
            self._transaction.set_status(job, IDLE)
            if had_started:
                add_to(ad, "NumVacates")
                ad["VacateReason"] = ended.reason
            if ended.outcome is not RunOutcome.STOPPED:
                self._idle.back_off(job)

    def _may_run_again(self, job: Job, run: Run, ended: RunEnded, had_started: bool) -> bool:
        """Return False if the job has found a full disk too often. Such a run is lost, with a hold code."""
        if not (ended.outcome is RunOutcome.LOST and ended.hold_code):
            return True
        ad = self._transaction.edit(job)
        ad["VacateReason"] = ended.reason
        if not had_started:
            self._logs.record(job, EventType.SHADOW_EXCEPTION, {"Message": ended.reason})
        host = run.decisive_part.bundle.executor
        return try_elsewhere_or_later(ad, host, self._context.settings, self._context.now.wall)

    def _after_cleanup_run(self, job: Job, run: Run, ended: RunEnded, details: Details) -> None:
        """Let a removed DAG manager leave once it has cleaned up, or has failed to do so too often."""
        has_cleaned_up = ended.outcome is RunOutcome.EXITED and ended.exit_code in (0, 1, 2)
        if not has_cleaned_up:
            self._record_eviction(job, run, ended, details)
        self.actions.end_run(job, run)
        if ended.outcome is RunOutcome.STOPPED:
            return
        if has_cleaned_up or self._idle.back_off(job) >= _MAX_CLEANUP_TRIES:
            self.actions.finish_cleanup(job)
            self.actions.leave_if_due(job)
