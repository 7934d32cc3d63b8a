"""Queues the jobs of parsed submit files, and sends their inputs if they are spooled."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pybatchd.common.protocol.messages.queue import Edit
from pybatchd.common.submit import CHECKED_JOBS, Cluster, SubmitFile
from pybatchd.jobs.submit_request import Expand, OnWarning, Reach, submit
from pybatchd.rpc.connect import Target


class Receipt(NamedTuple):
    """The clusters that were queued."""

    clusters: list[Cluster]
    # False if some spooled jobs left the queue before they had their inputs.
    is_whole: bool


def queue_files(
    target: Target,
    files: Sequence[SubmitFile],
    *,
    is_spooled: bool,
    reach: Reach | None = None,
    check: Callable[[list[Cluster]], None] | None = None,
    on_warning: OnWarning | None = None,
) -> Receipt:
    """Queue all the files' jobs, or none. `check` may refuse the clusters before they are sent."""

    def build(next_cluster_id: Callable[[], int]) -> list[Cluster]:
        clusters = [cluster for file in files for cluster in file.clusters(next_cluster_id, CHECKED_JOBS)]
        if check:
            check(clusters)
        return clusters

    return queue_clusters(target, build, is_spooled=is_spooled, reach=reach, on_warning=on_warning)


def queue_clusters(
    target: Target,
    build: Expand,
    *,
    is_spooled: bool,
    reach: Reach | None = None,
    on_warning: OnWarning | None = None,
    edit: Edit | None = None,
    creates_logs: bool = True,
) -> Receipt:
    """Queue all the clusters that `build` makes with new ids, or none."""
    clusters: list[Cluster] = []

    def expand(next_cluster_id: Callable[[], int]) -> list[Cluster]:
        clusters[:] = build(next_cluster_id)
        if is_spooled:
            _sign(target, clusters)
        return clusters

    queued = submit(target, expand, reach, on_warning, edit)
    # After a lost answer, the ids are those of the attempt that the schedd committed.
    clusters = [mine._replace(id=its.id) for mine, its in zip(clusters, queued, strict=True)]
    if is_spooled:
        from pybatchd.jobs.spool.send_inputs import send_inputs

        return Receipt(clusters, send_inputs(target, clusters))
    if creates_logs:
        _create_logs(clusters)
    return Receipt(clusters, is_whole=True)


def _sign(target: Target, clusters: list[Cluster]) -> None:
    from pybatchd.jobs.spool.rerun_signatures import sign_for_reruns
    from pybatchd.jobs.spool.send_inputs import add_signatures
    from pybatchd.jobs.spool.signatures import Signer

    add_signatures(clusters, signer := Signer(target.home))
    sign_for_reruns(clusters, signer)


def _create_logs(clusters: list[Cluster]) -> None:
    """Create the user logs, so that a pywait that starts before the first event finds them."""
    logs = {job.get("UserLog") for cluster in clusters for job in (cluster.ad.own(), *cluster.procs)}
    for log in logs:
        # The jobs are queued by now, and the shadow reports a log that it cannot write.
        with contextlib.suppress(OSError):
            if isinstance(log, str) and not os.path.lexists(log):
                open(log, "ab").close()
