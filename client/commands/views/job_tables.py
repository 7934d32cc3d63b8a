"""Tables with a row for each job, in HTCondor's layouts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from pybatchd.commands.views.batch_table import needs_reason, owner_of
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus, Universe
from pybatchd.common.job.outcome import OUTCOME_ATTRIBUTES, describe_failure, final_status
from pybatchd.jobs.schedd_client import id_of
from pybatchd.terminal.display import show_date, show_duration
from pybatchd.terminal.fields import show_value

TREE_NAMES = ["DAGManJobId", "DAGNodeName", "DAGScript"]

_STATUS_LETTERS = dict(zip(map(int, JobStatus), "IRXCHS", strict=True))
_UNIVERSE_NAMES = {int(universe): universe.name.title() for universe in Universe}


class Column(NamedTuple):
    heading: str
    # The minimum width. It is negative for a column that is aligned to the left.
    width: int
    reads: tuple[str, ...]
    text: Callable[[ClassAd], str]


def rows_of(columns: Sequence[Column], ads: Iterable[ClassAd]) -> Iterator[list[str]]:
    """Yield the headings, and then a row for each job."""
    yield [column.heading for column in columns]
    for ad in ads:
        yield [column.text(ad) for column in columns]


def rows_to_explain(
    columns: Sequence[Column], ads: Iterable[ClassAd], is_tree: bool
) -> tuple[list[list[str]], list[str], list[str]]:
    """Return the table's rows, and two lists with an entry for each job.

    The first has the job's id if it needs an explanation, and the second its failure note.
    """
    rows, explained, failures = [[column.heading for column in columns]], [], []
    if is_tree:
        rows[0][1] = "OWNER/NODENAME   "
    for ad, label in _as_tree(ads) if is_tree else ((ad, "") for ad in ads):
        rows.append([column.text(ad) for column in columns])
        rows[-1][1] = label or rows[-1][1]
        explained.append(id_of(ad) if needs_reason(ad) else "")
        failures.append(failure_note(ad))
    return rows, explained, failures


def failure_note(ad: ClassAd) -> str:
    """Return a note for a failed job. Programs read the status letter, so that stays C for a failure."""
    failure = describe_failure(ad)
    return failure and f"failed: {failure}"


def attributes_of(columns: Sequence[Column]) -> list[str]:
    return [name for column in columns for name in column.reads]


def _size(ad: ClassAd) -> str:
    return f"{ad.number('MemoryUsage') or ad.number('ImageSize') / 1024:.1f}"


def _command(ad: ClassAd, program: str) -> str:
    if description := ad.string("JobDescription"):
        return f"({description})"
    return f"{program} {ad.string('Arguments') or ad.string('Args')}"


def _short_command(ad: ClassAd) -> str:
    from pybatchd.common.base.paths import base_name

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
_RUN_TIME = Column(
    "RUN_TIME", 12, ("RemoteWallClockTime",), lambda ad: show_duration(ad.number("RemoteWallClockTime"))
)
_STATUS = Column("ST", -2, OUTCOME_ATTRIBUTES, lambda ad: _STATUS_LETTERS.get(ad.integer("JobStatus"), "?"))

_JOB_COLUMNS = (
    *(_ID, _OWNER, _SUBMITTED, _RUN_TIME, _STATUS),
    Column("PRI", -3, ("JobPrio",), lambda ad: str(ad.integer("JobPrio"))),
    Column("SIZE", 4, ("MemoryUsage", "ImageSize"), _size),
    Column("CMD", -1, _COMMAND_NAMES, _short_command),
)
_HELD_COLUMNS = (
    *(_ID, _OWNER),
    _date("HELD_SINCE ", "EnteredCurrentStatus"),
    _plain("HOLD_REASON", -1, "HoldReason"),
)
_RUNNING_COLUMNS = (
    *(_ID, _OWNER, _SUBMITTED, _RUN_TIME),
    # A local or scheduler job has no slot.
    Column(
        "HOST(S)",
        -1,
        ("RemoteHost", "AllRemoteHosts"),
        lambda ad: ad.string("AllRemoteHosts") or ad.string("RemoteHost", "localhost"),
    ),
)
_IDLE_COLUMNS = (
    *(_ID, _OWNER),
    Column("UNIVERSE", -9, ("JobUniverse",), lambda ad: _UNIVERSE_NAMES.get(ad.integer("JobUniverse"), "?")),
    _plain("CPUS", 4, "RequestCpus"),
    _plain("MEMORY", 6, "RequestMemory"),
    Column("STARTS", 6, ("NumJobStarts",), lambda ad: str(ad.integer("NumJobStarts"))),
    _plain("LAST_HOST", -1, "LastRemoteHost"),
)
# The columns for each of pyq's flags.
QUEUE_COLUMNS = {
    "nobatch": _JOB_COLUMNS,
    "hold": _HELD_COLUMNS,
    "run": _RUNNING_COLUMNS,
    "suspended": _RUNNING_COLUMNS,
    "idle": _IDLE_COLUMNS,
}
SCHEDD_COLUMN = Column("SCHEDD", -16, ("GlobalJobId",), lambda ad: ad.string("GlobalJobId").partition("#")[0])
HISTORY_COLUMNS = (
    Column(" ID", -7, _ID_NAMES, id_of),
    _OWNER,
    _date("SUBMITTED  ", "QDate"),
    _RUN_TIME._replace(heading=" RUN_TIME   "),
    Column("ST", -2, OUTCOME_ATTRIBUTES, lambda ad: _STATUS_LETTERS[final_status(ad)]),
    _date("COMPLETED  ", "CompletionDate"),
    Column("CMD", -1, _COMMAND_NAMES, lambda ad: _command(ad, ad.string("Cmd"))),
)


def _as_tree(ads: Iterable[ClassAd]) -> Iterator[tuple[ClassAd, str]]:
    """Yield each job after its manager, with the text of its OWNER/NODENAME column."""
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
