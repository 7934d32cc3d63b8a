"""Claims, and starting the right job on each one and on our own starter."""

from __future__ import annotations

import attrs

from pybatchd.common.classad import ClassAd, holds, matches
from pybatchd.common.errors import UserError
from pybatchd.common.job.codes import HoldCode, Universe
from pybatchd.common.job.files import input_urls
from pybatchd.common.job.match_macros import expand_match_macros, matched_values
from pybatchd.common.job.resources import fits, requested, resource_names
from pybatchd.common.job.reuse import wastes
from pybatchd.common.wire.messages.claims import ClaimGranted, ReleaseClaim
from pybatchd.common.wire.messages.runs import StartRun
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.executors import Executors, executor_name, own_starter
from pybatchd.daemons.schedd.groups import Group
from pybatchd.daemons.schedd.job import IDLE, RUNNING, Job, Run
from pybatchd.daemons.schedd.lifecycle import Lifecycle
from pybatchd.daemons.schedd.queue import Queue
from pybatchd.daemons.schedd.waiting import Waiting

# A deferred job asks for a slot only at its time, so getting one must not count as being late.
_DEFERRAL_SLACK_S = 10
# Spares each node of a chain a round with the negotiator. Any job that waits here ends the keeping.
_KEEP_FOR_NEXT_NODE_S = 0.25
_START_COUNTERS = ("NumJobMatches", "NumShadowStarts", "JobRunCount")


@attrs.define(eq=False)
class Claim:
    id: str
    startd: Peer
    submitter: str
    group: str
    slot: ClassAd
    resources: dict[str, int]
    # What the negotiator counted for it, so only jobs with the same limits may use it.
    limits: dict[str, float]
    is_used: bool = False
    # Its last job had a manager, whose next one may be about to come.
    expects_more: bool = False
    keep_until: float = 0.0
    last_sent_at: float = 0.0


