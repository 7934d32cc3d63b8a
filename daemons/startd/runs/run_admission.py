"""Approving each run that a schedd sends, for its claim's slot or for the line behind it."""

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
from pybatchd.daemons.startd.model.starter_links import Starters
from pybatchd.daemons.startd.policy.policy_enforcement import PolicyEnforcer
from pybatchd.daemons.startd.runs.run_tracking import RunTracker
from pybatchd.daemons.startd.slots import claim_snapshot, slot_ads
from pybatchd.daemons.startd.slots.claim_table import Claims
from pybatchd.daemons.startd.slots.machine import Machine
from pybatchd.daemons.startd.slots.policy_evaluation import Policy

_LONGEST_LINE = 100
# Formatting a slot's ad costs too much to be done for each short job.
_MACHINE_AD_LIFE_S = 5.0


@attrs.define
class RunAdmission:
    _machine: Machine
    _claims: Claims
    _referee: PolicyEnforcer
    _policy: Policy
    _runs: RunTracker
    _starters: Starters
    _out: Context

    def take(self, schedd: str, start: StartRun) -> None:
        if start.run in self._runs.by_id:
            return
        out, claim = self._out, self._claims.by_id.get(start.claim)
        if claim is None or claim.schedd != schedd:
            out.tell_schedd(schedd, ClaimClosed(start.claim))
            self._refuse(schedd, start, "the claim has ended")
        elif claim.run and not (start.after and self._may_follow(claim, claim.run, start)):
            self._refuse(schedd, start, "the claim is running another job")
        elif reason := self._objection(claim, start.job):
            if claim.run:
                self._claims.recall(claim, reason)
            else:
                self._referee.release(claim, reason)
            self._refuse(schedd, start, reason)
        else:
            self._pass_on(claim, start)

    def _may_follow(self, claim: Claim, present: SlotRun, start: StartRun) -> bool:
        return (
            len(claim.line) < _LONGEST_LINE
            and present.starter == self._starters.name_for(start.user)
            and present.starter in self._out.starters
            and self._referee.lets_line_grow(claim)
        )

    def _objection(self, claim: Claim, job: ClassAd) -> str:
        slot = claim.slot
        if reason := self._machine.closed_because():
            return reason
        request = requested(job, slot.ad, self._out.now.wall)
        if request is None or not fits(request, slot.ad):
            return "the slot has less than the job requests"
        return "" if self._policy.says("START", slot, job) else "the machine's START policy refuses the job"

    def _refuse(self, schedd: str, start: StartRun, reason: str) -> None:
        outcome = RunOutcome.RETURNED if start.after else RunOutcome.REFUSED
        if outcome is RunOutcome.REFUSED:
            self._out.log("run_refused", job=start.job_id, reason=reason)
        self._out.tell_schedd(schedd, RunEnded(start.run, outcome, self._out.now.wall, reason=reason))

    def _ad_without_job(self, claim: Claim) -> ClassAd:
        """It must not show the running job's MemoryUsage, which the next job's RequestMemory may read."""
        ad = self._machine.snapshot(claim.slot)
        if claim.run:
            slot_ads.clear_run(ad, claim.run)
        return ad

    def _pass_on(self, claim: Claim, order: StartRun) -> None:
        out, start = self._out, copy.copy(order)
        ticket = claim_snapshot.ticket_for_run(claim, out.now)
        if start.transfer or image_kind(start.job):
            # The starter finds the container runtimes in the whole ad.
            ticket.parent = self._ad_without_job(claim)
        if out.now.steady > claim.machine_ad_at + _MACHINE_AD_LIFE_S:
            claim.machine_ad, claim.machine_ad_at = format_long(self._ad_without_job(claim)), out.now.steady
        start.machine_ad = claim.machine_ad
        self._starters.seal(start, ticket)
        run = self._runs.remember(start, claim.schedd, out.now.steady)
        run.sent_to = claim
        start.slot, start.schedd_address = ticket, out.schedds[claim.schedd].dialled
        # The order may have been long on its way, but it answers news of ours.
        start.lease_from = claim.known_until if order.after else claim.idle_since
        if claim.run:
            start.after = (claim.line[-1] if claim.line else claim.run).id
            claim.line.append(run)
        else:
            start.after = ""
            self._runs.activate(claim, run, int(out.now.wall))
        self._runs.send(run, start)
