"""Admits or refuses each run that a schedd sends, to start at once or to be prefetched."""

from __future__ import annotations

import copy

import attrs

from pybatchd.common.classad import ClassAd
from pybatchd.common.classad.formats import format_long
from pybatchd.common.job.images import image_kind
from pybatchd.common.job.resources import fits, requested
from pybatchd.common.protocol.messages.claims import ClaimClosed
from pybatchd.common.protocol.messages.runs import RunEnded, RunOutcome, StartRun
from pybatchd.daemons.startd.model.events import Context
from pybatchd.daemons.startd.model.records import Claim, SlotRun
from pybatchd.daemons.startd.model.starter_links import StarterLinks
from pybatchd.daemons.startd.policy.policy_enforcement import PolicyEnforcer
from pybatchd.daemons.startd.runs.run_tracking import RunTracker
from pybatchd.daemons.startd.slots import claim_snapshot, slot_ads
from pybatchd.daemons.startd.slots.claim_table import Claims
from pybatchd.daemons.startd.slots.machine import Machine
from pybatchd.daemons.startd.slots.policy_evaluation import PolicyEvaluator

_MOST_PREFETCHED = 100
# Formatting a slot's ad costs too much to be done for each short job.
_MACHINE_AD_LIFE_S = 5.0


@attrs.define
class RunAdmission:
    """Checks a run against its claim, its slot's size and START, and sends it to its starter."""

    _machine: Machine
    _claims: Claims
    _enforcer: PolicyEnforcer
    _policy: PolicyEvaluator
    _runs: RunTracker
    _starters: StarterLinks
    _context: Context

    def take(self, schedd: str, start: StartRun) -> None:
        if start.run in self._runs.by_id:
            return
        context, claim = self._context, self._claims.by_id.get(start.claim)
        if claim is None or claim.schedd != schedd:
            context.tell_schedd(schedd, ClaimClosed(start.claim))
            self._refuse(schedd, start, "the claim has ended")
        elif claim.run and not (start.after and self._may_prefetch(claim, claim.run, start)):
            self._refuse(schedd, start, "the claim is running another job")
        elif reason := self._refusal_reason(claim, start.job):
            self._enforcer.end_claim(claim, reason)
            self._refuse(schedd, start, reason)
        else:
            self._send_to_starter(claim, start)

    def _may_prefetch(self, claim: Claim, present: SlotRun, start: StartRun) -> bool:
        return (
            len(claim.prefetched) < _MOST_PREFETCHED
            and present.starter == self._starters.name_for(start.user)
            and present.starter in self._context.starters
            and self._enforcer.allows_prefetch(claim)
        )

    def _refusal_reason(self, claim: Claim, job: ClassAd) -> str:
        slot = claim.slot
        if reason := self._machine.closed_because():
            return reason
        request = requested(job, slot.ad, self._context.now.wall)
        if request is None or not fits(request, slot.ad):
            return "the slot has less than the job requests"
        return (
            "" if self._policy.is_true("START", slot, job) else "the machine's START policy refuses the job"
        )

    def _refuse(self, schedd: str, start: StartRun, reason: str) -> None:
        outcome = RunOutcome.RETURNED if start.after else RunOutcome.REFUSED
        if outcome is RunOutcome.REFUSED:
            self._context.log("run_refused", job=start.job_id, reason=reason)
        self._context.tell_schedd(schedd, RunEnded(start.run, outcome, self._context.now.wall, reason=reason))

    def _ad_without_job(self, claim: Claim) -> ClassAd:
        """Return the slot's ad without the running job, whose MemoryUsage the next job must not see."""
        ad = self._machine.full_ad(claim.slot)
        if claim.run:
            slot_ads.clear_run(ad, claim.run)
        return ad

    def _send_to_starter(self, claim: Claim, order: StartRun) -> None:
        context, start = self._context, copy.copy(order)
        snapshot = claim_snapshot.of_run(claim, context.now)
        if start.transfer or image_kind(start.job):
            # The starter finds the container runtimes in the whole ad.
            snapshot.parent = self._ad_without_job(claim)
        if context.now.steady > claim.machine_ad_at + _MACHINE_AD_LIFE_S:
            claim.machine_ad, claim.machine_ad_at = (
                format_long(self._ad_without_job(claim)),
                context.now.steady,
            )
        start.machine_ad = claim.machine_ad
        self._starters.sign(start, snapshot)
        run = self._runs.add(start, claim, context.now.steady)
        start.slot, start.schedd_address = snapshot, context.schedds[claim.schedd].dialled
        # The order may have been delayed, so its lease cannot count from now. It counts from the latest event
        # on this claim that the schedd had heard of when it sent the order.
        start.lease_from = claim.known_until if order.after else claim.idle_since
        if claim.run:
            start.after = (claim.prefetched[-1] if claim.prefetched else claim.run).id
            claim.prefetched.append(run)
        else:
            start.after = ""
            self._runs.give_slot(run, int(context.now.wall))
        self._runs.send(run, start)