class Dispatcher:
    def __init__(
        self, queue: Queue, executors: Executors, lifecycle: Lifecycle, waiting: Waiting, run_prefix: str
    ) -> None:
        self._queue = queue
        self._executors = executors
        self._lifecycle = lifecycle
        self._waiting = waiting
        self._run_prefix = run_prefix
        self._claims: dict[tuple[Peer, str], Claim] = {}
        self._claims_by_run: dict[str, Claim] = {}
        self._free: list[Claim] = []
        self.is_winding_down = False

    def on_granted(self, startd: Peer, grant: ClaimGranted, was_counted: bool) -> None:
        group = self._waiting.groups.by_id.get(grant.group)
        resources = {name: grant.slot.integer(name) for name in resource_names(grant.slot)}
        limits = group.limits if group and was_counted else {}
        claim = Claim(grant.claim, startd, grant.submitter, grant.group, grant.slot, resources, limits)
        self._claims[startd, claim.id] = claim
        self._free.append(claim)

    def on_closed(self, startd: Peer, claim: str) -> None:
        self._claims.pop((startd, claim), None)

    def disconnected(self, startd: Peer) -> None:
        self._claims = {key: claim for key, claim in self._claims.items() if claim.startd is not startd}

    def run_ended(self, run: str, may_reuse_claim: bool) -> None:
        claim = self._claims_by_run.pop(run, None)
        if claim and may_reuse_claim:
            claim.keep_until = self._queue.now.steady + _KEEP_FOR_NEXT_NODE_S * claim.expects_more
            self._free.append(claim)
        elif claim:
            self._release(claim)

    def sent_at(self, job: Job) -> float:
        """When its run was sent off. Without a claim that is known only to the second."""
        claim = self._claims_by_run.get(job.run.name) if job.run else None
        return claim.last_sent_at if claim else job.ad.integer("JobCurrentStartDate")

    def settle(self) -> None:
        free, self._free = self._free, []
        for claim in free:
            if (claim.startd, claim.id) in self._claims and not self._use(claim):
                self._keep_or_release(claim)
        for (starter, universe), jobs in list(self._waiting.local.items()):
            if own_starter(starter) in self._executors.peers and not self.is_winding_down:
                while jobs and self._start_here(next(iter(jobs)), universe):
                    pass

    def _use(self, claim: Claim) -> bool:
        while not self.is_winding_down:
            candidates = self._waiting.groups.candidates(claim.submitter, claim.group)
            if not claim.is_used:
                # It may have been won by preemption, and must not go back to the job that was evicted.
                candidates.sort(key=lambda group: group.id != claim.group)
            group = next((group for group in candidates if self._suits(group, claim)), None)
            if group is None:
                break
            claim.expects_more = group.first().cluster.parent is not None and not claim.limits
            if run := self._start(group.first(), claim):
                self._claims_by_run[run.name], claim.is_used = claim, True
                claim.last_sent_at = self._queue.now.wall
                return True
        return False

    def _suits(self, group: Group, claim: Claim) -> bool:
        self._queue.subject, now = group.first(), self._queue.now.wall
        request = requested(group.ad, claim.slot, now)
        if group.limits != claim.limits or request is None or not fits(request, claim.slot):
            return False
        if group.id != claim.group and claim.slot.get("DynamicSlot") and wastes(request, claim.resources):
            return False
        return matches(group.ad, claim.slot, now)

    def _keep_or_release(self, claim: Claim) -> None:
        is_wanted_otherwise = self.is_winding_down or bool(self._waiting.groups.by_id)
        if self._queue.now.steady < claim.keep_until and not is_wanted_otherwise:
            self._free.append(claim)
            self._queue.wake_by(claim.keep_until)
        else:
            self._release(claim)

    def _release(self, claim: Claim) -> None:
        if self._claims.pop((claim.startd, claim.id), None):
            self._queue.send(claim.startd, ReleaseClaim(claim.id))

    def _start_here(self, job: Job, universe: Universe) -> bool:
        """False once no further job of the universe may start."""
        self._queue.subject = job
        running, now = self._executors.running, self._queue.now.wall
        schedd = ClassAd(
            {
                "Name": self._queue.identity.name,
                "Machine": self._queue.identity.name,
                "TotalLocalJobsRunning": running[Universe.LOCAL],
                "TotalSchedulerJobsRunning": running[Universe.SCHEDULER],
            }
        )
        condition = self._queue.settings.start_conditions[universe]
        if condition is not None and not holds(condition, schedd, job.ad, now):
            self._waiting.rest(job)
            return False
        if (
            job.owes_cleanup
            or "Requirements" not in job.ad
            or holds(job.ad["Requirements"], job.ad, schedd, now)
        ):
            self._start(job, None)
        else:
            self._waiting.rest(job)
        return True

    def _start(self, job: Job, claim: Claim | None) -> Run | None:
        """None if the job had to be held instead, or had to be made first."""
        if self._waiting.unfold(job):
            return None
        self._queue.touch(job)
        self._waiting.discard(job)
        try:
            filled_in = expand_match_macros(job.ad, claim.slot) if claim else {}
        except UserError as error:
            self._lifecycle.hold(job, f"{error.problem} {error.remedy}", HoldCode.FAILED_TO_CREATE_PROCESS)
            return None
        if job.status is IDLE and self._missed_its_time(job):
            return None
        self._note_start(job, claim)
        if filled_in and claim:
            job.ad.update(matched_values(job.ad, claim.slot))
        stated_lease_s = job.ad.number("JobLeaseDuration")
        name = f"{self._run_prefix}#{job.id}#{job.version}"
        run = Run(
            name=name,
            executor=executor_name(claim.startd)
            if claim
            else own_starter(self._queue.worker_of("starter", job)),
            ticket=self._queue.ticket_for(name),
            lease_s=stated_lease_s if 0 < stated_lease_s < 2**31 else self._queue.settings.default_lease_s,
            resources=claim.resources if claim else {},
            limits=claim.limits if claim else {},
            filled_in=ClassAd(filled_in) if filled_in else None,
        )
        self._executors.attach(job, run)
        transfer = claim is not None and (job.is_spooled or _needs_transfer(job.ad, claim.slot))
        start = StartRun(
            run.name, str(job.id), job.ad_as_run(), run.lease_s, transfer, claim.id if claim else ""
        )
        start.user, start.ticket = job.user, run.ticket
        if claim is None:
            start.lease_from = self._queue.now.steady
        self._executors.tell(run, start)
        return run

    def _missed_its_time(self, job: Job) -> bool:
        if "DeferralTime" not in job.ad or job.ad.integer("JobCurrentStartDate") >= job.ad.integer(
            "DeferralTime"
        ):
            return False
        now = self._queue.now.wall
        late_s = int(now) - job.ad.integer("DeferralTime", int(now), now=now)
        if late_s <= job.ad.integer("DeferralWindow", now=now) + _DEFERRAL_SLACK_S:
            return False
        reason = f"Job missed deferred execution time by {late_s} s. Allow for more with deferral_window."
        self._lifecycle.hold(job, reason, HoldCode.MISSED_DEFERRED_START)
        return True

    def _note_start(self, job: Job, claim: Claim | None) -> None:
        ad, now = job.ad, int(self._queue.now.wall)
        if job.status is IDLE:
            job.change_status(RUNNING, now)
        for counter in _START_COUNTERS if claim else ("JobRunCount",):
            job.add_to(counter)
        if previous := ad.get("JobCurrentStartDate"):
            ad["JobLastStartDate"] = previous
        else:
            ad["JobStartDate"] = now
        ad["JobCurrentStartDate"] = ad["ShadowBday"] = now
        if claim:
            ad["RemoteHost"], ad["LastMatchTime"] = claim.slot.string("Name"), now
            ad.update({f"{name}Provisioned": amount for name, amount in claim.resources.items()})


def _needs_transfer(job: ClassAd, slot: ClassAd) -> bool:
    choice = job.string("ShouldTransferFiles", "NO").upper()
    if choice != "IF_NEEDED":
        return choice == "YES"
    if input_urls(job):
        return True
    return job.string("FileSystemDomain").lower() != slot.string("FileSystemDomain").lower()
