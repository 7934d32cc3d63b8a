"""Matches parallel jobs whole, and makes room for them.

A round proposes all of a job's nodes or none, so no job holds slots while it waits for more, and two jobs
cannot deadlock. In its submitter's turn a parallel job gets only what is free, which in a busy pool is never
enough. So each submitter's first one earns a reservation by waiting, and reserved jobs are served before any
turn, oldest first. As in `reservations.py`, a reservation recalls the claims in its way, and withholds free
resources once those that were there before it no longer stand in its way. It evicts nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from pybatchd.common.job.causes import Cause
from pybatchd.daemons.negotiator.inventory.demand import Autocluster, Reservation, SubmitterQueue
from pybatchd.daemons.negotiator.inventory.slots import Slot, take, withhold
from pybatchd.daemons.negotiator.matching.node_placement import Placement, suitable_machines
from pybatchd.daemons.negotiator.matching.pending import Proposal
from pybatchd.daemons.negotiator.matching.reservations import renew_if_stale
from pybatchd.daemons.negotiator.matching.round_state import RoundState

# A job earns its reservation after this time, times the ratio of its priority to its best rival's.
PATIENCE_S = 2.0
_MAX_JOBS_LOOKED_AT = 32
# Room can be made for a job that waits for one of these. Any other is passed over.
_ONLY_LACKS_ROOM = (Cause.BUSY, Cause.LIMIT, Cause.QUOTA, Cause.MATCHED)


class ParallelMatcher:
    """One round's work for parallel jobs."""

    def __init__(self, state: RoundState, knows_limits_of: Callable[[Autocluster], bool]) -> None:
        self.wake_at = math.inf
        # How many slots are kept free for each reserved job.
        self.kept: dict[Autocluster, int] = {}
        self._state = state
        self._knows_limits_of = knows_limits_of

    def match(self, job: Autocluster) -> list[Proposal]:
        """Return a match for each node that has none yet, or no match at all."""
        state = self._state
        missing = sum(map(state.wanted, job.node_kinds))
        if not (0 < missing <= state.free_cpus and all(map(self._knows_limits_of, job.node_kinds))):
            return []
        placement = Placement(state, job)
        return [] if placement.unplaced else placement.proposals

    def reserved_jobs(self, queues: list[SubmitterQueue]) -> list[Autocluster]:
        """Return the jobs that have a reservation or have now earned one, oldest reservation first."""
        jobs = []
        for queue in queues:
            looked_at = queue.parallel[:_MAX_JOBS_LOOKED_AT]
            job = next(filter(_could_use_room, looked_at), None)
            for other in looked_at:
                if other is not job:
                    other.reservation = other.waiting_since = None
            if job and (job.reservation or self._has_waited_enough(job, queues)):
                job.reservation = job.reservation or Reservation(
                    self._state.now.steady, self._state.last_serial
                )
                jobs.append((job.reservation.since, job))
        return [job for _, job in sorted(jobs, key=lambda pair: pair[0])]

    def make_room(self, job: Autocluster) -> list[Slot]:
        """Withhold what the reserved job can have, and return the claims to recall for it."""
        state, reservation = self._state, job.reservation
        if not (reservation and any(state.wanted(kind) > 0 for kind in job.node_kinds)):
            return []
        if Placement(state, job, None).unplaced:
            job.reservation = None
            return []
        renew_if_stale(reservation, state)
        claims = self._claims_in_the_way(job)
        younger = {claim for claim in claims if claim.serial > reservation.last_older_claim}
        plan = Placement(state, job, younger)
        if plan.unplaced:
            reservation.withholding_since = None
            return [claim for claim in claims if claim not in younger]
        self.kept[job] = len(Placement(state, job).proposals)
        self._withhold(plan.proposals)
        if reservation.withholding_since is None:
            reservation.withholding_since = state.now.steady
        return claims

    def _has_waited_enough(self, job: Autocluster, queues: list[SubmitterQueue]) -> bool:
        state, now = self._state, self._state.now.steady
        firsts = (queue.candidates[0] for queue in queues if queue.candidates)
        rivals = [first.submitter for first in firsts if first is not job]
        if not rivals:
            return True
        # A stream of parallel jobs must not starve small ones, so a second one waits for its turn.
        turn_of = state.fair_share.turn_order
        is_behind = min(map(turn_of, rivals)) <= turn_of(job.submitter)
        if job.waiting_since is None or (is_behind and self._runs_a_parallel_job(job.submitter)):
            job.waiting_since = now
        priority = state.fair_share.priority
        due_at = job.waiting_since + PATIENCE_S * priority(job.submitter) / min(map(priority, rivals))
        if now < due_at:
            self.wake_at = min(self.wake_at, due_at)
        return now >= due_at

    def _runs_a_parallel_job(self, submitter: str) -> bool:
        made_for = (self._state.made_for.get(claim.match) for claim in self._state.claims())
        return any(each and each.is_node_kind and each.submitter == submitter for each in made_for)

    def _claims_in_the_way(self, job: Autocluster) -> list[Slot]:
        state, quotas_of = self._state, self._state.fair_share.against_quotas
        machines = {machine for kind in job.node_kinds for machine in suitable_machines(state, kind)}
        quotas, limits = quotas_of(job.submitter, 0).keys(), job.limit_names
        return [
            claim
            for machine in state.machines.values()
            for claim in machine.claims
            if machine in machines
            or not limits.isdisjoint(state.limits_of(claim))
            or not quotas.isdisjoint(quotas_of(claim.submitter, 0))
        ]

    def _withhold(self, proposals: Iterable[Proposal]) -> None:
        state = self._state
        for proposal in proposals:
            kind, result = proposal.autocluster, proposal.result
            take(state.machines[proposal.slot.name].free, result.takes)
            take(state.fair_share.headroom, state.fair_share.against_quotas(kind.submitter, result.weight))
            withhold(state.free_limits, kind.job.limits)


def _could_use_room(job: Autocluster) -> bool:
    return job.reason is None or (job.reason.cause in _ONLY_LACKS_ROOM and not job.reason.is_hopeless)
