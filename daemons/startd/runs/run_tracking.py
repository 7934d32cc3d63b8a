"""Follows each run: forwards orders to its starter and reports to its schedd, and updates its slot."""

from __future__ import annotations

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.run_state import RunEvent, RunState
from pybatchd.common.protocol.messages.job_output import OutputRead
from pybatchd.common.protocol.messages.runs import (
    ForgetRuns,
    FreezeRun,
    ReadOutput,
    RenewLeases,
    RunEnded,
    RunOutcome,
    RunsHere,
    RunStarted,
    RunUpdate,
    StartRun,
    StopCause,
    StopRun,
    WithdrawRun,
    WriteInput,
)
from pybatchd.common.protocol.messages.session import WindDown
from pybatchd.daemons.startd.model.events import Context
from pybatchd.daemons.startd.model.records import Claim, Eviction, RunDecisions, SlotRun, ids_by_starter
from pybatchd.daemons.startd.model.slot_states import Trigger
from pybatchd.daemons.startd.model.starter_links import StarterLinks
from pybatchd.daemons.startd.policy.policy_enforcement import PolicyEnforcer
from pybatchd.daemons.startd.runs.leases import Leases
from pybatchd.daemons.startd.slots import claim_snapshot, slot_ads
from pybatchd.daemons.startd.slots.advertiser import Advertiser
from pybatchd.daemons.startd.slots.claim_table import Claims
from pybatchd.daemons.startd.slots.load_average import LoadMeter
from pybatchd.daemons.startd.slots.machine import Machine
from pybatchd.daemons.startd.slots.policy_evaluation import PolicyEvaluator

STARTER_WAIT_S = 60.0
# A host that is stopping tries for this long to report an eviction to another host's schedd.
_EVICTION_REPORT_WAIT_S = 3.0
_UNWANTED = "its schedd does not want it"


