"""The API's summaries of batches, searches for batches, and usage."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from itertools import islice
from typing import SupportsFloat

from pybatchd.api.jobs import Jobs, sizes_of
from pybatchd.api.values import checked_limit
from pybatchd.common.base.errors import UserError
from pybatchd.common.job.outcome import JobState
from pybatchd.common.protocol.messages.batches import BatchInfo, Distribution, FindBatches, SummarizeBatch
from pybatchd.jobs.batch_queries import batches_of, find_batches
from pybatchd.jobs.schedd_client import ScheddClient

# A Unix time, a date or time, or text such as "yesterday" or "30d".
When = float | date | str


@dataclass(frozen=True, slots=True, kw_only=True)
class Batch:
    """A cluster, a user's clusters of one name, or a DAG, with all of its reruns."""

    id: int
    name: str
    owner: str
    is_dag: bool
    submitted_at: float
    ended_at: float | None
    # "succeeded", "failed" or "removed", and "" until it has ended.
    result: str
    # The number of jobs in each state. A job that was rerun counts once, by its latest outcome.
    counts: Mapping[str, int]


@dataclass(frozen=True, slots=True, kw_only=True)
class Failure:
    """The jobs that failed, were removed or are held for one cause."""

    state: str
    cause: str
    jobs: int
    # The id of one of them, its host, and the last line of its standard error.
    example: str
    host: str
    last_error: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Measure:
    least: float
    median: float
    most: float
    total: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary(Batch):
    """A batch with its failures and needs. `print` shows it as `pyhistory -summary` does."""

    failures: Sequence[Failure]
    # "run_s", "cpus", "memory_mb", "request_cpus" and "request_memory_mb", once a job has ended.
    measures: Mapping[str, Measure]
    # The `request_cpus` and `request_memory` that would have done, as keywords for `submit`.
    enough: Mapping[str, int]
    _text: str = field(repr=False, compare=False)

    def __str__(self) -> str:
        return self._text


def summarize(client: ScheddClient, jobs: Jobs | Batch) -> Summary:
    from pybatchd.common.pool.batch_summary import summary_text

    clusters = (
        [jobs.id] if isinstance(jobs, Batch) else [int(each.partition(".")[0]) for each in sizes_of(jobs)]
    )
    if not clusters or (len(set(clusters)) > 1 and len(batches_of(client, clusters)) != 1):
        raise UserError("a summary is of one batch.", "Give one cluster, or jobs with one batch_name.")
    summary = client.ask(SummarizeBatch(clusters[0]))
    enough = {"request_cpus": summary.enough_cpus, "request_memory": summary.enough_memory_mb}
    batch = _batch(summary.batch)
    return Summary(
        **{name: getattr(batch, name) for name in Batch.__dataclass_fields__},
        failures=[Failure(**vars(group)) for group in summary.failures],
        measures={name: _measure(each) for name, each in summary.measures.items()},
        enough={keyword: amount for keyword, amount in enough.items() if amount},
        _text=summary_text(summary, client.ask, time.time()),
    )


def search(
    client: ScheddClient, name: str, owner: str, since: When | None, until: When | None, limit: int | None
) -> list[Batch]:
    query = FindBatches(name, owner, unix_time(since, "since"), unix_time(until, "until"))
    return list(map(_batch, islice(find_batches(client, query), checked_limit(limit))))


def usage_rows(
    client: ScheddClient, by: Iterable[str], since: When | None, until: When | None
) -> list[dict[str, str | float]]:
    from pybatchd.jobs.all_schedds import open_all_schedds
    from pybatchd.jobs.usage import check_groupings, total_usage

    names = by.replace(",", " ").split() if isinstance(by, str) else list(by)
    check_groupings(names)
    target, failures = client.target, list[UserError]()
    clients = [ScheddClient(target)] if target.name else open_all_schedds(target, failures)
    totals = total_usage(clients, names, unix_time(since, "since"), unix_time(until, "until"))
    if failures:
        raise failures[0]
    return [dict(zip(names, key, strict=True)) | hours._asdict() for key, hours in totals.items()]


def unix_time(when: When | None, name: str) -> float | None:
    from pybatchd.jobs.history_since import require_time

    if isinstance(when, datetime):
        return when.timestamp()
    if isinstance(when, date | str):
        return require_time(str(when), name)
    if when is not None and not (isinstance(when, SupportsFloat) and math.isfinite(when)):
        raise UserError(f"{name}={when!r:.80} is not a time.", 'Give a datetime, or text such as "30d".')
    return None if when is None else float(when)


def _batch(info: BatchInfo) -> Batch:
    return Batch(
        id=info.id,
        name=info.name,
        owner=info.owner,
        is_dag=bool(info.manager),
        submitted_at=info.submitted_at,
        ended_at=info.ended_at,
        result=info.result,
        counts={state.value: 0 for state in JobState} | info.counts,
    )


def _measure(values: Distribution) -> Measure:
    return Measure(least=values.least, median=values.quantile(0.5), most=values.most, total=values.total)
