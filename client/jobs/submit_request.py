"""Sends jobs to the schedd exactly once, even if the schedd dies during the submit."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, cast

from pybatchd.common.base.errors import UserError
from pybatchd.common.pool.home import Home
from pybatchd.common.protocol.messages.explain import CheckJobs
from pybatchd.common.protocol.messages.queue import Edit, NewCluster, QueuedCluster, ReserveClusters, Submit
from pybatchd.common.submit import Cluster
from pybatchd.rpc.connect import Connection, Target, connect
from pybatchd.rpc.connection import retry

Expand = Callable[[Callable[[], int]], Sequence[Cluster]]
Reach = Callable[[], AbstractContextManager[Connection]]
# The callback takes the id of a job that no machine can run, or "" for a submit requirement, and the warning.
OnWarning = Callable[[str, str], None]


def submit(
    target: Home | Target,
    expand: Expand,
    reach: Reach | None = None,
    on_warning: OnWarning | None = None,
    edit: Edit | None = None,
) -> list[QueuedCluster]:
    """Queue all that `expand(next_cluster_id)` returns, or none of it.

    If the schedd restarts meanwhile, `expand` is called again with new ids. Every attempt carries the
    same key, so the jobs are queued once. `reach` gives the connection for each attempt.
    """
    key = os.urandom(16).hex()

    def attempt() -> list[QueuedCluster]:
        with reach() if reach else connect(target, "schedd") as schedd:
            clusters = expand(lambda: schedd.ask(ReserveClusters(1)).first)
            submitted = schedd.ask(Submit(key, list(map(_as_record, clusters)), edit=edit))
            if on_warning:
                for warning in submitted.warnings:
                    on_warning("", warning)
                for job_id, warning in _unmatchable_jobs(schedd, submitted.clusters).items():
                    on_warning(job_id, warning)
            return submitted.clusters

    return retry(attempt)


def _as_record(cluster: Cluster) -> NewCluster:
    # Plain maps are encoded like ads and templates, and converting them would add work for each job.
    return NewCluster(cluster.id, cluster.ad, cast(Any, cluster.procs), cast(Any, cluster.templates))


def _unmatchable_jobs(schedd: Connection, queued: list[QueuedCluster]) -> dict[str, str]:
    """Return a warning for each job that no machine can run. The jobs are queued, so errors are ignored."""
    try:
        return schedd.ask(CheckJobs([each.id for each in queued])).warnings
    except UserError:
        return {}
