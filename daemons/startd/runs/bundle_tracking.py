"""Follows each bundle: sends it to its starter, passes its results to its schedd, and then frees its slot."""

from __future__ import annotations

import attrs

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.protocol.messages.runs import (
    BundlesHere,
    ForgetBundles,
    RecallBundle,
    RenewLeases,
    RunEnded,
    RunOutcome,
    RunsEnded,
    StartBundle,
)
from pybatchd.common.protocol.messages.session import WindDown
from pybatchd.daemons.startd.model.events import Context
from pybatchd.daemons.startd.model.records import Bundle, RunDecisions, ids_by_starter
from pybatchd.daemons.startd.model.slot_states import Trigger
from pybatchd.daemons.startd.model.starter_links import StarterLinks
from pybatchd.daemons.startd.policy.policy_enforcement import PolicyEnforcer
from pybatchd.daemons.startd.policy.rests import Rests
from pybatchd.daemons.startd.runs.announced_runs import AnnouncedRuns
from pybatchd.daemons.startd.slots import claim_snapshot
from pybatchd.daemons.startd.slots.claim_table import Claims
from pybatchd.daemons.startd.slots.load_average import LoadMeter
from pybatchd.daemons.startd.slots.machine import Machine

STARTER_WAIT_S = 60.0
# A host that is stopping tries for this long to report an eviction to another host's schedd.
_EVICTION_REPORT_WAIT_S = 3.0


