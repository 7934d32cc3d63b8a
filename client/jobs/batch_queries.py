"""Reads the schedd's batch records."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.batches import BatchInfo, FindBatches, GetBatches, QueryRows
from pybatchd.jobs.schedd_client import ScheddClient, in_parts


def batches_of(
    client: ScheddClient, clusters: Iterable[int], *, each_alone: bool = False
) -> dict[int, BatchInfo]:
    """Return these clusters' batches by id. See GetBatches."""
    parts = in_parts(list(dict.fromkeys(clusters)))
    return {batch.id: batch for part in parts for batch in client.ask(GetBatches(part, each_alone)).batches}


def find_batches(client: ScheddClient, query: FindBatches) -> Iterator[BatchInfo]:
    return (batch for page in client.pages(query) for batch in page.batches)


def batches_named(client: ScheddClient, name: str) -> Iterator[BatchInfo]:
    """Yield the batches of exactly this name, the newest first."""
    return (batch for batch in find_batches(client, FindBatches(name)) if batch.name == name)


def latest_jobs(
    client: ScheddClient,
    cluster: int,
    states: Sequence[str] = (),
    procs: range | None = None,
    projection: Sequence[str] = (),
) -> Iterator[ClassAd]:
    """Yield the ad of the latest job of each of the cluster's rows that ended in one of these states."""
    first, stop = (0, None) if procs is None else (procs.start, procs.stop)
    query = QueryRows(cluster, list(states), first, stop, list(projection))
    return (job for page in client.pages(query) for job in page.jobs)


def latest_jobs_of_rows(client: ScheddClient, cluster: int, procs: list[int]) -> Iterator[ClassAd]:
    """Yield the ad of the latest job of each of these rows that exists. The procs must rise."""
    queries = (QueryRows(cluster, procs=part) for part in in_parts(procs))
    return (job for query in queries for page in client.pages(query) for job in page.jobs)
