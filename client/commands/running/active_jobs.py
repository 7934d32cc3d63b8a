"""The jobs that one pyrun has in the queue."""

from __future__ import annotations

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from pybatchd.api.jobs import Job, job_from, projection_for
from pybatchd.api.pool import Pool
from pybatchd.api.submit_description import Item
from pybatchd.api.values import Raw
from pybatchd.commands.running.signals import Signals
from pybatchd.commands.running.stdin_feeder import Feeder
from pybatchd.commands.running.streams import Relay
from pybatchd.common.base.errors import UserError
from pybatchd.common.macros import literal
from pybatchd.common.protocol.messages.job_waits import AwaitJobs, JobsAwaited
from pybatchd.jobs.outages import through_outages
from pybatchd.jobs.schedd_client import ScheddClient, id_of
from pybatchd.jobs.waiting import await_jobs
from pybatchd.terminal.cli import say

NOT_RUN = 125
LOOK_INTERVAL_S = 0.1
# Until a job has started, the interval grows with the wait, up to this. Each look costs a wake-up.
_LONGEST_LOOK_INTERVAL_S = 1.0
# Each start of a job gets new files, such as `out.12.3-0`, so that a restart cannot truncate unread output.
_FILE_SUFFIX = '.$$([strcat(ClusterId, ".", ProcId, "-", NumJobStarts)])'
_KEY_ATTRIBUTE = "PyrunSubmitKey"
_EXPLAIN_AFTER_S = 5.0
_REMOVAL_PATIENCE_S = 30.0
_FINAL_STATUSES = ("completed", "removed", "held")
_MAX_WAIT_S = 30.0
# Short jobs travel in bundles only if many are queued. So this much work may wait behind the jobs that run.
_AHEAD_S = 0.5
_MAX_AHEAD = 1000


class _Task(NamedTuple):
    """One command that pyrun runs as a job."""

    number: int
    # The line of stdin that it was made from, if any.
    line: str
    # The relays of its output, by stream.
    relays: dict[str, Relay]


