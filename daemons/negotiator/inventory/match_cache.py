"""Whether a job and a slot match, and how they rank each other. Each result is computed once."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from pybatchd.common.classad import UNDEFINED, Attribute, ClassAd, Expr, decide, evaluate, holds, matches
from pybatchd.common.classad.eval_budget import EvalBudget, EvalBudgets
from pybatchd.common.job.concurrency import concurrency_limits
from pybatchd.common.job.gpus import AVAILABLE, count_suitable_gpus
from pybatchd.common.job.resources import STANDARD_RESOURCES, fits, requested
from pybatchd.common.protocol.messages.explain import UnmatchedReason
from pybatchd.daemons.negotiator.inventory.slots import Amounts, Slot, is_enough, is_volatile, weight_of
from pybatchd.daemons.negotiator.settings import NegotiatorSettings

# Each user has an evaluation budget, so that one user's costly expressions cannot delay everyone's matches.
_EVAL_BUDGETS = EvalBudgets()
_EFFORT_OF_AN_EVALUATION = 30


class MatchResult(NamedTuple):
    """The resources and ranks of a successful match."""

    # The resources that the claim takes: the request, or all of a static slot.
    takes: Amounts
    request: Mapping[str, float]
    weight: float
    # NEGOTIATOR_PRE_JOB_RANK, the job's Rank and NEGOTIATOR_POST_JOB_RANK. Higher is better.
    ranks: tuple[float, float, float]
    machine_rank: float


def rank(policy: Attribute, my: ClassAd, target: ClassAd, wall: float) -> float:
    """Evaluate a rank expression. Anything but a number counts as 0."""
    value = evaluate(policy, my, target, wall)
    return float(value) if isinstance(value, int | float) and not math.isnan(value) else 0.0


def suits(job: ClassAd, offer: ClassAd, wall: float) -> bool:
    """Return whether the slot meets the job's requests and Requirements, whatever the slot demands."""
    request = requested(job, offer, wall)
    return request is not None and fits(request, offer) and holds(job.find("requirements"), job, offer, wall)


@lru_cache(maxsize=256)
def _shared(names: frozenset[str]) -> frozenset[str]:
    """Return one set for the many jobs that read the same names, which makes it a quick key."""
    return names


class RepresentativeJob:
    """The ad that stands for all jobs of an autocluster, with its cached match results."""

    def __init__(self, ad: ClassAd, settings: NegotiatorSettings) -> None:
        self.ad = ad
        self._user = str(ad.get("User"))
        with _EVAL_BUDGETS.of(self._user):
            self.limits = concurrency_limits(ad)
        expressions = [value for _, value in ad.items() if isinstance(value, Expr)] + settings.policies
        self.reads = _shared(frozenset[str]().union(*(expression.references for expression in expressions)))
        self._settings = settings
        self._plain_requests = {
            name: amount
            for name in STANDARD_RESOURCES
            if isinstance(amount := ad.get(f"Request{name}"), int | float)
        }
        self._is_volatile = is_volatile(expressions)
        self._results: dict[tuple[object, ...], MatchResult | None] = {}
        # To explain a failed match: whether the job accepts the slot, and which clause of the slot refuses.
        self._suits: dict[object, bool] = {}
        self.start_failures: dict[object, tuple[str, bool]] = {}
        self._suitable_gpus: dict[str, int] = {}
        self._faults: dict[object, str | None] = {}
        # Why no machine fits, after a digest of the machines for which that was worked out.
        self.no_fit: tuple[int, UnmatchedReason] | None = None
        # The work that `try_match` has done so far, in look-ups of a cached result.
        self.effort = 0

    def eval_budget(self, wall: float) -> EvalBudget:
        return _EVAL_BUDGETS.of(self._user, wall)

    def cache_key(self, slot: Slot, amounts: Amounts) -> tuple[object, ...]:
        """Return a key that is equal for slots that these jobs cannot tell apart."""
        return (slot.view(self.reads).signature, *amounts.values())

    def suits(self, slot: Slot, amounts: Amounts, wall: float) -> bool:
        """Return whether the job accepts the slot, whether or not the slot accepts the job."""
        if not self.might_fit(amounts):
            return False
        if self.try_match(slot, amounts, wall):
            return True
        key = self.cache_key(slot, amounts)
        if key not in self._suits:
            with self.eval_budget(wall):
                self._suits[key] = suits(self.ad, slot.having(amounts), wall)
        return self._suits[key]

    def suitable_gpus(self, slot: Slot, wall: float) -> int:
        listed = repr(slot.ad.get(AVAILABLE))
        if listed not in self._suitable_gpus:
            with self.eval_budget(wall):
                self._suitable_gpus[listed] = count_suitable_gpus(self.ad, slot.ad)
        return self._suitable_gpus[listed]

    def might_fit(self, amounts: Amounts) -> bool:
        """Compare the constant requests only. This rules out most jobs without any evaluation."""
        return all(request <= amounts[name] for name, request in self._plain_requests.items())

    def try_match(self, slot: Slot, amounts: Amounts, wall: float) -> MatchResult | None:
        """Match the job against the slot as it would be with these resources."""
        self.effort += 1
        if not self.might_fit(amounts):
            return None
        view = slot.view(self.reads)
        key = (view.signature, *amounts.values())
        if key not in self._results:
            self.effort += _EFFORT_OF_AN_EVALUATION
            with self.eval_budget(wall) as eval_budget:
                self._results[key] = self._evaluate(slot, amounts, wall)
            self._is_volatile |= view.is_volatile or eval_budget.steps_left <= 0
        return self._results[key]

    def forget_stale(self, slots: int) -> None:
        """Clear the cache if time can change its results, or if most of them are about outdated slots."""
        size = max(len(self._results), len(self._suits), len(self._faults))
        if self._is_volatile or size > 2 * slots + 16:
            for cache in (self._results, self._suits, self.start_failures, self._suitable_gpus, self._faults):
                cache.clear()

    def find_fault(self, slot: Slot, amounts: Amounts, wall: float) -> str | None:
        """Describe an error in the job's own ad, if any. UNDEFINED Requirements are no error."""
        key = self.cache_key(slot, amounts)
        if key not in self._faults:
            with self.eval_budget(wall) as eval_budget:
                self._faults[key] = self._fault_against(slot.having(amounts), amounts, wall)
            self._is_volatile |= eval_budget.steps_left <= 0
        return self._faults[key]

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
        """The schedd counts limits from the job alone, so limits that read the slot would go uncounted."""
        alone = self.ad.string("ConcurrencyLimits", now=wall)
        return alone != self.ad.string("ConcurrencyLimits", target=offer, now=wall)

    def _evaluate(self, slot: Slot, amounts: Amounts, wall: float) -> MatchResult | None:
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
