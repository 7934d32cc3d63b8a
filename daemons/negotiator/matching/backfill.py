"""Which of a submitter's autoclusters a round tries, so that its cost does not grow with their number.

Every round tries the first candidates, until `_FAILURES_IN_EVERY_ROUND` of them have found no match. The rest
could only fill room that those cannot use. They are searched in slices, each followed by a pause, and the
search starts again whenever the pool has changed. So every job is reached, and a long queue takes little
time from the other submitters.

An autocluster that no machine would take leaves the candidates until a new kind of machine appears.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterator

from pybatchd.daemons.negotiator.inventory.demand import Autocluster, SubmitterQueue
from pybatchd.daemons.negotiator.matching.round_state import RoundState

_FAILURES_IN_EVERY_ROUND = 32
# Effort is counted in look-ups of a cached result, each of a few microseconds.
_EFFORT_OF_A_SLICE = 5000
_PAUSE_PER_EFFORT_S = 50e-6


class Backfill:
    """One round's walk through the queues. Afterwards, `wake_at` says when a search should go on."""

    def __init__(self, state: RoundState, pool_changes: int) -> None:
        """`pool_changes` counts all that may have made room for a job, or added one."""
        self.wake_at = math.inf
        # The round adds the autoclusters that no machine would take.
        self.unmatchable: dict[Autocluster, None] = {}
        self._state = state
        self._pool_changes = pool_changes

    def retry_unmatchable(self, queue: SubmitterQueue) -> None:
        """Make candidates again of the autoclusters that a new kind of machine might take."""
        for reads, group in list(queue.unmatchable.items()):
            if self._state.machine_kinds(reads) <= group.machine_kinds:
                continue
            if self._state.now.steady >= group.retry_at:
                queue.retry_unmatchable(reads)
            else:
                self.wake_at = min(self.wake_at, group.retry_at)

    def candidates(self, queue: SubmitterQueue) -> Iterator[Autocluster]:
        """Yield the autoclusters to try, in order. Ask for the next only when one can get no more matches."""
        failures = 0
        for index, autocluster in enumerate(queue.candidates):
            if failures == _FAILURES_IN_EVERY_ROUND:
                yield from self._search(queue, index)
                return
            yield autocluster
            failures += self._state.wanted(autocluster) > 0

    def finish(self) -> None:
        for autocluster in self.unmatchable:
            kinds = self._state.machine_kinds(autocluster.job.reads)
            queue = autocluster.schedd.queues[autocluster.submitter]
            queue.set_unmatchable(autocluster, kinds, self._state.now.steady)

    def _search(self, queue: SubmitterQueue, first: int) -> Iterator[Autocluster]:
        now = self._state.now.steady
        if queue.searched != self._pool_changes and now >= queue.resume_at:
            if queue.cursor is None:
                queue.search_began = self._pool_changes
            else:
                first = bisect_left(queue.candidates, queue.cursor, first, key=Autocluster.sort_key)
            queue.resume_at = now
            yield from self._search_slice(queue, first)
        if queue.searched != self._pool_changes:
            self.wake_at = min(self.wake_at, queue.resume_at)

    def _search_slice(self, queue: SubmitterQueue, first: int) -> Iterator[Autocluster]:
        spent = 0
        for index in range(first, len(queue.candidates)):
            autocluster = queue.candidates[index]
            queue.cursor, effort_before = autocluster.sort_key(), autocluster.job.effort
            if spent >= _EFFORT_OF_A_SLICE:
                return
            yield autocluster
            if self._state.wanted(autocluster) > 0:
                effort = 1 + autocluster.job.effort - effort_before
                spent += effort
                # Finding an autocluster unmatchable is work that is not repeated, so it needs no pause.
                if autocluster not in self.unmatchable:
                    queue.resume_at += effort * _PAUSE_PER_EFFORT_S
        queue.cursor, queue.searched = None, queue.search_began
