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
    _by_name: dict[JobSpan, dict[_Wait, None]] = attrs.Factory(dict)
    # Those of the names that are ranges of jobs, by cluster.
    _ranges: dict[int, set[JobSpan]] = attrs.Factory(dict)
    _to_check: dict[tuple[_Wait, JobSpan], None] = attrs.Factory(dict)

    def begin(self, peer: Peer, request: AwaitJobs) -> None:
        if len(request.ids) > _MAX_IDS:
            raise UserError(f"one request can wait for at most {_MAX_IDS:,} ids.", "Name whole clusters.")
        pending = {parse_id(text): text for text in request.ids}
        self.disconnected(peer)
        deadline = self._context.now.steady + min(request.timeout_s, _LONGEST_WAIT_S)
        wait = self._waits[peer] = _Wait(peer, caller_of(peer, self._context), request, deadline, pending)
        for name in pending:
            self._by_name.setdefault(name, {})[wait] = None
            self._to_check[wait, name] = None
            if name.procs and not name.is_one_job:
                self._ranges.setdefault(name.cluster, set()).add(name)

    def disconnected(self, peer: Peer) -> None:
        if wait := self._waits.pop(peer, None):
            for name in list(wait.pending):
                self._drop(wait, name)

    def on_changed(self, job: QueueEntry) -> None:
        if not self._by_name:
            return
        if isinstance(job, JobRange):
            names = (name for name in self._by_name if name[0] == job.id.cluster)
            self._to_check |= {(wait, name): None for name in names for wait in self._by_name[name]}
            return
        cluster, proc = job.id
        ranges = (name for name in self._ranges.get(cluster, ()) if name.covers(job.id))
        for name in (JobSpan(cluster), JobSpan(cluster, range(proc, proc + 1)), *ranges):
            for wait in self._by_name.get(name, ()):
                if wait.has_settled(job) or job not in self._table:
                    self._to_check[wait, name] = None
                    if len(wait.outcomes) < _MAX_OUTCOMES or job.id in wait.outcomes:
                        wait.outcomes[job.id] = _outcome(job, wait.caller)

    def settle(self) -> None:
        if not self._waits:
            self._to_check.clear()
            return
        to_check, self._to_check = self._to_check, {}
        for wait, name in to_check:
            if name in wait.pending and self._is_settled(wait, name):
                wait.settled.append(wait.pending[name])
                self._drop(wait, name)
        for wait in list(self._waits.values()):
            has_enough = not wait.pending or (wait.request.wants_any and wait.settled)
            if has_enough or wait.deadline <= self._context.now.steady:
                self._context.send(wait.peer, JobsAwaited(wait.settled, list(wait.outcomes.values())))
                self.disconnected(wait.peer)
            else:
                self._context.wake_by(wait.deadline)

    def validate(self) -> None:
        pending = {(wait, name) for wait in self._waits.values() for name in wait.pending}
        assert pending == {(wait, name) for name, its in self._by_name.items() for wait in its}, (
            "a wait is lost"
        )
        assert not any(self._is_settled(*each) for each in pending), "a wait has missed the end of its jobs"

    def _is_settled(self, wait: _Wait, name: JobSpan) -> bool:
        cluster = self._table.clusters.get(name.cluster)
        if cluster and name.procs:
            if (last := cluster.find(name.procs[-1])) and not wait.has_settled(last):
                return False
            return all(wait.has_settled(job) for _, job in entries_within(cluster, name.procs))
        # Jobs start in order, so the last is the likeliest to end the search at once.
        jobs: Iterable[QueueEntry] = chain(cluster.ranges, reversed(cluster.jobs.values())) if cluster else ()
        return all(map(wait.has_settled, jobs))

    def _drop(self, wait: _Wait, name: JobSpan) -> None:
        del wait.pending[name], self._by_name[name][wait]
        if not self._by_name[name]:
            del self._by_name[name]
            if name in self._ranges.get(name.cluster, ()):
                self._ranges[name.cluster].remove(name)
                if not self._ranges[name.cluster]:
                    del self._ranges[name.cluster]


def _outcome(job: Job, caller: Caller) -> ClassAd:
    ad = caller.view(job.ad)
    names = (*OUTCOME_ATTRIBUTES, "RowValues")
    return ClassAd({name: value for name in names if (value := ad.get(name)) is not None})
