"""Evaluates the owner's policies on a slot, and reports each fault once."""

from __future__ import annotations

import bisect
import math

from pybatchd.common.classad import UNDEFINED, ClassAd, Decision, Expr, decide, evaluate, holds
from pybatchd.common.classad.eval_budget import EvalBudget, EvalBudgets
from pybatchd.common.job.codes import Universe
from pybatchd.daemons.startd.model.events import Context
from pybatchd.daemons.startd.model.records import Slot, SlotRun
from pybatchd.daemons.startd.model.settings import POLICIES

# The text of a fault can depend on the job, so the number that are logged needs a limit.
_MOST_FAULTS_OF_A_POLICY = 10
# A timer fires this long after its second begins, so that time() has surely reached that second.
_TIMER_MARGIN_S = 0.01
_KEYS = {name: attribute.lower() for name, attribute in POLICIES.items()}


class PolicyEvaluator:
    """Evaluates a policy, which is named as in the configuration and read from the slot's ad."""

    def __init__(self, context: Context, polling_interval_s: float) -> None:
        self.polling_interval_s = polling_interval_s
        self._context = context
        self._reported: dict[str, set[str]] = {}
        self._budgets = EvalBudgets()

    def budget_for(self, schedd: str, job: ClassAd) -> EvalBudget:
        """Return the evaluation budget of the job's owner. Each schedd's users have budgets of their own."""
        return self._budgets.of(f"{schedd}/{job.get('User')}", self._context.now.steady)

    def forget_faults(self) -> None:
        self._reported.clear()

    def is_true(self, name: str, slot: Slot, job: ClassAd | None = None) -> bool:
        policy = slot.ad.find(_KEYS[name])
        return policy if isinstance(policy, bool) else self._decide(name, slot, job, "false").yes

    def is_true_for_job(self, name: str, slot: Slot, job: ClassAd) -> bool:
        """Evaluate a policy that has a _VANILLA form. If it is false, set the timer for when it turns."""
        variant = name + "_VANILLA"
        if slot.ad.find(_KEYS[variant]) is not None and job.integer("JobUniverse") == Universe.VANILLA:
            name = name if self._decide(variant, slot, job, name).fault else variant
        if self.is_true(name, slot, job):
            return True
        self._set_timer_for(name, slot, job)
        return False

    def _set_timer_for(self, name: str, slot: Slot, job: ClassAd) -> None:
        """Set a timer if time alone makes the policy true before the next poll."""
        policy = slot.ad.find(_KEYS[name])
        if not isinstance(policy, Expr):
            return
        now = self._context.now

        def is_true_at(second: int) -> bool:
            return holds(policy, slot.ad, job, second)

        seconds = range(int(now.wall) + 1, math.ceil(now.wall + self.polling_interval_s) + 1)
        if is_true_at(seconds[-1]):
            first = seconds[bisect.bisect_left(seconds, True, key=is_true_at)]
            self._context.set_timer(now.steady + first - now.wall + _TIMER_MARGIN_S)

    def number(self, name: str, slot: Slot, job: ClassAd) -> float:
        value = evaluate(slot.ad.find(_KEYS[name]) or 0, slot.ad, job, self._context.now.wall)
        if isinstance(value, (int, float)):
            # NaN cannot be ordered.
            return float(value) if value == value else 0.0
        self._decide(name, slot, job, "0")
        return 0.0

    def check_start(self, slot: Slot) -> None:
        """Log a START that cannot be evaluated without a job. The slot stays available all the same."""
        start = slot.ad["Start"]
        fault = decide(start, slot.ad, None, self._context.now.wall).fault
        if fault and self._is_new("START", fault):
            if fault.startswith(UNDEFINED.name):
                self._context.log("policy_needs_job", policy="START", fault=fault, slot=slot.name)
            else:
                self._context.warn(
                    "policy_fault", policy="START", fault=fault, taken_as="false", slot=slot.name
                )

    def retirement_ends_at(self, run: SlotRun) -> float:
        """Return when the run's retirement ends. Suspensions do not count, and the job may shorten it."""
        now = self._context.now
        allowed_s = self.number("MAXJOBRETIREMENTTIME", run.slot, run.job)
        asked_s = run.job.number("MaxJobRetirementTime", allowed_s, target=run.slot.ad, now=now.wall)
        return run.began_at + run.decisions.paused_s(now.steady) + min(allowed_s, asked_s)

    def vacate_time(self, run: SlotRun) -> float:
        """Return the run's grace time. A job may ask for less, or for more out of its retirement time."""
        now = self._context.now
        name = next((name for name in ("JobMaxVacateTime", "KillSigTimeout") if name in run.job), None)
        if name is None:
            return run.vacate_s
        asked_s = max(run.job.number(name, target=run.slot.ad, now=now.wall), 0.0)
        if asked_s <= run.vacate_s:
            return asked_s
        return min(asked_s, max(run.vacate_s, self.retirement_ends_at(run) - now.steady))

    def _decide(self, name: str, slot: Slot, job: ClassAd | None, taken_as: str) -> Decision:
        decision = decide(slot.ad[POLICIES[name]], slot.ad, job, self._context.now.wall)
        if decision.fault and self._is_new(name, decision.fault):
            about = {"job": slot.claim.run.job_id} if slot.claim and slot.claim.run else {}
            self._context.warn(
                "policy_fault", policy=name, fault=decision.fault, taken_as=taken_as, slot=slot.name, **about
            )
        return decision

    def _is_new(self, name: str, fault: str) -> bool:
        seen = self._reported.setdefault(name, set())
        if fault in seen or len(seen) >= _MOST_FAULTS_OF_A_POLICY:
            return False
        seen.add(fault)
        return True
