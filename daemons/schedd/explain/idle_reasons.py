"""Why a job is idle: the negotiator's latest reason for its autocluster, or one that only we know."""

from __future__ import annotations

from itertools import islice

import attrs

from pybatchd.common.classad import unparse
from pybatchd.common.job.causes import MAX_EXPLAINED_JOBS, Cause
from pybatchd.common.job.contact import LOST_AT
from pybatchd.common.job.ids import JobId, parse_job_selector
from pybatchd.common.job.run_state import RunState
from pybatchd.common.protocol.messages.explain import (
    CheckJobs,
    ExplainJobs,
    Explanation,
    Explanations,
    JobsChecked,
    UnmatchedReason,
)
from pybatchd.common.protocol.messages.session import Refusal
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.explain import job_status
from pybatchd.daemons.schedd.lifecycle.after import AfterWaits
from pybatchd.daemons.schedd.lifecycle.restored_jobs import restored_wait_ends, restored_wait_reason
from pybatchd.daemons.schedd.model import SLICE, JobRange, JobTable, QueueEntry, StepContext
from pybatchd.daemons.schedd.model.job import IDLE
from pybatchd.daemons.schedd.model.records import HistoryQuery
from pybatchd.daemons.schedd.requests.authorization import Caller, caller_of
from pybatchd.daemons.schedd.scheduling.autoclusters import Autocluster, Autoclusters
from pybatchd.daemons.schedd.scheduling.demand import DemandReporter
from pybatchd.daemons.schedd.scheduling.throttles import Throttles

# How long a submit waits for the negotiator, which usually answers within milliseconds.
_PATIENCE_S = 2.0
_MAX_WARNINGS = 3
_LACK_OF_ROOM = (Cause.BUSY, Cause.FAIR_SHARE, Cause.QUOTA)

_STOPPING = UnmatchedReason(
    Cause.STOPPING, "the pool is stopping", ["The pool is stopping. The job can start once it runs again."]
)
_LAST_RUN_ENDING = UnmatchedReason(
    Cause.SETBACK, "its last run is still ending", ["It starts again once its last run has ended."]
)
_NO_NEGOTIATOR = UnmatchedReason(
    Cause.UNJUDGED,
    "no negotiator",
    [
        "No negotiator is connected to this schedd, so nothing is matched.",
        "`pymaster doctor` looks for the cause.",
    ],
)
_NOT_MATERIALIZED = UnmatchedReason(
    Cause.LIMIT,
    "waiting for max_materialize or max_idle",
    ["Its submit file lets only so many of the cluster's jobs in at once. Its turn comes as they go."],
)
_NOT_SEEN = UnmatchedReason(
    Cause.UNJUDGED, "not considered yet", ["The negotiator has not considered it yet."]
)


@attrs.define
class _Check:
    """A submit's question whether its jobs can run anywhere, which waits for the negotiator."""

    peer: Peer
    deadline: float
    # Each autocluster has the id of the first of its jobs that was asked about.
    autoclusters: dict[Autocluster, JobId]


