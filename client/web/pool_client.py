"""Blocking queries to the pool, each of bounded cost. They raise UserError if the pool cannot answer."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.pool.security.membership import read_membership
from pybatchd.common.protocol.messages.collector import QueryAds
from pybatchd.common.protocol.messages.queue import QueryJobs, Selection
from pybatchd.common.protocol.schema import Reply, Request
from pybatchd.rpc.connect import Connection, Target, connect

Json = dict[str, object]
_Answer = TypeVar("_Answer")

_TIMEOUT_S = 8.0
_FRESH_S = 1.0
# An answer is cached this many times as long as it took, which spares the daemon.
_CACHE_FACTOR = 10
# The schedd looks at a bounded number of jobs for each page, so this bounds a search.
_MAX_PAGES = 20
_SLOT_NAMES = """Name Machine SlotType State Activity EnteredCurrentActivity Cpus Memory GPUs JobId JobStart
    RemoteUser RemoteScheddName OpSys Arch TotalLoadAvg Draining RestReason RestUntil
    DesktopProblem""".split()


class NotFoundError(UserError):
    """The job, machine or file that a request names does not exist."""


class CachedAnswer(Generic[_Answer]):
    """Shares one answer, or one failure, among all requests at about the same time."""

    def __init__(self, ask: Callable[[], _Answer]) -> None:
        self._ask = ask
        self._lock = threading.Lock()
        self._outcome: _Answer | UserError
        self._good_until = 0.0

    def __call__(self) -> _Answer:
        with self._lock:
            if (started := time.monotonic()) >= self._good_until:
                try:
                    self._outcome = self._ask()
                except UserError as error:
                    self._outcome = error
                took_s = time.monotonic() - started
                self._good_until = started + took_s + min(max(_FRESH_S, _CACHE_FACTOR * took_s), _TIMEOUT_S)
            if isinstance(self._outcome, UserError):
                raise self._outcome.with_traceback(None)
            return self._outcome

    def forget(self) -> None:
        with self._lock:
            self._good_until = 0.0


class PoolClient:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.home = target.home
        self.slots = CachedAnswer(lambda: self.ads("Machine", _SLOT_NAMES))

    def connect(self, daemon: str) -> Connection:
        return connect(self.target, daemon, _TIMEOUT_S)

    def ask(self, daemon: str, request: Request[Reply]) -> Reply:
        with self.connect(daemon) as connection:
            return connection.ask(request)

    def ads(self, kind: str, projection: Sequence[str] = ()) -> list[ClassAd]:
        with self.connect("collector") as collector:
            pages = collector.pages(QueryAds(kind, projection=list(projection)))
            return [ad for page in pages for ad in page.ads]

    def jobs(
        self,
        selection: Selection,
        projection: Sequence[str],
        limit: int,
        *,
        history: bool = False,
        summary: bool = False,
        cursor: str = "",
    ) -> tuple[list[ClassAd], str | None]:
        """Return the jobs, and the cursor of the next page. A long search may return fewer than `limit`."""
        jobs: list[ClassAd] = []
        query = QueryJobs(selection, history, projection=list(projection), cursor=cursor, summary=summary)
        with self.connect("schedd") as schedd:
            for _ in range(_MAX_PAGES):
                page = schedd.ask(query.replace(limit=limit - len(jobs)))
                jobs += page.jobs
                if page.next is None or len(jobs) >= limit:
                    break
                query.cursor = page.next
        return jobs, page.next

    def job(self, job_id: str) -> tuple[ClassAd, bool]:
        """Return the job's ad, and whether the job is still in the queue."""
        for is_queued in (True, False):
            if found := self.jobs(Selection([job_id]), (), 1, history=not is_queued)[0]:
                return found[0], is_queued
        raise NotFoundError(f"job {job_id} is neither in the queue nor in history.", "Check its id.")

    def has_files_of(self, job: ClassAd) -> bool:
        """Whether the paths in the job's ad are this host's."""
        membership = read_membership(self.home)
        return membership is None or job.string("GlobalJobId").partition("#")[0] == membership.name
