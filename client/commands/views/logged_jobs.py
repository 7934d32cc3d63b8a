"""pyq and pyhistory with no schedd: the jobs of a user log, or of a file of ads."""

from __future__ import annotations

import re
import time

from pybatchd.commands.views.batch_table import JobTotals
from pybatchd.commands.views.job_tables import HISTORY_COLUMNS, QUEUE_COLUMNS, failure_note, rows_of
from pybatchd.common.base.errors import Location, UserError
from pybatchd.common.classad import ClassAd, holds, parse_line_form
from pybatchd.common.classad.formats import parse_long
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.job.ids import JobSpan, parse_job_spans
from pybatchd.common.job.outcome import JobState, state_of
from pybatchd.common.protocol.messages.queue import Selection
from pybatchd.common.textfile import read_text
from pybatchd.jobs.schedd_client import job_id_of
from pybatchd.terminal.cli import Arguments
from pybatchd.terminal.output_flags import OUTPUT_FLAGS, chosen_output
from pybatchd.terminal.tables import line_width, print_table
from pybatchd.userlog.job_ads import ads_from_log

# HTCondor has this status, which we count as running.
_TRANSFERRING_OUTPUT = 6
_NEED_NO_SCHEDD = {
    *"userlog jobads constraint limit wide forwards backwards failed totals allusers".split(),
    *QUEUE_COLUMNS,
    *(flag.name for flag in OUTPUT_FLAGS),
}


def show_logged_jobs(arguments: Arguments, selection: Selection, limit: int | None, *, history: bool) -> int:
    """pyhistory shows the jobs that have ended. pyq shows all, as condor_q does."""
    source = "userlog" if arguments.has("userlog") else "jobads"
    if refused := [given.name for given in arguments.flags if given.name not in _NEED_NO_SCHEDD]:
        raise UserError(f"-{refused[0]} needs a schedd, and does not go with -{source}.", "Give one of them.")
    if selection.owners and source == "userlog":
        raise UserError("a user log does not say who owns a job.", "Select jobs by id or with -constraint.")
    read = ads_from_log if source == "userlog" else _ads_from_file
    ads = _selected(read(arguments.value(source) or ""), selection)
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


def _ads_from_file(path: str) -> list[ClassAd]:
    """Read what -long prints, or HTCondor's history file, in which a line of stars follows each ad."""
    ads = parse_long(re.sub(r"(?m)^\*\*\*.*", "", read_text(path, "file of ads")), path)
    for number, ad in enumerate(ads, 1):
        if ad.get("JobStatus") == _TRANSFERRING_OUTPUT:
            ad["JobStatus"] = JobStatus.RUNNING.value
        if ad.integer("JobStatus") not in (0, *JobStatus):
            raise UserError(f"Ad {number} has an unknown JobStatus.", "Correct it.", Location(path))
    return ads


def _selected(ads: list[ClassAd], selection: Selection) -> list[ClassAd]:
    spans: dict[int, list[JobSpan]] = {}
    for span in (span for text in selection.ids for span in parse_job_spans(text)):
        spans.setdefault(span.cluster, []).append(span)

    def is_named(ad: ClassAd) -> bool:
        is_owned = ad.string("Owner") in selection.owners or ad.string("User") in selection.owners
        job = job_id_of(ad)
        return is_owned or any(span.covers(job) for span in spans.get(job.cluster, ()))

    if spans or selection.owners:
        ads = list(filter(is_named, ads))
    if selection.constraint:
        constraint, now = parse_line_form(selection.constraint), time.time()
        ads = [ad for ad in ads if holds(constraint, ad, now=now)]
    return ads