@attrs.define
class BundleTracker:
    """Holds every bundle until all of its runs have ended and its schedd has told the startd to forget it."""

    _machine: Machine
    _claims: Claims
    _enforcer: PolicyEnforcer
    _rests: Rests
    _load: LoadMeter
    _announced: AnnouncedRuns
    _starters: StarterLinks
    _context: Context
    by_id: dict[str, Bundle] = attrs.Factory(dict)
    # The bundles that wait for their owner's starter to come up.
    _unsent: dict[str, Bundle] = attrs.Factory(dict)

    def validate(self) -> None:
        assert all(bundle.open_runs and self.by_id[name] is bundle for name, bundle in self._unsent.items())

    def begin(self, bundle: Bundle) -> None:
        """Put an admitted bundle on its claim, and send it to its starter."""
        claim = bundle.claim
        self.by_id[bundle.id] = bundle
        claim.bundles.append(bundle)
        claim.jobs += len(bundle.open_runs)
        if bundle.starter in self._context.starters:
            self._context.tell_starter(bundle.starter, bundle.start)
        else:
            self._unsent[bundle.id] = bundle
            self._starters.ask_for(bundle.starter)
        if len(claim.bundles) == 1:
            self._announced.give_slot(bundle)
        self._enforcer.check_lease(bundle)
        self._enforcer.review_bundle(bundle)

    def finish_step(self) -> None:
        """End the bundles whose starter did not come up, and drop evicted ones when the pool stops."""
        context = self._context
        for bundle in list(self._unsent.values()):
            run = bundle.claim.run
            if run and run.decisions.stop:
                self._abandon(bundle, RunOutcome.STOPPED, run.decisions.stop.reason)
            elif bundle.is_recalled and not run:
                self._end_runs(bundle, [], list(bundle.open_runs))
            elif context.is_due_else_set_timer(bundle.began_at + STARTER_WAIT_S):
                reason = "no starter came up for its owner; the master's log on the execute host says why"
                self._abandon(bundle, RunOutcome.LOST, reason)
        if self._machine.wind_down.wind_down is WindDown.EVICT:
            self._drop(list(filter(self._can_drop_unreported, self.by_id.values())), keeps_journal=True)

    def hold_unsent(self, starter: str, reason: str) -> None:
        """Put on hold the jobs that wait for a starter which cannot be launched."""
        for bundle in list(self._unsent.values()):
            if bundle.starter == starter:
                self._abandon(bundle, RunOutcome.FAILED, reason, HoldCode.FAILED_TO_CREATE_PROCESS.value)

    def of_starter(self, starter: str, bundle_id: str) -> Bundle | None:
        bundle = self.by_id.get(bundle_id)
        return bundle if bundle and bundle.starter == starter else None

    def take_results(self, bundle: Bundle, report: RunsEnded) -> None:
        """Pass on those of the results that are new and belong to the bundle."""
        open_runs = bundle.open_runs
        ended = [row for row in report.ended if row.run in open_runs]
        returned = [run_id for run_id in report.returned if run_id in open_runs]
        if ended or returned:
            self._rests.note_results(bundle, ended)
            self._end_runs(bundle, ended, returned)

    def recall(self, schedd: str, order: RecallBundle) -> None:
        if (bundle := self.by_id.get(order.bundle)) and bundle.claim.schedd == schedd:
            self._claims.break_off(bundle.claim)

    def forget(self, schedd: str, order: ForgetBundles) -> None:
        over = []
        for bundle in map(self.by_id.get, order.bundles):
            if bundle and (claim := bundle.claim).schedd == schedd:
                bundle.is_forgotten = True
                if bundle.open_runs:
                    self._enforcer.review_bundle(bundle)
                else:
                    over.append(bundle)
                    claim.known_until = max(claim.known_until, bundle.ended_at)
        self._drop(over)

    def repeat_reports(self, schedd: str) -> None:
        """Tell a schedd that has just connected all that it may have missed."""
        context = self._context
        bundles = [b for b in self.by_id.values() if b.claim.schedd == schedd and not b.is_forgotten]
        names = [bundle.id for bundle in bundles]
        context.tell_schedd(schedd, BundlesHere(names))
        for bundle in bundles:
            for results in bundle.results:
                context.tell_schedd(schedd, results)
        for bundle in bundles:
            if run := bundle.announced:
                for report in (run.announcement, run.ready_report, run.start_report, run.update_report):
                    if report:
                        context.tell_schedd(schedd, report)
        if names:
            # The starter's last renewal may have been lost. The startd has the same clock, so it can ask.
            context.tell_schedd(schedd, RenewLeases(context.now.steady, names))

    def reconcile(self, starter: str, listing: BundlesHere, saved: dict[str, RunDecisions]) -> None:
        """Match our bundles to the list of a starter that has just connected, and adopt the new ones."""
        context, here, ended = self._context, set(listing.bundles), set(listing.ended)
        # The last goes first, so that a claim does not pass its slot to a bundle that is gone too.
        for bundle in reversed(list(self.by_id.values())):
            if bundle.starter != starter or bundle.id in here or not bundle.open_runs:
                continue
            if self._unsent.pop(bundle.id, None):
                context.tell_starter(starter, bundle.start)
            elif bundle in bundle.claim.bundles[1:]:
                self._end_runs(bundle, [], list(bundle.open_runs))
            else:
                self._abandon(bundle, RunOutcome.LOST, "its starter died")
        unknown = [
            (start, start.slot)
            for start in reversed(listing.starts)
            if start.slot
            and start.bundle not in self.by_id
            and self._starters.has_valid_signature(starter, start, start.slot)
        ]
        # Of the claims that one slot has had, only the latest can be alive.
        for start, snapshot in sorted(unknown, key=lambda pair: -claim_snapshot.began_at(pair[1])):
            try:
                self._adopt(starter, start, snapshot, saved, start.bundle in ended)
            except Exception:
                context.report_failure(bundle=start.bundle)
        if strangers := [name for name in listing.bundles if not self.of_starter(starter, name)]:
            context.tell_starter(starter, ForgetBundles(strangers))
        for claim in self._claims.by_id.values():
            if claim.bundles and claim.bundles[0].starter == starter:
                self._enforcer.repeat_orders(claim)

    def _adopt(
        self,
        starter: str,
        start: StartBundle,
        snapshot: ClassAd,
        saved: dict[str, RunDecisions],
        is_over: bool,
    ) -> None:
        """Take over a bundle from an earlier startd, and rebuild its claim if the bundle is still at work."""
        now = self._context.now
        claim = self._claims.by_id.get(start.claim) or claim_snapshot.rebuild_claim(
            start.claim, snapshot, now
        )
        bundle = self.by_id[start.bundle] = Bundle.of(start, claim, starter, now.steady)
        bundle.began_at = claim_snapshot.began_at(snapshot)
        bundle.decisions = {name: saved.pop(name) for name in bundle.open_runs if name in saved}
        present = self._machine.slots.get(claim.slot.name)
        if is_over or (present and present.claim not in (None, claim)):
            return
        if claim.id not in self._claims.by_id:
            self._machine.add(claim.slot)
            self._machine.refresh_ads()
            self._claims.open(claim)
        claim.bundles.insert(0, bundle)
        claim.jobs += len(bundle.open_runs)
        # The claim's latest bundle has the slot. An earlier one can only be delivering its outputs.
        if len(claim.bundles) == 1:
            self._announced.give_slot(bundle)
            self._context.log("run_adopted", job=start.runs[0].job_id, slot=claim.slot.name)

    def _abandon(self, bundle: Bundle, outcome: RunOutcome, reason: str, hold_code: int = 0) -> None:
        """End a bundle that no starter has. Its present run gets the outcome, and the others are returned."""
        run = bundle.announced
        present = run.id if run else next(iter(bundle.open_runs))
        started_at = run.start_report.at if run and run.start_report else 0.0
        now = self._context.now.wall
        row = RunEnded(present, outcome, now, reason=reason, hold_code=hold_code, started_at=started_at)
        self._end_runs(bundle, [row], [run_id for run_id in bundle.open_runs if run_id != present])

    def _end_runs(self, bundle: Bundle, ended: list[RunEnded], returned: list[str]) -> None:
        claim, open_runs = bundle.claim, bundle.open_runs
        for run_id in [row.run for row in ended] + returned:
            open_runs.pop(run_id, None)
        if bundle.decisions:
            ended = [_as_decided(row, bundle.decisions.get(row.run)) for row in ended]
        results = RunsEnded(bundle.id, ended, returned)
        bundle.results.append(results)
        self._load.note_results(claim.run, ended)
        if not open_runs:
            bundle.ended_at = self._context.now.steady
            self._unsent.pop(bundle.id, None)
        # The slot goes first, so that a claim which ends is closed before the schedd could reuse it.
        if bundle in claim.bundles:
            claim.jobs -= len(returned)
            if returned:
                claim.broken_off = bundle.id
            self._advance_slot(bundle)
        if not bundle.is_forgotten:
            self._context.tell_schedd(claim.schedd, results)
        elif not open_runs:
            self._drop([bundle])

    def _advance_slot(self, bundle: Bundle) -> None:
        """After results of the bundle, show the work that now has the claim's slot, or free the slot."""
        claim, run = bundle.claim, bundle.claim.run
        was_first = claim.bundles[0] is bundle
        if not bundle.open_runs:
            claim.bundles.remove(bundle)
        if run.id in run.bundle.open_runs if run else bundle.open_runs or not was_first:
            return
        if claim.bundles:
            self._announced.show_bundle(claim.bundles[0])
            return
        self._announced.clear_slot(claim)
        claim.idle_since = self._context.now.steady
        if run and run.decisions.stop:
            self._enforcer.release(claim, run.decisions.stop.reason)
        else:
            self._machine.change_state(claim.slot, Trigger.JOB_ENDS)
            self._enforcer.review(claim.slot)

    def _can_drop_unreported(self, bundle: Bundle) -> bool:
        """Return whether we may stop without reporting it. The schedd requeues its jobs after the lease."""
        outcomes = {row.outcome for results in bundle.results for row in results.ended}
        if bundle.open_runs or outcomes & {RunOutcome.EXITED, RunOutcome.FAILED}:
            return False
        # A schedd on this host is worth waiting for, because the master restarts it.
        is_remote = bundle.claim.schedd != self._machine.host
        return is_remote and self._context.is_due_else_set_timer(bundle.ended_at + _EVICTION_REPORT_WAIT_S)

    def _drop(self, bundles: list[Bundle], keeps_journal: bool = False) -> None:
        for bundle in bundles:
            self.by_id.pop(bundle.id, None)
        for starter, names in ids_by_starter(bundles).items():
            self._context.tell_starter(starter, ForgetBundles(names, keeps_journal))


def _as_decided(row: RunEnded, decisions: RunDecisions | None) -> RunEnded:
    """Return the result of a stopped run as lost or as held, if its eviction says so."""
    stop = decisions.stop if decisions else None
    if stop is None or row.outcome is not RunOutcome.STOPPED:
        return row
    if stop.is_lost:
        return row.replace(outcome=RunOutcome.LOST)
    if stop.hold_subcode is None:
        return row
    code = HoldCode.STARTD_HELD_JOB.value
    return row.replace(outcome=RunOutcome.FAILED, hold_code=code, hold_subcode=stop.hold_subcode)
