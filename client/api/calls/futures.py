"""The future of a call, and the thread that resolves futures as their jobs end."""

from __future__ import annotations

import concurrent.futures
import contextlib
import pickle
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pybatchd.api.calls.files import CallFiles, Outcome
from pybatchd.api.completions import Completions
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import HoldCode, JobStatus
from pybatchd.common.job.outcome import awaits_release, describe_failure, final_status
from pybatchd.common.pool.home import NoPoolError
from pybatchd.common.protocol.messages.job_waits import AwaitJobs, JobsAwaited
from pybatchd.common.protocol.messages.queue import Action, ActOnJobs, Selection
from pybatchd.jobs.schedd_client import MAX_WAIT_S, ScheddClient, in_parts
from pybatchd.jobs.waiting import await_jobs
from pybatchd.rpc.connection import UnreachableError

_Result = TypeVar("_Result")

_ATTRIBUTES = ["HoldReasonCode", "PeriodicRelease", "IsSpooled", "Cmd", "StderrTail", "LastRemoteHost"]
# Calls that are submitted during a request are noticed after it, so requests are short while calls come.
_REQUEST_S = 0.1
# A long request looks this often for a new call, which ends it.
_LOOK_INTERVAL_S = 0.02
_OUTAGE_PAUSE_S = 0.5


class RemoteTraceback(Exception):
    """The cause of a call's exception, which shows where in the job it was raised."""


class Future(concurrent.futures.Future[_Result]):
    """The future of one job. Its files are deleted when its result or its exception is first read."""

    def __init__(self, watcher: Watcher, files: CallFiles, cluster: int, proc: int) -> None:
        super().__init__()
        self.job = f"{cluster}.{proc}"
        self._watcher = watcher
        self._files = files
        self._proc = proc
        self._is_cancelling = False
        self._is_held = False
        self._has_outcome = False
        # Each of these is done once, by the thread that takes its lock. No lock is ever released.
        self._cleaning_up, self._notifying = threading.Lock(), threading.Lock()

    def cancel(self) -> bool:
        """Remove the job, also if it is running. Return False if it has already ended."""
        if not self.done():
            self._watcher.cancel([self])
        return self.cancelled()

    def running(self) -> bool:
        ads = () if self.done() else self._watcher.client.ads(Selection([self.job]), ["JobStatus"])
        return any(ad.integer("JobStatus") == JobStatus.RUNNING for ad in ads)

    def result(self, timeout: float | None = None) -> _Result:
        try:
            return super().result(timeout)
        finally:
            self._clean_up()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if (error := super().exception(timeout)) is not None:
            self._clean_up()
        return error

    def _clean_up(self) -> None:
        if not (self.done() and self._has_outcome and self._cleaning_up.acquire(blocking=False)):
            return
        if self._is_held:
            with contextlib.suppress(UserError):
                self._watcher.remove([self.job], "its caller has been told why it was held")
        self._files.discard(self._proc)

    def _mark_cancelled(self) -> None:
        if super().cancel() and self._notifying.acquire(blocking=False):
            self.set_running_or_notify_cancel()

    def _resolve(self, ad: ClassAd | None) -> None:
        """Set the outcome from the job's files. `ad` is None if history has dropped the job."""
        status = final_status(ad) if ad else JobStatus.COMPLETED
        if self.cancelled() or (self._is_cancelling and status is JobStatus.REMOVED):
            self._mark_cancelled()
            self._files.discard(self._proc)
            return
        self._is_held = status is JobStatus.HELD
        try:
            outcome = self._files.outcome(self._proc)
            _show(outcome)
            if status is not JobStatus.COMPLETED or outcome.value is None:
                raise _why_no_outcome(self.job, ad)
            value = _unpickled(self.job, outcome)
        except BaseException as error:
            self._end(self.set_exception, error)
        else:
            self._end(self.set_exception if outcome.traceback else self.set_result, value)

    def _end(self, setter: Callable[[Any], None], value: object) -> None:
        self._has_outcome = True
        try:
            setter(value)
        except concurrent.futures.InvalidStateError:
            # It was cancelled while its files were read.
            self._clean_up()


def _show(outcome: Outcome) -> None:
    for text, stream in ((outcome.printed, sys.stdout), (outcome.errors, sys.stderr)):
        if text and stream:
            with contextlib.suppress(OSError, ValueError):
                stream.write(text)


def _unpickled(job: str, outcome: Outcome) -> Any:
    if not outcome.traceback:
        return pickle.loads(outcome.value or b"")
    try:
        error = pickle.loads(outcome.value or b"")
    except Exception:
        error = UserError(f"job {job} raised an exception that cannot be pickled.", outcome.traceback)
    error.__cause__ = RemoteTraceback(f"in job {job}\n{outcome.traceback.rstrip()}")
    return error


