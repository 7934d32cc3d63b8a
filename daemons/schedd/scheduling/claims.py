"""Claims, and choosing the right job for each one and for our own starter."""

from __future__ import annotations

import attrs

from pybatchd.common.classad import matches
from pybatchd.common.job.claim_reuse import wastes_slot
from pybatchd.common.job.resources import fits, requested, resource_names
from pybatchd.common.protocol.messages.claims import ClaimGranted, ReleaseClaim
from pybatchd.common.protocol.messages.runs import MAX_PREFETCH_WAIT_S, RunEnded, RunOutcome
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.lifecycle.executors import Executors, executor_name
from pybatchd.daemons.schedd.model.job import Job
from pybatchd.daemons.schedd.model.job_table import Queue
from pybatchd.daemons.schedd.scheduling.autoclusters import Autocluster
from pybatchd.daemons.schedd.scheduling.idle_jobs import Waiting
from pybatchd.daemons.schedd.scheduling.local_jobs import LocalDispatcher
from pybatchd.daemons.schedd.scheduling.run_start import Place, Starting

# Spares each node of a chain a round with the negotiator. Any job that waits here ends the keeping.
_KEEP_FOR_NEXT_NODE_S = 0.25
# A line holds about this much work, and none where one job takes longer.
_LINE_S = MAX_PREFETCH_WAIT_S / 3


@attrs.define(eq=False)
class Claim(Place):
    submitter: str
    group: str
    is_used: bool = False
    # Its last job had a manager, whose next one may be about to come.
    expects_more: bool = False
    keep_until: float = 0.0
    # The run that has the slot and those in line behind it, with when each was sent off.
    runs: dict[str, float] = attrs.Factory(dict)
    # How many may wait in line, which grows while jobs are short and succeed.
    line_length: int = 0
    # When the slot's last run ended, on its host's clock, if another was to follow it.
    passed_on_at: float | None = None


class Dispatcher:
    def __init__(self, queue: Queue, executors: Executors, waiting: Waiting, starting: Starting) -> None:
        self._queue = queue
        self._executors = executors
        self._waiting = waiting
        self._starting = starting
        self._local = LocalDispatcher(queue, executors, waiting.local, starting)
        self._claims: dict[tuple[Peer, str], Claim] = {}
        self._claims_by_startd: dict[Peer, set[str]] = {}
        self._claims_by_run: dict[str, Claim] = {}
        self._with_room: dict[Claim, None] = {}
        self.is_winding_down = False

    def on_granted(self, startd: Peer, grant: ClaimGranted, was_counted: bool) -> None:
        group = self._waiting.groups.by_id.get(grant.autocluster)
        resources = {name: grant.slot.integer(name) for name in resource_names(grant.slot)}
        limits = group.limits if group and was_counted else {}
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
        """Only the claim's own startd is heard. The job may have left the queue, as by `pyrm -forcex`."""
        claim = self._claims_by_run.get(ended.run)
        if claim is None or executor_name(claim.startd) != executor:
            return
        del self._claims_by_run[ended.run]
        now, sent_at = self._queue.now, claim.runs.pop(ended.run)
        took_s = now.wall - sent_at if claim.passed_on_at is None else ended.at - claim.passed_on_at
        claim.passed_on_at = ended.at if claim.runs and ended.passes_slot_on else None
        fitting = int(_LINE_S / max(took_s, 0.001)) if ended.passes_slot_on else 0
        claim.line_length = min(claim.line_length + 1, fitting, self._queue.settings.most_jobs_in_line)
        if ended.outcome in (RunOutcome.REFUSED, RunOutcome.LOST):
            self._release(claim)
        else:
            claim.keep_until = now.steady + _KEEP_FOR_NEXT_NODE_S * claim.expects_more
            self._with_room[claim] = None

    def sent_at(self, job: Job) -> float:
        """When its run was sent off. Without a claim that is known only to the second."""
        name = job.run.name if job.run else ""
        claim = self._claims_by_run.get(name)
        return claim.runs[name] if claim else job.ad.integer("JobCurrentStartDate")

    def settle(self) -> None:
        claims = [claim for claim in self._with_room if (claim.startd, claim.claim) in self._claims]
        self._with_room.clear()
        # Every free slot gets a job before any line does.
        for claim in claims:
            if not (claim.runs or self._use(claim)):
                self._keep_or_release(claim)
        for claim in claims:
            if 0 < len(claim.runs) <= claim.line_length and not claim.limits:
                self._fill_line(claim)
        if not self.is_winding_down:
            self._local.settle()

    def _use(self, claim: Claim) -> bool:
        while group := self._best_group(claim):
            claim.expects_more = group.first().cluster.parent is not None and not claim.limits
            if self._send(group.first(), claim, after=""):
                return True
        return False

    def _fill_line(self, claim: Claim) -> None:
        """The last jobs are kept back for whichever slots come free first."""
        group = self._best_group(claim)
        while group and group.size > len(self._claims) and len(claim.runs) <= claim.line_length:
            job = group.first()
            if "DeferralTime" in job.ad:
                return
            self._send(job, claim, after=next(reversed(claim.runs)))
            if len(self._waiting.groups.by_id) > 1:
                group = self._best_group(claim)

    def _send(self, job: Job, claim: Claim, after: str) -> bool:
        run = self._starting.start(job, claim, after)
        if run:
            self._claims_by_run[run.name], claim.is_used = claim, True
            claim.runs[run.name] = self._queue.now.wall
        return run is not None

    def _best_group(self, claim: Claim) -> Autocluster | None:
        if self.is_winding_down:
            return None
        candidates = self._waiting.groups.candidates(claim.submitter, claim.group)
        if not claim.is_used:
            # It may have been won by preemption, and must not go back to the job that was evicted.
            candidates.sort(key=lambda group: group.id != claim.group)
        return next((group for group in candidates if self._suits(group, claim)), None)

    def _suits(self, group: Autocluster, claim: Claim) -> bool:
        self._queue.subject, now = group.first(), self._queue.now.wall
        request = requested(group.ad, claim.slot, now)
        if group.limits != claim.limits or request is None or not fits(request, claim.slot):
            return False
        if (
            group.id != claim.group
            and claim.slot.get("DynamicSlot")
            and wastes_slot(request, claim.resources)
        ):
            return False
        return matches(group.ad, claim.slot, now)

    def _keep_or_release(self, claim: Claim) -> None:
        is_wanted_otherwise = self.is_winding_down or bool(self._waiting.groups.by_id)
        if self._queue.now.steady < claim.keep_until and not is_wanted_otherwise:
            self._with_room[claim] = None
            self._queue.wake_by(claim.keep_until)
        else:
            self._release(claim)

    def _release(self, claim: Claim) -> None:
        if (claim.startd, claim.claim) in self._claims:
            self.on_closed(claim.startd, claim.claim)
            self._queue.send(claim.startd, ReleaseClaim(claim.claim))
