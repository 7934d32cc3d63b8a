"""Telling a managing job, such as a DAG's, what becomes of the jobs that it submitted."""

from __future__ import annotations

from collections.abc import Iterable

from pybatchd.common.job.ids import JobId
from pybatchd.common.protocol.messages.queue import ChildJob, ChildJobs
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.model.job import COMPLETED, HELD, REMOVED, Job
from pybatchd.daemons.schedd.model.job_ranges import JobRange
from pybatchd.daemons.schedd.model.job_table import SLICE, Queue
from pybatchd.daemons.schedd.model.records import Archive
from pybatchd.daemons.schedd.retry.dag_retry_attrs import lessons_of


class Watchers:
    def __init__(self, queue: Queue, archive: Archive) -> None:
        self._queue = queue
        self._archive = archive
        self._watching: dict[int, Peer] = {}
        self._newcomers: set[int] = set()
        self._news: dict[int, dict[Job, None]] = {}

    def watch(self, peer: Peer, parent: int) -> None:
        self._watching[parent] = peer
        self._newcomers.add(parent)

    def disconnected(self, peer: Peer) -> None:
        self._watching = {parent: each for parent, each in self._watching.items() if each is not peer}

    def note(self, job: Job) -> None:
        if job.cluster.parent in self._watching:
            self._news.setdefault(job.cluster.parent, {})[job] = None
        if job.id.cluster in self._watching and job.status is REMOVED:
            self._news.setdefault(job.id.cluster, {})

    def settle(self) -> None:
        changes = self._queue.changes
        retired: dict[int, list[ChildJob]] = {}
        for span, procs in changes.retired:
            if (parent := span.cluster.parent) is not None and parent in self._queue.clusters:
                retired.setdefault(parent, []).extend(_facts_of_span(span, procs))
        changes.outcomes = [
            (parent, _fact(job))
            for job in changes.departed
            if (parent := job.cluster.parent) is not None and parent in self._queue.clusters
        ] + [(parent, fact) for parent, facts in retired.items() for fact in facts]
        for parent in (self._newcomers | self._news.keys() | retired.keys()) & self._watching.keys():
            facts = _facts(self._news.get(parent, ())) + retired.get(parent, [])
            self._tell(parent, facts + self._all_facts(parent) if parent in self._newcomers else facts)
        self._newcomers.clear()
        self._news.clear()

    def _all_facts(self, parent: int) -> list[ChildJob]:
        queued = [job for cluster in self._queue.children.get(parent, ()) for job in cluster.members()]
        return self._archive.outcomes(parent) + _facts(queued)

    def _tell(self, parent: int, facts: list[ChildJob]) -> None:
        manager = self._queue.find(JobId(parent, 0))
        if manager and manager.status is HELD:
            # It is being stopped, and must not act on children that were held along with it.
            return
        is_removed = manager is None or manager.status is REMOVED
        for start in range(0, len(facts) or 1, SLICE):
            news = ChildJobs(facts[start : start + SLICE], is_removed, caught_up=start + SLICE >= len(facts))
            self._queue.send(self._watching[parent], news)


def _facts(jobs: Iterable[Job]) -> list[ChildJob]:
    """A span's jobs are reported only once they have ended. Until then the manager counts them as idle."""
    facts = []
    for job in jobs:
        if not isinstance(job, JobRange):
            facts.append(_fact(job))
        elif job.is_finished and not job.is_leaving:
            facts += _facts_of_span(job, range(job.id.proc, job.stop))
    return facts


def _facts_of_span(span: JobRange, procs: range) -> list[ChildJob]:
    fact = _fact(span)
    return [fact.replace(proc=proc) for proc in procs]


def _fact(job: Job) -> ChildJob:
    ad, has_completed = job.ad, job.has_completed
    by_signal = ad.boolean("ExitBySignal")
    return ChildJob(
        key=job.cluster.key,
        cluster=job.id.cluster,
        proc=job.id.proc,
        jobs_in_cluster=ad.integer("TotalSubmitProcs"),
        status=COMPLETED if has_completed else job.status,
        version=job.version,
        is_active=job.run is not None or job.owes_cleanup,
        exit_code=ad.integer("ExitCode") if has_completed and not by_signal else None,
        exit_signal=ad.integer("ExitSignal") if has_completed and by_signal else None,
        reason=ad.string("HoldReason" if job.status is HELD else "RemoveReason"),
        lessons=lessons_of(job),
    )
