"""Follows each run: passes orders to its starter and reports to its schedd, and keeps its slot in step."""

from __future__ import annotations

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import HoldCode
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
from pybatchd.daemons.startd.model.starter_links import Starters
from pybatchd.daemons.startd.policy.policy_enforcement import PolicyEnforcer
from pybatchd.daemons.startd.runs.leases import Leases
from pybatchd.daemons.startd.slots import claim_snapshot, slot_ads
from pybatchd.daemons.startd.slots.advertiser import Advertiser
from pybatchd.daemons.startd.slots.claim_table import Claims
from pybatchd.daemons.startd.slots.load_average import LoadMeter
from pybatchd.daemons.startd.slots.machine import Machine
from pybatchd.daemons.startd.slots.policy_evaluation import Policy

STARTER_WAIT_S = 60.0
# How long a host that is stopping tries to tell another of an eviction.
_FAREWELL_S = 3.0
_UNWANTED = "its schedd does not want it"


class RunTracker:
    """Every run that its schedd has not told us to forget."""

    def __init__(
        self,
        machine: Machine,
        claims: Claims,
        referee: PolicyEnforcer,
        policy: Policy,
        load: LoadMeter,
        ads: Advertiser,
        starters: Starters,
        out: Context,
    ) -> None:
        self.by_id: dict[str, SlotRun] = {}
        self.leases = Leases(self.by_id, referee, out)
        self._machine = machine
        self._claims = claims
        self._referee = referee
        self._policy = policy
        self._load = load
        self._ads = ads
        self._starters = starters
        self._out = out
        # Runs that wait for their owner's starter to come up.
        self._unsent: dict[str, StartRun] = {}

    def send(self, run: SlotRun, start: StartRun) -> None:
        if run.starter in self._out.starters:
            self._out.tell_starter(run.starter, start)
        else:
            self._unsent[run.id] = start
            self._starters.ask_for(run.starter)

    def settle(self) -> None:
        """Give up waiting where it is in vain: for a starter to come up, or for a schedd's last word."""
        out = self._out
        for run in [self.by_id[run_id] for run_id in self._unsent]:
            if stop := run.marks.stop:
                self._ended(run, RunEnded(run.id, RunOutcome.STOPPED, out.now.wall, reason=stop.reason))
            elif out.has_passed(run.began_at + STARTER_WAIT_S):
                reason = "no starter came up for its owner; the master's log on the execute host says why"
                self._ended(run, RunEnded(run.id, RunOutcome.LOST, out.now.wall, reason=reason))
        if self._machine.wind_down.wind_down is WindDown.EVICT:
            self._drop([run for run in self.by_id.values() if self._is_not_worth_waiting_for(run)])

    def _is_not_worth_waiting_for(self, run: SlotRun) -> bool:
        """A schedd that never hears of an eviction starts the job again all the same, after its lease."""
        if run.ended is None or run.ended.outcome in (RunOutcome.EXITED, RunOutcome.FAILED):
            return False
        # The master brings back a schedd of this host.
        return run.schedd != self._machine.host and self._out.has_passed(run.left_at + _FAREWELL_S)

    def hold_unsent(self, starter: str, reason: str) -> None:
        code = HoldCode.FAILED_TO_CREATE_PROCESS.value
        for run in [self.by_id[run_id] for run_id in self._unsent]:
            if run.starter == starter:
                self._ended(
                    run,
                    RunEnded(run.id, RunOutcome.FAILED, self._out.now.wall, reason=reason, hold_code=code),
                )

    def read_output(self, schedd: str, request: ReadOutput | WriteInput) -> None:
        run = self._of(schedd, request.run)
        if run and run.starter in self._out.starters:
            self._out.tell_starter(run.starter, request)
        else:
            answer = OutputRead(request.run, request.request, problem="the job is not running just now")
            self._out.tell_schedd(schedd, answer)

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
                self._out.tell_schedd(run.schedd, report)

    def stop(self, schedd: str, order: StopRun) -> None:
        run = self._of(schedd, order.run)
        if run and run.claim:
            slot = run.claim.slot
            grace_s = max(min(order.grace_s, self._policy.vacate_time(slot, run)), 0.0)
            self._referee.stop(slot, run, Eviction(order.cause, order.reason, self._out.now.steady + grace_s))
            self._referee.review(slot)
        elif run and run.is_in_line:
            # It may just have begun. Then we hear of that soon, and stop it properly.
            run.early_stop = order
            self._out.tell_starter(run.starter, WithdrawRun(run.id))

    def withdraw(self, schedd: str, order: WithdrawRun) -> None:
        if run := self._of(schedd, order.run):
            self._out.tell_starter(run.starter, order)

    def freeze(self, schedd: str, order: FreezeRun) -> None:
        if (run := self._of(schedd, order.run)) and run.claim:
            self._referee.freeze_for_user(run.claim.slot, run, order.frozen)

    def forget(self, schedd: str, order: ForgetRuns) -> None:
        ended = []
        for run_id in order.runs:
            if run := self._of(schedd, run_id):
                run.is_unwanted = True
                if run.is_in_line:
                    self.stop(schedd, StopRun(run.id, StopCause.VACATE, 0.0, _UNWANTED))
                elif run.claim is None:
                    ended.append(run)
                    if run.sent_to:
                        run.sent_to.known_until = max(run.sent_to.known_until, run.left_at)
                elif run.marks.stop is None:
                    self._referee.evict(run.claim.slot, run, _UNWANTED, 0.0)
        self._drop(ended)

    def greet(self, schedd: str) -> None:
        """Tell a schedd that has just connected all that it may have missed."""
        out = self._out
        runs = [run for run in self.by_id.values() if run.schedd == schedd and not run.is_unwanted]
        out.tell_schedd(schedd, RunsHere([run.id for run in runs]))
        for run in runs:
            for report in (run.started, run.update, run.ended):
                if report:
                    out.tell_schedd(schedd, report)
        if runs:
            # The starter's last renewal may have found no schedd. We share its clock.
            out.tell_schedd(schedd, RenewLeases(out.now.steady, [run.id for run in runs]))

    def _started(self, run: SlotRun, report: RunStarted) -> None:
        run.started = report
        self._out.tell_schedd(run.schedd, report)
        if run.claim:
            self._referee.review(run.claim.slot)

    def _updated(self, run: SlotRun, report: RunUpdate) -> None:
        was = (run.update.frozen, run.update.freezes) if run.update else (False, 0)
        run.update = report
        self._out.tell_schedd(run.schedd, report)
        if run.claim is None:
            return
        slot = run.claim.slot
        self._load.note_usage(run, report.usage)
        usage = slot_ads.usage_attributes(report.usage, run.cpu_rate)
        slot.ad.update(usage)
        run.job = ClassAd(usage, run.job.parent or run.job)
        self._ads.active(slot)
        if report.frozen and not run.is_saved:
            # An earlier startd froze it and could not save why, so nothing else would ever thaw it.
            self._referee.enforce(slot, run)
        # The echo of a freeze or thaw is no news. Reviewing it would let SUSPEND and CONTINUE spin.
        if was == (report.frozen, report.freezes):
            self._referee.review(slot)

    def _ended(self, run: SlotRun, report: RunEnded) -> None:
        if run.ended:
            return
        self._unsent.pop(run.id, None)
        if run.sent_to and run.is_in_line:
            run.sent_to.line.remove(run)
        run.ended, run.left_at = _as_decided(report, run.marks.stop), self._out.now.steady
        self._load.note_end(run, report.usage)
        if run.claim and not report.passes_slot_on:
            for waiting in run.claim.line[:]:
                self._ended(waiting, RunEnded(waiting.id, RunOutcome.RETURNED, report.at))
        self._leave_slot(run)
        if run.is_unwanted:
            self._drop([run])
        self._out.tell_schedd(run.schedd, run.ended)

    def reconcile(self, starter: str, listing: RunsHere, saved: dict[str, RunDecisions]) -> None:
        """Agree with a starter that has just connected: it knows which runs exist."""
        here = set(listing.runs)
        for run in list(self.by_id.values()):
            if run.starter != starter or run.id in here:
                continue
            if start := self._unsent.pop(run.id, None):
                self._out.tell_starter(starter, start)
                if run.claim and run.is_saved:
                    self._referee.enforce(run.claim.slot, run)
            else:
                self._ended(
                    run, RunEnded(run.id, RunOutcome.LOST, self._out.now.wall, reason="its starter died")
                )
        unknown = [
            (start, start.slot)
            for start in reversed(listing.starts)
            if start.slot
            and start.run not in self.by_id
            and self._starters.is_genuine(starter, start, start.slot)
        ]
        ended = set(listing.ended)
        # Of the runs on one slot, only the latest can be alive.
        for start, ticket in sorted(unknown, key=lambda pair: -claim_snapshot.began_at(pair[1])):
            try:
                self._adopt(start, ticket, saved.pop(start.run, None), start.run in ended)
            except Exception:
                self._out.report_failure(job=start.job_id)
        for run_id in listing.runs:
            if (known := self.by_id.get(run_id)) is None or known.starter != starter:
                reason = "the startd cannot tell whose run it is"
                self._out.tell_starter(starter, StopRun(run_id, StopCause.VACATE, 0.0, reason))
                self._out.tell_starter(starter, ForgetRuns([run_id]))
            elif known.claim and known.is_saved:
                self._referee.enforce(known.claim.slot, known)

    def _adopt(self, start: StartRun, ticket: ClassAd, marks: RunDecisions | None, has_ended: bool) -> None:
        claim = claim_snapshot.read_ticket(start.claim, ticket, self._out.now)
        run = self.remember(start, claim.schedd, claim_snapshot.began_at(ticket))
        if marks:
            run.marks, run.is_saved = marks, True
        present = self._machine.slots.get(claim.slot.name)
        if not has_ended and (present is None or present.claim is None):
            self._machine.add(claim.slot)
            self._machine.describe()
            self._claims.open(claim)
            self.activate(claim, run, ticket.integer("JobStart"))
            claim.slot.ad["EnteredCurrentActivity"] = ticket.integer("JobStart")
            if paused_s := run.marks.paused_s(self._out.now.steady):
                claim.slot.ad["TotalJobSuspendTime"] = int(paused_s)
            self._out.log("run_adopted", job=run.job_id, slot=claim.slot.name)

    def remember(self, start: StartRun, schedd: str, began_at: float) -> SlotRun:
        ends_at = self._out.now.steady + start.lease_s
        starter = self._starters.name_for(start.user)
        run = SlotRun(
            start.run, start.job_id, start.job, schedd, None, began_at, start.lease_s, ends_at, starter
        )
        self.by_id[run.id] = run
        return run

    def activate(self, claim: Claim, run: SlotRun, job_start: int) -> None:
        slot = claim.slot
        run.claim, claim.run = claim, run
        claim.jobs += 1
        self._machine.move(slot, Trigger.JOB_STARTS)
        slot_ads.show_run(slot.ad, run, job_start, self._machine.settings.job_attributes)
        slot.ad["CurrentRank"] = claim.rank = self._policy.number("RANK", slot, run.job)
        run.vacate_s = max(self._policy.number("MACHINEMAXVACATETIME", slot, run.job), 0.0)
        self.leases.check(run)

    def _leave_slot(self, run: SlotRun) -> None:
        """The starter has already begun the next in line, if there is one."""
        claim, run.claim = run.claim, None
        if claim is None:
            return
        claim.run = None
        claim.idle_since = self._out.now.steady
        slot_ads.clear_run(claim.slot.ad, run)
        if claim.line:
            self._machine.move(claim.slot, Trigger.JOB_ENDS)
            following = claim.line.pop(0)
            following.began_at = self._out.now.steady
            self.activate(claim, following, int(self._out.now.wall))
            if following.early_stop:
                self.stop(following.schedd, following.early_stop)
            elif claim.recalled_because or claim.successor or self._machine.closed_because():
                self._referee.review(claim.slot)
        elif run.marks.stop:
            self._referee.release(claim, run.marks.stop.reason)
        else:
            self._machine.move(claim.slot, Trigger.JOB_ENDS)
            self._referee.review(claim.slot)

    def _drop(self, runs: list[SlotRun]) -> None:
        for run in runs:
            self.by_id.pop(run.id, None)
        for starter, run_ids in ids_by_starter(runs).items():
            self._out.tell_starter(starter, ForgetRuns(run_ids))

    def _of(self, schedd: str, run_id: str) -> SlotRun | None:
        run = self.by_id.get(run_id)
        return run if run and run.schedd == schedd else None


def _as_decided(report: RunEnded, stop: Eviction | None) -> RunEnded:
    """The starter knows only that the run was stopped, and not what the schedd should make of that."""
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
