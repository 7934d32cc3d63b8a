"""Shows jobs that have left the queue."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import datetime
from itertools import chain, islice, tee
from typing import TYPE_CHECKING

from pybatchd.commands.views.job_tables import (
    HISTORY_COLUMNS,
    SCHEDD_COLUMN,
    attributes_of,
    failure_note,
    rows_of,
)
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, quote
from pybatchd.common.protocol.messages.batches import MAX_BATCHES_IN_QUERY
from pybatchd.common.protocol.messages.queue import Selection
from pybatchd.jobs.all_schedds import open_all_schedds
from pybatchd.jobs.batch_queries import batches_named
from pybatchd.jobs.history_since import (
    SINCE_NAMES,
    TIME_FORMS,
    ended_after,
    parse_time,
    stop_condition,
    until,
)
from pybatchd.jobs.schedd_client import ScheddClient, open_schedd
from pybatchd.jobs.selection import CONSTRAINT_FLAG, SELECTORS, narrowed, read_selection
from pybatchd.terminal.cli import Arguments, Command, Flag
from pybatchd.terminal.fields import is_attribute_name
from pybatchd.terminal.output_flags import OUTPUT_FLAGS, OUTPUT_NAMES, chosen_output
from pybatchd.terminal.tables import WIDE_FLAG, line_width, print_rows, refuse_width_beside
from pybatchd.terminal.target import TARGET_FLAGS, target_from

if TYPE_CHECKING:
    from pybatchd.terminal.ad_output_formats import AdOutput

COMMAND = Command(
    "pyhistory",
    f"[options] {SELECTORS}",
    "Show the jobs that have completed or were removed, the latest first. A note marks those that failed.",
    "pyhistory -limit 10\npyhistory 12 -summary\npyhistory -failed -since 1d -csv\n"
    "pyhistory 12 -af:j ExitCode RemoteWallClockTime",
    [
        CONSTRAINT_FLAG,
        Flag("backwards", "the latest first (the default)"),
        Flag(
            "since",
            "only jobs that ended after this time (yesterday, 2h, 2026-03-01), this job, "
            "or the latest job for which this is true",
            "TIME|ID|EXPR",
        ),
        Flag("completedsince", "only jobs that ended after this time, or Unix time", "TIME"),
        Flag("dag", "also show the PRE and POST scripts of DAGs"),
        WIDE_FLAG,
        *OUTPUT_FLAGS,
        Flag("userlog", "the ended jobs of this user log, in place of history", "FILE"),
        Flag("jobads", "those of a file that -long printed", "FILE", ("file",), excludes=("userlog",)),
        *TARGET_FLAGS,
        Flag("forwards", "the oldest first", excludes=("backwards", "since", "completedsince")),
        Flag("limit", "show at most N jobs; -N is short for this", "N", aliases=("match",)),
        Flag("failed", "only jobs that failed; of a cluster or a batch, those that no rerun has replaced"),
        Flag("batch-name", "only the jobs of batches with this name", "NAME"),
        Flag("global", "the history of every schedd in the pool", excludes=("name",)),
        Flag(
            "csv",
            "print CSV, with each job's outcome and the values of its row; -af NAME... adds columns",
            excludes=("long", "json", "xml", "format"),
        ),
        Flag(
            "summary",
            "sum up each cluster's batch, running or ended; by default your latest batch",
            excludes=(
                *("constraint", "since", "completedsince", "dag", "forwards", "limit", "failed", "csv"),
                *OUTPUT_NAMES,
            ),
        ),
    ],
)


def _is_count(word: str) -> bool:
    return word.startswith("-") and word[1:].isascii() and word[1:].isdigit() and len(word) < 19


def _limit(arguments: Arguments) -> int | None:
    limits = {-int(word) for word in arguments.words if _is_count(word)}
    if (limit := arguments.integer("limit")) is not None:
        limits.add(limit)
    if len(limits) > 1:
        raise UserError("-limit is given twice.", "-N is short for -limit N. Give it once.")
    return next(iter(limits), None)


def _since(arguments: Arguments, client: ScheddClient, ads: Iterator[ClassAd]) -> Iterator[ClassAd]:
    for text in arguments.values("completedsince"):
        moment = float(text) if text.isdecimal() else parse_time(text, datetime.now())
        if moment is None:
            raise UserError(f'-completedsince cannot read "{text[:80]}".', f"{TIME_FORMS}, or a Unix time.")
        ads = ended_after(moment, ads)
    for text in arguments.values("since"):
        moment = parse_time(text, datetime.now())
        ads = until(client, stop_condition(client, text), ads) if moment is None else ended_after(moment, ads)
    return ads


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    limit = _limit(arguments)
    selection = read_selection(arguments, (word for word in arguments.words if not _is_count(word)))
    if arguments.has("userlog") or arguments.has("jobads"):
        from pybatchd.commands.views.logged_jobs import show_logged_jobs

        return show_logged_jobs(arguments, selection, limit, history=True)
    refuse_width_beside(arguments, *OUTPUT_NAMES)
    target, failures = target_from(arguments), list[UserError]()
    with ExitStack() as stack:
        reached = open_all_schedds(target, failures) if arguments.has("global") else [open_schedd(target)]
        clients = list(map(stack.enter_context, reached))
        if arguments.has("summary"):
            from pybatchd.commands.views.summaries import print_summaries

            print_summaries(clients, selection, arguments.value("batch-name"))
        else:
            _list_jobs(clients, selection, arguments, limit)
    return COMMAND.report(failures)


def _list_jobs(
    clients: list[ScheddClient], selection: Selection, arguments: Arguments, limit: int | None
) -> None:
    output, cut_at = _output(arguments), line_width(arguments)
    columns = [SCHEDD_COLUMN] * arguments.has("global") + [*HISTORY_COLUMNS]
    names = output.projection if output else attributes_of(columns)
    for client in clients:
        client.check_selection(arguments, history=True)
        client.check_owners(selection.owners if len(clients) == 1 else [], history=True)
    is_timed = len(clients) > 1 or arguments.has("since") or arguments.has("completedsince")
    names = names and [*names, *(SINCE_NAMES if is_timed else ())]
    histories = [_history(client, selection, names, arguments, limit) for client in clients]
    is_reversed = not arguments.has("forwards")
    ads = islice(
        heapq.merge(*histories, key=lambda ad: ad.number("EnteredCurrentStatus"), reverse=is_reversed), limit
    )
    if output:
        output.write(ads)
    else:
        rows, noted = tee(ads)
        widths = [column.width for column in columns]
        print_rows(rows_of(columns, rows), widths, cut_at, chain([""], map(failure_note, noted)))


def _output(arguments: Arguments) -> AdOutput | None:
    if not arguments.has("csv"):
        return chosen_output(arguments)
    from pybatchd.commands.views.history_csv import csv_output

    names = arguments.values("autoformat")
    if not all(map(is_attribute_name, names)):
        raise UserError("with -csv, -af takes only the names of attributes.")
    return csv_output(names)


def _history(
    client: ScheddClient, selection: Selection, names: list[str], arguments: Arguments, limit: int | None
) -> Iterator[ClassAd]:
    batches: list[int] = []
    if (name := arguments.value("batch-name")) is not None:
        # A job may have a name of its own, which only a search of all jobs finds.
        named = list(islice(batches_named(client, name), MAX_BATCHES_IN_QUERY + 1))
        batches = [batch.id for batch in named if len(named) <= MAX_BATCHES_IN_QUERY]
        # A DAG's node is selected whatever name it has itself.
        dags = ", ".join(str(batch.id) for batch in named if batch.manager)
        selection = narrowed(selection, f"JobBatchName =?= {quote(name)} || member(BatchNumber, {{{dags}}})")
    has_since = arguments.has("since") or arguments.has("completedsince")
    ads = client.ads(
        selection,
        names,
        limit=None if has_since else limit,
        page_size=limit or None,
        history=True,
        forwards=arguments.has("forwards"),
        with_scripts=arguments.has("dag"),
        batches=batches,
        only_failed=arguments.has("failed"),
        by_row=bool(selection.ids or name is not None) and (arguments.has("csv") or arguments.has("failed")),
    )
    return _since(arguments, client, ads)
