"""A `concurrent.futures.Executor` whose calls are jobs."""

from __future__ import annotations

import concurrent.futures
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from pybatchd.api import notebook
from pybatchd.api.calls.files import Arguments, CallFiles, calls_folder
from pybatchd.api.calls.futures import Future, Watcher
from pybatchd.api.jobs import Submission
from pybatchd.api.values import Raw, Value, keyword_of, plain, submit_text
from pybatchd.api.waiting import Deadline
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import quote
from pybatchd.common.job.ids import parse_job_selector
from pybatchd.common.submit.values import unquoted
from pybatchd.jobs.batch_queries import batches_of
from pybatchd.jobs.schedd_client import ScheddClient

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_OWN_KEYWORDS = (
    *("executable", "arguments", "shell", "transfer_executable", "input", "output", "error"),
    *("transfer_input", "transfer_output", "transfer_error", "output_destination"),
)
_KEEP_UNFETCHED_S = 30 * 86400


class Executor(concurrent.futures.Executor):
    """Runs each call as a job with the same submit keywords. `Pool.executor` makes one."""

    def __init__(
        self, client: ScheddClient, submit: Callable[..., Submission], keywords: Mapping[str, Value | None]
    ) -> None:
        self._client = client
        self._submit = submit
        self._keywords = dict(keywords)
        self._watcher = Watcher(client)
        self._lock = threading.RLock()
        self._is_shut_down = False
        # It has the batch's id after the first call. The progress bar shares this list.
        self._batches: list[int] = []
        self._progress = notebook.Progress(client.target, self._batches, each_alone=False)

    @property
    def batch_id(self) -> int | None:
        """The id for `Pool.futures`, or None before the first call."""
        return next(iter(self._batches), None)

    def submit(
        self, fn: Callable[_Parameters, _Result], /, *args: _Parameters.args, **kwargs: _Parameters.kwargs
    ) -> Future[_Result]:
        """Queue the call, which from then on outlives this process."""
        return self._queue(fn, [[(args, kwargs)]], is_chunked=False)[0]

    def map(
        self,
        fn: Callable[..., _Result],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[_Result]:
        """Queue all the calls as one cluster, `chunksize` in each job, and yield their results in order."""
        if chunksize < 1:
            raise ValueError("chunksize must be 1 or more.")
        deadline = None if timeout is None else Deadline(timeout)
        calls: Iterator[Arguments] = ((arguments, {}) for arguments in zip(*iterables, strict=False))
        chunks = iter(lambda: list(islice(calls, chunksize)), [])
        return self._results(self._queue(fn, chunks, is_chunked=chunksize > 1), chunksize > 1, deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. `cancel_futures` removes all jobs that have not ended, also running ones."""
        with self._lock:
            self._is_shut_down = True
        if cancel_futures:
            self._watcher.cancel()
        if wait:
            self._watcher.join()

    def _ipython_display_(self) -> None:
        progress = notebook.Progress(self._client.target, self._batches, each_alone=False)
        if not (self._batches and progress.show()):
            print(repr(self))

    @cached_property
    def _folder(self) -> Path:
        folder = _folder_of(self._client)
        _discard_abandoned(self._client, folder)
        return folder

    def _queue(
        self, function: Callable[..., Any], jobs: Iterable[Sequence[Arguments]], is_chunked: bool
    ) -> list[Future[Any]]:
        if not callable(function):
            raise TypeError(f"{function!r:.80} is not callable.")
        with self._lock:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            files = CallFiles.create(self._folder)
            try:
                if not (count := files.write(function, jobs, is_chunked)):
                    files.discard_all()
                    return []
                name = getattr(function, "__name__", type(function).__name__)
                self._keywords.setdefault("batch_name", f"{ascii(name)[1:-1]} ({os.urandom(3).hex()})")
                (cluster,) = self._submit(count=count, **self._keywords_for(files)).clusters
            except BaseException:
                files.discard_all()
                raise
            if not self._batches:
                self._batches.append(_batch_of(self._client, cluster))
                # By its name alone, a call that comes after all others have ended would start a new batch.
                self._keywords["+JoinsBatch"] = cluster
            files.note_ids(cluster, self._batches[0])
            self._progress.show_if_slow()
            return self._watcher.watch(files, cluster, range(count))

    def _keywords_for(self, files: CallFiles) -> dict[str, Value | None]:
        keywords = self._keywords | files.keywords()
        if str(keywords.get("should_transfer_files")).upper() not in ("NO", "FALSE"):
            inputs = [keywords.get("transfer_input_files"), files.function_file]
            lists = (submit_text("transfer_input_files", each) for each in inputs if each is not None)
            keywords["transfer_input_files"] = Raw(f'"{",".join(filter(None, map(unquoted, lists)))}"')
        return keywords

    def _results(
        self, futures: list[Future[Any]], is_chunked: bool, deadline: Deadline | None
    ) -> Iterator[Any]:
        futures.reverse()
        try:
            while futures:
                result = futures[-1].result(deadline.left_s if deadline else None)
                futures.pop()
                yield from result if is_chunked else [result]
        finally:
            # As with any executor, nobody waits for the rest. The caller's exit alone cancels nothing.
            if not sys.is_finalizing():
                self._watcher.cancel(futures)


def call_keywords(given: Mapping[str, Value | None], own_host: str | None) -> dict[str, Value | None]:
    """Check and complete an executor's keywords. With `own_host`, calls run on no other desktop than that."""
    keywords = {keyword_of(name) or name: value for name, value in given.items()}
    if taken := [name for name in keywords if name in (*_OWN_KEYWORDS, "items", "count")]:
        raise UserError(f"an executor sets {taken[0]} itself.", "Leave it out, or use Pool.submit.")
    if (workers := keywords.pop("max_workers", None)) is not None:
        if plain(workers) == 0:
            raise ValueError("max_workers must be 1 or more.")
        keywords["max_running"] = workers
    if own_host is not None:
        stated = keywords.get("requirements")
        clauses = [] if stated is None else [f"({submit_text('requirements', stated)})"]
        clauses.append(f"(TARGET.IsDesktop =!= true || TARGET.Machine == {quote(own_host)})")
        keywords["requirements"] = Raw(" && ".join(clauses))
    # Each submit is a cluster, and this makes one max_running count them all.
    return {"getenv": True, "+IsPythonCall": True, "+MaxRunningGroup": os.urandom(8).hex(), **keywords}


def pick_up(client: ScheddClient, batch_id: int | str) -> list[Future[Any]]:
    """Return new futures for the calls of a batch whose outcomes nobody has fetched."""
    selector = parse_job_selector(str(plain(batch_id)))
    if selector is None or selector[1] is not None:
        raise UserError(f"{batch_id!r:.80} is not a batch's id.", "Give the executor's batch_id, such as 12.")
    submits = dict(CallFiles.of_batch(_folder_of(client), selector[0]))
    if not submits:
        raise UserError(
            f"you have no unfetched calls of batch {selector[0]} on this host.",
            "Give the executor's batch_id. A result is deleted once it has been fetched.",
        )
    watcher = Watcher(client)
    procs = {cluster: files.unfetched() for cluster, files in sorted(submits.items())}
    notebook.Progress(client.target, list(procs)).show_if_slow()
    return [
        future for cluster in procs for future in watcher.watch(submits[cluster], cluster, procs[cluster])
    ]


def _batch_of(client: ScheddClient, cluster: int) -> int:
    """Return the id of a new cluster's batch. Its jobs are queued, so an outage must not fail the submit."""
    try:
        return next(iter(batches_of(client, [cluster])), cluster)
    except UserError:
        return cluster


def _discard_abandoned(client: ScheddClient, folder: Path) -> None:
    """Delete the files of calls that ended long ago, and that nobody has fetched."""
    long_ago = time.time() - _KEEP_UNFETCHED_S
    for cluster, files in CallFiles.unchanged_since(folder, long_ago):
        batch = next(iter(batches_of(client, [cluster]).values()), None)
        if batch is None or (batch.ended_at is not None and batch.ended_at < long_ago):
            files.discard_all()


def _folder_of(client: ScheddClient) -> Path:
    with client.using():
        return calls_folder(client.target, client.schedd_name)
