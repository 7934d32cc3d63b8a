"""Asks a schedd why jobs wait, are held or have failed. The answers quote users' text, so escape them."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice

from pybatchd.common.job.causes import MAX_EXPLAINED_JOBS
from pybatchd.common.protocol.messages.explain import ExplainJobs, Explanation
from pybatchd.rpc.connect import Connection


def ask_why(schedd: Connection, jobs: Iterable[str], *, in_full: bool) -> dict[str, Explanation]:
    """Return the explanations by job id, such as `12.3`. Unknown jobs are left out.

    Without `in_full`, history is not searched and there are no details or fixes, which is cheap enough for a
    table.
    """
    found: dict[str, Explanation] = {}
    remaining = iter(jobs)
    while ids := list(islice(remaining, MAX_EXPLAINED_JOBS)):
        found.update((each.job, each) for each in schedd.ask(ExplainJobs(ids, in_full)).jobs)
    return found