class ActiveJobs:
    """Submits pyrun's jobs, relays their input and output, and collects their exit statuses."""

    def __init__(
        self,
        pool: Pool,
        client: ScheddClient,
        keywords: Item,
        folder: Path,
        signals: Signals,
        feeder: Feeder | None,
        at_once: int,
    ) -> None:
        self._pool = pool
        self._client = client
        self._folder = folder
        self._signals = signals
        self._feeder = feeder
        self._tasks: dict[str, _Task] = {}
        self._count = 0
        # The output files at the last look. A new one shows that a job has started.
        self._files: dict[str, list[str]] = {}
        self._failures: dict[int, int] = {}
        self._explain_at: float | None = None
        self._unconfirmed_submit = ""
        self._submitted_at = self._copied_at = 0.0
        self._at_once = at_once
        # When the latest jobs ended. Jobs that go one by one, or under the user's own cap, never wait ahead.
        may_queue_ahead = at_once > 1 and "max_running" not in keywords
        self._ended_at: deque[float] = deque(maxlen=_MAX_AHEAD if may_queue_ahead else 0)
        # If both streams go to one place, one file keeps their lines in order.
        is_merged = os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
        self._sinks = {"out": sys.stdout} if is_merged else {"out": sys.stdout, "err": sys.stderr}
        files = [Raw(literal(str(folder / stream)) + _FILE_SUFFIX) for stream in self._sinks]
        self._keywords = {**keywords, "output": files[0], "error": files[-1]}
        if at_once > 1:
            self._keywords = {"max_running": at_once, "+MaxRunningGroup": folder.name, **self._keywords}
        # Jobs differ only in their arguments, unless a keyword has a macro. Checking their files again after
        # the first submit would then find nothing new, and it is half the cost of a submit.
        self._checks_files_once = not any("$" in str(value) for value in keywords.values())

    def __len__(self) -> int:
        return len(self._tasks)

    @property
    def room(self) -> int:
        """How many more jobs to queue now. The schedd's `max_running` holds back those that wait ahead."""
        while self._ended_at and self._ended_at[0] < time.monotonic() - _AHEAD_S:
            self._ended_at.popleft()
        return self._at_once + len(self._ended_at) - len(self._tasks)

    @property
    def exit_status(self) -> int:
        """The status of the first command that failed, in the order of input, or 0."""
        return self._failures[min(self._failures)] if self._failures else 0

    def start(self, commands: Sequence[tuple[str, list[str]]]) -> None:
        """Submit a job for each command, which is its line of stdin, or "", and its arguments."""
        tasks = [self._new_task(line) for line, _ in commands]
        items: list[Item] = [{"arguments": arguments} for _, arguments in commands]
        through_outages("pyrun", self._client.target, lambda: self._submit(tasks, items))
        self._submitted_at = time.monotonic()
        if self._feeder:
            self._feeder.start(next(iter(self._tasks)))
        if tasks[0].number == 1:
            self._explain_at = time.monotonic() + _EXPLAIN_AFTER_S
        if self._checks_files_once:
            self._pool._context = self._pool._context._replace(check_files=False)

    def refuse(self, line: str, problem: str) -> None:
        self._fail(self._new_task(line), NOT_RUN, problem)

    def advance(self, has_other_work: Callable[[], bool] = lambda: False) -> None:
        """Wait for a job to end, or until `has_other_work`, and pass on input and output meanwhile."""
        through_outages("pyrun", self._client.target, lambda: self._advance(has_other_work))

    def remove_all(self) -> None:
        if ids := list(self._tasks):
            try:
                self._pool.act("remove", ids, reason="pyrun ended")
            except UserError as error:
                remedy = f"Remove them with: pyrm {' '.join(ids)}"
                say("pyrun", f"{error.problem} Its jobs stay in the queue. {remedy}")
                return
            self._client.ask(AwaitJobs(ids, _REMOVAL_PATIENCE_S))

    def show_last_output(self) -> None:
        self._copy_output(list(self._tasks), is_last=True)

    def _submit(self, tasks: list[_Task], items: list[Item]) -> None:
        """Submit the jobs once. An attempt that lost its connection may have queued them, so look first."""
        key = f"{self._folder.name}-{tasks[0].number}"
        with self._signals.deferred():
            ids = self._find_submitted(key) if self._unconfirmed_submit == key else []
            self._unconfirmed_submit = key
            keywords = {**self._keywords, f"+{_KEY_ATTRIBUTE}": Raw(f'"{key}"')}
            ids = ids or list(self._pool.submit(None, items=items, count=None, **keywords).ids)
            self._tasks.update(zip(ids, tasks, strict=True))

    def _find_submitted(self, key: str) -> list[str]:
        constraint = f'{_KEY_ATTRIBUTE} == "{key}"'
        found = [self._pool.query(constraint=constraint, history=history) for history in (False, True)]
        return sorted({job.id for jobs in found for job in jobs}, key=lambda id: int(id.partition(".")[2]))

    def _advance(self, has_other_work: Callable[[], bool]) -> None:
        timeout_s = max(self._explain_at - time.monotonic(), 0) if self._explain_at else _MAX_WAIT_S
        if self._feeder and self._feeder.error:
            raise self._feeder.error
        if (answer := self._await_any(timeout_s, has_other_work)).settled:
            self._explain_at = None
            ended = self._ended_jobs(self._gather(answer))
            self._copy_output([job.id for job in ended], is_last=True)
            for job in ended:
                self._finish(job)
        self._copy_new_output()
        if self._explain_at and time.monotonic() > self._explain_at:
            self._explain_at = None
            self._say_why_none_runs()

    def _await_any(self, timeout_s: float, has_other_work: Callable[[], bool]) -> JobsAwaited:
        """Wait for any job to end. Output is copied meanwhile, without asking the schedd."""

        def look_around() -> bool:
            self._copy_new_output()
            return has_other_work() or bool(self._feeder and self._feeder.error)

        request = AwaitJobs(list(self._tasks), timeout_s, wants_any=True)
        return await_jobs(self._client, request, self._pause_s, look_around)

    def _pause_s(self) -> float:
        waited_s = 0.0 if self._files else time.monotonic() - self._submitted_at
        return min(max(waited_s / 10, LOOK_INTERVAL_S), _LONGEST_LOOK_INTERVAL_S)

    def _gather(self, first: JobsAwaited) -> JobsAwaited:
        """Wait a moment for half of the jobs that were queued ahead, so that one submit replaces many."""
        count = (len(self._tasks) - self._at_once) // 2
        if len(first.settled) >= count:
            return first
        more = self._client.ask(AwaitJobs(list(self._tasks)[:count], LOOK_INTERVAL_S))
        return JobsAwaited(first.settled + more.settled, first.outcomes + more.outcomes)

    def _ended_jobs(self, answer: JobsAwaited) -> list[Job]:
        """Return the jobs that have ended or are held, in the order of input."""
        settled = set(answer.settled)
        ads = {id_of(ad): ad for ad in answer.outcomes}
        found = self._client.find(list(settled - ads.keys()), projection_for(()))
        ads |= {str(job_id): ad for job_id, ad in found.items()}
        # For a job that history has lost, `wait` raises the error.
        jobs = [
            job_from(ads[job_id]) if job_id in ads else self._pool.wait(job_id)[0]
            for job_id in self._tasks
            if job_id in settled
        ]
        # A held job may have been released since.
        return [job for job in jobs if job.status in _FINAL_STATUSES]

    def _new_task(self, line: str) -> _Task:
        self._count += 1
        relays = {stream: Relay(sink.buffer, bool(line)) for stream, sink in self._sinks.items()}
        return _Task(self._count, line, relays)

    def _copy_new_output(self) -> None:
        """Copy what the running jobs have written, unless that was done a moment ago."""
        if (now := time.monotonic()) >= self._copied_at + LOOK_INTERVAL_S / 2:
            self._copied_at = now
            self._copy_output(list(self._tasks), is_last=False)

    def _copy_output(self, ids: list[str], is_last: bool) -> None:
        files: dict[str, list[str]] = {}
        for name in sorted(os.listdir(self._folder), key=lambda name: (len(name), name)):
            files.setdefault(name.partition("-")[0], []).append(f"{self._folder}{os.sep}{name}")
        if self._feeder and files != self._files:
            self._feeder.note_start()
        self._files = files
        for job_id in ids:
            for stream, relay in self._tasks[job_id].relays.items():
                if relay.copy(files.get(f"{stream}.{job_id}", [])) and stream == "out":
                    say("pyrun", f"job {job_id} has started again, and so does its output.")
                if is_last:
                    relay.finish()

    def _finish(self, job: Job) -> None:
        task = self._tasks[job.id]
        if job.status == "held":
            self._pool.act("remove", job, reason="pyrun does not wait for a held job")
        del self._tasks[job.id]
        self._ended_at.append(time.monotonic())
        if job.status != "completed":
            self._fail(task, NOT_RUN, f"job {job.id} was {job.status}: {job.reason}")
        elif job.signal:
            self._fail(task, 128 + job.signal, f"job {job.id} was killed by signal {job.signal}.")
        elif job.exit_code:
            self._fail(task, job.exit_code, task.line and f"job {job.id} exited with {job.exit_code}.")

    def _fail(self, task: _Task, status: int, problem: str) -> None:
        self._failures[task.number] = status
        if problem:
            say("pyrun", f"{task.line[:200]}: {problem}" if task.line else problem)

    def _say_why_none_runs(self) -> None:
        jobs = self._pool.query(self._tasks)
        if jobs and all(job.status == "idle" for job in jobs):
            for job_id, why in self._client.reasons([jobs[0].id]).items():
                say("pyrun", f"job {job_id} is waiting: {why.brief}. See `pyq -why {job_id}`.")
