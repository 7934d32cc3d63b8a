"""Asking a schedd why jobs wait, are held or have failed."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from pybatchd.common.job.causes import MAX_EXPLAINED_JOBS
from pybatchd.common.pool.home import Home
from pybatchd.rpc.connect import Connection, Target, connect


class Why(NamedTuple):
    """All of it may quote users' text, so escape it for a page or a terminal."""

    # A value of `Cause`.
    cause: str
    # A few words for a table. Empty for a job that simply runs.
    brief: str
    # Lines. Those that start with a blank are laid out in columns, or quote the job's stderr.
    story: tuple[str, ...]
    # Commands that mend it, to be run in this order.
    fixes: tuple[str, ...]


def explain(target: Home | Target, jobs: Iterable[str], *, in_full: bool = True) -> dict[str, Why]:
    """By job id, such as `12.3`. An unknown job is left out.

    Without `in_full` it is cheap enough for a table: history is not searched, and there is no story or fix.
    """
    with connect(target, "schedd") as schedd:
        return ask_why(schedd, jobs, in_full=in_full)


def ask_why(schedd: Connection, jobs: Iterable[str], *, in_full: bool) -> dict[str, Why]:
    found: dict[str, Why] = {}
    rest = iter(jobs)
    while ids := list(islice(rest, MAX_EXPLAINED_JOBS)):
        for each in schedd.ask("ExplainJobs", jobs=ids, in_full=in_full)["jobs"]:
            story, fixes = tuple(each["details"]), tuple(each["fixes"])
            found[each["job"]] = Why(each["cause"], each["brief"], story, fixes)
    return found
