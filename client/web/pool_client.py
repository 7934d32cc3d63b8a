"""Blocking questions to the pool, each of bounded cost. They raise UserError if it cannot answer."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.pool.security.membership import read_membership
from pybatchd.common.protocol.frames import Fields
from pybatchd.jobs.selection import JobSelection
from pybatchd.rpc.connect import Connection, Target, connect

Json = dict[str, object]
_Answer = TypeVar("_Answer")

_TIMEOUT_S = 8.0
_FRESH_S = 1.0
# A costly answer is kept this many times as long as it took, which spares the daemon.
_REST_FACTOR = 10
# The schedd looks at a bounded number of jobs for each page, so this bounds a search.
_MOST_PAGES = 20
_SLOT_NAMES = """Name Machine SlotType State Activity EnteredCurrentActivity Cpus Memory GPUs JobId JobStart
    RemoteUser RemoteScheddName OpSys Arch TotalLoadAvg Draining RestReason RestUntil
    DesktopProblem""".split()


class NotFoundError(UserError):
    pass


class Shared(Generic[_Answer]):
    """One answer, or one failure, for all who ask at about the same time."""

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
                self._good_until = started + took_s + min(max(_FRESH_S, _REST_FACTOR * took_s), _TIMEOUT_S)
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
        self.slots = Shared(lambda: self.ads("Machine", _SLOT_NAMES))

    def connect(self, daemon: str) -> Connection:
        return connect(self.target, daemon, _TIMEOUT_S)

    def ask(self, daemon: str, kind: str, /, **fields: object) -> Fields:
        with self.connect(daemon) as connection:
            return connection.ask(kind, **fields)

    def ads(self, kind: str, projection: Sequence[str] = ()) -> list[ClassAd]:
        with self.connect("collector") as collector:
            return list(map(ClassAd, collector.listed("QueryAds", "ads", type=kind, projection=projection)))

    def jobs(
        self,
        selection: JobSelection,
        projection: Sequence[str],
        limit: int,
        *,
        history: bool = False,
        summary: bool = False,
        cursor: str = "",
    ) -> tuple[list[ClassAd], str | None]:
        """The jobs, and the cursor to go on from. A long search gives up with fewer than `limit`."""
        jobs: list[ClassAd] = []
        request = {"selection": selection._asdict(), "projection": projection, "history": history}
        with self.connect("schedd") as schedd:
            for _ in range(_MOST_PAGES):
                page = schedd.ask(
                    "QueryJobs", **request, summary=summary, cursor=cursor, limit=limit - len(jobs)
                )
                jobs += map(ClassAd, page["jobs"])
                cursor = page["next"]
                if cursor is None or len(jobs) >= limit:
                    break
        return jobs, cursor

    def job(self, job_id: str) -> tuple[ClassAd, bool]:
        """Its ad, and whether it is still in the queue."""
        for is_queued in (True, False):
            if found := self.jobs(JobSelection([job_id]), (), 1, history=not is_queued)[0]:
                return found[0], is_queued
        raise NotFoundError(f"job {job_id} is neither in the queue nor in history.", "Check its id.")

    def has_files_of(self, job: ClassAd) -> bool:
        """Whether the paths in the job's ad are this host's."""
        membership = read_membership(self.home)
        return membership is None or job.string("GlobalJobId").partition("#")[0] == membership.name