def _why_no_outcome(job: str, ad: ClassAd | None) -> UserError:
    if ad is None:
        return UserError(f"job {job} left no result, and is in neither the queue nor the history.")
    if final_status(ad) is JobStatus.REMOVED:
        return UserError(f"job {job} was removed: {ad.string('RemoveReason')}")
    if ad.integer("HoldReasonCode") == HoldCode.FAILED_TO_CREATE_PROCESS:
        return UserError(
            f"job {job} could not start your Python interpreter: {ad.string('HoldReason')}",
            f"Each host needs it as {ad.string('Cmd')}. Install it there, or name hosts in `requirements`.",
        )
    if final_status(ad) is JobStatus.HELD:
        return UserError(f"job {job} was held: {ad.string('HoldReason')}")
    ending, slot = describe_failure(ad) or "exit code 0", ad.string("LastRemoteHost", "its host")
    return UserError(f"job {job} ended with {ending} on {slot}, and left no result.", ad.string("StderrTail"))


def _is_final(ad: ClassAd) -> bool:
    """Whether the job will not run again by itself, or by the hand of whoever held it."""
    if final_status(ad) is JobStatus.HELD:
        return not awaits_release(ad)
    return final_status(ad) in (JobStatus.COMPLETED, JobStatus.REMOVED)


class Watcher:
    """Resolves futures. Its thread runs only while some job is left, and lets Python exit."""

    def __init__(self, client: ScheddClient) -> None:
        self.client = client
        self._lock = threading.RLock()
        self._futures: dict[str, Future[Any]] = {}
        self._added: list[str] = []
        self._thread: threading.Thread | None = None

    def watch(self, files: CallFiles, cluster: int, procs: Sequence[int]) -> list[Future[Any]]:
        futures: list[Future[Any]] = [Future(self, files, cluster, proc) for proc in procs]
        with self._lock:
            self._futures.update((future.job, future) for future in futures)
            self._added += [future.job for future in futures]
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="pybatchd calls", daemon=True)
                self._thread.start()
        return futures

    def join(self) -> None:
        if (thread := self._thread) and thread is not threading.current_thread():
            thread.join()

    def cancel(self, futures: Sequence[Future[Any]] | None = None) -> None:
        """Remove the jobs of these futures, or of all. Their files go once their processes have gone."""
        with self._lock:
            chosen = [
                each for each in (self._futures.values() if futures is None else futures) if not each.done()
            ]
        for future in chosen:
            future._is_cancelling = True
        if self.remove([future.job for future in chosen], "its future was cancelled"):
            for future in chosen:
                future._mark_cancelled()

    def remove(self, jobs: list[str], reason: str) -> int:
        requests = (ActOnJobs(Action.REMOVE, Selection(ids), reason) for ids in in_parts(jobs))
        return sum(self.client.ask(request).changed for request in requests)

    def _run(self) -> None:
        completions = Completions(self.client, _ATTRIBUTES, _is_final)
        while True:
            with self._lock:
                if not self._futures:
                    self._thread = None
                    return
                added, self._added = self._added, []
            completions.add(added)
            try:
                request = completions.request(_REQUEST_S if added else MAX_WAIT_S)
                ended = completions.ended(
                    self.client.ask(request) if added else self._ask_until_added(request)
                )
            except Exception as error:
                if self._is_outage(error):
                    time.sleep(_OUTAGE_PAUSE_S)
                    continue
                completions = Completions(self.client, _ATTRIBUTES, _is_final)
                with self._lock:
                    lost, self._futures, self._added = self._futures, {}, []
                for future in lost.values():
                    _fail(future, error)
                continue
            for job, ad in ended.items():
                if not self._resolve(self._futures[job], ad):
                    completions.add([job])
                    continue
                with self._lock:
                    del self._futures[job]

    def _ask_until_added(self, request: AwaitJobs) -> JobsAwaited:
        """Return the schedd's answer, or an empty one as soon as there is a new call to wait for."""
        return await_jobs(self.client, request, lambda: _LOOK_INTERVAL_S, lambda: bool(self._added))

    def _resolve(self, future: Future[Any], ad: ClassAd | None) -> bool:
        """Resolve the future, or return False if that must be tried again."""
        try:
            if ad and ad.boolean("IsSpooled") and final_status(ad) is JobStatus.COMPLETED:
                from pybatchd.jobs.spool.fetch_job import fetch_job

                fetch_job(self.client, future.job)
        except Exception as error:
            if self._is_outage(error):
                return False
            _fail(future, error)
        else:
            future._resolve(ad)
        return True

    def _is_outage(self, error: Exception) -> bool:
        return isinstance(error, NoPoolError | UnreachableError) and self.client.target.home.path.is_dir()


def _fail(future: Future[Any], error: Exception) -> None:
    """End a future whose job cannot be followed. Its files stay, so that it can be picked up again."""
    with contextlib.suppress(concurrent.futures.InvalidStateError):
        future.set_exception(error)
