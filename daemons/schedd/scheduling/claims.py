"""The claims that we hold, and which job runs next on each."""

from __future__ import annotations

import attrs

from pybatchd.common.classad import matches
from pybatchd.common.job.claim_reuse import wastes_slot
from pybatchd.common.job.resources import fits, requested, resource_names
from pybatchd.common.protocol.messages.claims import ClaimGranted, ReleaseClaim
from pybatchd.common.protocol.messages.runs import MAX_PREFETCH_WAIT_S, RunEnded, RunOutcome
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.lifecycle.executors import executor_name
from pybatchd.daemons.schedd.model import Job, QueueEntry, StepContext
from pybatchd.daemons.schedd.scheduling.autoclusters import Autocluster, Autoclusters
from pybatchd.daemons.schedd.scheduling.run_start import ClaimedSlot, RunLauncher

# A claim is kept this long after a DAG node ends, so that the next node needs no new match. It is released at
# once if another job is idle.
_KEEP_FOR_NEXT_NODE_S = 0.25
# About this much work is prefetched for a claim, so none is where one job takes longer.
_PREFETCH_S = MAX_PREFETCH_WAIT_S / 3


@attrs.define(eq=False)
class Claim(ClaimedSlot):
    """A slot that a startd has lent us for one submitter's jobs."""

    submitter: str
    # The id of the autocluster that it was matched for.
    autocluster: str
    is_used: bool = False
    # Its last job had a manager, which may be about to submit the next one.
    expects_more: bool = False
    keep_until: float = 0.0
    # The run that has the slot and those prefetched behind it, each with the time when it was sent.
    runs: dict[str, float] = attrs.Factory(dict)
    # How many runs may be prefetched. It grows while jobs are short and succeed.
    prefetch_depth: int = 0
    # When the slot's last run ended, on its host's clock, if another was to follow it.
    passed_on_at: float | None = None


