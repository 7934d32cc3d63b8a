"""Clients that wait for jobs to come to rest. A job that nobody waits for costs one look-up."""

from __future__ import annotations

from itertools import chain

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.ids import JobId
from pybatchd.common.job.outcome import OUTCOME_ATTRIBUTES
from pybatchd.common.protocol.messages.job_waits import AwaitJobs, JobsAwaited
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.model.job import HELD, Job
from pybatchd.daemons.schedd.model.job_ranges import JobRange
from pybatchd.daemons.schedd.model.job_table import Queue
from pybatchd.daemons.schedd.requests.authorization import Caller, caller_of
from pybatchd.daemons.schedd.requests.selection import parse_id

_MOST_IDS = 10_000
_MOST_OUTCOMES = 100
_LONGEST_WAIT_S = 300.0

# A cluster, and a proc unless all of it is meant.
_Name = tuple[int, int | None]


@attrs.define(eq=False)
class _Wait:
    peer: Peer
    caller: Caller
    request: AwaitJobs
    deadline: float
    # With the id as the client wrote it.
    pending: dict[_Name, str]
    at_rest: list[str] = attrs.Factory(list)
    outcomes: dict[JobId, ClassAd] = attrs.Factory(dict)

    def is_over_for(self, job: Job) -> bool:
        if job.run or job.owes_cleanup:
            return False
        return job.is_finished or (job.status is HELD and not self.request.past_holds)


class Awaiting:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._waits: dict[Peer, _Wait] = {}
        self._by_name: dict[_Name, dict[_Wait, None]] = {}
        self._to_check: dict[tuple[_Wait, _Name], None] = {}

    def begin(self, peer: Peer, request: AwaitJobs) -> None:
        if len(request.ids) > _MOST_IDS:
            raise UserError(f"one request can wait for at most {_MOST_IDS:,} ids.", "Name whole clusters.")
        pending = {parse_id(text): text for text in request.ids}
        self.disconnected(peer)
        deadline = self._queue.now.steady + min(request.timeout_s, _LONGEST_WAIT_S)
        wait = self._waits[peer] = _Wait(peer, caller_of(peer, self._queue), request, deadline, pending)
        for name in pending:
            self._by_name.setdefault(name, {})[wait] = None
            self._to_check[wait, name] = None

    def disconnected(self, peer: Peer) -> None:
        if wait := self._waits.pop(peer, None):
            for name in list(wait.pending):
                self._drop(wait, name)

    def note(self, job: Job) -> None:
        if not self._by_name:
            return
        if isinstance(job, JobRange):
            names = (name for name in self._by_name if name[0] == job.id.cluster)
            self._to_check |= {(wait, name): None for name in names for wait in self._by_name[name]}
            return
        for name in ((job.id.cluster, None), (job.id.cluster, job.id.proc)):
            for wait in self._by_name.get(name, ()):
                if wait.is_over_for(job) or job not in self._queue:
                    self._to_check[wait, name] = None
                    if len(wait.outcomes) < _MOST_OUTCOMES or job.id in wait.outcomes:
                        wait.outcomes[job.id] = _outcome(job, wait.caller)

    def settle(self) -> None:
        if not self._waits:
            self._to_check.clear()
            return
        to_check, self._to_check = self._to_check, {}
        for wait, name in to_check:
            if name in wait.pending and self._is_at_rest(wait, name):
                wait.at_rest.append(wait.pending[name])
                self._drop(wait, name)
        for wait in list(self._waits.values()):
            has_enough = not wait.pending or (wait.request.wants_any and wait.at_rest)
            if has_enough or wait.deadline <= self._queue.now.steady:
                self._queue.send(wait.peer, JobsAwaited(wait.at_rest, list(wait.outcomes.values())))
                self.disconnected(wait.peer)
            else:
                self._queue.wake_by(wait.deadline)

    def _is_at_rest(self, wait: _Wait, name: _Name) -> bool:
        cluster_id, proc = name
        if proc is not None:
            job = self._queue.find(JobId(cluster_id, proc))
            return job is None or wait.is_over_for(job)
        cluster = self._queue.clusters.get(cluster_id)
        # Jobs start in order, so the last is the likeliest to end the search at once.
        return cluster is None or all(
            map(wait.is_over_for, chain(cluster.spans, reversed(cluster.jobs.values())))
        )

    def _drop(self, wait: _Wait, name: _Name) -> None:
        del wait.pending[name], self._by_name[name][wait]
        if not self._by_name[name]:
            del self._by_name[name]


def _outcome(job: Job, caller: Caller) -> ClassAd:
    ad = caller.view(job.ad)
    return ClassAd({name: value for name in OUTCOME_ATTRIBUTES if (value := ad.get(name)) is not None})
