"""The claims that we hold, which jobs run next on each, and how many of them go in one bundle."""

from __future__ import annotations

import heapq
import math

import attrs

from pybatchd.common.classad import Expr, matches
from pybatchd.common.job.claim_reuse import wastes_slot
from pybatchd.common.job.resources import fits, requested, resource_names
from pybatchd.common.protocol.messages.claims import ClaimGranted, ReleaseClaim
from pybatchd.common.protocol.messages.runs import ANNOUNCE_AFTER_S, RunOutcome, RunsEnded
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.lifecycle.executors import executor_name
from pybatchd.daemons.schedd.lifecycle.recalls import Recalls
from pybatchd.daemons.schedd.model import StepContext
from pybatchd.daemons.schedd.model.indexes import Index
from pybatchd.daemons.schedd.scheduling.autoclusters import Autocluster, Autoclusters
from pybatchd.daemons.schedd.scheduling.run_start import BundleDraft, ClaimedSlot, RunLauncher
from pybatchd.daemons.schedd.scheduling.throttles import Throttles

# A claim is kept this long after its last job, so that a DAG's next node or a script's next submit needs no
# new match. It is released at once if another job is idle, or if it holds concurrency limits.
_KEEP_CLAIM_S = 0.25
# A bundle holds about this much work.
_BUNDLE_S = 0.1
# Jobs that take longer would be announced, which returns all that waits behind them. So they go one by one.
_SHORT_JOB_S = 0.8 * ANNOUNCE_AFTER_S
# A bundle is at most this many times as large as an earlier one, because a few short jobs prove little.
_GROWTH = 4
# As the queue runs out, bundles shrink to this part of their size. Smaller ones cost more than they gain.
_SMALLEST_PART = 1 / 3


@attrs.define
class _Sent:
    """A bundle whose results have not all come."""

    user: str
    size: int
    unreported: set[str]
    # When its announced run got the slot, if it has one.
    announced_at: float | None


@attrs.define(eq=False)
class Claim(ClaimedSlot):
    """A slot that a startd has lent us for one submitter's jobs."""

    submitter: str
    # The id of the autocluster that it was matched for.
    autocluster: str
    is_used: bool = False
    keep_until: float = 0.0
    # It has had no job since an earlier step, and is only being kept.
    is_kept: bool = False
    # The bundle that has the slot, and at most one that waits behind it.
    bundles: dict[str, _Sent] = attrs.Factory(dict)
    # How many runs its next bundle may have. At 0 it gets one announced run at a time.
    bundle_size: int = 0