@attrs.define
class IdleReasons:
    """Answers `pyq -why`, and warns a submit of jobs that no machine can run."""

    _context: StepContext
    _table: JobTable
    _autoclusters: Autoclusters
    _demand: DemandReporter
    _after: AfterWaits
    _throttles: Throttles
    _checks: list[_Check] = attrs.Factory(list)

    def serve(self, peer: Peer, request: ExplainJobs | CheckJobs) -> None:
        if isinstance(request, ExplainJobs):
            self._context.send(peer, self.explain(peer, request))
            return
        caller = caller_of(peer, self._context)
        named = map(self._table.clusters.get, request.clusters)
        clusters = (cluster for cluster in named if cluster and caller.owns(cluster.ad))
        autoclusters: dict[Autocluster, JobId] = {}
        for job in islice((job for each in clusters for job in each.jobs.values()), SLICE):
            if autocluster := self._autoclusters.autocluster_of(job):
                autoclusters.setdefault(autocluster, job.id)
        self._checks.append(_Check(peer, self._context.now.steady + _PATIENCE_S, autoclusters))

    def explain(self, peer: Peer, request: ExplainJobs) -> Explanations | Refusal:
        if len(request.jobs) > MAX_EXPLAINED_JOBS:
            return Refusal(f"at most {MAX_EXPLAINED_JOBS} jobs can be explained at once.")
        caller, found = caller_of(peer, self._context), []
        for text in request.jobs:
            cluster, proc = parse_job_selector(text) or (0, None)
            if proc is None:
                return Refusal(f'"{text[:80]}" is not the id of one job.', "Write it as in 12.0.")
            if explanation := self._explain(JobId(cluster, proc), caller, request.in_full):
                brief = Explanation(explanation.job, explanation.cause, explanation.brief)
                found.append(explanation if request.in_full else brief)
        return Explanations(found)

    def settle(self) -> None:
        """Answer the checks whose autoclusters the negotiator has considered, or whose time is up."""
        checks, self._checks = self._checks, []
        for check in checks:
            is_awaited = any(map(self._demand.awaits_finding, check.autoclusters))
            if is_awaited and self._context.now.steady < check.deadline:
                self._checks.append(check)
                self._context.wake_by(check.deadline)
            else:
                self._demand.is_negotiator_slow |= is_awaited
                self._context.send(check.peer, JobsChecked(self._warnings(check)))

    def _warnings(self, check: _Check) -> dict[str, str]:
        first_jobs: dict[str, JobId] = {}
        for autocluster, job_id in check.autoclusters.items():
            if (finding := self._demand.findings.get(autocluster)) and finding.is_hopeless:
                first_jobs.setdefault(finding.brief, job_id)
        return {
            str(job_id): f"no machine in the pool can run job {job_id}: {brief}.\n"
            f"  It stays idle until one can. `pyq -why {job_id}` says what to change."
            for brief, job_id in islice(first_jobs.items(), _MAX_WARNINGS)
        }

    def _explain(self, job_id: JobId, caller: Caller, in_full: bool) -> Explanation | None:
        job = self._table.find(job_id)
        has_ended, archive = job is None or job.is_finished, self._table.archive
        if in_full and has_ended and (latest := archive.batches.attempts(job_id)[-1]) != job_id:
            return job_status.explain_rerun(str(job_id), latest.cluster)
        if job is None:
            past = archive.history(HistoryQuery([job_id])) if in_full else ()
            ads = (caller.view(ad) for _, ad in past)
            return next((job_status.explain_status(str(job_id), ad, is_queued=False) for ad in ads), None)
        with self._context.eval_budget_of(job.user):
            ad = caller.view(job.ad)
            if job.run and LOST_AT in ad:
                return job_status.explain_lost_contact(str(job_id), ad)
            if job.status is not IDLE:
                return job_status.explain_status(str(job_id), ad, is_queued=True)
            finding = self._why_idle(job)
            if not caller.owns(ad):
                finding = _public(finding)
            if not in_full:
                return Explanation(str(job_id), finding.cause, finding.brief)
            return job_status.explain_idle(str(job_id), ad, finding)

    def _why_idle(self, job: QueueEntry) -> UnmatchedReason:
        now = self._context.now.wall
        if self._context.is_winding_down:
            return _STOPPING
        if job.run and job.run.state is RunState.ASSIGNED:
            slot = job.run.bundle.slot
            return UnmatchedReason(
                Cause.MATCHED, f"next on {slot}", [f"It starts on {slot} as the jobs before it end."]
            )
        if job.run:
            return _LAST_RUN_ENDING
        if held_back := self._after.why_waiting(job) or self._throttles.why_held_back(job):
            return held_back
        if autocluster := self._autoclusters.autocluster_of(job):
            if finding := self._demand.findings.get(autocluster):
                return self._with_own_jobs_ahead(job, autocluster, finding)
            return _NOT_SEEN if self._demand.is_watched else _NO_NEGOTIATOR
        if (start := job.ad.number("DeferralTime", now=now)) > now:
            return job_status.start_time_reason(job.ad, start)
        if start := restored_wait_ends(job, self._context):
            return restored_wait_reason(start)
        if not job.universe.takes_slots:
            return self._why_not_started_here(job)
        if isinstance(job, JobRange):
            is_limited = "JobMaterializeLimit" in job.ad or "JobMaterializeMaxIdle" in job.ad
            return _NOT_MATERIALIZED if is_limited else _NOT_SEEN
        return UnmatchedReason(
            Cause.SETBACK,
            "pausing after a failed run",
            ["Its last run came to nothing, so it pauses for up to a minute before it tries again."],
        )

    def _with_own_jobs_ahead(
        self, job: QueueEntry, own: Autocluster, finding: UnmatchedReason
    ) -> UnmatchedReason:
        """Say so if jobs of the submitter's other batches wait for room too, and will get it first."""
        if finding.cause not in _LACK_OF_ROOM:
            return finding
        for other in self._autoclusters.candidates(own.submitter, own.id):
            first, its_finding = other.first(), self._demand.findings.get(other)
            if (-other.priority, first.id) >= (-own.priority, job.id):
                break
            if (
                its_finding
                and its_finding.cause in _LACK_OF_ROOM
                and first.cluster.batch != job.cluster.batch
            ):
                order = "has a higher priority" if other.priority > own.priority else "was submitted earlier"
                details = [
                    *finding.details,
                    f"Your own jobs are ahead of it: cluster {first.id.cluster} also waits, and {order}.",
                    f"`pyprio -p {other.priority + 1} {job.id.cluster}` puts it before those.",
                ]
                return finding.replace(
                    brief=f"{finding.brief}; own cluster {first.id.cluster} is ahead", details=details
                )
        return finding

    def _why_not_started_here(self, job: QueueEntry) -> UnmatchedReason:
        setting = f"START_{job.universe.name}_UNIVERSE"
        details = ["It runs on the submit host, once the starter there is up and these allow it:"]
        if (condition := self._context.settings.start_conditions[job.universe]) is not None:
            details.append(f"  {setting} = {unparse(condition)}")
        if "Requirements" in job.ad:
            details.append(f"  Requirements = {unparse(job.ad['Requirements'])}")
        return UnmatchedReason(Cause.LIMIT, f"waiting for {setting} or its requirements", details)


def _public(finding: UnmatchedReason) -> UnmatchedReason:
    """Return the reason as other users may see it: without URLs, which may hold the owner's secrets."""
    brief = finding.brief.partition("://")[0]
    details = [line for line in finding.details if "://" not in line]
    edits = {} if any("://" in text for text in finding.edits.values()) else finding.edits
    return finding.replace(brief=brief, details=details, edits=edits)