class RunTracker:
    """Holds every run until it has ended and its schedd has told the startd to forget it."""

    def __init__(
        self,
        machine: Machine,
        claims: Claims,
        enforcer: PolicyEnforcer,
        policy: PolicyEvaluator,
        load: LoadMeter,
        ads: Advertiser,
        starters: StarterLinks,
        context: Context,
    ) -> None:
        self.by_id: dict[str, SlotRun] = {}
        self.leases = Leases(self.by_id, enforcer, context)
        self._machine = machine
        self._claims = claims
        self._enforcer = enforcer
        self._policy = policy
        self._load = load
        self._ads = ads
        self._starters = starters
        self._context = context
        # Runs that wait for their owner's starter to come up.
        self._unsent: dict[str, StartRun] = {}

    def validate(self) -> None:
        assert all(self.by_id[run_id].state is not RunState.ENDED for run_id in self._unsent)

    def send(self, run: SlotRun, start: StartRun) -> None:
        if run.starter in self._context.starters:
            self._context.tell_starter(run.starter, start)
        else:
            self._unsent[run.id] = start
            self._starters.ask_for(run.starter)

    def finish_step(self) -> None:
        """End the runs whose starter did not come up, and drop evicted runs when the pool stops."""
        context = self._context
        for run in [self.by_id[run_id] for run_id in self._unsent]:
            if stop := run.decisions.stop:
                self._ended(run, RunEnded(run.id, RunOutcome.STOPPED, context.now.wall, reason=stop.reason))
            elif context.is_due_else_set_timer(run.began_at + STARTER_WAIT_S):
                reason = "no starter came up for its owner; the master's log on the execute host says why"
                self._ended(run, RunEnded(run.id, RunOutcome.LOST, context.now.wall, reason=reason))
        if self._machine.wind_down.wind_down is WindDown.EVICT:
            self._drop([run for run in self.by_id.values() if self._can_drop_unreported(run)])

    def _can_drop_unreported(self, run: SlotRun) -> bool:
        """Return whether the result can be lost. A schedd requeues an evicted job after its lease anyway."""
        if run.end_report is None or run.end_report.outcome in (RunOutcome.EXITED, RunOutcome.FAILED):
            return False
        # A schedd on this host is worth waiting for, because the master restarts it.
        return run.schedd != self._machine.host and self._context.is_due_else_set_timer(
            run.ended_at + _EVICTION_REPORT_WAIT_S
        )

    def hold_unsent(self, starter: str, reason: str) -> None:
        """Put on hold the jobs that wait for a starter which cannot be launched."""
        code = HoldCode.FAILED_TO_CREATE_PROCESS.value
        for run in [self.by_id[run_id] for run_id in self._unsent]:
            if run.starter == starter:
                self._ended(
                    run,
                    RunEnded(
                        run.id, RunOutcome.FAILED, self._context.now.wall, reason=reason, hold_code=code
                    ),
                )

    def forward_io(self, schedd: str, request: ReadOutput | WriteInput) -> None:
        run = self._run_of(schedd, request.run)
        if run and run.starter in self._context.starters:
            self._context.tell_starter(run.starter, request)
        else:
            answer = OutputRead(request.run, request.request, problem="the job is not running just now")
            self._context.tell_schedd(schedd, answer)

    def take_report(self, starter: str, report: RunStarted | RunUpdate | RunEnded | OutputRead) -> None:
        run = self.by_id.get(report.run)
        if run is None or run.starter != starter:
            return
        match report:
            case RunStarted():
                self._started(run, report)
            case RunEnded():
                self._ended(run, report)
            case RunUpdate():
                self._updated(run, report)
            case OutputRead():
                self._context.tell_schedd(run.schedd, report)

    def stop(self, schedd: str, order: StopRun) -> None:
        run = self._run_of(schedd, order.run)
        if run and run.has_slot:
            grace_s = max(min(order.grace_s, self._policy.vacate_time(run)), 0.0)
            self._enforcer.stop(run, Eviction(order.cause, order.reason, self._context.now.steady + grace_s))
            self._enforcer.review(run.slot)
        elif run and run.is_prefetched:
            # The starter may already have begun it. `_leave_slot` then stops it with this order.
            run.stop_order = order
            run.change_state(RunEvent.TOLD_TO_STOP)
            self._context.tell_starter(run.starter, WithdrawRun(run.id))

    def withdraw(self, schedd: str, order: WithdrawRun) -> None:
        if run := self._run_of(schedd, order.run):
            self._context.tell_starter(run.starter, order)

    def freeze(self, schedd: str, order: FreezeRun) -> None:
        if (run := self._run_of(schedd, order.run)) and run.has_slot:
            self._enforcer.freeze_for_user(run, order.frozen)

    def forget(self, schedd: str, order: ForgetRuns) -> None:
        ended = []
        for run_id in order.runs:
            if run := self._run_of(schedd, run_id):
                run.is_forgotten = True
                if run.is_prefetched:
                    self.stop(schedd, StopRun(run.id, StopCause.VACATE, 0.0, _UNWANTED))
                elif run.state is RunState.ENDED:
                    ended.append(run)
                    run.claim.known_until = max(run.claim.known_until, run.ended_at)
                elif run.decisions.stop is None:
                    self._enforcer.evict(run, _UNWANTED, 0.0)
        self._drop(ended)

    def repeat_reports(self, schedd: str) -> None:
        """Tell a schedd that has just connected all that it may have missed."""
        context = self._context
        runs = [run for run in self.by_id.values() if run.schedd == schedd and not run.is_forgotten]
        context.tell_schedd(schedd, RunsHere([run.id for run in runs]))
        for run in runs:
            for report in (run.start_report, run.update_report, run.end_report):
                if report:
                    context.tell_schedd(schedd, report)
        if runs:
            # The starter's last renewal may have been lost. The startd has the same clock, so it can ask.
            context.tell_schedd(schedd, RenewLeases(context.now.steady, [run.id for run in runs]))

    def _started(self, run: SlotRun, report: RunStarted) -> None:
        run.start_report = report
        run.change_state(RunEvent.PROGRAM_STARTS)
        if run.decisions.frozen:
            run.change_state(RunEvent.FREEZES)
        self._context.tell_schedd(run.schedd, report)
        if run.has_slot:
            self._enforcer.review(run.slot)

    def _updated(self, run: SlotRun, report: RunUpdate) -> None:
        was = (run.update_report.frozen, run.update_report.freezes) if run.update_report else (False, 0)
        run.update_report = report
        self._context.tell_schedd(run.schedd, report)
        if not run.has_slot:
            return
        slot = run.slot
        self._load.note_usage(run, report.usage)
        usage = slot_ads.usage_attributes(report.usage, run.cpu.rate)
        slot.ad.update(usage)
        run.job = ClassAd(usage, run.job.parent or run.job)
        self._ads.active(slot)
        if report.frozen and not run.has_decisions:
            # An earlier startd froze it but could not save that decision, so nothing else would thaw it.
            self._enforcer.enforce(run)
        # A report that confirms a freeze or thaw causes no review, or SUSPEND and CONTINUE could loop.
        if was == (report.frozen, report.freezes):
            self._enforcer.review(slot)

    def _ended(self, run: SlotRun, report: RunEnded) -> None:
        if run.end_report:
            return
        self._unsent.pop(run.id, None)
        if run.is_prefetched:
            run.claim.prefetched.remove(run)
        run.change_state(RunEvent.ENDS)
        run.end_report, run.ended_at = _as_decided(report, run.decisions.stop), self._context.now.steady
        self._load.note_end(run, report.usage)
        if run.has_slot:
            if not report.passes_slot_on:
                for waiting in run.claim.prefetched[:]:
                    self._ended(waiting, RunEnded(waiting.id, RunOutcome.RETURNED, report.at))
            self._leave_slot(run)
        if run.is_forgotten:
            self._drop([run])
        self._context.tell_schedd(run.schedd, run.end_report)

    def reconcile(self, starter: str, listing: RunsHere, saved: dict[str, RunDecisions]) -> None:
        """Match our runs to the list of a starter that has just connected. End the missing, adopt the new."""
        here = set(listing.runs)
        for run in list(self.by_id.values()):
            if run.starter != starter or run.id in here:
                continue
            if start := self._unsent.pop(run.id, None):
                self._context.tell_starter(starter, start)
                if run.has_slot and run.has_decisions:
                    self._enforcer.enforce(run)
            else:
                self._ended(
                    run, RunEnded(run.id, RunOutcome.LOST, self._context.now.wall, reason="its starter died")
                )
        unknown = [
            (start, start.slot)
            for start in reversed(listing.starts)
            if start.slot
            and start.run not in self.by_id
            and self._starters.has_valid_signature(starter, start, start.slot)
        ]
        ended = set(listing.ended)
        # Of the runs on one slot, only the latest can be alive.
        for start, snapshot in sorted(unknown, key=lambda pair: -claim_snapshot.began_at(pair[1])):
            try:
                self._adopt(start, snapshot, saved.pop(start.run, None), start.run in ended)
            except Exception:
                self._context.report_failure(job=start.job_id)
        for run_id in listing.runs:
            if (known := self.by_id.get(run_id)) is None or known.starter != starter:
                reason = "the startd cannot tell whose run it is"
                self._context.tell_starter(starter, StopRun(run_id, StopCause.VACATE, 0.0, reason))
                self._context.tell_starter(starter, ForgetRuns([run_id]))
            elif known.has_slot and known.has_decisions:
                self._enforcer.enforce(known)

    def _adopt(
        self, start: StartRun, snapshot: ClassAd, decisions: RunDecisions | None, has_ended: bool
    ) -> None:
        """Take over a run from an earlier startd, and rebuild its claim if the run is still alive."""
        claim = claim_snapshot.rebuild_claim(start.claim, snapshot, self._context.now)
        run = self.add(start, claim, claim_snapshot.began_at(snapshot))
        if decisions:
            run.decisions, run.has_decisions = decisions, True
        present = self._machine.slots.get(claim.slot.name)
        if not has_ended and (present is None or present.claim is None):
            self._machine.add(claim.slot)
            self._machine.refresh_ads()
            self._claims.open(claim)
            self.give_slot(run, snapshot.integer("JobStart"))
            claim.slot.ad["EnteredCurrentActivity"] = snapshot.integer("JobStart")
            if paused_s := run.decisions.paused_s(self._context.now.steady):
                claim.slot.ad["TotalJobSuspendTime"] = int(paused_s)
            self._context.log("run_adopted", job=run.job_id, slot=claim.slot.name)
        else:
            run.change_state(RunEvent.ENDS)

    def add(self, start: StartRun, claim: Claim, began_at: float) -> SlotRun:
        ends_at = self._context.now.steady + start.lease_s
        starter = self._starters.name_for(start.user)
        run = SlotRun(
            start.run, start.job_id, start.job, claim.schedd, starter, claim, began_at, start.lease_s, ends_at
        )
        self.by_id[run.id] = run
        return run

    def give_slot(self, run: SlotRun, job_start: int) -> None:
        claim, slot = run.claim, run.slot
        run.change_state(RunEvent.GETS_SLOT)
        claim.run = run
        claim.jobs += 1
        self._machine.change_state(slot, Trigger.JOB_STARTS)
        slot_ads.show_run(slot.ad, run, job_start, self._machine.settings.job_attributes)
        slot.ad["CurrentRank"] = claim.rank = self._policy.number("RANK", slot, run.job)
        run.vacate_s = max(self._policy.number("MACHINEMAXVACATETIME", slot, run.job), 0.0)
        self.leases.check(run)

    def _leave_slot(self, run: SlotRun) -> None:
        """Give the slot to the next prefetched run, which the starter has already begun, or free it."""
        claim = run.claim
        claim.run = None
        claim.idle_since = self._context.now.steady
        slot_ads.clear_run(claim.slot.ad, run)
        if claim.prefetched:
            self._machine.change_state(claim.slot, Trigger.JOB_ENDS)
            following = claim.prefetched.pop(0)
            following.began_at = self._context.now.steady
            self.give_slot(following, int(self._context.now.wall))
            if following.stop_order:
                self.stop(following.schedd, following.stop_order)
            elif claim.recalled_because or claim.preemption or self._machine.closed_because():
                self._enforcer.review(claim.slot)
        elif run.decisions.stop:
            self._enforcer.release(claim, run.decisions.stop.reason)
        else:
            self._machine.change_state(claim.slot, Trigger.JOB_ENDS)
            self._enforcer.review(claim.slot)

    def _drop(self, runs: list[SlotRun]) -> None:
        for run in runs:
            self.by_id.pop(run.id, None)
        for starter, run_ids in ids_by_starter(runs).items():
            self._context.tell_starter(starter, ForgetRuns(run_ids))

    def _run_of(self, schedd: str, run_id: str) -> SlotRun | None:
        run = self.by_id.get(run_id)
        return run if run and run.schedd == schedd else None


def _as_decided(report: RunEnded, stop: Eviction | None) -> RunEnded:
    """Return the report of a stopped run as lost or as held, if the eviction says so."""
    if stop is None or report.outcome is not RunOutcome.STOPPED:
        return report
    if stop.is_lost:
        return report.replace(outcome=RunOutcome.LOST)
    if stop.hold_subcode is None:
        return report
    return report.replace(
        outcome=RunOutcome.FAILED,
        hold_code=HoldCode.STARTD_HELD_JOB.value,
        hold_subcode=stop.hold_subcode,
    )
