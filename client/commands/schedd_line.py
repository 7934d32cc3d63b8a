"""Connections to a schedd that are kept from call to call, and made anew when it restarts."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence

from pybatchd.commands.job_selection import JobSelection
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.ids import JobId
from pybatchd.common.wire.client import Connection, ConnectionLostError, Target, connect
from pybatchd.common.wire.frames import Fields

ATTEMPTS = 5
IDS_A_REQUEST = 2000
# For one AwaitJobs: well inside the time after which a silent connection counts as dead.
LONGEST_WAIT_S = 60.0
_MOST_KEPT = 4


class Line:
    """Each caller has a connection to itself, so threads may share the line."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._kept: list[Connection] = []
        self._pid = os.getpid()
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True
        self._hang_up()

    def take(self) -> Connection:
        if self._pid != os.getpid():
            # After a fork, the parent goes on using these.
            self._hang_up()
            self._pid = os.getpid()
        try:
            return self._kept.pop()
        except IndexError:
            return connect(self.target, "schedd")

    @contextlib.contextmanager
    def using(self, connection: Connection | None = None) -> Iterator[Connection]:
        """After any failure an answer may still be on its way, so only a clean use keeps the connection."""
        connection = connection or self.take()
        try:
            yield connection
        except BaseException as error:
            connection.close()
            if isinstance(error, ConnectionLostError):
                self._hang_up()
            raise
        if self._is_closed or len(self._kept) >= _MOST_KEPT:
            connection.close()
        else:
            self._kept.append(connection)

    def ask(self, kind: str, /, **fields: object) -> Fields:
        """Ask something that may be asked twice."""
        for _ in range(ATTEMPTS - 1):
            with contextlib.suppress(ConnectionLostError), self.using() as schedd:
                return schedd.ask(kind, **fields)
        with self.using() as schedd:
            return schedd.ask(kind, **fields)

    def ads(
        self,
        selection: JobSelection,
        projection: Sequence[str],
        *,
        history: bool = False,
        summary: bool = False,
        limit: int | None = None,
        page_size: int | None = None,
    ) -> Iterator[ClassAd]:
        request = {"selection": selection._asdict(), "projection": projection, "summary": summary}
        cursor = ""
        while cursor is not None and limit != 0:
            page = self.ask("QueryJobs", **request, history=history, cursor=cursor, limit=limit or page_size)
            yield from map(ClassAd, page["jobs"])
            cursor, limit = page["next"], limit and limit - len(page["jobs"])

    def find(self, ids: Sequence[str], projection: Sequence[str]) -> dict[JobId, ClassAd]:
        """The jobs wherever they are. They only move from the queue to history, so none slips through."""
        found: dict[JobId, ClassAd] = {}
        for history in (False, True) if ids else ():
            found.update((id_of(ad), ad) for ad in self.ads(JobSelection(ids), projection, history=history))
        return found

    def _hang_up(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._kept.pop().close()


def id_of(ad: ClassAd) -> JobId:
    return JobId(ad.integer("ClusterId"), ad.integer("ProcId"))
