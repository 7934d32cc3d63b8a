"""Reading jobs from the schedd, page by page."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from pybatchd.commands.cli import warn
from pybatchd.commands.display import printable
from pybatchd.commands.job_selection import JobSelection
from pybatchd.common.classad import ClassAd
from pybatchd.common.errors import Notice
from pybatchd.common.home import Home
from pybatchd.common.wire.client import Connection, ConnectionLostError, Target, connect
from pybatchd.common.wire.frames import Fields

if TYPE_CHECKING:
    from pybatchd.common.wire.explaining import Why

_ATTEMPTS = 5
_Answer = TypeVar("_Answer")


class JobReader:
    """Goes on from the page that it had reached if the schedd restarts. Warns once of each problem."""

    def __init__(self, target: Home | Target) -> None:
        self._target = target
        self._connection: Connection | None = connect(target, "schedd")
        self.address = self._connection.address
        self.schedd_name = self._connection.name
        self._warned: set[str] = set()

    def __enter__(self) -> JobReader:
        return self

    def __exit__(self, *_: object) -> None:
        self._disconnect()

    def jobs(
        self,
        selection: JobSelection,
        projection: Sequence[str],
        *,
        limit: int | None = None,
        history: bool = False,
        forwards: bool = False,
        with_scripts: bool = True,
        summary: bool = False,
    ) -> Iterator[ClassAd]:
        """Without `with_scripts`, a DAG's scripts come only if their id is in the selection.

        With `summary`, an ad may stand for `JobCount` jobs of one cluster and status.
        """
        if projection and not with_scripts:
            projection = [*projection, "DAGScript", "ClusterId"]
        named = {int(job_id.partition(".")[0]) for job_id in selection.ids}
        request = {"selection": selection._asdict(), "projection": projection, "summary": summary}
        cursor, page_size = "", limit
        while cursor is not None and limit != 0:
            page = self._ask({**request, "history": history, "forwards": forwards}, cursor, page_size)
            for ad in map(ClassAd, page["jobs"]):
                if with_scripts or "DAGScript" not in ad or ad.integer("ClusterId") in named:
                    yield ad
                    if limit is not None and (limit := limit - 1) == 0:
                        return
            # Some were left out, and there may be many more like them.
            cursor, page_size = page["next"], None

    def counts(self) -> list[Fields]:
        """How many jobs each owner has in each status."""
        answer = self._persevere(lambda schedd: schedd.ask("CountJobs"))
        self.schedd_name = answer["schedd"]
        return list(answer["counts"])

    def reasons(self, jobs: Sequence[str], *, in_full: bool = False) -> dict[str, Why]:
        if not jobs:
            return {}
        from pybatchd.common.wire.explaining import ask_why

        return self._persevere(lambda schedd: ask_why(schedd, jobs, in_full=in_full))

    def _persevere(self, ask: Callable[[Connection], _Answer]) -> _Answer:
        for _ in range(_ATTEMPTS - 1):
            try:
                return ask(self._connected())
            except ConnectionLostError:
                self._disconnect()
        return ask(self._connected())

    def _connected(self) -> Connection:
        self._connection = self._connection or connect(self._target, "schedd")
        return self._connection

    def _ask(self, request: Fields, cursor: str, limit: int | None) -> Fields:
        page = self._persevere(lambda schedd: schedd.ask("QueryJobs", **request, cursor=cursor, limit=limit))
        self.schedd_name = page["schedd"]
        for warning in page["warnings"]:
            if warning not in self._warned:
                self._warned.add(warning)
                warn(Notice(printable(warning)))
        return page

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None
