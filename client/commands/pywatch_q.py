"""Follows batches and DAGs until they end."""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from pybatchd.common.base.durations import parse_duration_flag
from pybatchd.common.base.errors import UserError
from pybatchd.common.job.ids import JobSpan, require_job_spans
from pybatchd.common.job.outcome import OUTCOME_ATTRIBUTES, state_of
from pybatchd.common.platform.account import account_name
from pybatchd.common.protocol.messages.batches import BatchInfo, FindBatches
from pybatchd.common.protocol.messages.job_waits import AwaitJobs
from pybatchd.common.protocol.messages.queue import Selection
from pybatchd.jobs.batch_queries import batches_of, find_batches, latest_jobs
from pybatchd.jobs.schedd_client import IDS_PER_REQUEST, MAX_WAIT_S, ScheddClient
from pybatchd.jobs.selection import read_selection
from pybatchd.terminal.cli import Arguments, Command, Flag
from pybatchd.terminal.display import printable
from pybatchd.terminal.progress import Bar, Bars, is_terminal
from pybatchd.terminal.target import TARGET_FLAGS, target_from

COMMAND = Command(
    "pywatch_q",
    "[options] [CLUSTER[-LAST] | CLUSTER.PROC[-LAST] | OWNER]...",
    "Show the progress of batches and DAGs until they end: by default, all of yours that are queued now.\n"
    "If none is queued, judge the batch that ended last.\n"
    "Exits with 0 if all succeeded, 2 if any failed or was removed, and 3 if an outcome is unknown.",
    "pysubmit job.sub && pywatch_q\npywatch_q -fail-fast 12 13",
    [
        Flag("batch-name", "only the batch of this name; may be repeated", "NAME"),
        Flag("allusers", "everyone's jobs"),
        Flag("fail-fast", "exit with 2 as soon as a job or node fails or is held"),
        Flag("interval", "refresh this often, by default every second", "TIME"),
        *TARGET_FLAGS,
    ],
)

_FAILED, _UNKNOWN = 2, 3
_TROUBLE_STATES = ("failed", "removed", "skipped", "held", "unknown")
_ACTIVE_STATES = ("running", "idle", "suspended")
# A wait for a removed job is answered before its batch has ended, so without this pause the loop would spin.
_LEAST_PAUSE_S = 0.02
# Each refresh reads the ads of a span's jobs.
_MAX_SPAN = 10_000


class _Watched:
    """One line: a whole batch, those of its clusters that were named, or a span of one cluster's jobs."""

    def __init__(self, records: list[BatchInfo], span: JobSpan | None = None) -> None:
        self.records = records
        self.span = span
        self.title = f"ID: {span}" if span else records[0].name or f"ID: {records[0].id}"

    @property
    def result(self) -> str:
        """It is "ended" if some outcome is unknown, and "" while jobs are left."""
        results = {record.result for record in self.records}
        if "" in results:
            return ""
        if results & {"failed", "removed"}:
            return "failed"
        return "ended" if "unknown" in results else "succeeded"

    @property
    def has_trouble(self) -> bool:
        counts = self.counts()
        return self.result == "failed" or bool(counts["failed"] or counts["removed"] or counts["held"])

    def counts(self) -> Counter[str]:
        """A DAG's progress is counted in nodes."""
        counts: Counter[str] = Counter()
        for record in self.records:
            jobs = Counter(record.counts)
            queued = Counter({state: jobs[state] for state in (*_ACTIVE_STATES, "held")})
            if nodes := record.nodes:
                done = nodes["done"] + nodes["failed"] + nodes["futile"]
                counts.update(
                    queued, total=nodes["total"], done=done, failed=nodes["failed"], skipped=nodes["futile"]
                )
                counts["held"] += record.has_held_job and not jobs["held"]
            else:
                counts.update(jobs, total=jobs.total(), done=jobs.total() - queued.total())
        return counts

    def words(self, states: Sequence[str]) -> list[str]:
        counts = self.counts()
        return [f"{counts[state]} {state}" for state in states if counts[state]]


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    interval_s = parse_duration_flag(arguments.value("interval") or "1", "interval")
    with ScheddClient(target_from(arguments)) as client, Bars(sys.stdout, stay=True) as bars:
        selection = read_selection(arguments, arguments.words)
        spans = [span for each in selection.ids for span in require_job_spans(each) if span.procs]
        parts = [_Watched([_record_of(client, span)], span) for span in spans]
        selection.ids = [each for each in selection.ids if "." not in each]
        parts, clusters, batches = _chosen(client, selection, parts, arguments)
        watched, printed = [*parts, *clusters, *batches], dict[_Watched, str]()
        if not watched:
            print("No jobs are queued, and none has ended.")
        while watched:
            if is_terminal(sys.stdout):
                bars.draw(_bars(watched, client))
            else:
                _print_changes(watched, printed)
            if arguments.has("fail-fast") and any(each.has_trouble for each in watched):
                return _FAILED
            if all(each.result for each in watched):
                break
            _wait(client, watched, interval_s)
            for part in parts:
                if part.span and not part.result:
                    part.records = [_record_of(client, part.span)]
            _refresh(client, clusters, each_alone=True)
            _refresh(client, batches, each_alone=False)
    results = {each.result for each in watched}
    return _FAILED if "failed" in results else _UNKNOWN if "ended" in results else 0


