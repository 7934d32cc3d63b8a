"""`pyq -userlog` and `pyhistory -userlog`: the jobs of a user log, with no schedd."""

from __future__ import annotations

import time

from pybatchd.commands.views.batch_table import JobTotals
from pybatchd.commands.views.job_tables import HISTORY_COLUMNS, QUEUE_COLUMNS, failure_note, rows_of
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, holds, parse_line_form
from pybatchd.common.job.ids import parse_job_selector
from pybatchd.common.job.outcome import JobState, state_of
from pybatchd.common.protocol.messages.queue import Selection
from pybatchd.jobs.schedd_client import job_id_of
from pybatchd.terminal.cli import Arguments
from pybatchd.terminal.output_flags import OUTPUT_FLAGS, chosen_output
from pybatchd.terminal.tables import line_width, print_table
from pybatchd.userlog.job_ads import ads_from_log

_WORK_ON_A_LOG = {
    *"userlog constraint limit wide forwards backwards failed totals allusers".split(),
    *QUEUE_COLUMNS,
    *(flag.name for flag in OUTPUT_FLAGS),
}


def show_logged_jobs(arguments: Arguments, selection: Selection, limit: int | None, *, history: bool) -> int:
    """pyhistory shows the jobs that have ended. pyq shows all, as condor_q does."""
    if refused := [given.name for given in arguments.flags if given.name not in _WORK_ON_A_LOG]:
        raise UserError(f"-{refused[0]} needs a schedd, and does not go with -userlog.", "Give one of them.")
    if selection.owners:
        raise UserError("a user log does not say who owns a job.", "Select jobs by id or with -constraint.")
    ads = _selected(ads_from_log(arguments.value("userlog") or ""), selection)
    if history:
        ads = [ad for ad in ads if state_of(ad).has_ended][:: 1 if arguments.has("forwards") else -1]
    else:
        ads.sort(key=job_id_of)
    if arguments.has("failed"):
        ads = [ad for ad in ads if state_of(ad) is JobState.FAILED]
    ads = ads[:limit]
    if output := chosen_output(arguments):
        output.write(iter(ads))
        return 0
    view = next(filter(arguments.has, QUEUE_COLUMNS), "nobatch")
    columns = HISTORY_COLUMNS if history else QUEUE_COLUMNS[view]
    if not arguments.has("totals"):
        rows, widths = list(rows_of(columns, ads)), [column.width for column in columns]
        print_table(rows, widths, line_width(arguments), list(map(failure_note, ads)))
    if not history:
        totals = JobTotals()
        totals.failed = sum(state_of(ad) is JobState.FAILED for ad in totals.counting(ads))
        print(f"\nTotal for query: {totals}\n")
    return 0


def _selected(ads: list[ClassAd], selection: Selection) -> list[ClassAd]:
    if ids := set(map(parse_job_selector, selection.ids)):
        ads = [ad for ad in ads if job_id_of(ad) in ids or (ad["ClusterId"], None) in ids]
    if selection.constraint:
        constraint, now = parse_line_form(selection.constraint), time.time()
        ads = [ad for ad in ads if holds(constraint, ad, now=now)]
    return ads
