"""The names of HTCondor's older `htcondor`, which adds transactions, iterators and more exceptions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Self, cast

from pybatchd.api.bindings import classad, errors, pool_facts, schedd, submits
from pybatchd.api.bindings.ads import ClassAd
from pybatchd.api.bindings.enums import DaemonType
from pybatchd.api.bindings.errors import HTCondorIOError, HTCondorLocateError, HTCondorValueError, translated
from pybatchd.api.bindings.htcondor2 import (
    AdTypes,
    DaemonTypes,
    HTCondorException,
    JobAction,
    JobEvent,
    JobEventLog,
    JobEventType,
    JobStatus,
    SubmitResult,
    enable_debug,
    param,
    platform,
    version,
)
from pybatchd.api.bindings.schedd import Constraint
from pybatchd.api.pool import warn_of
from pybatchd.common.protocol.messages.queue import ReserveClusters
from pybatchd.common.submit import CHECKED_JOBS, Cluster, SubmitFile
from pybatchd.jobs.submit import queue_files

__all__ = [
    "AdTypes",
    "Collector",
    "DaemonTypes",
    "HTCondorException",
    "HTCondorIOError",
    "HTCondorLocateError",
    "HTCondorValueError",
    "JobAction",
    "JobEvent",
    "JobEventLog",
    "JobEventType",
    "JobStatus",
    "Schedd",
    "Submit",
    "SubmitResult",
    "enable_debug",
    "param",
    "platform",
    "version",
]
__getattr__ = errors.refusing("htcondor")
__version__ = classad.version()


class Collector(pool_facts.Collector):
    _ad_type = classad.ClassAd

    def locate(self, daemon_type: DaemonType, name: str | None = None) -> ClassAd:
        if (ad := super().locate(daemon_type, name)) is None:
            raise HTCondorLocateError(f"the pool has no {daemon_type.name.lower()} named {name}.")
        return ad


class Schedd(schedd.Schedd):
    _ad_type = classad.ClassAd

    def xquery(
        self,
        constraint: Constraint = None,
        projection: Sequence[str] = (),
        limit: int = -1,
        opts: int = 0,
        *,
        requirements: Constraint = None,
    ) -> Iterator[ClassAd]:
        return iter(
            self.query(constraint if requirements is None else requirements, projection, None, limit, opts)
        )

    def history(self, *arguments: Any, **keywords: Any) -> Iterator[ClassAd]:
        if "requirements" in keywords:
            keywords["constraint"] = keywords.pop("requirements")
        return iter(super().history(*arguments, **keywords))

    def transaction(self) -> Transaction:
        return Transaction(self)


class Transaction(errors.Partial):
    """Queues its clusters when its block ends, or none of them if the block raises."""

    @translated
    def __init__(self, its_schedd: Schedd) -> None:
        self._schedd = its_schedd
        # Cluster ids are reserved for one connection.
        self._connection = its_schedd._client.take()
        self._clusters: list[Cluster] = []

    def __enter__(self) -> Self:
        return self

    @translated
    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        client, pool, unused = self._schedd._client, self._schedd._pool, [self._connection]
        if kind or not self._clusters:
            self._connection.close()
            return
        queue_files(
            client.target,
            [cast(SubmitFile, self)],
            is_spooled=pool._context.spool,
            reach=lambda: client.using(unused.pop() if unused else None),
        )

    def clusters(self, *_: object) -> list[Cluster]:
        """Return the clusters for `queue_files`. They have their ids already."""
        return self._clusters

    @translated
    def _add(self, description: Submit, count: int, itemdata: submits.ItemData | None) -> SubmitResult:
        file = description._parse(self._schedd._pool._context_now(), count, itemdata)
        clusters = file.clusters(lambda: self._connection.ask(ReserveClusters(1)).first, CHECKED_JOBS)
        warn_of(file.warnings)
        self._clusters += clusters
        return self._schedd._result(clusters)


class Submit(submits.Submit):
    def queue(self, txn: Transaction, count: int = 0) -> int:
        return txn._add(self, count, None).cluster()

    def queue_with_itemdata(
        self, txn: Transaction, count: int = 1, itemdata: submits.ItemData | None = None
    ) -> SubmitResult:
        return txn._add(self, count, itemdata)
