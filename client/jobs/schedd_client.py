"""Connections to a schedd that are kept from call to call, and made anew when it restarts."""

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
from pybatchd.rpc.connection import retry
from pybatchd.terminal.cli import Arguments, warn
from pybatchd.terminal.display import printable

if TYPE_CHECKING:
    from pybatchd.common.protocol.messages.explain import Explanation

IDS_PER_REQUEST = 2000
# For one AwaitJobs: well inside the time after which a silent connection counts as dead.
MAX_WAIT_S = 60.0
_MAX_IDLE_CONNECTIONS = 4

_Answer = TypeVar("_Answer")


class ScheddClient:
    """Each caller has a connection to itself, so threads may share the line."""

    def __init__(self, target: Target, on_warning: Callable[[str], None] | None = None) -> None:
        """`on_warning` hears once of each problem that the schedd mentions beside its jobs."""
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
        if self._pid != os.getpid():
            # After a fork, the parent goes on using these.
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
        """After any failure an answer may still be on its way, so only a clean use keeps the connection."""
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
        """Ask something that may be asked twice."""
        return self._with_retries(lambda schedd: schedd.ask(request))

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
    ) -> Iterator[ClassAd]:
        """Goes on from the page that it had reached if the schedd restarts.

        With `summary`, an ad may stand for `JobCount` jobs of one cluster and status.
        Without `with_scripts`, a DAG's scripts come only if their id is in the selection.
        """
        if projection and not with_scripts:
            projection = [*projection, "DAGScript", "ClusterId"]
        named = {int(job_id.partition(".")[0]) for job_id in selection.ids}
        query = QueryJobs(selection, history, forwards, list(projection), summary=summary)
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
            # Any number of scripts may come before the next job that counts.
            cursor, size = page.next, (limit if with_scripts else None) or page_size

    def check(self, constraint: str, *, history: bool = False, what: str = "the constraint") -> list[Notice]:
        """Refuse or warn of a constraint that reads what no job has, or that cannot be evaluated."""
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
        """Any word passes for an owner, so `pyq running` would otherwise show an empty queue in silence."""
        for owner in owners:
            if (
                owner != account_name()
                and self._first_job(Selection(owners=[owner]), ["Owner"], history) is None
            ):
                self._warn_once([f'"{owner}" is taken for an owner, and no job has that owner.'])

    def unmatched_names(self, selection: Selection) -> list[str]:
        """Return the ids and owners that select no queued job."""
        ads = self.ads(selection, ["ClusterId", "ProcId", "Owner", "User"], summary=True)
        found = {
            name
            for ad in (ads if selection.ids or selection.owners else ())
            for name in (str(ad.integer("ClusterId")), id_of(ad), ad.string("Owner"), ad.string("User"))
        }
        # A summary of a whole cluster does not list the ids of its jobs.
        whole = found.intersection(selection.ids)
        return [
            name
            for name in (*selection.ids, *selection.owners)
            if name not in found and name.partition(".")[0] not in whole
        ]

    def _first_job(self, selection: Selection, names: list[str], history: bool) -> ClassAd | None:
        """Search the place that is being asked about, and then one page of the other, which may be long."""
        if (ad := next(self.ads(selection, names, history=history, limit=1), None)) is not None:
            return ad
        return next(iter(self.ask(QueryJobs(selection, not history, projection=names, limit=1)).jobs), None)

    def reasons(self, jobs: Sequence[str], *, in_full: bool = False) -> dict[str, Explanation]:
        if not jobs:
            return {}
        from pybatchd.jobs.explain_request import ask_why

        return self._with_retries(lambda schedd: ask_why(schedd, jobs, in_full=in_full))

    def find(self, ids: list[str], projection: Sequence[str]) -> dict[JobId, ClassAd]:
        """The jobs wherever they are. They only move from the queue to history, so none slips through."""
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
    """For a command: it fails before anything is printed if there is no schedd, and shows its warnings."""
    client = ScheddClient(target, lambda warning: warn(Notice(printable(warning))))
    with client.using():
        return client


def job_id_of(ad: ClassAd) -> JobId:
    return JobId(ad.integer("ClusterId"), ad.integer("ProcId"))


def id_of(ad: ClassAd) -> str:
    return f"{ad.integer('ClusterId')}.{ad.integer('ProcId')}"
