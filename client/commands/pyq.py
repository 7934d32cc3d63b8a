"""Shows the queue."""

from __future__ import annotations

import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice

from pybatchd.commands.views.batch_table import Census, gather_batches, print_batches
from pybatchd.common.classad import ClassAd
from pybatchd.common.errors import UserError
from pybatchd.common.security.membership import read_membership
from pybatchd.common.wire.client import Target, list_schedds
from pybatchd.jobs.batches import BATCH_NAMES, CENSUS_NAMES, with_descendants
from pybatchd.jobs.line import Line, open_line
from pybatchd.jobs.selection import CONSTRAINT_FLAG, SELECTORS, JobSelection, read_selection
from pybatchd.terminal.ad_output import OUTPUT_FLAGS, chosen_output
from pybatchd.terminal.cli import Arguments, Command, Flag
from pybatchd.terminal.display import printable
from pybatchd.terminal.tables import WIDE_FLAG, line_width, print_table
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
        WIDE_FLAG,
        Flag("why", "why jobs wait, are held or failed, and what mends it", aliases=_ANALYZE),
        *OUTPUT_FLAGS,
        Flag("limit", "at most N jobs", "N"),
        *TARGET_FLAGS,
    ],
)
_FILTERS = {"hold": "JobStatus == 5", "run": "JobStatus == 2 || JobStatus == 7", "idle": "JobStatus == 1"}


def _act(arguments: Arguments) -> int:
    selection = read_selection(arguments, [*arguments.words, *arguments.values("submitter")])
    views = [name for name in _FILTERS if arguments.has(name)]
    if len(views) > 1:
        raise UserError(f"-{views[0]} and -{views[1]} do not go together.", "Give one of them.")
    if views:
        selection = selection.narrowed(_FILTERS[views[0]])
    output, limit, has_dag = chosen_output(arguments), arguments.integer("limit"), arguments.has("dag")
    is_batched = arguments.has("batch") or not (output or views or has_dag or arguments.has("nobatch"))
    view = "batch" if is_batched else views[0] if views else "nobatch"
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
            _show(line, chosen_in(line), view, arguments)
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


def _show(line: Line, selection: JobSelection, view: str, arguments: Arguments) -> None:
    """All is read before the heading is printed, so that a failure leaves no half table."""
    limit, cut_at, shown = arguments.integer("limit"), line_width(arguments), Census()
    is_whole = limit is None and selection.is_everything

    def read(names: list[str], *, summary: bool, with_scripts: bool = False) -> Iterator[ClassAd]:
        is_summed = summary and limit is None
        return shown.counting(
            line.ads(selection, names, limit=limit, with_scripts=with_scripts, summary=is_summed)
        )

    is_tree = view != "batch" and arguments.has("dag")
    print_jobs: Callable[[], None] | None = None
    if arguments.has("totals") and is_whole:
        shown = _census_of_queue(line)
    elif arguments.has("totals"):
        deque(read(CENSUS_NAMES, summary=True, with_scripts=is_tree), maxlen=0)
    elif view == "batch":
        batches = gather_batches(read(BATCH_NAMES, summary=True))
        briefs = _briefs(line, [job for batch in batches for job in batch.samples.values()])
        unfinished = (shown if is_whole else _census_around(line, shown)).unfinished
        print_jobs = partial(print_batches, batches, unfinished, briefs, cut_at)
    else:
        from pybatchd.commands.views.job_tables import (
            QUEUE_COLUMNS,
            TREE_NAMES,
            attributes_of,
            rows_to_explain,
        )

        columns = QUEUE_COLUMNS[view]
        names = [*CENSUS_NAMES, *TREE_NAMES, *attributes_of(columns), "DAG_Throttle"]
        rows, explained = rows_to_explain(columns, read(names, summary=False, with_scripts=is_tree), is_tree)
        briefs = {} if view == "hold" else _briefs(line, explained)
        notes = [briefs.get(job, "") for job in explained]
        print_jobs = partial(print_table, rows, [column.width for column in columns], cut_at, notes)

    has_totals = print_jobs is None or view not in ("run", "idle")
    whole = _census_of_queue(line) if has_totals and not is_whole else shown
    now = time.strftime("%m/%d/%y %H:%M:%S")
    print(f"\n\n-- Schedd: {printable(line.schedd_name)} : {line.address} @ {now}")
    if print_jobs:
        print_jobs()
    if has_totals:
        gap = "\n" if print_jobs else ""
        print(f"{gap}Total for query: {shown}\nTotal for all users: {whole}\n")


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
