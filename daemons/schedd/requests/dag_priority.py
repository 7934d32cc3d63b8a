"""A change of a DAG's priority moves all its nodes by as much, and so keeps their order.

The manager's NodePrioShift is the sum of those changes. It is added to whatever the manager submits later.
"""

from __future__ import annotations

from collections.abc import Iterator

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.outcome import is_dag_manager
from pybatchd.daemons.schedd.model import JobTable, QueueEntry
from pybatchd.daemons.schedd.model.job import Cluster
from pybatchd.daemons.schedd.model.job_ads import read_only

_SHIFT = "NodePrioShift"
_PRIORITY_LIMIT = 2**31 - 1


def moved(priority: int, step: int) -> int:
    return max(-_PRIORITY_LIMIT, min(priority + step, _PRIORITY_LIMIT))


def record_shift(manager: QueueEntry, edited: ClassAd) -> int:
    """Add the change of a manager's priority to its edited ad, and return that change."""
    step = edited.integer("JobPrio") - manager.ad.integer("JobPrio")
    if step:
        edited[_SHIFT] = moved(edited.integer(_SHIFT), step)
    return step


def queued_nodes(manager: QueueEntry, table: JobTable) -> Iterator[QueueEntry]:
    for cluster in table.children.get(manager.id.cluster, ()):
        yield from (job for job in cluster.entries() if not job.is_finished and "DAGScript" not in job.ad)


def shift_new_cluster(cluster: Cluster, manager: ClassAd) -> None:
    """Move a cluster that is not queued yet by all that its manager was moved."""
    if step := manager.integer(_SHIFT):
        for job in cluster.entries():
            ad = ClassAd(job.ad.stored, job.ad.parent)
            ad["JobPrio"] = moved(ad.integer("JobPrio"), step)
            if is_dag_manager(ad):
                ad[_SHIFT] = step
            job.ad = read_only(ad)
