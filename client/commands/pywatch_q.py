"""Follows batches and DAGs until they end."""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from pybatchd.common.base.durations import parse_duration_flag
from pybatchd.common.base.errors import UserError
from pybatchd.common.platform.account import account_name
from pybatchd.common.protocol.messages.batches import BatchInfo, FindBatches
from pybatchd.common.protocol.messages.job_waits import AwaitJobs
from pybatchd.jobs.batch_queries import batches_of, find_batches
from pybatchd.jobs.schedd_client import IDS_PER_REQUEST, MAX_WAIT_S, ScheddClient
from pybatchd.jobs.selection import read_selection
from pybatchd.terminal.cli import Arguments, Command, Flag
from pybatchd.terminal.display import printable
from pybatchd.terminal.progress import Bar, Bars, is_terminal
from pybatchd.terminal.target import TARGET_FLAGS, target_from

COMMAND = Command(
    "pywatch_q",
    "[options] [CLUSTER | OWNER]...",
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
# A removed job has settled before its run has stopped and its batch has ended.
_LEAST_PAUSE_S = 0.02


def main(argv: Sequence[str] | None = None) -> int:
    return COMMAND.run(_watch, argv)


class _Watched:
    """One line: a whole batch, or those of its clusters that were named."""

    def __init__(self, records: list[BatchInfo]) -> None:
        self.records = records
        self.title = records[0].name or f"ID: {records[0].id}"

    @property
    def result(self) -> str:
        """It is "ended" if some outcome is unknown, and "" while jobs are left."""
        results = {record.result for record in self.records}
        if "" in results:
            return ""
        return (
            "failed" if results & {"failed", "removed"} else "ended" if "unknown" in results else "succeeded"
        )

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


def _watch(arguments: Arguments) -> int:
    interval_s = parse_duration_flag(arguments.value("interval") or "1", "interval")
    with ScheddClient(target_from(arguments)) as client, Bars(sys.stdout, stay=True) as bars:
        clusters, batches = _chosen(client, arguments)
        watched, printed = [*clusters, *batches], dict[_Watched, str]()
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
            _refresh(client, clusters, each_alone=True)
            _refresh(client, batches, each_alone=False)
    results = {each.result for each in watched}
    return _FAILED if "failed" in results else _UNKNOWN if "ended" in results else 0


def _chosen(client: ScheddClient, arguments: Arguments) -> tuple[list[_Watched], list[_Watched]]:
    """Return the clusters and the whole batches to watch."""
    selection, names = read_selection(arguments, arguments.words), arguments.values("batch-name")
    if job := next((each for each in selection.ids if "." in each), None):
        raise UserError(f"{job} is no whole cluster.", f"Name its cluster, {job.partition('.')[0]}.")
    clusters = batches_of(client, ids := sorted(map(int, selection.ids)), each_alone=True)
    if unknown := [cluster for cluster in ids if cluster not in clusters]:
        raise UserError(f"cluster {unknown[0]} is in neither the queue nor the history.", "See `pyq`.")
    owners = selection.owners or ([] if ids else ["" if arguments.has("allusers") else account_name()])
    queued: dict[int, BatchInfo] = {}
    ended: list[BatchInfo] = []
    for owner in owners:
        # A service job never ends by itself.
        found = (
            find_batches(client, FindBatches(owner=owner.partition("@")[0], has_ended=each))
            for each in (False, True)
        )
        running, past = ((batch for batch in each if not batch.is_service) for each in found)
        its = {batch.id: batch for batch in running}
        queued |= its
        ended += (last := [] if its else list(islice(past, 1)))
        if selection.owners and not its and not last:
            raise UserError(
                f'"{owner}" is no cluster, and owns no job.', "For a batch's name, use -batch-name."
            )
    batches = [queued[batch] for batch in sorted(queued)]
    if not (batches or clusters or names):
        # In `pysubmit job.sub && pywatch_q`, the job may already have failed.
        batches = sorted(ended, key=lambda batch: batch.ended_at or 0)[-1:]
    if missing := sorted(set(names) - {each.name for each in (*clusters.values(), *batches)}):
        raise UserError(f'no batch "{missing[0]}" is queued.', "If it has ended, give its clusters.")
    alike: dict[object, list[BatchInfo]] = {}
    for record in clusters.values():
        if not names or record.name in names:
            alike.setdefault((record.owner, record.name or record.id, record.manager), []).append(record)
    return list(map(_Watched, alike.values())), [
        _Watched([each]) for each in batches if not names or each.name in names
    ]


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
