"""Shows jobs that have left the queue."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pybatchd.commands.views.job_tables import HISTORY_COLUMNS, attributes_of, rows_of
from pybatchd.common.classad import ClassAd, Expr, holds
from pybatchd.common.errors import UserError
from pybatchd.common.job.ids import parse_job_selector
from pybatchd.jobs.line import Line, id_of, open_line
from pybatchd.jobs.selection import CONSTRAINT_FLAG, SELECTORS, JobSelection, read_selection
from pybatchd.terminal.ad_output import OUTPUT_FLAGS, chosen_output
from pybatchd.terminal.cli import Arguments, Command, Flag
from pybatchd.terminal.fields import parse_argument
from pybatchd.terminal.tables import WIDE_FLAG, line_width, print_rows
from pybatchd.terminal.target import TARGET_FLAGS, target_from

COMMAND = Command(
    "pyhistory",
    f"[options] {SELECTORS}",
    "Show the jobs that have completed or were removed, the latest first.",
    "pyhistory -limit 10\npyhistory 12 -af:j ExitCode RemoteWallClockTime",
    [
        CONSTRAINT_FLAG,
        Flag("backwards", "the latest first (the default)"),
        Flag("since", "stop at this job, or at the first for which the expression is true", "ID|EXPR"),
        Flag("completedsince", "stop at the first job that completed by this Unix time", "TIME"),
        Flag("dag", "also the scripts of DAGs"),
        WIDE_FLAG,
        *OUTPUT_FLAGS,
        *TARGET_FLAGS,
        Flag("forwards", "the oldest first"),
        Flag("limit", "at most N jobs; -N says the same", "N", aliases=("match",)),
    ],
)
_ID_NAMES = ["ClusterId", "ProcId"]


def _stop_condition(arguments: Arguments) -> str:
    conditions = []
    for text in arguments.values("since"):
        if selector := parse_job_selector(text):
            terms = (f"{name} == {n}" for name, n in zip(_ID_NAMES, selector, strict=True) if n is not None)
            text = " && ".join(terms)
        conditions.append(parse_argument(text, "-since").text)
    if (time := arguments.integer("completedsince")) is not None:
        conditions.append(f"CompletionDate > 0 && CompletionDate <= {time}")
    if conditions and arguments.has("forwards"):
        raise UserError("-since and -completedsince do not go with -forwards.", "Use -constraint instead.")
    return " || ".join(f"({condition})" for condition in conditions)


def _until(line: Line, stop: Expr, ads: Iterator[ClassAd]) -> Iterator[ClassAd]:
    """The job to stop at need not be among the selected ones, so the whole history is read beside them."""
    # Begun first, so that the other reading has every job that this one has.
    wanted = next(ads, None)
    for ad in line.ads(JobSelection(), [*_ID_NAMES, *stop.references], history=True):
        if wanted is None or holds(stop, ad):
            return
        if id_of(ad) == id_of(wanted):
            yield wanted
            wanted = next(ads, None)


def _is_count(word: str) -> bool:
    return word.startswith("-") and word[1:].isascii() and word[1:].isdigit() and len(word) < 19


def _act(arguments: Arguments) -> int:
    counts = [-int(word) for word in arguments.words if _is_count(word)]
    limit = counts[-1] if counts else arguments.integer("limit")
    selection = read_selection(arguments, (word for word in arguments.words if not _is_count(word)))
    output, cut_at = chosen_output(arguments), line_width(arguments)
    names = output.projection if output else attributes_of(HISTORY_COLUMNS)
    stop = _stop_condition(arguments)
    with open_line(target_from(arguments)) as line:
        ads = line.ads(
            selection,
            names and [*names, *_ID_NAMES],
            limit=limit,
            history=True,
            forwards=arguments.has("forwards"),
            with_scripts=arguments.has("dag"),
        )
        if stop:
            ads = _until(line, Expr(stop), ads)
        if output:
            output.write(ads)
        else:
            widths = [column.width for column in HISTORY_COLUMNS]
            print_rows(rows_of(HISTORY_COLUMNS, ads), widths, cut_at)
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return COMMAND.run(_act, argv)
