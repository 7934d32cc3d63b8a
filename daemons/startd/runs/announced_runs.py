"""Keeps a claim's slot in step with its work, and follows the announced run that holds the slot."""

from __future__ import annotations

import attrs

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.run_state import RunEvent
from pybatchd.common.protocol.messages.nodes import NodeOrder, NodeReady
from pybatchd.common.protocol.messages.runs import (
    MAX_WAIT_S,
    BundledRun,
    FreezeRun,
    RunAnnounced,
    RunStarted,
    RunUpdate,
    StopRun,
)
from pybatchd.daemons.startd.model.events import Context
from pybatchd.daemons.startd.model.records import Bundle, Claim, Eviction, RunDecisions, SlotRun
from pybatchd.daemons.startd.model.slot_states import SlotState, Trigger
from pybatchd.daemons.startd.policy.policy_enforcement import PolicyEnforcer
from pybatchd.daemons.startd.slots import slot_ads
from pybatchd.daemons.startd.slots.advertiser import Advertiser
from pybatchd.daemons.startd.slots.claim_table import Claims
from pybatchd.daemons.startd.slots.load_average import LoadMeter
from pybatchd.daemons.startd.slots.machine import Machine
from pybatchd.daemons.startd.slots.policy_evaluation import PolicyEvaluator


@attrs.define
class AnnouncedRuns:
    """The runs that the startd sees one by one. Each claim has at most one, so they need no index."""

    _machine: Machine
    _claims: Claims
    _enforcer: PolicyEnforcer
    _policy: PolicyEvaluator
    _load: LoadMeter
    _ads: Advertiser
    _context: Context

    def find(self, run_id: str, *, schedd: str = "", starter: str = "") -> SlotRun | None:
        """Return the announced run of that name, if it belongs to that schedd or to that starter."""
        for claim in self._claims.by_id.values():
            if (run := claim.run) and run.id == run_id and (schedd == claim.schedd or starter == run.starter):
                return run
        return None

    def give_slot(self, bundle: Bundle) -> None:
        """Give a free slot to a new bundle."""
        if bundle.start.is_announced:
            self._announce(bundle, bundle.start.runs[0], bundle.began_at)
        else:
            self.show_bundle(bundle)

    def show_bundle(self, bundle: Bundle) -> None:
        """Show the bundle's next job on its slot, where it stands for all that are not announced."""
        first = next(iter(bundle.open_runs.values()))
        self._show_job(bundle.claim, first.job_id, bundle.start.ad_of(first), self._context.now.wall)

    def take_announcement(self, bundle: Bundle, report: RunAnnounced) -> None:
        now, claim = self._context.now, bundle.claim
        if report.run not in bundle.open_runs or bundle not in claim.bundles:
            return
        self._context.tell_schedd(claim.schedd, report)
        if claim.run is None or claim.run.id != report.run:
            # The bounds hold even if the wall clock has been set since the run began.
            began_at = min(now.steady - (now.wall - report.at), now.steady, bundle.began_at + MAX_WAIT_S)
            self._announce(bundle, bundle.open_runs[report.run], max(began_at, bundle.began_at))
        assert claim.run
        claim.run.announcement = report
        if claim.run.has_decisions:
            self._enforcer.enforce(claim.run)
        if claim.vacate_request:
            self._enforcer.vacate(claim.run, claim.vacate_request)
        orders, claim.early_orders = claim.early_orders, []
        for order in orders:
            self.take_order(claim.schedd, order)
        self._enforcer.review(claim.slot)

    def take_order(self, schedd: str, order: StopRun | FreezeRun) -> None:
        run = self.find(order.run, schedd=schedd)
        if run is None:
            # After a restart, the schedd can repeat its order before the starter repeats the announcement.
            for claim in self._claims.by_id.values():
                if claim.schedd == schedd and any(order.run in each.open_runs for each in claim.bundles):
                    claim.early_orders = [*claim.early_orders[-1:], order]
        elif isinstance(order, FreezeRun):
            self._enforcer.freeze_for_user(run, order.frozen)
        else:
            grace_s = max(min(order.grace_s, self._policy.vacate_time(run)), 0.0)
            self._enforcer.stop(run, Eviction(order.cause, order.reason, self._context.now.steady + grace_s))
            self._enforcer.review(run.slot)

    def forward_node_order(self, schedd: str, order: NodeOrder) -> None:
        if run := self.find(order.run, schedd=schedd):
            self._context.tell_starter(run.starter, order)

    def take_report(self, starter: str, report: NodeReady | RunStarted | RunUpdate) -> None:
        run = self.find(report.run, starter=starter)
        if run is None:
            return
        if isinstance(report, RunUpdate) and run.decisions.suspended_at is not None:
            report.is_by_policy, report.is_for_desk = True, self._machine.settings.suspends_for_desk
        self._context.tell_schedd(run.schedd, report)
        if isinstance(report, NodeReady):
            run.ready_report = report
            return
        if isinstance(report, RunUpdate):
            self._update(run, report)
            return
        run.start_report = report
        run.change_state(RunEvent.PROGRAM_STARTS)
        if run.decisions.frozen:
            run.change_state(RunEvent.FREEZES)
        self._enforcer.review(run.slot)

    def clear_slot(self, claim: Claim) -> None:
        """Take the job that the claim's slot shows off it."""
        if claim.run:
            claim.run.change_state(RunEvent.ENDS)
        claim.run = None
        slot_ads.clear_job(claim.slot.ad, claim)
        claim.copied_attributes.clear()

    def _announce(self, bundle: Bundle, entry: BundledRun, began_at: float) -> None:
        claim, job, now = bundle.claim, bundle.start.ad_of(entry), self._context.now
        self._show_job(claim, entry.job_id, job, round(now.wall - (now.steady - began_at), 3))
        vacate_s = max(self._policy.number("MACHINEMAXVACATETIME", claim.slot, job), 0.0)
        decisions = bundle.decisions.get(entry.run) or RunDecisions()
        claim.run = SlotRun(entry.run, entry.job_id, job, bundle, began_at, vacate_s, decisions)
        if paused_s := decisions.paused_s(now.steady):
            claim.slot.ad["TotalJobSuspendTime"] = int(paused_s)

    def _show_job(self, claim: Claim, job_id: str, job: ClassAd, began_at: float) -> None:
        slot = claim.slot
        if slot.state is not SlotState.CLAIMED:
            self.clear_slot(claim)
            self._machine.change_state(slot, Trigger.JOB_ENDS)
        self._machine.change_state(slot, Trigger.JOB_STARTS)
        slot_ads.show_job(claim, job_id, job, int(began_at), self._machine.settings.job_attributes)
        slot.ad["CurrentRank"] = claim.rank = self._policy.number("RANK", slot, job)

    def _update(self, run: SlotRun, report: RunUpdate) -> None:
        earlier, run.update_report = run.update_report, report
        self._load.note_usage(run, report.usage)
        usage = slot_ads.usage_attributes(report.usage, run.cpu.rate)
        run.slot.ad.update(usage)
        run.job.update(usage)
        self._ads.active(run.slot)
        if report.frozen and not run.has_decisions:
            # An earlier startd froze it but could not save that decision, so nothing else would thaw it.
            self._enforcer.enforce(run)
        # A report that confirms a freeze or thaw causes no review, or SUSPEND and CONTINUE could loop.
        if (report.frozen, report.freezes) == ((earlier.frozen, earlier.freezes) if earlier else (False, 0)):
            self._enforcer.review(run.slot)
