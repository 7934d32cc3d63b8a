"""Actions on many jobs. Each is committed as one record, and applied a slice at a time."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator

import attrs

from pybatchd.common.job.codes import Universe
from pybatchd.common.job.ids import JobId
from pybatchd.common.protocol.messages.queue import Acted, ActedOnId, Action
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.lifecycle.actions import JobActions, Result
from pybatchd.daemons.schedd.model import SLICE, JobTable, QueueEntry, StepContext, Transaction
from pybatchd.daemons.schedd.model.job import REMOVED
from pybatchd.daemons.schedd.model.records import BulkAction, Order
from pybatchd.daemons.schedd.scheduling.idle_jobs import IdleJobs

_NOTES = {
    Result.SUSPENDED_BY_MACHINE: (
        "A job that its machine's policy has suspended continues only when that policy allows. "
        "`pyvacate` lets it start again elsewhere."
    ),
    Result.AWAITS_A_RERUN: (
        "A job that waits for a failed cluster stays held until that is rerun. "
        "`pyqedit ID after none` ends the wait."
    ),
}


@attrs.define
class Tally:
    """Counts the results of an action for the peer that asked for it."""

    asker: Peer
    _notes: list[str]
    # The first job of each id that gets an answer of its own, in order.
    _firsts: list[JobId]
    # A job's result is kept under the number of `_firsts` that are not after it.
    _results: defaultdict[int, Counter[Result]] = attrs.Factory(lambda: defaultdict(Counter))

    def add(self, job: QueueEntry, result: Result) -> None:
        cluster, proc = job.id
        start = bisect_right(self._firsts, job.id)
        stop = bisect_right(self._firsts, (cluster, proc + job.size - 1))
        # A range may reach over several consecutive ids.
        for index in range(start, stop):
            self._results[index][result] += self._firsts[index].proc - proc
            proc = self._firsts[index].proc
        self._results[stop][result] += job.id.proc + job.size - proc

    def answer(self) -> Acted:
        whole, *by_id = (_answer(self._results[index], self._notes) for index in range(len(self._firsts) + 1))
        return Acted(by_id=by_id) if by_id else Acted(**vars(whole))


@attrs.define
class _Task:
    """A bulk action that is under way."""

    bulk: BulkAction
    # Its peer is answered when the last job is done.
    tally: Tally | None = None
    is_stored: bool = False


@attrs.define
class BulkActions:
    """Applies users' orders, and removes the jobs of a manager that has ended."""

    _context: StepContext
    _table: JobTable
    _transaction: Transaction
    _actions: JobActions
    _idle: IdleJobs
    _tasks: deque[_Task] = attrs.Factory(deque)

    def resume(self, stored: list[BulkAction]) -> None:
        """Take up the bulk actions that an earlier core did not finish."""
        for bulk in stored:
            self._tasks.append(_Task(bulk, is_stored=True))
            if bulk.order.action is Action.REMOVE:
                self._keep_from_starting(self._jobs_of(bulk.jobs[bulk.applied :]))

    def begin(self, order: Order, jobs: list[QueueEntry], tally: Tally | None = None) -> None:
        if order.action is Action.REMOVE and len(jobs) > SLICE:
            # The outcome of a removal is known in advance, so the answer waits only for it to be stored.
            jobs = sorted(jobs, key=lambda job: job.run is None and job.size == 1)
            self._keep_from_starting(jobs)
            if tally:
                for job in jobs:
                    tally.add(job, Result.ALREADY_SO if job.status is REMOVED else Result.CHANGED)
                self._context.send(tally.asker, tally.answer())
                tally = None
        bulk = BulkAction(self._transaction.next_serial(), order, [(job.id, job.size) for job in jobs])
        self._tasks.append(_Task(bulk, tally))

    def settle(self) -> None:
        """Give each bulk action one slice, and store those that this does not finish."""
        unfinished: deque[_Task] = deque()
        self._remove_orphans()
        while self._tasks:
            task = self._tasks.popleft()
            if not self._advance(task):
                unfinished.append(task)
            self._remove_orphans()
        self._tasks = unfinished
        if unfinished:
            self._context.wake_by(self._context.now.steady)
        else:
            self._table.pending_removal = set()

    def validate(self) -> None:
        assert not self._actions.orphaning or self._context.wake_at < math.inf, (
            "orphans would never be removed"
        )
        assert self._tasks or not self._table.pending_removal, "jobs wait for a removal that is over"
        assert all(task.is_stored for task in self._tasks), "an unfinished bulk action is not stored"

    def _advance(self, task: _Task) -> bool:
        """Apply one slice, and return whether that was the last."""
        bulk, changes = task.bulk, self._transaction.changes
        for job in self._jobs_of(bulk.jobs[bulk.applied : bulk.applied + SLICE]):
            # A job that has made us fail is skipped, or the stored action would fail on it for ever.
            if not (task.is_stored and job.id in self._table.set_aside):
                result = self._actions.apply(job, bulk.order)
                if task.tally:
                    task.tally.add(job, result)
        bulk.applied += SLICE
        is_finished = bulk.applied >= len(bulk.jobs)
        if not (is_finished or task.is_stored):
            changes.new_bulk_actions.append(bulk)
            task.is_stored = True
        if task.is_stored:
            changes.advanced_bulk_actions.append(bulk)
        if is_finished and task.tally:
            self._context.send(task.tally.asker, task.tally.answer())
        return is_finished

    def _jobs_of(self, parts: list[tuple[JobId, int]]) -> Iterator[QueueEntry]:
        for (cluster, proc), count in parts:
            yield from self._transaction.isolate(cluster, range(proc, proc + count))

    def _keep_from_starting(self, jobs: Iterable[QueueEntry]) -> None:
        for job in jobs:
            # A manager may have to start once more, to clean up.
            if job.universe is not Universe.SCHEDULER:
                self._table.pending_removal.add(job)
                self._idle.discard(job)

    def _remove_orphans(self) -> None:
        """Remove a manager's jobs in the transaction that ends it, so that no crash leaves them behind."""
        orphaning, self._actions.orphaning = self._actions.orphaning, {}
        for parent, reason in orphaning.items():
            jobs = [job for job in self._table.descendants(parent) if not self._is_spared(job)]
            if jobs:
                self.begin(Order(Action.REMOVE, f"Removed because {reason}"), jobs)

    def _is_spared(self, job: QueueEntry) -> bool:
        """Whether an orphan is left alone. A clean-up job goes on for as long as its manager does."""
        if job.is_finished or "IsCleanup" not in job.ad:
            return job.is_finished
        manager = self._table.find(JobId(job.cluster.parent or 0, 0))
        return manager is not None and not manager.has_completed


def _answer(results: Counter[Result], notes: list[str]) -> ActedOnId:
    answer = ActedOnId(
        results[Result.CHANGED], results[Result.ALREADY_SO], results[Result.WRONG_STATUS], [*notes]
    )
    for result, note in _NOTES.items():
        if results[result]:
            answer.wrong_status += results[result]
            answer.notes.append(note)
    return answer
