"""Whether a job and a slot want each other, and how much. Each answer is worked out once."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from pybatchd.common.classad import UNDEFINED, Attribute, ClassAd, Expr, decide, evaluate, matches
from pybatchd.common.classad.eval_budget import EvalBudget, EvalBudgets
from pybatchd.common.job.concurrency import concurrency_limits
from pybatchd.common.job.gpus import AVAILABLE, count_suitable_gpus
from pybatchd.common.job.resources import STANDARD_RESOURCES, requested
from pybatchd.daemons.negotiator.explain.requirements import suits
from pybatchd.daemons.negotiator.inventory.slots import Amounts, Slot, is_enough, is_volatile, weight_of
from pybatchd.daemons.negotiator.settings import NegotiatorSettings

# So that one user's costly expressions cannot hold up everyone's matches.
_ALLOWANCES = EvalBudgets()


class MatchResult(NamedTuple):
    """A match."""

    # What the claim takes, which is all of a static slot.
    takes: Amounts
    request: Mapping[str, float]
    weight: float
    # Higher is better.
    ranks: tuple[float, float, float]
    machine_rank: float


def rank(policy: Attribute, my: ClassAd, target: ClassAd, wall: float) -> float:
    """Anything but a number ranks 0."""
    value = evaluate(policy, my, target, wall)
    return float(value) if isinstance(value, int | float) and not math.isnan(value) else 0.0


class RepresentativeJob:
    """One ad that stands for all of a group's jobs."""

    def __init__(self, ad: ClassAd, settings: NegotiatorSettings) -> None:
        self.ad = ad
        self._user = str(ad.get("User"))
        with _ALLOWANCES.of(self._user):
            self.limits = concurrency_limits(ad)
        expressions = [value for _, value in ad.items() if isinstance(value, Expr)] + settings.policies
        self.reads = frozenset[str]().union(*(expression.references for expression in expressions))
        self._settings = settings
        self._plain_requests = {
            name: amount
            for name in STANDARD_RESOURCES
            if isinstance(amount := ad.get(f"Request{name}"), int | float)
        }
        self._is_volatile = is_volatile(expressions)
        self._verdicts: dict[tuple[object, ...], MatchResult | None] = {}
        # The two halves of a verdict that is no, kept to explain it.
        self._suits: dict[object, bool] = {}
        self.objections: dict[object, tuple[str, bool]] = {}
        self._suitable_gpus: dict[str, int] = {}

    def allowance(self, wall: float) -> EvalBudget:
        return _ALLOWANCES.of(self._user, wall)

    def view_of(self, slot: Slot, amounts: Amounts) -> tuple[object, ...]:
        """Equal for slots that these jobs cannot tell apart."""
        return (slot.outline(self.reads).signature, *amounts.values())

    def suits(self, slot: Slot, amounts: Amounts, wall: float) -> bool:
        """Whether the job wants the slot, whatever the slot wants."""
        if not self.might_fit(amounts):
            return False
        if self.judge(slot, amounts, wall):
            return True
        view = self.view_of(slot, amounts)
        if view not in self._suits:
            with self.allowance(wall):
                self._suits[view] = suits(self.ad, slot.having(amounts), wall)
        return self._suits[view]

    def suitable_gpus(self, slot: Slot, wall: float) -> int:
        listed = repr(slot.ad.get(AVAILABLE))
        if listed not in self._suitable_gpus:
            with self.allowance(wall):
                self._suitable_gpus[listed] = count_suitable_gpus(self.ad, slot.ad)
        return self._suitable_gpus[listed]

    def might_fit(self, amounts: Amounts) -> bool:
        """Among thousands of different jobs, this rules out most without any evaluation."""
        return all(request <= amounts[name] for name, request in self._plain_requests.items())

    def judge(self, slot: Slot, amounts: Amounts, wall: float) -> MatchResult | None:
        """Match against the slot as it would be with these resources."""
        if not self.might_fit(amounts):
            return None
        outline = slot.outline(self.reads)
        key = (outline.signature, *amounts.values())
        if key not in self._verdicts:
            with self.allowance(wall) as allowance:
                self._verdicts[key] = self._work_out(slot, amounts, wall)
            self._is_volatile |= outline.is_volatile or allowance.steps_left <= 0
        return self._verdicts[key]

    def forget_stale(self, slots: int) -> bool:
        """Drop verdicts that time may have changed, or if most are about slots as they no longer are."""
        if self._is_volatile or max(len(self._verdicts), len(self._suits)) > 2 * slots + 16:
            self._verdicts.clear()
            self._suits.clear()
            self.objections.clear()
            self._suitable_gpus.clear()
            return True
        return False

    def find_fault(self, slot: Slot, amounts: Amounts, wall: float) -> str | None:
        """What is broken in the job itself. An UNDEFINED Requirements merely wants another machine."""
        with self.allowance(wall):
            return self._fault_against(slot.having(amounts), amounts, wall)

    def _fault_against(self, offer: ClassAd, amounts: Amounts, wall: float) -> str | None:
        if requested(self.ad, offer, wall) is None:
            asked = [f"Request{name}" for name in amounts if f"Request{name}" in self.ad]
            bad = [
                name for name in asked if not 0 <= self.ad.number(name, -1, target=offer, now=wall) < 2**62
            ]
            return f"{' and '.join(bad)} is not a number from 0 up"
        if self._has_limits_by_slot(offer, wall):
            return "ConcurrencyLimits depends on the slot, and may read only the job's own attributes"
        if self.ad.evaluate("Requirements", offer, wall) is UNDEFINED:
            return None
        fault = decide(self.ad["Requirements"], self.ad, offer, wall).fault
        return fault and f"Requirements is {fault}"

    def _has_limits_by_slot(self, offer: ClassAd, wall: float) -> bool:
        """The schedd counts limits from the job alone, so such a job would escape them."""
        alone = self.ad.string("ConcurrencyLimits", now=wall)
        return alone != self.ad.string("ConcurrencyLimits", target=offer, now=wall)

    def _work_out(self, slot: Slot, amounts: Amounts, wall: float) -> MatchResult | None:
        job, offer = self.ad, slot.having(amounts)
        request = requested(job, offer, wall)
        if request is None or not is_enough(amounts, request) or not matches(job, offer, wall):
            return None
        if self._has_limits_by_slot(offer, wall):
            return None
        takes: Amounts = {**request} if slot.is_partitionable else slot.amounts
        ranks = (
            rank(self._settings.pre_job_rank, offer, job, wall),
            job.number("Rank", target=offer, now=wall),
            rank(self._settings.post_job_rank, offer, job, wall),
        )
        machine_rank = offer.number("Rank", target=job, now=wall)
        return MatchResult(takes, request, weight_of(slot.having(takes)), ranks, machine_rank)
