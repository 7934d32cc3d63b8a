"""Orders for many jobs: each is committed as one intent, and applied a slice at a time."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Iterator

import attrs

from pybatchd.common.job.codes import Universe
from pybatchd.common.job.ids import JobId
from pybatchd.common.protocol.messages.queue import Acted, Action
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.lifecycle.actions import JobActions, Result
from pybatchd.daemons.schedd.model.job import REMOVED, Job
from pybatchd.daemons.schedd.model.job_table import SLICE, Queue
from pybatchd.daemons.schedd.model.records import BulkAction, Order
from pybatchd.daemons.schedd.scheduling.idle_jobs import Waiting


@attrs.define
class _Task:
    intent: BulkAction
    # Answered when the last job is done.
    asker: Peer | None = None
    is_stored: bool = False
    results: Counter[Result] = attrs.Factory(Counter)


class Orders:
    def __init__(
        self, queue: Queue, lifecycle: JobActions, waiting: Waiting, intents: list[BulkAction]
    ) -> None:
        self._queue = queue
        self._lifecycle = lifecycle
        self._waiting = waiting
        self._tasks = deque(_Task(intent, is_stored=True) for intent in intents)
        for intent in (each for each in intents if each.order.action is Action.REMOVE):
            self._doom(self._jobs_of(intent.jobs[intent.applied :]))

    def give(self, order: Order, jobs: list[Job], asker: Peer | None = None) -> None:
        if order.action is Action.REMOVE and len(jobs) > SLICE:
            # Its outcome is known, so the answer need wait only for the intent to be stored.
            jobs = sorted(jobs, key=lambda job: job.run is None and job.size == 1)
            self._doom(jobs)
            if asker:
                removed = sum(job.size for job in jobs if job.status is REMOVED)
                self._queue.send(asker, Acted(sum(job.size for job in jobs) - removed, removed))
                asker = None
        intent = BulkAction(self._queue.next_serial(), order, [(job.id, job.size) for job in jobs])
        self._tasks.append(_Task(intent, asker))

    def settle(self) -> None:
        """Give each order one slice, and store those that are not finished by that."""
        unfinished: deque[_Task] = deque()
        self._remove_orphans()
        while self._tasks:
            task = self._tasks.popleft()
            if not self._advance(task):
                unfinished.append(task)
            self._remove_orphans()
        self._tasks = unfinished
        if unfinished:
            self._queue.wake_by(self._queue.now.steady)
        else:
            self._queue.doomed = set()

    def _advance(self, task: _Task) -> bool:
        intent, changes = task.intent, self._queue.changes
        for job in self._jobs_of(intent.jobs[intent.applied : intent.applied + SLICE]):
            # A job that we failed on would fail the same stored order for ever.
            if not (task.is_stored and job.id in self._queue.set_aside):
                task.results[self._lifecycle.apply(job, intent.order)] += job.size
        intent.applied += SLICE
        is_finished = intent.applied >= len(intent.jobs)
        if not (is_finished or task.is_stored):
            changes.new_intents.append(intent)
            task.is_stored = True
        if task.is_stored:
            changes.advanced_intents.append(intent)
        if is_finished and task.asker:
            self._queue.send(task.asker, _answer(task.results))
        return is_finished

    def _jobs_of(self, runs: list[tuple[JobId, int]]) -> Iterator[Job]:
        for (cluster, proc), count in runs:
            yield from self._queue.within(cluster, range(proc, proc + count))

    def _doom(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            # A manager may have to start once more, to clean up.
            if job.universe is not Universe.SCHEDULER:
                self._queue.doomed.add(job)
                self._waiting.discard(job)

    def _remove_orphans(self) -> None:
        """In the transaction that ends or removes their manager, so that no crash can leave them behind."""
        orphaning, self._lifecycle.orphaning = self._lifecycle.orphaning, {}
        for parent, reason in orphaning.items():
            jobs = [job for job in self._queue.descendants(parent) if not self._is_spared(job)]
            if jobs:
                self.give(Order(Action.REMOVE, f"Removed because {reason}"), jobs)

    def _is_spared(self, job: Job) -> bool:
        """A clean-up that has begun goes on for as long as its manager does."""
        if job.is_finished or "IsCleanup" not in job.ad:
            return job.is_finished
        manager = self._queue.find(JobId(job.cluster.parent or 0, 0))
        return manager is not None and not manager.has_completed


def _answer(results: Counter[Result]) -> Acted:
    answer = Acted(results[Result.CHANGED], results[Result.ALREADY_SO], results[Result.WRONG_STATUS])
    if results[Result.SUSPENDED_BY_MACHINE]:
        answer.wrong_status += results[Result.SUSPENDED_BY_MACHINE]
        answer.notes.append(
            "A job that its machine's policy has suspended continues only when that policy allows. "
            "`pyvacate` lets it start again elsewhere."
        )
    return answer
