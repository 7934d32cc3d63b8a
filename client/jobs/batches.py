"""Groups jobs into batches: a cluster, an owner's clusters of one name, or a DAG with all that it submits."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.outcome import MANAGER_ATTRIBUTES
from pybatchd.common.protocol.messages.queue import Selection
from pybatchd.jobs.job_counts import SUMMARY_NAMES
from pybatchd.jobs.schedd_client import ScheddClient

TOTALS_NAMES = [*SUMMARY_NAMES, *MANAGER_ATTRIBUTES, "ExclusiveKey"]
BATCH_NAMES = [
    *TOTALS_NAMES,
    *("ProcId", "Owner", "QDate", "JobBatchName", "JobBatchId"),
    *("DAGManJobId", "DAG_NodesDone", "DAG_NodesFailed", "DAG_Throttle"),
]

# A cluster, or an owner and a batch's id or name.
BatchKey = int | tuple[str, str]


def is_service(ad: ClassAd) -> bool:
    """Whether the job serves other jobs until it is removed. See `services.py`."""
    return "CleansUpOnRemoval" in ad and not is_dag_manager(ad)


def is_dag_manager(ad: ClassAd) -> bool:
    """Whether the job manages a DAG. One that has not started may lack the counts of nodes."""
    return "DAG_NodesTotal" in ad or ("CleansUpOnRemoval" in ad and "ExclusiveKey" in ad)


def batch_key(ad: ClassAd) -> BatchKey:
    """Return the batch of a job, for a listing that does not include the job's DAG manager."""
    cluster, label = ad.integer("ClusterId"), ad.string("JobBatchId") or ad.string("JobBatchName")
    if is_dag_manager(ad) or is_service(ad):
        return cluster
    return (ad.string("Owner"), label) if label else ad.integer("DAGManJobId") or cluster


def by_batch(ads: Iterable[ClassAd]) -> Iterator[tuple[BatchKey, ClassAd]]:
    """Yield each ad with its batch. The ads must be in order of id, so that managers precede their jobs."""
    of_manager: dict[int, BatchKey] = {}
    for ad in ads:
        key = of_manager.get(ad.integer("DAGManJobId")) or batch_key(ad)
        if is_dag_manager(ad):
            of_manager[ad.integer("ClusterId")] = key
        yield key, ad


def with_descendants(client: ScheddClient, selection: Selection, *, with_scripts: bool) -> Selection:
    """Add the jobs of each DAG manager that is selected by id, including those of its sub-DAGs."""
    named = client.ads(Selection(selection.ids), TOTALS_NAMES, summary=True) if selection.ids else ()
    managers = {ad.integer("ClusterId") for ad in named if is_dag_manager(ad)}
    if not managers:
        return selection
    descendants = []
    # The ads come in order of id, so a sub-DAG's manager precedes its jobs.
    for ad in client.ads(
        Selection(), [*TOTALS_NAMES, "DAGManJobId"], with_scripts=with_scripts, summary=True
    ):
        if ad.integer("DAGManJobId") in managers:
            descendants.append(str(ad.integer("ClusterId")))
            if is_dag_manager(ad):
                managers.add(ad.integer("ClusterId"))
    return selection.replace(ids=list(dict.fromkeys([*selection.ids, *descendants])))
