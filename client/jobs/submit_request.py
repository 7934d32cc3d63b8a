"""Handing jobs to the schedd exactly once, even if it dies half way."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import Attribute, ClassAd
from pybatchd.common.pool.home import Home
from pybatchd.rpc.connect import Connection, Target, connect
from pybatchd.rpc.connection import retry


class ExpandedCluster(Protocol):
    @property
    def id(self) -> int: ...
    @property
    def ad(self) -> ClassAd: ...
    @property
    def procs(self) -> list[dict[str, Attribute]]: ...
    @property
    def templates(self) -> Sequence[object]: ...


class Queued(NamedTuple):
    cluster: int
    jobs: int


Expand = Callable[[Callable[[], int]], Sequence[ExpandedCluster]]
Reach = Callable[[], AbstractContextManager[Connection]]


def submit(
    target: Home | Target,
    expand: Expand,
    reach: Reach | None = None,
    on_warning: Callable[[str], None] | None = None,
) -> list[Queued]:
    """Queue all that `expand(next_cluster_id)` returns, or none of it.

    If the schedd restarts meanwhile, `expand` is called again with new ids. Every attempt carries the
    same key, so the jobs are queued once. `reach` gives the connection for each attempt.
    `on_warning` hears the site's warnings, and of jobs that no machine can run.
    """
    key = os.urandom(16).hex()

    def attempt() -> list[Queued]:
        with reach() if reach else connect(target, "schedd") as schedd:
            queued, warnings = _hand_over(schedd, key, expand)
            if on_warning:
                for warning in warnings + _warnings_about(schedd, queued):
                    on_warning(warning)
            return queued

    return retry(attempt)


def _hand_over(schedd: Connection, key: str, expand: Expand) -> tuple[list[Queued], list[str]]:
    clusters = expand(lambda: schedd.ask("ReserveClusters", count=1)["first"])
    records = [
        {"id": each.id, "ad": each.ad, "procs": each.procs, "templates": each.templates} for each in clusters
    ]
    answer = schedd.ask("Submit", key=key, clusters=records)
    return [Queued(each["id"], each["jobs"]) for each in answer["clusters"]], list(answer["warnings"])


def _warnings_about(schedd: Connection, queued: list[Queued]) -> list[str]:
    """The jobs are queued by now, so nothing here may fail the submit."""
    try:
        return list(schedd.ask("CheckJobs", clusters=[each.cluster for each in queued])["warnings"].values())
    except UserError:
        return []
