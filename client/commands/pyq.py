"""Shows the queue."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice

from pybatchd.commands.views.batch_table import Batch, JobTotals, gather_batches, print_batches
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, quote
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.job.outcome import OUTCOME_ATTRIBUTES, JobState, is_counted, state_of
from pybatchd.common.protocol.messages.queue import CountJobs, Selection
from pybatchd.jobs.all_schedds import open_all_schedds
from pybatchd.jobs.batches import BATCH_NAMES, TOTALS_NAMES, with_descendants
from pybatchd.jobs.schedd_client import ScheddClient, open_schedd
from pybatchd.jobs.selection import CONSTRAINT_FLAG, SELECTORS, narrowed, read_selection
from pybatchd.terminal.cli import Arguments, Command, Flag
from pybatchd.terminal.display import printable
from pybatchd.terminal.output_flags import OUTPUT_FLAGS, OUTPUT_NAMES, chosen_output
from pybatchd.terminal.tables import WIDE_FLAG, line_width, print_table, refuse_width_beside
from pybatchd.terminal.target import TARGET_FLAGS, target_from

_ANALYZE = ("analyze", "better-analyze", "analyse", "better-analyse")
_NOT_TABLES = ("totals", "why", *OUTPUT_NAMES)
COMMAND = Command(
    "pyq",
    f"[options] {SELECTORS}",
    "Show the jobs in the queue, with a row for each cluster, named batch or DAG.",
    "pyq\npyq -why 12\npyq -hold\npyq 12 -af:j JobStatus RemoteHost",
    [
        CONSTRAINT_FLAG,
        Flag("submitter", "only this owner's jobs", "OWNER"),
        Flag("allusers", "every owner's jobs (the default)"),
        Flag("global", "the queue of every schedd in the pool", excludes=("name",)),
        Flag("nobatch", "a row for each job", excludes=("batch",)),
        Flag("batch", "a row for each batch, also with -hold, -run, -idle or -dag", excludes=_NOT_TABLES),
        Flag("hold", "held jobs, and why", aliases=("held",), group="status"),
        Flag("run", "running jobs, and where", aliases=("running",), group="status"),
        Flag("idle", "idle jobs, and what they request", group="status"),
        Flag("suspended", "suspended jobs, and where", group="status"),
        Flag("dag", "each DAG as a tree of its nodes and scripts"),
        Flag("totals", "only the totals", excludes=OUTPUT_NAMES),
        WIDE_FLAG,
        Flag(
            "why",
            "explain why jobs wait, are held or failed, and how to fix that",
            aliases=_ANALYZE,
            excludes=("totals", "dag", *OUTPUT_NAMES),
        ),
        *OUTPUT_FLAGS,
        Flag("limit", "show at most N jobs", "N"),
        Flag("userlog", "the jobs of this user log, in place of the queue", "FILE"),
        Flag("jobads", "the jobs in this file, as -long prints them", "FILE", excludes=("userlog",)),
        *TARGET_FLAGS,
    ],
)
_FILTERS = {
    "hold": JobStatus.HELD,
    "run": JobStatus.RUNNING,
    "idle": JobStatus.IDLE,
    "suspended": JobStatus.SUSPENDED,
}


def _selection(arguments: Arguments) -> Selection:
    selection = read_selection(arguments, arguments.words)
    submitters = arguments.values("submitter")
    if submitters and not arguments.words:
        return selection.replace(owners=submitters)
    return narrowed(
        selection, " || ".join(f"Owner == {name} || User == {name}" for name in map(quote, submitters))
    )


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    selection = _selection(arguments)
    refuse_width_beside(arguments, *_NOT_TABLES)
    views = [name for name in _FILTERS if arguments.has(name)]
    if views:
        selection = narrowed(selection, f"JobStatus == {_FILTERS[views[0]].value}")
    output, limit, has_dag = chosen_output(arguments), arguments.integer("limit"), arguments.has("dag")
    if arguments.has("userlog") or arguments.has("jobads"):
        from pybatchd.commands.views.logged_jobs import show_logged_jobs

        return show_logged_jobs(arguments, selection, limit, history=False)
    is_batched = arguments.has("batch") or not (output or views or has_dag or arguments.has("nobatch"))
    view = "batch" if is_batched else views[0] if views else "nobatch"
    failures: list[UserError] = []

    def chosen_in(client: ScheddClient) -> Selection:
        return (
            with_descendants(client, selection, with_scripts=has_dag) if is_batched or has_dag else selection
        )

    clients = _schedd_clients(arguments, failures)
    if arguments.has("why"):
        from pybatchd.commands.views.job_reasons import print_reasons

        for client in clients:
            if arguments.has("global"):
                print(f"\n-- Schedd: {printable(client.schedd_name)}")
            print_reasons(client, with_descendants(client, selection, with_scripts=False), limit)
    elif output:
        jobs = (
            each.ads(chosen_in(each), output.projection, limit=limit, with_scripts=has_dag)
            for each in clients
        )
        # Reach a schedd before the output opens with a heading.
        first = next(jobs, None)
        output.write(islice(chain(first or (), chain.from_iterable(jobs)), limit))
    else:
        for client in clients:
            listed = _show(client, chosen_in(client), view, arguments, limit)
            limit = None if limit is None else limit - listed
    return COMMAND.report(failures)


def _schedd_clients(arguments: Arguments, failures: list[UserError]) -> Iterator[ScheddClient]:
    """Yield a client for each schedd to show. With -global, an unreachable one goes to `failures`."""
    target, is_global = target_from(arguments), arguments.has("global")
    for client in open_all_schedds(target, failures) if is_global else [open_schedd(target)]:
        with client:
            client.check_selection(arguments)
            if not is_global:
                client.check_owners(read_selection(arguments, arguments.words).owners)
            yield client


def _show(
    client: ScheddClient, selection: Selection, view: str, arguments: Arguments, limit: int | None
) -> int:
    """Print one schedd's table, and return its number of jobs.

    All is read first, so that a failure leaves no half table.
    """
    cut_at, shown = line_width(arguments), JobTotals()
    is_whole = limit is None and selection == Selection()

    def read(names: list[str], *, summary: bool, with_scripts: bool = False) -> Iterator[ClassAd]:
        is_summed = summary and limit is None
        return shown.counting(
            client.ads(selection, names, limit=limit, with_scripts=with_scripts, summary=is_summed)
        )

    is_tree = view != "batch" and arguments.has("dag")
    print_jobs: Callable[[], None] | None = None
    if arguments.has("totals") and is_whole:
        shown = _totals_of_queue(client)
    elif arguments.has("totals"):
        deque(read(TOTALS_NAMES, summary=True, with_scripts=is_tree), maxlen=0)
    elif view == "batch":
        batches = gather_batches(read(BATCH_NAMES, summary=True))
        _add_ended(client, batches)
        briefs = _briefs(client, [job for batch in batches for job in batch.samples.values()])
        print_jobs = partial(print_batches, batches, briefs, cut_at)
    else:
        from pybatchd.commands.views.job_tables import (
            QUEUE_COLUMNS,
            TREE_NAMES,
            attributes_of,
            rows_to_explain,
        )

        columns = QUEUE_COLUMNS[view]
        names = [*TOTALS_NAMES, *TREE_NAMES, *attributes_of(columns), "DAG_Throttle", "JobDisconnectedDate"]
        rows, explained, failures = rows_to_explain(
            columns, read(names, summary=False, with_scripts=is_tree), is_tree
        )
        briefs = {} if view == "hold" else _briefs(client, explained)
        notes = [briefs.get(job, failure) for job, failure in zip(explained, failures, strict=True)]
        print_jobs = partial(print_table, rows, [column.width for column in columns], cut_at, notes)

    has_totals = print_jobs is None or view not in ("run", "idle", "suspended")
    whole = _totals_of_queue(client) if has_totals and not is_whole else shown
    if has_totals:
        _count_failures(client, shown, selection)
        if whole is not shown:
            _count_failures(client, whole, Selection())
    now = time.strftime("%m/%d/%y %H:%M:%S")
    print(f"\n\n-- Schedd: {printable(client.schedd_name)} : {client.address} @ {now}")
    if print_jobs:
        print_jobs()
    if has_totals:
        gap = "\n" if print_jobs else ""
        print(f"{gap}Total for query: {shown}\nTotal for all users: {whole}\n")
    return shown.statuses.total()


def _briefs(client: ScheddClient, jobs: list[str]) -> dict[str, str]:
    return {job: why.brief for job, why in client.reasons(list(filter(None, jobs))).items()}


def _totals_of_queue(client: ScheddClient) -> JobTotals:
    totals = JobTotals()
    for count in client.ask(CountJobs()).counts:
        totals.statuses[count.status] += count.jobs
    return totals


def _count_failures(client: ScheddClient, totals: JobTotals, selection: Selection) -> None:
    if completed := totals.statuses[JobStatus.COMPLETED]:
        ads = client.ads(narrowed(selection, f"JobStatus == {JobStatus.COMPLETED.value}"), OUTCOME_ATTRIBUTES)
        counted = list(filter(is_counted, ads))[:completed]
        totals.failed = sum(state_of(ad) is JobState.FAILED for ad in counted)


def _add_ended(client: ScheddClient, rows: list[Batch]) -> None:
    """Add the jobs that have ended: the batch's if a row has all of its queued clusters, or else theirs."""
    # A queue of single jobs has many such rows, and needs no record.
    for row in (whole := {row for row in rows if row.is_whole_cluster}):
        row.counts["TOTAL"] = row.counts.total()
    rows = [row for row in rows if row.clusters and row not in whole]
    if not rows:
        return
    from pybatchd.jobs.batch_queries import batches_of

    records, partial_rows = batches_of(client, (row.id for row in rows)), []
    first_rows: dict[int, Batch] = {}
    for row in rows:
        if (first := first_rows.setdefault(min(row.clusters), row)) is not row:
            row.take_jobs_from(first)
        elif (
            (record := records.get(row.id))
            and not record.manager
            and row.clusters >= set(record.queued_clusters)
        ):
            row.add_ended(record.counts)
        else:
            partial_rows.append(row)
    records = batches_of(
        client, (cluster for row in partial_rows for cluster in row.clusters), each_alone=True
    )
    for row in partial_rows:
        for cluster in row.clusters & records.keys():
            row.add_ended(records[cluster].counts)
