"""Admits or refuses each bundle that a schedd sends for a claim."""

from __future__ import annotations

import attrs

from pybatchd.common.classad import ClassAd, Expr, referenced_closure
from pybatchd.common.classad.formats import format_long
from pybatchd.common.job.images import image_kind
from pybatchd.common.job.resources import fits, requested
from pybatchd.common.protocol.messages.claims import ClaimClosed
from pybatchd.common.protocol.messages.runs import (
    MAX_WAITING_RUNS,
    RunEnded,
    RunOutcome,
    RunsEnded,
    StartBundle,
)
from pybatchd.daemons.startd.model.events import Context
from pybatchd.daemons.startd.model.records import Bundle, Claim, Slot
from pybatchd.daemons.startd.model.starter_links import StarterLinks
from pybatchd.daemons.startd.policy.policy_enforcement import PolicyEnforcer
from pybatchd.daemons.startd.runs.bundle_tracking import BundleTracker
from pybatchd.daemons.startd.slots import claim_snapshot, slot_ads
from pybatchd.daemons.startd.slots.claim_table import Claims
from pybatchd.daemons.startd.slots.machine import Machine
from pybatchd.daemons.startd.slots.policy_evaluation import PolicyEvaluator

# Formatting a slot's ad costs too much to be done for each bundle.
_MACHINE_AD_LIFE_S = 5.0


@attrs.define
class BundleAdmission:
    """Checks each kind of job in a bundle against the slot's size and START, and sends the bundle on.

    An approval cannot grow stale, because the starter returns any run that has waited for MAX_WAIT_S.
    """

    _machine: Machine
    _claims: Claims
    _enforcer: PolicyEnforcer
    _policy: PolicyEvaluator
    _bundles: BundleTracker
    _starters: StarterLinks
    _context: Context

    def take(self, schedd: str, start: StartBundle) -> None:
        if start.bundle in self._bundles.by_id or not start.runs:
            return
        claim = self._claims.by_id.get(start.claim)
        if claim is None or claim.schedd != schedd:
            self._context.tell_schedd(schedd, ClaimClosed(start.claim))
            self._refuse(schedd, start, "the claim has ended")
            return
        if longest_s := claim.slot.ad.number("MaxJobLeaseDuration"):
            # The schedd has done this too, unless the limit is newer than the claim.
            start = start.replace(lease_s=min(start.lease_s, max(longest_s, 1.0)))
        bundle = Bundle.of(start, claim, self._starters.name_for(start.user), self._context.now.steady)
        with self._policy.budget_for(schedd, bundle.samples[0]):
            if len(bundle.open_runs) < len(start.runs):
                self._refuse(schedd, start, "its bundle names a run twice")
            elif not self._has_room(claim, bundle):
                self._refuse(schedd, start, "the claim is running another job")
            elif reason := self._refusal_reason(claim.slot, bundle):
                self._enforcer.end_claim(claim, reason)
                self._refuse(schedd, start, reason)
            else:
                self._complete_order(bundle)
                self._bundles.begin(bundle)

    def _has_room(self, claim: Claim, bundle: Bundle) -> bool:
        """Return whether the bundle may have the slot, now or after the claim's other bundles."""
        after = bundle.start.after
        if not claim.bundles:
            return not after or after != claim.broken_off
        last = claim.bundles[-1]
        return (
            bool(after)
            and last.id != claim.broken_off
            and sum(len(each.open_runs) for each in (*claim.bundles, bundle)) <= MAX_WAITING_RUNS + 1
            and last.starter == bundle.starter
            and last.starter in self._context.starters
            and self._enforcer.allows_waiting(claim)
        )

    def _refusal_reason(self, slot: Slot, bundle: Bundle) -> str:
        if reason := self._machine.closed_because():
            return reason
        for job in bundle.samples:
            request = requested(job, slot.ad, self._context.now.wall)
            if request is None or not fits(request, slot.ad):
                return "the slot has less than the job requests"
        if all(self._policy.is_true("START", slot, job) for job in _jobs_for_start(slot, bundle)):
            return ""
        return "the machine's START policy refuses the job"

    def _refuse(self, schedd: str, start: StartBundle, reason: str) -> None:
        ended, returned = [], [run.run for run in start.runs]
        if not start.after:
            self._context.log("run_refused", job=start.runs[0].job_id, reason=reason)
            ended.append(RunEnded(returned.pop(0), RunOutcome.REFUSED, self._context.now.wall, reason=reason))
        self._context.tell_schedd(schedd, RunsEnded(start.bundle, ended, returned))

    def _ad_without_job(self, claim: Claim) -> ClassAd:
        """Return the slot's ad without the running job, whose MemoryUsage the next job must not see."""
        ad = self._machine.full_ad(claim.slot)
        slot_ads.clear_job(ad, claim)
        return ad

    def _complete_order(self, bundle: Bundle) -> None:
        """Add to the bundle's StartBundle what the starter needs from the startd."""
        now, claim, order = self._context.now, bundle.claim, bundle.start
        snapshot = claim_snapshot.of_bundle(claim, now)
        if order.transfer or any(map(image_kind, bundle.samples)):
            # The starter finds the container runtimes in the whole ad.
            snapshot.parent = self._ad_without_job(claim)
        if now.steady > claim.machine_ad_at + _MACHINE_AD_LIFE_S:
            claim.machine_ad, claim.machine_ad_at = format_long(self._ad_without_job(claim)), now.steady
        self._starters.sign(order, snapshot)
        bundle.start = order.replace(
            slot=snapshot,
            machine_ad=claim.machine_ad,
            schedd_address=self._context.schedds[claim.schedd].dialled,
            after=claim.bundles[-1].id if claim.bundles else "",
            # The order may have been delayed, so its lease cannot count from now. It counts from the latest
            # event on this claim that the schedd had heard of when it sent the order.
            lease_from=claim.known_until if order.after else claim.idle_since,
        )


def _jobs_for_start(slot: Slot, bundle: Bundle) -> list[ClassAd]:
    """Return one job of each kind, or every job if START reads an attribute in which they can differ.

    That happens when START has changed since the schedd sorted its jobs into autoclusters.
    """
    start = bundle.start
    if isinstance(slot.ad["Start"], Expr) and len(start.runs) > len(bundle.samples):
        read = referenced_closure(slot.ad, ["Start"])
        read = read.union(*(referenced_closure(job, read) for job in bundle.samples))
        if any(name in run.own for run in start.runs for name in read):
            return [start.ad_of(run) for run in start.runs]
    return bundle.samples
