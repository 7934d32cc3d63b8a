"""Shows the queue."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from pybatchd.commands.cli import Arguments, Command, Flag
from pybatchd.commands.views import job_tables
from pybatchd.commands.views.batch_table import Census, gather_batches, print_batches
from pybatchd.commands.views.job_tables import Column
from pybatchd.common.classad import ClassAd
from pybatchd.common.errors import UserError
from pybatchd.common.security.membership import read_membership
from pybatchd.common.wire.client import Target, list_schedds
from pybatchd.jobs.batches import BATCH_NAMES, CENSUS_NAMES, with_descendants
from pybatchd.jobs.line import Line, id_of, open_line
from pybatchd.jobs.selection import CONSTRAINT_FLAG, SELECTORS, JobSelection, read_selection
from pybatchd.terminal.ad_output import OUTPUT_FLAGS, chosen_output
from pybatchd.terminal.display import printable
from pybatchd.terminal.target import TARGET_FLAGS, target_from

_ANALYZE = ("analyze", "better-analyze", "analyse", "better")
COMMAND = Command(
    "pyq",
    f"[options] {SELECTORS}",
    "Show the jobs in the queue, with a row for each cluster, named batch or DAG.",
    "pyq\npyq -why 12\npyq -hold\npyq 12 -af:j JobStatus RemoteHost",
    [
        CONSTRAINT_FLAG,
        Flag("submitter", "only this owner's jobs", "OWNER"),
        Flag("allusers", "every owner's jobs (the default)"),
        Flag("global", "the queue of every schedd in the pool"),
        Flag("nobatch", "a row for each job"),
        Flag("batch", "a row for each batch, also with -hold, -run, -idle or -dag"),
        Flag("hold", "held jobs, and why", aliases=("held",)),
        Flag("run", "running jobs, and where"),
        Flag("idle", "idle jobs, and what they request"),
        Flag("dag", "each DAG as a tree of its nodes and scripts"),
        Flag("totals", "only the totals"),
        job_tables.WIDE_FLAG,
        Flag("why", "why jobs wait, are held or failed, and what mends it", aliases=_ANALYZE),
        *OUTPUT_FLAGS,
        Flag("limit", "at most N jobs", "N"),
        *TARGET_FLAGS,
    ],
)
_TREE_NAMES = ["DAGManJobId", "DAGNodeName", "DAGScript"]
_VIEWS = {
    "hold": ("JobStatus == 5", job_tables.HELD_COLUMNS),
    "run": ("JobStatus == 2 || JobStatus == 7", job_tables.RUNNING_COLUMNS),
    "idle": ("JobStatus == 1", job_tables.IDLE_COLUMNS),
}


def _act(arguments: Arguments) -> int:
    selection = read_selection(arguments, [*arguments.words, *arguments.values("submitter")])
    views = [name for name in _VIEWS if arguments.has(name)]
    if len(views) > 1:
        raise UserError(f"-{views[0]} and -{views[1]} do not go together.", "Give one of them.")
    if views:
        selection = selection.narrowed(_VIEWS[views[0]][0])
    output, limit, has_dag = chosen_output(arguments), arguments.integer("limit"), arguments.has("dag")
    is_batched = arguments.has("batch") or not (output or views or has_dag or arguments.has("nobatch"))
    columns = None if is_batched else _VIEWS[views[0]][1] if views else job_tables.JOB_COLUMNS
    failures: list[UserError] = []

    def chosen_in(line: Line) -> JobSelection:
        return with_descendants(line, selection, with_scripts=has_dag) if is_batched or has_dag else selection

    lines = _lines(arguments, failures)
    if arguments.has("why"):
        from pybatchd.commands.views.job_reasons import print_stories

        if output:
            raise UserError("-why does not go with another form of output.", "Give one of them.")
        for line in lines:
            if arguments.has("global"):
                print(f"\n-- Schedd: {printable(line.schedd_name)}")
            print_stories(line, with_descendants(line, selection, with_scripts=False), limit)
    elif output:
        jobs = (
            each.ads(chosen_in(each), output.projection, limit=limit, with_scripts=has_dag) for each in lines
        )
        # Reach a schedd before the output opens with a heading.
        first = next(jobs, None)
        output.write(islice(chain(first or (), chain.from_iterable(jobs)), limit))
    else:
        for line in lines:
            _show(line, chosen_in(line), columns, arguments)
    for failure in failures:
        print(f"pyq: {failure}", file=sys.stderr)
    return 1 if failures else 0


def _lines(arguments: Arguments, failures: list[UserError]) -> Iterator[Line]:
    """With -global, a schedd that is out of reach does not hide the others."""
    target, is_global = target_from(arguments), arguments.has("global")
    if is_global and target.name:
        raise UserError("-global and -name do not go together.", "Give one of them.")
    has_others = is_global and read_membership(target.home)
    for name in list_schedds(target.home) if has_others else [target.name]:
        try:
            line = open_line(Target(target.home, name))
        except UserError as error:
            if not has_others:
                raise
            failures.append(UserError(f"{name}: {error.problem}", error.remedy))
            continue
        with line:
            yield line


def _show(
    line: Line,
    selection: JobSelection,
    columns: Sequence[Column] | None,
    arguments: Arguments,
) -> None:
    """Without `columns`, the batches."""
    limit, cut_at = arguments.integer("limit"), job_tables.line_width(arguments)
    only_totals, is_tree = arguments.has("totals"), bool(columns) and arguments.has("dag")
    is_whole, is_summary = (
        limit is None and selection.is_everything,
        limit is None and (only_totals or not columns),
    )
    names = BATCH_NAMES
    if columns:
        names = [*CENSUS_NAMES, *_TREE_NAMES, *job_tables.attributes_of(columns), "DAG_Throttle"]
    shown = Census()
    ads = shown.counting(line.ads(selection, names, limit=limit, with_scripts=is_tree, summary=is_summary))
    if only_totals and is_whole:
        shown = _census_of_queue(line)
    batches = [] if columns or (only_totals and is_whole) else gather_batches(ads)
    rows, explained = _job_rows(columns, ads, is_tree) if columns else ([], [])
    has_totals = only_totals or columns not in (job_tables.RUNNING_COLUMNS, job_tables.IDLE_COLUMNS)
    whole = _census_of_queue(line) if has_totals and not is_whole else shown

    now = time.strftime("%m/%d/%y %H:%M:%S")
    print(f"\n\n-- Schedd: {printable(line.schedd_name)} : {line.address} @ {now}")
    if columns and not only_totals:
        briefs = {} if columns is job_tables.HELD_COLUMNS else _briefs(line, explained)
        notes = [briefs.get(job, "") for job in explained]
        job_tables.print_table(rows, [column.width for column in columns], cut_at, notes)
    elif not only_totals:
        briefs = _briefs(line, [job for batch in batches for job in batch.samples.values()])
        print_batches(
            batches, (shown if is_whole else _census_around(line, shown)).unfinished, briefs, cut_at
        )
    if has_totals:
        gap = "" if only_totals else "\n"
        print(f"{gap}Total for query: {shown}\nTotal for all users: {whole}\n")


def _job_rows(
    columns: Sequence[Column], ads: Iterable[ClassAd], is_tree: bool
) -> tuple[list[list[str]], list[str]]:
    """The table, and for each job its id if it has a reason to show."""
    rows, explained = [[column.heading for column in columns]], []
    if is_tree:
        rows[0][1] = "OWNER/NODENAME   "
    for ad, label in job_tables.as_tree(ads) if is_tree else ((ad, "") for ad in ads):
        rows.append([column.text(ad) for column in columns])
        rows[-1][1] = label or rows[-1][1]
        explained.append(id_of(ad) if job_tables.needs_reason(ad) else "")
    return rows, explained


def _briefs(line: Line, jobs: list[str]) -> dict[str, str]:
    return {job: why.brief for job, why in line.reasons(list(filter(None, jobs))).items()}


def _census_of_queue(line: Line) -> Census:
    census = Census()
    for count in line.ask("CountJobs")["counts"]:
        census.statuses[count["status"]] += count["jobs"]
    return census


def _census_around(line: Line, shown: Census) -> Census:
    """Of the whole clusters of which some jobs are shown."""
    census = Census()
    if clusters := list(map(str, shown.unfinished)):
        for ad in line.ads(JobSelection(clusters), CENSUS_NAMES, summary=True):
            census.count(ad)
    return census


def main(argv: Sequence[str] | None = None) -> int:
    return COMMAND.run(_act, argv)
