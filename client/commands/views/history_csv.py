"""`pyhistory -csv`: a line for each job, with its outcome and then the values of its row."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Iterable
from itertools import chain
from tempfile import SpooledTemporaryFile

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.outcome import OUTCOME_ATTRIBUTES, JobState, describe_failure, state_of
from pybatchd.common.job.row_values import row_values_of
from pybatchd.terminal.ad_output_formats import AdOutput
from pybatchd.terminal.display import show_time
from pybatchd.terminal.spreadsheets import write_csv

_BYTES_IN_MEMORY = 2**24


def _value(name: str) -> Callable[[ClassAd], object]:
    def cell(ad: ClassAd) -> object:
        value = ad.evaluate(name)
        if isinstance(value, float):
            # Fifteen digits hide the error that sums of floats have.
            return float(f"{value:.15g}")
        return value if isinstance(value, int | str) else ""

    return cell


def _time(*names: str) -> Callable[[ClassAd], object]:
    def text(ad: ClassAd) -> str:
        seconds = next(filter(None, map(ad.number, names)), 0)
        return show_time(seconds) if 0 < seconds < 2**34 else ""

    return text


# The ids have a column each, because a spreadsheet would read 12.10 as the number 12.1.
_IDS = ("ClusterId", "ProcId", "BatchNumber", "RerunOfCluster", "RerunOfProc")
_FACTS = ("ExitCode", "ExitSignal", "Owner", "JobBatchName", "DAGNodeName")
_TIMES = ("RemoteWallClockTime", "RemoteUserCpu", "RemoteSysCpu")
_SIZES = ("RequestCpus", "MemoryUsage", "RequestMemory")
_COLUMNS: dict[str, Callable[[ClassAd], object]] = {
    **{name: _value(name) for name in _IDS},
    "Outcome": lambda ad: state_of(ad).value,
    "Cause": lambda ad: (
        ad.string("RemoveReason") if state_of(ad) is JobState.REMOVED else describe_failure(ad)
    ),
    **{name: _value(name) for name in (*_FACTS, *_TIMES, *_SIZES, "LastRemoteHost", "Cmd")},
    "Arguments": lambda ad: ad.string("Arguments") or ad.string("Args"),
    "Submitted": _time("QDate"),
    "Ended": _time("CompletionDate", "EnteredCurrentStatus"),
    "SubmitHost": lambda ad: ad.string("GlobalJobId").partition("#")[0],
}
_READ = ("Args", "QDate", "CompletionDate", "EnteredCurrentStatus", "GlobalJobId", "RowValues")


def csv_output(more_attributes: list[str]) -> AdOutput:
    columns = _COLUMNS | {name: _value(name) for name in more_attributes if name not in _COLUMNS}
    return AdOutput([*columns, *OUTCOME_ATTRIBUTES, *_READ], lambda ads: _write(columns, ads))


def _write(columns: dict[str, Callable[[ClassAd], object]], ads: Iterable[ClassAd]) -> None:
    """The heading needs the names of all rows, so the lines wait in a temporary file."""
    names: dict[str, None] = {}
    count = 0
    with SpooledTemporaryFile(_BYTES_IN_MEMORY) as waiting:
        for ad in ads:
            values = row_values_of(ad)
            names.update(dict.fromkeys(values))
            pickle.dump(([cell(ad) for cell in columns.values()], values), waiting)
            count += 1
        waiting.seek(0)
        heading = [*columns, *(f"row.{name}" if name in columns else name for name in names)]
        lines = (pickle.load(waiting) for _ in range(count))
        rows = ([*cells, *(values.get(name, "") for name in names)] for cells, values in lines)
        write_csv(chain([heading], rows), sys.stdout)
