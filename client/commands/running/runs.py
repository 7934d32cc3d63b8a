"""The jobs that one pyrun has under way."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pybatchd.api.describing import Item
from pybatchd.api.jobs import Job
from pybatchd.api.pool import Pool
from pybatchd.commands.running.signals import Signals
from pybatchd.commands.running.streams import Relay
from pybatchd.jobs.line import Line
from pybatchd.terminal.display import printable

NOT_RUN = 125
LOOK_INTERVAL_S = 0.1
_EXPLAIN_AFTER_S = 5.0
_REMOVAL_PATIENCE_S = 30.0


class _Run(NamedTuple):
    number: int
    # Its line of stdin, if it has one.
    line: str
    relays: tuple[Relay, Relay]


class Runs:
    def __init__(self, pool: Pool, line: Line, keywords: Item, folder: Path, signals: Signals) -> None:
        self._pool = pool
        self._line = line
        self._keywords = keywords
        self._folder = folder
        self._signals = signals
        self._runs: dict[str, _Run] = {}
        self._count = 0
        self._failures: dict[int, int] = {}
        self._explain_at: float | None = None

    def __len__(self) -> int:
        return len(self._runs)

    @property
    def exit_status(self) -> int:
        """That of the first command that failed, in the order of input."""
        return self._failures[min(self._failures)] if self._failures else 0

    def start(self, commands: Sequence[tuple[str, list[str]]]) -> None:
        """Each is a line of stdin, or "", and the arguments."""
        runs = [self._new_run(line) for line, _ in commands]
        items: list[Item] = [
            {"arguments": arguments, "output": run.relays[0].path, "error": run.relays[1].path}
            for run, (_, arguments) in zip(runs, commands, strict=True)
        ]
        with self._signals.deferred():
            submission = self._pool.submit(None, items=items, count=None, **self._keywords)
            self._runs.update(zip(submission.ids, runs, strict=True))
        if runs[0].number == 1:
            self._explain_at = time.monotonic() + _EXPLAIN_AFTER_S

    def refuse(self, line: str, problem: str) -> None:
        self._fail(self._new_run(line), NOT_RUN, problem)

    def advance(self) -> None:
        """Wait a moment for a job to end, and pass on the output so far."""
        answer = self._line.ask("AwaitJobs", ids=list(self._runs), timeout_s=LOOK_INTERVAL_S, wants_any=True)
        if answer["at_rest"]:
            self._explain_at = None
            for job in self._pool.wait(answer["at_rest"]):
                self._finish(job)
        for run in self._runs.values():
            for relay in run.relays:
                relay.copy()
        if self._explain_at and time.monotonic() > self._explain_at:
            self._explain_at = None
            self._say_why_none_runs()

    def remove_all(self) -> None:
        if ids := list(self._runs):
            self._pool.act("remove", ids, reason="pyrun ended")
            self._line.ask("AwaitJobs", ids=ids, timeout_s=_REMOVAL_PATIENCE_S)

    def _new_run(self, line: str) -> _Run:
        self._count += 1
        output = Relay(self._folder / f"{self._count}.out", sys.stdout.buffer, by_line=bool(line))
        errors = Relay(self._folder / f"{self._count}.err", sys.stderr.buffer, by_line=bool(line))
        return _Run(self._count, line, (output, errors))

    def _finish(self, job: Job) -> None:
        run = self._runs[job.id]
        for relay in run.relays:
            relay.copy(is_last=True)
            relay.path.unlink(missing_ok=True)
        if job.status == "held":
            self._pool.act("remove", job, reason="pyrun does not wait for a held job")
        del self._runs[job.id]
        if job.status != "completed":
            self._fail(run, NOT_RUN, f"job {job.id} was {job.status}: {job.reason}")
        elif job.signal:
            self._fail(run, 128 + job.signal, f"job {job.id} was killed by signal {job.signal}.")
        elif job.exit_code:
            self._fail(run, job.exit_code, run.line and f"job {job.id} exited with {job.exit_code}.")

    def _fail(self, run: _Run, status: int, problem: str) -> None:
        self._failures[run.number] = status
        if problem:
            _say(f"{run.line[:200]}: {problem}" if run.line else problem)

    def _say_why_none_runs(self) -> None:
        jobs = self._pool.query(self._runs)
        if jobs and all(job.status == "idle" for job in jobs):
            for job_id, why in self._line.reasons([jobs[0].id]).items():
                _say(f"job {job_id} is waiting: {why.brief}. See `pyq -why {job_id}`.")


def _say(text: str) -> None:
    print(f"pyrun: {printable(text)}", file=sys.stderr, flush=True)