@attrs.define
class ClaimDispatcher:
    """Hands each claim the best idle jobs that suit it, and releases a claim that has none."""

    _context: StepContext
    _autoclusters: Autoclusters
    _launcher: RunLauncher
    _recalls: Recalls
    _throttles: Throttles
    _claims: dict[tuple[Peer, str], Claim] = attrs.Factory(dict)
    _claims_by_startd: Index[Peer, str] = attrs.Factory(Index)
    # It may hold claims that are closed, until their bundles have ended.
    _claims_by_bundle: dict[str, Claim] = attrs.Factory(dict)
    # The claims that `settle` will try to give a bundle.
    _with_room: dict[Claim, None] = attrs.Factory(dict)

    def on_granted(self, startd: Peer, grant: ClaimGranted, was_counted: bool) -> None:
        autocluster = self._autoclusters.by_id.get(grant.autocluster)
        resources = {name: grant.slot.integer(name) for name in resource_names(grant.slot)}
        limits = autocluster.limits if autocluster and was_counted else {}
        claim = Claim(grant.claim, startd, grant.slot, resources, limits, grant.submitter, grant.autocluster)
        self._claims[startd, grant.claim] = claim
        self._claims_by_startd.add(startd, grant.claim)
        self._with_room[claim] = None

    def on_closed(self, startd: Peer, claim: str) -> None:
        self._claims.pop((startd, claim), None)
        self._claims_by_startd.discard(startd, claim)

    def disconnected(self, startd: Peer) -> None:
        for claim in self._claims_by_startd.pop(startd, ()):
            del self._claims[startd, claim]

    def on_announced(self, bundle: str) -> None:
        if claim := self._claims_by_bundle.get(bundle):
            claim.bundle_size, claim.bundles[bundle].announced_at = 0, self._context.now.steady

    def on_results(self, executor: str, results: RunsEnded) -> None:
        """Free or release the bundle's claim, even if its jobs have left the queue, as by `pyrm -forcex`."""
        claim = self._claims_by_bundle.get(results.bundle)
        if claim is None or executor_name(claim.startd) != executor:
            return
        sent = claim.bundles[results.bundle]
        ended = [each for each in results.ended if each.run in sent.unreported]
        was_cut_short = not sent.unreported.isdisjoint(results.returned)
        sent.unreported.difference_update(results.returned, [each.run for each in ended])
        if ended:
            if sent.announced_at is None:
                job_s = (ended[-1].at - (ended[0].started_at or ended[0].at)) / len(ended)
            else:
                job_s = self._context.now.steady - sent.announced_at
            done = len(ended) if was_cut_short else max(_GROWTH * sent.size, claim.bundle_size)
            claim.bundle_size = self._bundle_size(job_s, done)
        elif was_cut_short:
            claim.bundle_size = 0
        if any(each.outcome in (RunOutcome.REFUSED, RunOutcome.LOST) for each in ended):
            self._release(claim)
        if not sent.unreported:
            del claim.bundles[results.bundle], self._claims_by_bundle[results.bundle]
            claim.keep_until = self._context.now.steady + (0 if claim.limits else _KEEP_CLAIM_S)
            self._with_room[claim] = None

    def on_forgotten(self, executor: str, bundle: str) -> None:
        """Release the claim of a bundle that is given up early, since we will not hear when it is free."""
        if (claim := self._claims_by_bundle.get(bundle)) and executor_name(claim.startd) == executor:
            del claim.bundles[bundle], self._claims_by_bundle[bundle]
            self._release(claim)

    def settle(self) -> None:
        claims = [claim for claim in self._with_room if (claim.startd, claim.claim) in self._claims]
        self._with_room.clear()
        # Every free slot gets a bundle before any gets a second one.
        free = [claim for claim in claims if not claim.bundles]
        for served, claim in enumerate(free):
            if not self._hand_out(claim, free_claims=len(free) - served):
                self._keep_or_release(claim)
        for claim in claims:
            if len(claim.bundles) == 1 and claim.bundle_size:
                self._hand_out(claim, free_claims=0)

    def validate(self) -> None:
        indexed = {(startd, claim) for startd, claims in self._claims_by_startd.items() for claim in claims}
        assert indexed == self._claims.keys(), "the index of claims by startd is wrong"
        assert all(name in claim.bundles for name, claim in self._claims_by_bundle.items()), (
            "a bundle is lost"
        )
        for claim in self._claims.values():
            assert len(claim.bundles) <= 2, f"claim {claim.claim} has too many bundles"
            assert all(self._claims_by_bundle.get(name) is claim for name in claim.bundles), (
                "an index is wrong"
            )
            assert claim.bundles or claim in self._with_room, (
                f"claim {claim.claim} would stay unused for ever"
            )

    def _bundle_size(self, job_s: float, most: int) -> int:
        # Two bundles may be on a claim, and all runs of both but one are waiting.
        allowed = (self._context.settings.max_prefetched_jobs + 1) // 2
        if job_s > _SHORT_JOB_S:
            return 0
        return min(math.ceil(_BUNDLE_S / max(job_s, 1e-4)), most, allowed)

    def _hand_out(self, claim: Claim, free_claims: int) -> bool:
        """Send the claim a bundle of the best jobs that suit it, and return whether there were any."""
        if self._context.is_winding_down:
            return False
        while candidates := self._candidates(claim):
            idle = self._autoclusters.estimate_idle(candidates) + self._throttles.count_held_back(candidates)
            draft = self._new_draft(claim, idle, free_claims)
            if not self._fill(draft, claim, candidates) or draft.message:
                break
        else:
            return False
        if not (draft.message and draft.bundle):
            return False
        self._launcher.send(draft)
        runs = {each.run for each in draft.message.runs}
        announced_at = self._context.now.steady if draft.is_announced else None
        claim.bundles[draft.bundle.name] = _Sent(draft.message.user, len(runs), runs, announced_at)
        self._claims_by_bundle[draft.bundle.name], claim.is_used, claim.is_kept = claim, True, False
        if draft.is_announced:
            claim.bundle_size = 0
        return True

    def _new_draft(self, claim: Claim, idle: int, free_claims: int) -> BundleDraft:
        """Begin a bundle. They shrink as the queue runs out, so the last jobs go to the first free slots."""
        size = 0 if self._recalls.is_waiting_for(claim.submitter) else claim.bundle_size
        share = idle // ((1 + len(claim.bundles)) * len(self._claims))
        smallest = int(size * _SMALLEST_PART)
        if not claim.bundles:
            share = max(share, min(smallest, math.ceil(idle / free_claims)))
            return BundleDraft(claim, max(min(size, share), 1), is_announced=not size)
        after, ahead = next(iter(claim.bundles.items()))
        share = max(share, smallest, 1) if idle > len(self._claims) else 0
        return BundleDraft(claim, min(size, share), False, after, ahead.user)

    def _candidates(self, claim: Claim) -> list[Autocluster]:
        candidates = self._autoclusters.candidates(claim.submitter, claim.autocluster)
        if not claim.is_used:
            # A new claim may have been won by preemption, and must not go back to the job that was evicted.
            matched = [
                each for each in candidates if each.id == claim.autocluster and self._suits(each, claim)
            ]
            return matched or candidates
        return candidates

    def _fill(self, draft: BundleDraft, claim: Claim, candidates: list[Autocluster]) -> bool:
        """Add jobs by priority and then id. Return whether an autocluster ran out, so others may follow."""
        turns = [each.turn() for each in candidates]
        suiting: set[Autocluster] = set()
        has_run_out = False
        while turns and draft.room:
            *_, autocluster = heapq.heappop(turns)
            if autocluster in suiting or self._suits(autocluster, claim):
                suiting.add(autocluster)
                self._launcher.add_from(autocluster, draft)
                if autocluster.jobs:
                    heapq.heappush(turns, autocluster.turn())
                else:
                    has_run_out = True
        return has_run_out

    def _suits(self, autocluster: Autocluster, claim: Claim) -> bool:
        if autocluster.node_kinds:
            return False
        self._context.work_on(job := autocluster.first())
        now = self._context.now.wall
        if claim.is_kept and type(autocluster.ad.get("Rank")) is Expr and job.cluster.parent is None:
            # A new job that ranks machines needs a match of its own. Only a DAG's nodes do without.
            return False
        request = requested(autocluster.ad, claim.slot, now)
        if autocluster.limits != claim.limits or request is None or not fits(request, claim.slot):
            return False
        is_carved_for_another = autocluster.id != claim.autocluster and claim.slot.get("DynamicSlot")
        if is_carved_for_another and wastes_slot(request, claim.resources):
            return False
        return matches(autocluster.ad, claim.slot, now)

    def _keep_or_release(self, claim: Claim) -> None:
        is_wanted_otherwise = self._context.is_winding_down or bool(self._autoclusters.by_id)
        if self._context.now.steady < claim.keep_until and not is_wanted_otherwise:
            self._with_room[claim], claim.is_kept = None, True
            self._context.wake_by(claim.keep_until)
        else:
            self._release(claim)

    def _release(self, claim: Claim) -> None:
        if (claim.startd, claim.claim) in self._claims:
            self.on_closed(claim.startd, claim.claim)
            self._context.send(claim.startd, ReleaseClaim(claim.claim))
