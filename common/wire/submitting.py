"""Handing jobs to the schedd exactly once, even if it dies half way."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from pybatchd.common.classad import Attribute, ClassAd
from pybatchd.common.home import Home
from pybatchd.common.wire.client import ConnectionLostError, Target, connect

_ATTEMPTS = 5


class ExpandedCluster(Protocol):
    @property
    def id(self) -> int: ...
    @property
    def ad(self) -> ClassAd: ...
    @property
    def procs(self) -> list[dict[str, Attribute]]: ...


class Queued(NamedTuple):
    cluster: int
    jobs: int


def submit(
    target: Home | Target, expand: Callable[[Callable[[], int]], Sequence[ExpandedCluster]]
) -> list[Queued]:
    """Queue all that `expand(next_cluster_id)` returns, or none of it.

    If the schedd restarts meanwhile, `expand` is called again with new ids. Every attempt carries the
    same key, so the jobs are queued once.
    """
    key = os.urandom(16).hex()
    for _ in range(_ATTEMPTS - 1):
        try:
            return _attempt(target, key, expand)
        except ConnectionLostError:
            continue
    return _attempt(target, key, expand)


def _attempt(
    target: Home | Target, key: str, expand: Callable[[Callable[[], int]], Sequence[ExpandedCluster]]
) -> list[Queued]:
    with connect(target, "schedd") as schedd:
        clusters = expand(lambda: schedd.ask("ReserveClusters", count=1)["first"])
        records = [{"id": each.id, "ad": each.ad, "procs": each.procs} for each in clusters]
        answer = schedd.ask("Submit", key=key, clusters=records)
    return [Queued(each["id"], each["jobs"]) for each in answer["clusters"]]
