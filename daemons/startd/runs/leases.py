"""Forwards lease renewals between starters and schedds, and evicts a run whose lease expires.

The starter enforces each lease too, but a job can freeze its own starter.
"""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from pybatchd.common.protocol.messages.runs import LeasesRenewed, RenewLeases, StopCause
from pybatchd.daemons.startd.model.events import Context, KillStarter
from pybatchd.daemons.startd.model.records import Eviction, SlotRun, ids_by_starter
from pybatchd.daemons.startd.policy.policy_enforcement import PolicyEnforcer

# In a system pool, a starter whose run outlives its lease by this long is killed.
OVERSTAY_S = 15.0


@attrs.define
class Leases:
    """The startd's own count of each run's lease."""

    _runs: Mapping[str, SlotRun]
    _enforcer: PolicyEnforcer
    _context: Context

    def forward_request(self, starter: str, request: RenewLeases) -> None:
        sent_at = (
            min(self._context.now.steady, request.sent_at)
            if self._context.is_system_pool
            else request.sent_at
        )
        by_schedd: dict[str, list[str]] = {}
        for run_id in request.runs:
            if (run := self._runs.get(run_id)) and run.starter == starter:
                by_schedd.setdefault(run.schedd, []).append(run_id)
        for schedd, runs in by_schedd.items():
            self._context.tell_schedd(schedd, RenewLeases(sent_at, runs))

    def extend(self, schedd: str, answer: LeasesRenewed) -> None:
        runs = [run for run in map(self._runs.get, answer.runs) if run and run.schedd == schedd]
        for run in runs:
            run.lease_ends_at = max(run.lease_ends_at, answer.sent_at + run.lease_s)
        for starter, run_ids in ids_by_starter(runs).items():
            self._context.tell_starter(starter, LeasesRenewed(answer.sent_at, run_ids))

    def check(self, run: SlotRun) -> None:
        """Evict the run if its lease has expired, and otherwise set the timer for that."""
        if run.has_slot and self._context.is_due_else_set_timer(run.lease_ends_at):
            now, stop = self._context.now.steady, run.decisions.stop
            if stop is None or stop.kill_at > now:
                reason = f"its schedd was silent for the lease of {run.lease_s:g} s"
                self._enforcer.stop(run, Eviction(StopCause.VACATE, reason, now, is_lost=True))
            if self._context.is_system_pool and self._context.is_due_else_set_timer(
                run.lease_ends_at + OVERSTAY_S
            ):
                self._context.effects.append(KillStarter(run.starter))
