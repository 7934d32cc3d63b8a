"""A client of one schedd, which reuses its connections and reconnects when the schedd restarts."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Self, TypeVar

from pybatchd.common.base.errors import Notice
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.ids import JobId
from pybatchd.common.platform.account import account_name
from pybatchd.common.pool.home import Address
from pybatchd.common.protocol.messages.queue import QueryJobs, Selection
from pybatchd.common.protocol.schema import Reply, Request
from pybatchd.rpc.connect import Connection, ConnectionLostError, Target, connect
from pybatchd.rpc.connection import pages, retry
from pybatchd.terminal.cli import Arguments, warn
from pybatchd.terminal.display import printable

if TYPE_CHECKING:
    from pybatchd.common.protocol.messages.explain import Explanation

_Id = TypeVar("_Id", int, str)

IDS_PER_REQUEST = 2000
# The longest AwaitJobs, which is well below the time after which a silent connection counts as dead.
MAX_WAIT_S = 60.0
_MAX_IDLE_CONNECTIONS = 4

_Answer = TypeVar("_Answer")


class ScheddClient:
    """Queries a schedd. Each call has a connection to itself, so threads may share the client."""

    def __init__(self, target: Target, on_warning: Callable[[str], None] | None = None) -> None:
        """`on_warning` is called once for each distinct warning that the schedd sends with its jobs."""
        self.target = target
        # These are known once the schedd has been reached.
        self.schedd_name = ""
        self.address: Address | None = None
        self._on_warning = on_warning
        self._warned: set[str] = set()
        self._idle: list[Connection] = []
        self._pid = os.getpid()
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._is_closed = True
        self._close_idle()

    def take(self) -> Connection:
        """Return an idle connection or a new one, to be passed to `using`."""
        if self._pid != os.getpid():
            # After a fork, the idle connections still belong to the parent.
            self._close_idle()
            self._pid = os.getpid()
        try:
            return self._idle.pop()
        except IndexError:
            connection = connect(self.target, "schedd")
        self.schedd_name, self.address = connection.name, connection.address
        return connection

    @contextlib.contextmanager
    def using(self, connection: Connection | None = None) -> Iterator[Connection]:
        """Lend a connection for the block. After an error it is closed, since an answer may still arrive."""
        connection = connection or self.take()
        try:
            yield connection
        except BaseException as error:
            connection.close()
            if isinstance(error, ConnectionLostError):
                self._close_idle()
            raise
        if self._is_closed or len(self._idle) >= _MAX_IDLE_CONNECTIONS:
            connection.close()
        else:
            self._idle.append(connection)

    def ask(self, request: Request[Reply]) -> Reply:
        """Send a request, and resend it if the connection breaks. It must be safe to repeat."""
        return self._with_retries(lambda schedd: schedd.ask(request))

    def pages(self, query: Request[Reply]) -> Iterator[Reply]:
        """Yield each page of the answer to a query that has a `cursor`."""
        return pages(self.ask, query)

    def ads(
        self,
        selection: Selection,
        projection: Sequence[str],
        *,
        history: bool = False,
        forwards: bool = False,
        summary: bool = False,
        with_scripts: bool = True,
        limit: int | None = None,
        page_size: int | None = None,
        batches: Sequence[int] = (),
        only_failed: bool = False,
        by_row: bool = False,
    ) -> Iterator[ClassAd]:
        """Yield the selected jobs. If the schedd restarts, the query resumes at the page that it reached.

        With `summary`, an ad may stand for `JobCount` jobs of one cluster and status.
        Without `with_scripts`, a DAG's scripts come only if their id is in the selection.
        """
        if projection and not with_scripts:
            projection = [*projection, "DAGScript", "ClusterId"]
        named = {int(job_id.partition(".")[0]) for job_id in selection.ids}
        query = QueryJobs(selection, history, forwards, list(projection), summary=summary)
        query.batches, query.only_failed, query.by_row = list(batches), only_failed, by_row
        cursor: str | None = ""
        size = limit or page_size
        while cursor is not None and limit != 0:
            page = self.ask(query.replace(cursor=cursor, limit=size))
            self._warn_once(page.warnings)
            for ad in page.jobs:
                if with_scripts or "DAGScript" not in ad or ad.integer("ClusterId") in named:
                    yield ad
                    if limit is not None and (limit := limit - 1) == 0:
                        return
            # Scripts are skipped here, so without them a page as small as the limit might hold no job.
            cursor, size = page.next, (limit if with_scripts else None) or page_size

    def check(self, constraint: str, *, history: bool = False, what: str = "the constraint") -> list[Notice]:
        """Refuse or warn of a constraint that reads an attribute that no job has, or cannot be evaluated."""
        if not constraint.strip():
            return []
        from pybatchd.terminal.constraints import check_constraint

        def find(condition: str, names: list[str]) -> ClassAd | None:
            return self._first_job(Selection(constraint=condition), names, history)

        notices = check_constraint(constraint, find, "job", what)
        self._warn_once([notice.problem for notice in notices])
        return notices

    def check_selection(self, arguments: Arguments, *, history: bool = False) -> None:
        for constraint in arguments.values("constraint"):
            self.check(constraint, history=history)

    def check_owners(self, owners: Sequence[str], *, history: bool = False) -> None:
        """Warn of owners without jobs. Otherwise `pyq running` would silently show an empty queue."""
        for owner in owners:
            if (
                owner != account_name()
                and self._first_job(Selection(owners=[owner]), ["Owner"], history) is None
            ):
                self._warn_once([f'"{owner}" is taken for an owner, and no job has that owner.'])

    def unmatched_names(self, selection: Selection) -> list[str]:
        """Return the ids and owners that select no queued job."""
        names = ["ClusterId", "ProcId", "Owner", "User"]
        ads = list(self.ads(selection, names, summary=True)) if selection.ids or selection.owners else []
        found = {
            name
            for ad in ads
            for name in (str(ad.integer("ClusterId")), id_of(ad), ad.string("Owner"), ad.string("User"))
        }
        for name in (each for each in selection.ids if "-" in each):
            if any(self.ads(selection.replace(ids=[name], owners=[]), names, limit=1)):
                found.add(name)
        # A summary of a whole cluster does not list the ids of its jobs.
        whole = found.intersection(selection.ids)
        return [
            name
            for name in (*selection.ids, *selection.owners)
            if name not in found and name.partition(".")[0] not in whole
        ]

    def _first_job(self, selection: Selection, names: list[str], history: bool) -> ClassAd | None:
        """Return a selected job. If the queue or history has none, try one page of the other."""
        if (ad := next(self.ads(selection, names, history=history, limit=1), None)) is not None:
            return ad
        return next(iter(self.ask(QueryJobs(selection, not history, projection=names, limit=1)).jobs), None)

    def reasons(self, jobs: Sequence[str], *, in_full: bool = False) -> dict[str, Explanation]:
        """Return, by job id, why each job waits, is held or has failed."""
        if not jobs:
            return {}
        from pybatchd.jobs.explain_request import ask_why

        return self._with_retries(lambda schedd: ask_why(schedd, jobs, in_full=in_full))

    def find(self, ids: list[str], projection: Sequence[str]) -> dict[JobId, ClassAd]:
        """Return the jobs from the queue and from history.

        Reading the queue first misses no job that leaves.
        """
        found: dict[JobId, ClassAd] = {}
        for history in (False, True) if ids else ():
            found.update((job_id_of(ad), ad) for ad in self.ads(Selection(ids), projection, history=history))
        return found

    def _with_retries(self, ask: Callable[[Connection], _Answer]) -> _Answer:
        def attempt() -> _Answer:
            with self.using() as schedd:
                return ask(schedd)

        return retry(attempt)

    def _warn_once(self, warnings: list[str]) -> None:
        for warning in warnings:
            if self._on_warning and warning not in self._warned:
                self._warned.add(warning)
                self._on_warning(warning)

    def _close_idle(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()


def open_schedd(target: Target) -> ScheddClient:
    """Connect a client for a command, which thus fails before printing anything if there is no schedd."""
    client = ScheddClient(target, lambda warning: warn(Notice(printable(warning))))
    with client.using():
        return client


def job_id_of(ad: ClassAd) -> JobId:
    return JobId(ad.integer("ClusterId"), ad.integer("ProcId"))


def id_of(ad: ClassAd) -> str:
    return f"{ad.integer('ClusterId')}.{ad.integer('ProcId')}"


def in_parts(ids: list[_Id]) -> Iterator[list[_Id]]:
    """Split the ids into as many as one request may name."""
    return (ids[start : start + IDS_PER_REQUEST] for start in range(0, len(ids), IDS_PER_REQUEST))
