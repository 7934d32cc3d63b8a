"""Clients that wait for jobs to finish or be held. A job that nobody waits for costs one look-up."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.ids import JobId, JobSpan
from pybatchd.common.job.outcome import OUTCOME_ATTRIBUTES
from pybatchd.common.protocol.messages.job_waits import AwaitJobs, JobsAwaited
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.model import Job, JobRange, JobTable, QueueEntry, StepContext
from pybatchd.daemons.schedd.model.indexes import Index
from pybatchd.daemons.schedd.model.job import HELD
from pybatchd.daemons.schedd.requests.authorization import Caller, caller_of
from pybatchd.daemons.schedd.requests.selection import entries_within, parse_id

_MAX_IDS = 10_000
_MAX_OUTCOMES = 100
_LONGEST_WAIT_S = 300.0


@attrs.define(eq=False)
class _Wait:
    """One client's request that is not answered yet."""

    peer: Peer
    caller: Caller
    request: AwaitJobs
    deadline: float
    # What it still waits for, each with the id as the client wrote it.
    pending: dict[JobSpan, str]
    settled: list[str] = attrs.Factory(list)
    outcomes: dict[JobId, ClassAd] = attrs.Factory(dict)

    def has_settled(self, job: QueueEntry) -> bool:
        if job.run or job.needs_cleanup:
            return False
        return job.is_finished or (job.status is HELD and not self.request.past_holds)


@attrs.define
class JobWaits:
    """Answers each wait when its jobs have settled or its time is up."""

    _context: StepContext
    _table: JobTable
    _waits: dict[Peer, _Wait] = attrs.Factory(dict)
    _by_span: Index[JobSpan, _Wait] = attrs.Factory(Index)
    # Those of the spans that are ranges of jobs, by cluster.
    _ranges: Index[int, JobSpan] = attrs.Factory(Index)
    _to_check: dict[tuple[_Wait, JobSpan], None] = attrs.Factory(dict)
    # The clusters in which a range has changed. One action may change thousands of ranges.
    _clusters_to_check: set[int] = attrs.Factory(set)

    def begin(self, peer: Peer, request: AwaitJobs) -> None:
        if len(request.ids) > _MAX_IDS:
            raise UserError(f"one request can wait for at most {_MAX_IDS:,} ids.", "Name whole clusters.")
        pending = {parse_id(text): text for text in request.ids}
        self.disconnected(peer)
        deadline = self._context.now.steady + min(request.timeout_s, _LONGEST_WAIT_S)
        wait = self._waits[peer] = _Wait(peer, caller_of(peer, self._context), request, deadline, pending)
        for span in pending:
            self._by_span.add(span, wait)
            self._to_check[wait, span] = None
            if span.procs and not span.is_one_job:
                self._ranges.add(span.cluster, span)

    def disconnected(self, peer: Peer) -> None:
        if wait := self._waits.pop(peer, None):
            for span in list(wait.pending):
                self._drop(wait, span)

    def on_changed(self, job: QueueEntry) -> None:
        if not self._by_span:
            return
        if isinstance(job, JobRange):
            self._clusters_to_check.add(job.id.cluster)
            return
        cluster, proc = job.id
        ranges = (span for span in self._ranges.get(cluster, ()) if span.covers(job.id))
        for span in (JobSpan(cluster), JobSpan(cluster, range(proc, proc + 1)), *ranges):
            for wait in self._by_span.get(span, ()):
                if wait.has_settled(job) or job not in self._table:
                    self._to_check[wait, span] = None
                    if len(wait.outcomes) < _MAX_OUTCOMES or job.id in wait.outcomes:
                        wait.outcomes[job.id] = _outcome(job, wait.caller)

    def settle(self) -> None:
        if clusters := self._clusters_to_check:
            spans = (span for span in self._by_span if span.cluster in clusters)
            self._to_check |= {(wait, span): None for span in spans for wait in self._by_span[span]}
            clusters.clear()
        if not self._waits:
            self._to_check.clear()
            return
        to_check, self._to_check = self._to_check, {}
        for wait, span in to_check:
            if span in wait.pending and self._is_settled(wait, span):
                wait.settled.append(wait.pending[span])
                self._drop(wait, span)
        for wait in list(self._waits.values()):
            has_enough = not wait.pending or (wait.request.wants_any and wait.settled)
            if has_enough or wait.deadline <= self._context.now.steady:
                self._context.send(wait.peer, JobsAwaited(wait.settled, list(wait.outcomes.values())))
                self.disconnected(wait.peer)
            else:
                self._context.wake_by(wait.deadline)

    def validate(self) -> None:
        pending = {(wait, span) for wait in self._waits.values() for span in wait.pending}
        assert pending == {(wait, span) for span, its in self._by_span.items() for wait in its}, (
            "a wait is lost"
        )
        assert not any(self._is_settled(*each) for each in pending), "a wait has missed the end of its jobs"

    def _is_settled(self, wait: _Wait, span: JobSpan) -> bool:
        cluster = self._table.clusters.get(span.cluster)
        if cluster and span.procs:
            if (last := cluster.find(span.procs[-1])) and not wait.has_settled(last):
                return False
            return all(wait.has_settled(job) for _, job in entries_within(cluster, span.procs))
        # Jobs start in order, so the last is the likeliest to end the search at once.
        jobs: Iterable[QueueEntry] = chain(cluster.ranges, reversed(cluster.jobs.values())) if cluster else ()
        return all(map(wait.has_settled, jobs))

    def _drop(self, wait: _Wait, span: JobSpan) -> None:
        del wait.pending[span]
        self._by_span.discard(span, wait)
        if span not in self._by_span:
            self._ranges.discard(span.cluster, span)


def _outcome(job: Job, caller: Caller) -> ClassAd:
    ad = caller.view(job.ad)
    names = (*OUTCOME_ATTRIBUTES, "RowValues")
    return ClassAd({name: value for name in names if (value := ad.get(name)) is not None})
