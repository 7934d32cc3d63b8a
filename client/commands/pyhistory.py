"""Shows jobs that have left the queue."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import chain, islice, tee

from pybatchd.commands.views.job_tables import HISTORY_COLUMNS, attributes_of, failure_note, rows_of
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.jobs.history_since import (
    SINCE_NAMES,
    TIME_FORMS,
    ended_after,
    parse_time,
    stop_condition,
    until,
)
from pybatchd.jobs.schedd_client import ScheddClient, open_schedd
from pybatchd.jobs.selection import CONSTRAINT_FLAG, SELECTORS, read_selection
from pybatchd.terminal.cli import Arguments, Command, Flag
from pybatchd.terminal.output_flags import OUTPUT_FLAGS, OUTPUT_NAMES, chosen_output
from pybatchd.terminal.tables import WIDE_FLAG, line_width, print_rows, refuse_width_beside
from pybatchd.terminal.target import TARGET_FLAGS, target_from

COMMAND = Command(
    "pyhistory",
    f"[options] {SELECTORS}",
    "Show the jobs that have completed or were removed, the latest first. A note marks those that failed.",
    "pyhistory -limit 10\npyhistory 12 -af:j ExitCode RemoteWallClockTime",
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
        *TARGET_FLAGS,
        Flag("forwards", "the oldest first", excludes=("backwards", "since", "completedsince")),
        Flag("limit", "show at most N jobs; -N is short for this", "N", aliases=("match",)),
    ],
)


def _is_count(word: str) -> bool:
    return word.startswith("-") and word[1:].isascii() and word[1:].isdigit() and len(word) < 19


def _limit(arguments: Arguments) -> int | None:
    limits = {-int(word) for word in arguments.words if _is_count(word)} | {arguments.integer("limit")} - {
        None
    }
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


def _act(arguments: Arguments) -> int:
    limit = _limit(arguments)
    selection = read_selection(arguments, (word for word in arguments.words if not _is_count(word)))
    if arguments.has("userlog"):
        from pybatchd.commands.views.logged_jobs import show_logged_jobs

        return show_logged_jobs(arguments, selection, limit, history=True)
    refuse_width_beside(arguments, *OUTPUT_NAMES)
    output, cut_at = chosen_output(arguments), line_width(arguments)
    names = output.projection if output else attributes_of(HISTORY_COLUMNS)
    has_since = arguments.has("since") or arguments.has("completedsince")
    with open_schedd(target_from(arguments)) as client:
        client.check_selection(arguments, history=True)
        client.check_owners(selection.owners, history=True)
        ads = client.ads(
            selection,
            names and [*names, *(SINCE_NAMES if has_since else ())],
            limit=None if has_since else limit,
            page_size=limit or None,
            history=True,
            forwards=arguments.has("forwards"),
            with_scripts=arguments.has("dag"),
        )
        if has_since:
            ads = islice(_since(arguments, client, ads), limit)
        if output:
            output.write(ads)
        else:
            ads, noted = tee(ads)
            widths = [column.width for column in HISTORY_COLUMNS]
            print_rows(rows_of(HISTORY_COLUMNS, ads), widths, cut_at, chain([""], map(failure_note, noted)))
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return COMMAND.run(_act, argv)
