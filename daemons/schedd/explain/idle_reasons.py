"""Answering why jobs wait: the negotiator's latest word on their group, or what only the schedd knows."""

from __future__ import annotations

from itertools import islice

import attrs

from pybatchd.common.classad import unparse
from pybatchd.common.job.causes import MAX_EXPLAINED_JOBS, Cause
from pybatchd.common.job.codes import Universe
from pybatchd.common.job.ids import JobId, parse_job_selector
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
from pybatchd.daemons.schedd.model.job import IDLE, Job
from pybatchd.daemons.schedd.model.job_ranges import JobRange
from pybatchd.daemons.schedd.model.job_table import SLICE, Queue
from pybatchd.daemons.schedd.model.records import Archive
from pybatchd.daemons.schedd.requests.authorization import Caller, caller_of
from pybatchd.daemons.schedd.scheduling.autoclusters import Autocluster, Autoclusters
from pybatchd.daemons.schedd.scheduling.demand import DemandReporter

# How long a submit waits for the negotiator, which usually answers within milliseconds.
_PATIENCE_S = 2.0
_MOST_WARNINGS = 3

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
_NOT_MATERIALISED = UnmatchedReason(
    Cause.LIMIT,
    "waiting for max_materialize or max_idle",
    ["Its submit file lets only so many of the cluster's jobs in at once. Its turn comes as they go."],
)
_NOT_SEEN = UnmatchedReason(
    Cause.UNJUDGED, "not considered yet", ["The negotiator has not considered it yet."]
)


@attrs.define
class _Check:
    peer: Peer
    deadline: float
    # Each with the first of its jobs that were asked about.
    groups: dict[Autocluster, JobId]


class Reasons:
    def __init__(self, queue: Queue, archive: Archive, groups: Autoclusters, demand: DemandReporter) -> None:
        self._queue = queue
        self._archive = archive
        self._groups = groups
        self._demand = demand
        self._checks: list[_Check] = []

    def serve(self, peer: Peer, request: ExplainJobs | CheckJobs) -> None:
        if isinstance(request, ExplainJobs):
            self._queue.send(peer, self.explain(peer, request))
            return
        caller = caller_of(peer, self._queue)
        named = map(self._queue.clusters.get, request.clusters)
        clusters = (cluster for cluster in named if cluster and caller.owns(cluster.ad))
        groups: dict[Autocluster, JobId] = {}
        for job in islice((job for each in clusters for job in each.jobs.values()), SLICE):
            if group := self._groups.group_of(job):
                groups.setdefault(group, job.id)
        self._checks.append(_Check(peer, self._queue.now.steady + _PATIENCE_S, groups))

    def explain(self, peer: Peer, request: ExplainJobs) -> Explanations | Refusal:
        if len(request.jobs) > MAX_EXPLAINED_JOBS:
            return Refusal(f"at most {MAX_EXPLAINED_JOBS} jobs can be explained at once.")
        caller, found = caller_of(peer, self._queue), []
        for text in request.jobs:
            cluster, proc = parse_job_selector(text) or (0, None)
            if proc is None:
                return Refusal(f'"{text[:80]}" is not the id of one job.', "Write it as in 12.0.")
            if explanation := self._explain(JobId(cluster, proc), caller, request.in_full):
                found.append(explanation)
        return Explanations(
            found if request.in_full else [Explanation(e.job, e.cause, e.brief) for e in found]
        )

    def settle(self) -> None:
        """Call it after the demand is reported."""
        checks, self._checks = self._checks, []
        for check in checks:
            is_awaited = any(map(self._demand.awaits_finding, check.groups))
            if is_awaited and self._queue.now.steady < check.deadline:
                self._checks.append(check)
                self._queue.wake_by(check.deadline)
            else:
                self._demand.is_negotiator_slow |= is_awaited
                self._queue.send(check.peer, JobsChecked(self._warnings(check)))

    def _warnings(self, check: _Check) -> dict[str, str]:
        first_jobs: dict[str, JobId] = {}
        for group, job_id in check.groups.items():
            if (finding := self._demand.findings.get(group)) and finding.is_hopeless:
                first_jobs.setdefault(finding.brief, job_id)
        return {
            str(job_id): f"no machine in the pool can run job {job_id}: {brief}.\n"
            f"  It stays idle until one can. `pyq -why {job_id}` says what to change."
            for brief, job_id in islice(first_jobs.items(), _MOST_WARNINGS)
        }

    def _explain(self, job_id: JobId, caller: Caller, in_full: bool) -> Explanation | None:
        job = self._queue.find(job_id)
        if job is None:
            past = self._archive.history([job_id], None, False) if in_full else ()
            ads = (caller.view(ad) for _, ad in past)
            return next((job_status.tell(str(job_id), ad, is_queued=False) for ad in ads), None)
        with self._queue.allowance_of(job.user):
            ad = caller.view(job.ad)
            if job.status is not IDLE:
                return job_status.tell(str(job_id), ad, is_queued=True)
            finding = self._why_idle(job)
            if not caller.owns(ad):
                finding = _public(finding)
            if not in_full:
                return Explanation(str(job_id), finding.cause, finding.brief)
            return job_status.tell_of_idle(str(job_id), ad, finding)

    def _why_idle(self, job: Job) -> UnmatchedReason:
        now = self._queue.now.wall
        if self._demand.is_winding_down:
            return _STOPPING
        if job.run and (slot := job.run.waits_on) and not job.run.stop:
            return UnmatchedReason(
                Cause.MATCHED, f"next on {slot}", [f"It starts on {slot} as the job there ends."]
            )
        if job.run:
            return _LAST_RUN_ENDING
        if group := self._groups.group_of(job):
            return self._demand.findings.get(group) or (
                _NOT_SEEN if self._demand.is_watched else _NO_NEGOTIATOR
            )
        if (start := job.ad.number("DeferralTime", now=now)) > now:
            return job_status.start_time(job.ad, start)
        if job.universe is not Universe.VANILLA:
            return self._why_not_started_here(job)
        if isinstance(job, JobRange):
            is_limited = "JobMaterializeLimit" in job.ad or "JobMaterializeMaxIdle" in job.ad
            return _NOT_MATERIALISED if is_limited else _NOT_SEEN
        return UnmatchedReason(
            Cause.SETBACK,
            "pausing after a failed run",
            ["Its last run came to nothing, so it pauses for up to a minute before it tries again."],
        )

    def _why_not_started_here(self, job: Job) -> UnmatchedReason:
        setting = f"START_{job.universe.name}_UNIVERSE"
        story = ["It runs on the submit host, once the starter there is up and these allow it:"]
        if (condition := self._queue.settings.start_conditions[job.universe]) is not None:
            story.append(f"  {setting} = {unparse(condition)}")
        if "Requirements" in job.ad:
            story.append(f"  Requirements = {unparse(job.ad['Requirements'])}")
        return UnmatchedReason(Cause.LIMIT, f"waiting for {setting} or its requirements", story)


def _public(finding: UnmatchedReason) -> UnmatchedReason:
    """A finding quotes the job's attributes, perhaps cut short, so other users get no line with a URL."""
    brief = finding.brief.partition("://")[0]
    story = [line for line in finding.details if "://" not in line]
    edits = {} if any("://" in text for text in finding.edits.values()) else finding.edits
    return finding.replace(brief=brief, details=story, edits=edits)