@attrs.define
class ClaimDispatcher:
    """Gives each claim the best idle job that suits it, and releases a claim that has none."""

    _context: StepContext
    _autoclusters: Autoclusters
    _launcher: RunLauncher
    _claims: dict[tuple[Peer, str], Claim] = attrs.Factory(dict)
    _claims_by_startd: dict[Peer, set[str]] = attrs.Factory(dict)
    # It may hold claims that are closed, until their runs have ended.
    _claims_by_run: dict[str, Claim] = attrs.Factory(dict)
    # The claims that `settle` will try to give a job.
    _with_room: dict[Claim, None] = attrs.Factory(dict)

    def on_granted(self, startd: Peer, grant: ClaimGranted, was_counted: bool) -> None:
        autocluster = self._autoclusters.by_id.get(grant.autocluster)
        resources = {name: grant.slot.integer(name) for name in resource_names(grant.slot)}
        limits = autocluster.limits if autocluster and was_counted else {}
        claim = Claim(grant.claim, startd, grant.slot, resources, limits, grant.submitter, grant.autocluster)
        self._claims[startd, grant.claim] = claim
        self._claims_by_startd.setdefault(startd, set()).add(grant.claim)
        self._with_room[claim] = None

    def on_closed(self, startd: Peer, claim: str) -> None:
        if self._claims.pop((startd, claim), None):
            self._claims_by_startd[startd].remove(claim)

    def disconnected(self, startd: Peer) -> None:
        for claim in self._claims_by_startd.pop(startd, ()):
            del self._claims[startd, claim]

    def run_ended(self, executor: str, ended: RunEnded) -> None:
        """Free or release the run's claim, even if its job has left the queue, as by `pyrm -forcex`."""
        claim = self._claims_by_run.get(ended.run)
        if claim is None or executor_name(claim.startd) != executor:
            return
        del self._claims_by_run[ended.run]
        now, sent_at = self._context.now, claim.runs.pop(ended.run)
        took_s = now.wall - sent_at if claim.passed_on_at is None else ended.at - claim.passed_on_at
        claim.passed_on_at = ended.at if claim.runs and ended.passes_slot_on else None
        fitting = int(_PREFETCH_S / max(took_s, 0.001)) if ended.passes_slot_on else 0
        claim.prefetch_depth = min(
            claim.prefetch_depth + 1, fitting, self._context.settings.max_prefetched_jobs
        )
        if ended.outcome in (RunOutcome.REFUSED, RunOutcome.LOST):
            self._release(claim)
        else:
            claim.keep_until = now.steady + _KEEP_FOR_NEXT_NODE_S * claim.expects_more
            self._with_room[claim] = None

    def sent_at(self, job: Job) -> float:
        """Return when the job's run was sent. Without a claim, that is known only to the second."""
        name = job.run.name if job.run else ""
        claim = self._claims_by_run.get(name)
        return claim.runs[name] if claim else job.ad.integer("JobCurrentStartDate")

    def settle(self) -> None:
        claims = [claim for claim in self._with_room if (claim.startd, claim.claim) in self._claims]
        self._with_room.clear()
        # Every free slot gets a job before any job is prefetched.
        for claim in claims:
            if not (claim.runs or self._use(claim)):
                self._keep_or_release(claim)
        for claim in claims:
            if 0 < len(claim.runs) <= claim.prefetch_depth and not claim.limits:
                self._prefetch(claim)

    def validate(self) -> None:
        indexed = {(startd, claim) for startd, claims in self._claims_by_startd.items() for claim in claims}
        assert indexed == self._claims.keys(), "the index of claims by startd is wrong"
        assert all(run in claim.runs for run, claim in self._claims_by_run.items()), (
            "a run has left its claim"
        )
        for claim in self._claims.values():
            assert all(self._claims_by_run.get(run) is claim for run in claim.runs), "a run is not indexed"
            assert claim.runs or claim in self._with_room, f"claim {claim.claim} would stay unused for ever"

    def _use(self, claim: Claim) -> bool:
        """Start a job on a free claim, and return whether there was one."""
        while autocluster := self._best_autocluster(claim):
            claim.expects_more = autocluster.first().cluster.parent is not None and not claim.limits
            if self._send(autocluster.first(), claim, after=""):
                return True
        return False

    def _prefetch(self, claim: Claim) -> None:
        """Assign more jobs to a busy claim. The last jobs are kept for whichever slots come free first."""
        autocluster = self._best_autocluster(claim)
        while (
            autocluster and autocluster.size > len(self._claims) and len(claim.runs) <= claim.prefetch_depth
        ):
            job = autocluster.first()
            if "DeferralTime" in job.ad:
                return
            self._send(job, claim, after=next(reversed(claim.runs)))
            if len(self._autoclusters.by_id) > 1:
                autocluster = self._best_autocluster(claim)

    def _send(self, job: QueueEntry, claim: Claim, after: str) -> bool:
        run = self._launcher.start(job, claim, after)
        if run:
            self._claims_by_run[run.name], claim.is_used = claim, True
            claim.runs[run.name] = self._context.now.wall
        return run is not None

    def _best_autocluster(self, claim: Claim) -> Autocluster | None:
        if self._context.is_winding_down:
            return None
        candidates = self._autoclusters.candidates(claim.submitter, claim.autocluster)
        if not claim.is_used:
            # A new claim may have been won by preemption, and must not go back to the job that was evicted.
            candidates.sort(key=lambda autocluster: autocluster.id != claim.autocluster)
        return next((autocluster for autocluster in candidates if self._suits(autocluster, claim)), None)

    def _suits(self, autocluster: Autocluster, claim: Claim) -> bool:
        self._context.work_on(autocluster.first())
        now = self._context.now.wall
        request = requested(autocluster.ad, claim.slot, now)
        if autocluster.limits != claim.limits or request is None or not fits(request, claim.slot):
            return False
        if (
            autocluster.id != claim.autocluster
            and claim.slot.get("DynamicSlot")
            and wastes_slot(request, claim.resources)
        ):
            return False
        return matches(autocluster.ad, claim.slot, now)

    def _keep_or_release(self, claim: Claim) -> None:
        is_wanted_otherwise = self._context.is_winding_down or bool(self._autoclusters.by_id)
        if self._context.now.steady < claim.keep_until and not is_wanted_otherwise:
            self._with_room[claim] = None
            self._context.wake_by(claim.keep_until)
        else:
            self._release(claim)

    def _release(self, claim: Claim) -> None:
        if (claim.startd, claim.claim) in self._claims:
            self.on_closed(claim.startd, claim.claim)
            self._context.send(claim.startd, ReleaseClaim(claim.claim))
