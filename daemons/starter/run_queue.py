"""Decides which run gets a claim's slot next, and when the claim's work is broken off. It does no I/O.

The core and the slot's thread share a queue, so that the thread can go from one short job to the next without
waking the core. Each method is atomic.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterable

from pybatchd.common.job.run_state import RunEvent
from pybatchd.common.protocol.messages.runs import MAX_FAILURES_IN_A_ROW, RunEnded, RunOutcome
from pybatchd.daemons.starter.events import Finished
from pybatchd.daemons.starter.runs import StarterRun


class RunQueue:
    """The runs of a bundle and of the bundles that were sent `after` it, which take one slot in turn."""

    def __init__(self) -> None:
        # The run that holds the slot.
        self.current: StarterRun | None = None
        self.is_broken_off = False
        self._waiting: deque[StarterRun] = deque()
        self._failures_in_a_row = 0
        # What has happened since the core last collected it.
        self._finished: list[Finished] = []
        self._returned: list[StarterRun] = []
        self._lock = threading.Lock()

    def add(self, runs: Iterable[StarterRun], now_s: float) -> StarterRun | None:
        """Queue the runs. Return the one that gets the slot now, if the slot was free."""
        with self._lock:
            self._waiting += runs
            if self.is_broken_off:
                self._break_off()
            return None if self.current else self._give_slot(now_s)

    def pass_slot(self, report: RunEnded, finished: Finished | None, now_s: float) -> StarterRun | None:
        """Take the slot from the current run, and return the run that gets it.

        `finished` is None if the run's outputs have yet to be delivered, so that its result comes later.
        """
        with self._lock:
            if finished:
                self._finished.append(finished)
            self._failures_in_a_row = 0 if report.exit_code == 0 else self._failures_in_a_row + 1
            if report.outcome is not RunOutcome.EXITED or self._failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
                self._break_off()
            return self._give_slot(now_s)

    def break_off(self) -> None:
        """Return all waiting runs, and any that are added later. The current run keeps the slot."""
        with self._lock:
            self._break_off()

    def collect(self) -> tuple[list[Finished], list[StarterRun], StarterRun | None]:
        """Return the results and the returned runs since the last call, and the current run."""
        with self._lock:
            finished, returned = self._finished, self._returned
            self._finished, self._returned = [], []
            return finished, returned, self.current

    def _break_off(self) -> None:
        self.is_broken_off = True
        self._returned += self._waiting
        self._waiting.clear()

    def _give_slot(self, now_s: float) -> StarterRun | None:
        if self._waiting:
            bundle = self._waiting[0].bundle
            if now_s >= bundle.waits_until or now_s >= bundle.lease_ends_at:
                self._break_off()
        run = self._waiting.popleft() if self._waiting else None
        if run:
            run.advance(RunEvent.GETS_SLOT)
            run.got_slot_at = now_s
        self.current = run
        return run

    def validate(self) -> None:
        assert not (self._waiting and (self.is_broken_off or self.current is None))