def _record_of(client: ScheddClient, span: JobSpan) -> BatchInfo:
    """Describe some jobs of a cluster as if they were a batch."""
    ads = latest_jobs(client, span.cluster, procs=span.procs, projection=OUTCOME_ATTRIBUTES)
    counts = Counter(
        "unknown" if "IsDropped" in ad else state_of(ad).value for ad in islice(ads, _MAX_SPAN + 1)
    )
    if not counts:
        raise UserError(f"cluster {span.cluster} has no job {span}.", "See `pyq`.")
    if counts.total() > _MAX_SPAN:
        raise UserError(f"{span} has more than {_MAX_SPAN:,} jobs.", f"Name its cluster, {span.cluster}.")
    is_queued = counts.keys() & {*_ACTIVE_STATES, "held"}
    result = "" if is_queued else next((each for each in _TROUBLE_STATES if each in counts), "succeeded")
    cluster = batches_of(client, [span.cluster], each_alone=True)[span.cluster]
    return cluster.replace(counts=dict(counts), result=result, nodes={}, waiting_job="")


def _chosen(
    client: ScheddClient, selection: Selection, parts: list[_Watched], arguments: Arguments
) -> tuple[list[_Watched], list[_Watched], list[_Watched]]:
    """Return the parts of clusters, the clusters and the whole batches to watch."""
    names = arguments.values("batch-name")
    clusters = batches_of(client, ids := sorted(map(int, selection.ids)), each_alone=True)
    if unknown := [cluster for cluster in ids if cluster not in clusters]:
        raise UserError(f"cluster {unknown[0]} is in neither the queue nor the history.", "See `pyq`.")
    owners = selection.owners or (
        [] if ids or parts else ["" if arguments.has("allusers") else account_name()]
    )
    queued: dict[int, BatchInfo] = {}
    ended: list[BatchInfo] = []
    for owner in owners:
        user = owner.partition("@")[0]
        its = {batch.id: batch for batch in _batches_of_owner(client, user, has_ended=False)}
        queued |= its
        ended += (last := [] if its else list(islice(_batches_of_owner(client, user, has_ended=True), 1)))
        if selection.owners and not its and not last:
            raise UserError(
                f'"{owner}" is no cluster, and owns no job.', "For a batch's name, use -batch-name."
            )
    batches = [queued[batch] for batch in sorted(queued)]
    if not (batches or clusters or names):
        # In `pysubmit job.sub && pywatch_q`, the job may already have failed.
        batches = sorted(ended, key=lambda batch: batch.ended_at or 0)[-1:]
    records = [*(part.records[0] for part in parts), *clusters.values(), *batches]
    if missing := sorted(set(names) - {each.name for each in records}):
        if ids or parts:
            raise UserError(f'none of the named jobs is in batch "{missing[0]}".', "See `pyq`.")
        raise UserError(f'no batch "{missing[0]}" is queued.', "If it has ended, give its clusters.")
    alike: dict[object, list[BatchInfo]] = {}
    for record in clusters.values():
        if not names or record.name in names:
            alike.setdefault((record.owner, record.name or record.id, record.manager), []).append(record)
    whole = [_Watched([each]) for each in batches if not names or each.name in names]
    parts = [part for part in parts if not names or part.records[0].name in names]
    return parts, list(map(_Watched, alike.values())), whole


def _batches_of_owner(client: ScheddClient, owner: str, *, has_ended: bool) -> Iterator[BatchInfo]:
    """Yield the batches, but no service job, since that never ends by itself."""
    batches = find_batches(client, FindBatches(owner=owner, has_ended=has_ended))
    return (batch for batch in batches if not batch.is_service)


def _wait(client: ScheddClient, watched: list[_Watched], interval_s: float) -> None:
    """Wait for the interval, or until the last cluster ends."""
    records = (record for each in watched for record in each.records if not record.result)
    ids = [str(cluster) for record in records for cluster in record.queued_clusters][:IDS_PER_REQUEST]
    deadline = time.monotonic() + interval_s
    time.sleep(_LEAST_PAUSE_S)
    while ids and (left_s := deadline - time.monotonic()) > 0:
        settled = client.ask(AwaitJobs(ids, min(left_s, MAX_WAIT_S), past_holds=True)).settled
        ids = sorted(set(ids).difference(settled))


def _refresh(client: ScheddClient, watched: list[_Watched], *, each_alone: bool) -> None:
    ids = (record.id for each in watched for record in each.records if not record.result)
    latest = batches_of(client, ids, each_alone=each_alone)
    for each in watched:
        each.records = [latest.get(record.id, record) for record in each.records]


def _bars(watched: list[_Watched], client: ScheddClient) -> dict[object, Bar]:
    samples = {
        each: next((record.waiting_job for record in each.records if record.waiting_job), "")
        for each in watched
    }
    whys = client.reasons(list(filter(None, samples.values())))
    bars: dict[object, Bar] = {}
    # Unfinished batches come first, in case not all bars fit the screen.
    for each in sorted(watched, key=lambda each: bool(each.result)):
        counts, why = each.counts(), whys.get(samples[each])
        note = ", ".join(each.words(_ACTIVE_STATES + _TROUBLE_STATES))
        note = ": ".join(filter(None, [each.result, note, why.brief if why else ""]))
        bar = Bar(each.title, counts["done"], counts["total"], note)
        bars[each] = bar._replace(has_trouble=each.has_trouble, has_ended=bool(each.result))
    return bars


def _print_changes(watched: list[_Watched], printed: dict[_Watched, str]) -> None:
    for each in watched:
        counts = each.counts()
        parts = [f"{counts['done']} of {counts['total']} done", *each.words(_TROUBLE_STATES)]
        text = ": ".join(filter(None, [printable(each.title), ", ".join(parts), each.result]))
        if printed.get(each) != text:
            print(text, flush=True)
            printed[each] = text
