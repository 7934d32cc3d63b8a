"""Checks the negotiator's matches again, and turns them into claims."""

from __future__ import annotations

import attrs

from pybatchd.common.classad import ClassAd, Expr, holds
from pybatchd.common.job.gpus import AVAILABLE, GPUS
from pybatchd.common.job.resources import fits, requested
from pybatchd.common.protocol.messages.claims import ClaimGranted, Match, MatchAnswer
from pybatchd.daemons.startd.model.events import Context
from pybatchd.daemons.startd.model.records import Claim, Preemption, Slot, SlotKind
from pybatchd.daemons.startd.model.slot_states import SlotState
from pybatchd.daemons.startd.policy.policy_enforcement import PolicyEnforcer
from pybatchd.daemons.startd.policy.rests import Rests
from pybatchd.daemons.startd.slots.advertiser import Advertiser
from pybatchd.daemons.startd.slots.claim_table import Claims
from pybatchd.daemons.startd.slots.machine import Machine
from pybatchd.daemons.startd.slots.policy_evaluation import PolicyEvaluator

# A match can arrive before the connection to a schedd that has just started. It waits this long.
SCHEDD_WAIT_S = 5.0


class _RefusedError(Exception):
    """A match is refused, for the reason in the message."""


@attrs.define
class Matcher:
    """Grants or refuses each match, and holds those that wait for a schedd or for a preemption."""

    _claim_prefix: str
    _machine: Machine
    _claims: Claims
    _enforcer: PolicyEnforcer
    _rests: Rests
    _policy: PolicyEvaluator
    _ads: Advertiser
    _context: Context
    _claims_granted: int = 0
    # The matches that wait for their schedd to connect, each with its deadline.
    _early: list[tuple[Match, float]] = attrs.Factory(list)
    _waiting: dict[Preemption, Slot] = attrs.Factory(dict)

    def validate(self) -> None:
        slots = self._machine.slots.values()
        assert all(self._waiting.get(each) is slot for slot in slots for each in slot.waiting)
        for slot in slots:
            if slot.claim and slot.claim.preemption:
                assert slot.claim.preemption in self._waiting, slot.name
                assert slot.claim in slot.claim.preemption.victims, slot.name

    def take(self, match: Match) -> None:
        if match.schedd in self._context.schedds or self._machine.closed_because():
            self._consider(match, match.preempts)
        else:
            self._early.append((match, self._context.now.steady + SCHEDD_WAIT_S))

    def finish_step(self) -> None:
        """Go on with the matches that waited for a schedd, or for their victims to leave."""
        early, self._early = self._early, []
        for match, deadline in early:
            if match.schedd in self._context.schedds or self._context.is_due_else_set_timer(deadline):
                self._consider(match, match.preempts)
            else:
                self._early.append((match, deadline))
        for preemption in list(self._waiting):
            match = preemption.match
            if not preemption.remaining() or self._obstacle(match):
                self._withdraw(preemption)
                self._consider(match, [])

    def abandon(self) -> None:
        """Drop the waiting matches, because the negotiator is gone and will match those jobs again."""
        self._early.clear()
        for preemption in list(self._waiting):
            self._withdraw(preemption)

    def _consider(self, match: Match, preempts: list[str]) -> None:
        try:
            with self._policy.budget_for(match.schedd, match.job):
                slot, request = self._check(match)
                if victims := self._victims(match, slot, preempts):
                    self._preempt(Preemption(match, request, victims), slot)
                else:
                    self._grant(match, slot, request)
        except _RefusedError as refusal:
            self._refuse(match, str(refusal))
        except Exception:
            self._context.report_failure(match=match.id)
            self._refuse(match, "the startd had an internal error, which its log shows")

    def _refuse(self, match: Match, reason: str) -> None:
        self._context.log("match_refused", match=match.id, slot=match.slot, reason=reason)
        # The negotiator may have matched an old ad.
        if slot := self._machine.slots.get(match.slot):
            self._ads.changed(slot)
        self._ads.answer(MatchAnswer(match.id, reason))

    def _obstacle(self, match: Match) -> str:
        is_connected = match.schedd in self._context.schedds
        reason = self._machine.closed_because() or self._rests.reason_for(match.schedd, match.job)
        return reason or ("" if is_connected else "its schedd cannot be reached")

    def _check(self, match: Match) -> tuple[Slot, dict[str, int]]:
        slot, job, now = self._machine.slots.get(match.slot), match.job, self._context.now.wall
        if obstacle := self._obstacle(match):
            raise _RefusedError(obstacle)
        if slot is None or slot.kind is SlotKind.DYNAMIC:
            raise _RefusedError("there is no such static or partitionable slot")
        if slot.waiting and slot.kind is SlotKind.STATIC:
            raise _RefusedError("another match waits for the slot")
        if slot.claim is None:
            self._enforcer.review(slot)
        if slot.state is SlotState.OWNER:
            raise _RefusedError("the machine's IS_OWNER policy is true")
        request = requested(job, slot.ad, now)
        if request is None:
            raise _RefusedError("one of the job's requests is negative or not a number")
        return slot, request

    def _victims(self, match: Match, slot: Slot, names: list[str]) -> list[Claim]:
        """Return the claims that the match must preempt. Slots that have become free are skipped."""
        victims = []
        for name in dict.fromkeys(names):
            victim = self._machine.slots.get(name)
            if victim is None or victim.claim is None:
                continue
            if slot.name not in (victim.name, victim.parent):
                raise _RefusedError(f"{name} is not part of the slot")
            if victim.claim.preemption:
                raise _RefusedError(f"another match waits for {name}")
            if not self._policy.is_true("START", victim, match.job):
                raise _RefusedError("the machine's START policy refuses the job")
            rank = self._policy.number("RANK", victim, match.job)
            if rank < victim.claim.rank or (rank == victim.claim.rank and not match.by_priority):
                raise _RefusedError(f"the machine's RANK does not prefer the job to that on {name}")
            victims.append(victim.claim)
        return victims

    def _preempt(self, preemption: Preemption, slot: Slot) -> None:
        self._check_job_would_fit(preemption, slot)
        self._waiting[preemption] = slot
        slot.waiting.append(preemption)
        self._mark_victims(slot, preemption.victims, preemption)
        if not preemption.remaining():
            self._withdraw(preemption)
            self._grant(preemption.match, slot, preemption.request)

    def _check_job_would_fit(self, preemption: Preemption, slot: Slot) -> None:
        """Refuse the match unless its job could run once the victims have left."""
        freed = [] if slot.kind is SlotKind.STATIC else [claim.slot.size for claim in preemption.victims]
        for name, amount in preemption.request.items():
            if amount > slot.ad.integer(name) + sum(size.get(name, 0) for size in freed):
                raise _RefusedError(f"the slot would have too little {name}")
        job, offer = preemption.match.job, self._machine.full_ad(preemption.victims[0].slot)
        if slot.kind is SlotKind.PARTITIONABLE:
            offer = ClassAd(preemption.request, parent=offer)
            if GPUS in slot.assigned:
                staying = [
                    each for each in self._machine.children(slot) if each.claim not in preemption.victims
                ]
                offer[AVAILABLE] = self._machine.gpus_left_by(staying, slot)
        if not holds(job.find("requirements"), job, offer, self._context.now.wall):
            raise _RefusedError("the job's Requirements would not be met by the slot that it gets")

    def _withdraw(self, preemption: Preemption) -> None:
        slot = self._waiting.pop(preemption)
        slot.waiting.remove(preemption)
        self._mark_victims(slot, preemption.remaining(), None)

    def _mark_victims(self, slot: Slot, victims: list[Claim], preemption: Preemption | None) -> None:
        self._machine.recount(slot)
        for claim in victims:
            claim.preemption = preemption
            self._ads.changed(claim.slot)
            self._enforcer.review(claim.slot)

    def _grant(self, match: Match, slot: Slot, request: dict[str, int]) -> None:
        self._check_free(match, slot, request)
        if slot.kind is SlotKind.PARTITIONABLE:
            slot = self._machine.carve(slot, request, match.job)
        self._claims_granted += 1
        claim_id, now = f"{self._claim_prefix}#{self._claims_granted}", self._context.now.steady
        claim = Claim(claim_id, match.id, match.schedd, match.submitter, slot, now, now)
        self._claims.open(claim)
        # The claimed slot differs from the matched one. Refusing now saves the schedd a failed start.
        if mismatch := self._mismatch(match, slot):
            self._claims.discard(claim)
            if slot.kind is SlotKind.STATIC:
                self._enforcer.review(slot)
            raise _RefusedError(f"{mismatch} once the slot is claimed and has only what the job requests")
        slot.ad["CurrentRank"] = claim.rank = self._policy.number("RANK", slot, match.job)
        ad = self._machine.full_ad(slot)
        if match.preempts and not match.by_priority:
            # Without this, the schedd could give the slot back to the very job that was evicted from it.
            ad["Requirements"] = Expr("START && real(MY.Rank ?: 0) >= MY.CurrentRank")
        self._context.tell_schedd(
            match.schedd, ClaimGranted(claim.id, match.id, match.submitter, match.autocluster, ad)
        )
        self._context.log("claim_granted", slot=slot.name, submitter=match.submitter)
        self._ads.answer(MatchAnswer(match.id))
        self._enforcer.review(slot)

    def _check_free(self, match: Match, slot: Slot, request: dict[str, int]) -> None:
        if slot.state is not SlotState.UNCLAIMED:
            raise _RefusedError(f"the slot is {slot.state}")
        if not fits(request, slot.ad):
            raise _RefusedError("the slot has less than the job requests")
        if mismatch := self._mismatch(match, slot):
            raise _RefusedError(mismatch)

    def _mismatch(self, match: Match, slot: Slot) -> str:
        job = match.job
        if not self._policy.is_true("START", slot, job):
            return "the machine's START policy refuses the job"
        is_met = holds(job.find("requirements"), job, self._machine.full_ad(slot), self._context.now.wall)
        return "" if is_met else "the job's Requirements are not met"
