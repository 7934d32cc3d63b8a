"""Actions on many jobs. Each is committed as one record, and applied a slice at a time."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator

import attrs

from pybatchd.common.job.codes import Universe
from pybatchd.common.job.ids import JobId
from pybatchd.common.protocol.messages.queue import Acted, Action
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
class _Task:
    """A bulk action that is under way."""

    bulk: BulkAction
    # This peer is answered when the last job is done.
    asker: Peer | None = None
    notes: list[str] = attrs.Factory(list)
    is_stored: bool = False
    results: Counter[Result] = attrs.Factory(Counter)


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

    def begin(
        self, order: Order, jobs: list[QueueEntry], asker: Peer | None = None, notes: Iterable[str] = ()
    ) -> None:
        if order.action is Action.REMOVE and len(jobs) > SLICE:
            # The outcome of a removal is known in advance, so the answer waits only for it to be stored.
            jobs = sorted(jobs, key=lambda job: job.run is None and job.size == 1)
            self._keep_from_starting(jobs)
            if asker:
                removed = sum(job.size for job in jobs if job.status is REMOVED)
                self._context.send(
                    asker, Acted(sum(job.size for job in jobs) - removed, removed, notes=[*notes])
                )
                asker = None
        bulk = BulkAction(self._transaction.next_serial(), order, [(job.id, job.size) for job in jobs])
        self._tasks.append(_Task(bulk, asker, [*notes]))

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
                task.results[self._actions.apply(job, bulk.order)] += job.size
        bulk.applied += SLICE
        is_finished = bulk.applied >= len(bulk.jobs)
        if not (is_finished or task.is_stored):
            changes.new_bulk_actions.append(bulk)
            task.is_stored = True
        if task.is_stored:
            changes.advanced_bulk_actions.append(bulk)
        if is_finished and task.asker:
            self._context.send(task.asker, _answer(task.results, task.notes))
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


def _answer(results: Counter[Result], notes: list[str]) -> Acted:
    answer = Acted(results[Result.CHANGED], results[Result.ALREADY_SO], results[Result.WRONG_STATUS], notes)
    for result, note in _NOTES.items():
        if results[result]:
            answer.wrong_status += results[result]
            answer.notes.append(note)
    return answer
