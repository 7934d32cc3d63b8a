"""Tables with a row for each job, in HTCondor's layouts."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import NamedTuple

from pybatchd.commands.cli import Arguments, Flag
from pybatchd.common.classad import ClassAd
from pybatchd.common.errors import UserError
from pybatchd.common.job.codes import JobStatus, Universe
from pybatchd.jobs.line import id_of
from pybatchd.terminal.display import printable, show_date, show_duration
from pybatchd.terminal.fields import show_value

WIDE_FLAG = Flag("wide", "do not cut lines at the terminal's edge; -wide:N cuts at N", takes_letters=True)
_STATUS_LETTERS = dict(zip(map(int, JobStatus), "IRXCHS", strict=True))
_UNIVERSE_NAMES = {int(universe): universe.name.title() for universe in Universe}


class Column(NamedTuple):
    heading: str
    # The least width. Negative for a column that is aligned to the left.
    width: int
    reads: tuple[str, ...]
    text: Callable[[ClassAd], str]


def line_width(arguments: Arguments) -> int | None:
    """Where to cut lines, if anywhere."""
    if wide := [given.letters for given in arguments.flags if given.name == "wide"]:
        if wide[-1] and not (wide[-1].isascii() and wide[-1].isdigit() and len(wide[-1]) < 10):
            raise UserError(f'-wide: needs a number of columns, not "{wide[-1]}".')
        return int(wide[-1] or 0) or None
    # The end of a hold reason is what tells a person what to do.
    if arguments.has("hold"):
        return None
    return (os.get_terminal_size(sys.stdout.fileno()).columns or None) if sys.stdout.isatty() else None


def print_rows(
    rows: Iterable[Sequence[str]], widths: Sequence[int], cut_at: int | None, notes: Iterable[str] = ()
) -> None:
    pattern = " ".join(f"%{width}s" for width in widths)
    lines = (printable(pattern % tuple(row))[:cut_at].rstrip() for row in rows)
    sys.stdout.writelines(f"{line}\n" for line in _with_notes(lines, notes, cut_at))


def _with_notes(lines: Iterable[str], notes: Iterable[str], cut_at: int | None) -> Iterator[str]:
    """Scripts get one line a row. On a terminal a note that does not fit goes below, or is `same`."""
    last_note = ""
    for line, note in zip(lines, chain(map(printable, notes), repeat("")), strict=False):
        noted = f"{line}  [{note}]" if note else line
        if cut_at is None or len(noted) <= cut_at or not sys.stdout.isatty():
            yield noted[:cut_at].rstrip()
        else:
            is_repeated = note == last_note
            yield f"{line}  [same]"[:cut_at] if is_repeated else f"{line}\n" + f"     [{note}]"[:cut_at]
        last_note = note


def print_table(
    rows: Sequence[Sequence[str]], least_widths: Sequence[int], cut_at: int | None, notes: Sequence[str] = ()
) -> None:
    """Each column grows to fit its longest cell. `notes` go with the rows after the headings."""
    widths = [
        max(abs(least), *map(len, cells)) * (-1 if least < 0 else 1)
        for least, cells in zip(least_widths[:-1], zip(*rows, strict=True), strict=False)
    ]
    print_rows(rows, [*widths, -1], cut_at, ["", *notes])


def rows_of(columns: Sequence[Column], ads: Iterable[ClassAd]) -> Iterator[list[str]]:
    """The headings, then the jobs."""
    yield [column.heading for column in columns]
    for ad in ads:
        yield [column.text(ad) for column in columns]


def attributes_of(columns: Sequence[Column]) -> list[str]:
    return [name for column in columns for name in column.reads]


def needs_reason(ad: ClassAd) -> bool:
    return ad.get("JobStatus") in (JobStatus.IDLE, JobStatus.HELD) or bool(ad.get("DAG_Throttle"))


def owner_of(ad: ClassAd) -> str:
    # Scripts count the words of a row.
    return ad.string("Owner", "???").replace(" ", "_")


def _run_time(ad: ClassAd) -> str:
    seconds = ad.number("RemoteWallClockTime")
    is_active = ad.integer("JobStatus") in (JobStatus.RUNNING, JobStatus.SUSPENDED)
    if is_active and (started := ad.number("JobCurrentStartDate")):
        seconds += time.time() - started
    return show_duration(seconds)


def _size(ad: ClassAd) -> str:
    return f"{ad.number('MemoryUsage') or ad.number('ImageSize') / 1024:.1f}"


def _command(ad: ClassAd, program: str) -> str:
    if description := ad.string("JobDescription"):
        return f"({description})"
    return f"{program} {ad.string('Arguments') or ad.string('Args')}"


def _short_command(ad: ClassAd) -> str:
    from pybatchd.common.paths import base_name

    return _command(ad, base_name(ad.string("Cmd")))


def _date(heading: str, name: str) -> Column:
    return Column(heading, 11, (name,), lambda ad: show_date(ad.number(name)))


def _plain(heading: str, width: int, name: str) -> Column:
    return Column(heading, width, (name,), lambda ad: show_value(ad.evaluate(name)))


_ID_NAMES = ("ClusterId", "ProcId")
_COMMAND_NAMES = ("Cmd", "Arguments", "Args", "JobDescription")
_ID = Column(" ID", -8, _ID_NAMES, lambda ad: f"{ad.integer('ClusterId'):>4}.{ad.integer('ProcId')}")
_OWNER = Column("OWNER", -14, ("Owner",), owner_of)
_SUBMITTED = _date("SUBMITTED", "QDate")
_RUN_TIME = Column("RUN_TIME", 12, ("RemoteWallClockTime", "JobStatus", "JobCurrentStartDate"), _run_time)
_STATUS = Column("ST", -2, ("JobStatus",), lambda ad: _STATUS_LETTERS.get(ad.integer("JobStatus"), "?"))

JOB_COLUMNS = (
    *(_ID, _OWNER, _SUBMITTED, _RUN_TIME, _STATUS),
    Column("PRI", -3, ("JobPrio",), lambda ad: str(ad.integer("JobPrio"))),
    Column("SIZE", 4, ("MemoryUsage", "ImageSize"), _size),
    Column("CMD", -1, _COMMAND_NAMES, _short_command),
)
HELD_COLUMNS = (
    *(_ID, _OWNER),
    _date("HELD_SINCE ", "EnteredCurrentStatus"),
    _plain("HOLD_REASON", -1, "HoldReason"),
)
RUNNING_COLUMNS = (
    *(_ID, _OWNER, _SUBMITTED, _RUN_TIME),
    # A local or scheduler job has no slot.
    Column("HOST(S)", -1, ("RemoteHost",), lambda ad: ad.string("RemoteHost", "localhost")),
)
IDLE_COLUMNS = (
    *(_ID, _OWNER),
    Column("UNIVERSE", -9, ("JobUniverse",), lambda ad: _UNIVERSE_NAMES.get(ad.integer("JobUniverse"), "?")),
    _plain("CPUS", 4, "RequestCpus"),
    _plain("MEMORY", 6, "RequestMemory"),
    Column("STARTS", 6, ("NumJobStarts",), lambda ad: str(ad.integer("NumJobStarts"))),
    _plain("LAST_HOST", -1, "LastRemoteHost"),
)
HISTORY_COLUMNS = (
    Column(" ID", -7, _ID_NAMES, id_of),
    _OWNER,
    _date("SUBMITTED  ", "QDate"),
    _RUN_TIME._replace(heading=" RUN_TIME   "),
    _STATUS,
    _date("COMPLETED  ", "CompletionDate"),
    Column("CMD", -1, _COMMAND_NAMES, lambda ad: _command(ad, ad.string("Cmd"))),
)


def as_tree(ads: Iterable[ClassAd]) -> Iterator[tuple[ClassAd, str]]:
    """Each job after its manager, with what its OWNER/NODENAME column shows."""
    children: dict[int | None, list[ClassAd]] = {None: []}
    for ad in ads:
        children.get(ad.integer("DAGManJobId"), children[None]).append(ad)
        children.setdefault(ad.integer("ClusterId"), [])
    pending = [(ad, 0) for ad in reversed(children.pop(None))]
    while pending:
        ad, depth = pending.pop()
        yield ad, _node_label(ad, depth)
        pending += ((child, depth + 1) for child in reversed(children.pop(ad.integer("ClusterId"), [])))


def _node_label(ad: ClassAd, depth: int) -> str:
    node, script = ad.string("DAGNodeName"), ad.string("DAGScript")
    if not node:
        return owner_of(ad)
    return f"{' ' * max(depth, 1)}|-{node}{f':{script}' if script else ''}"
