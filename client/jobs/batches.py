"""Which jobs belong together: a cluster, an owner's clusters of one name, or a DAG with all it submits."""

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
    """One that has yet to start has no counts of nodes."""
    return "DAG_NodesTotal" in ad or ("CleansUpOnRemoval" in ad and "ExclusiveKey" in ad)


def batch_key(ad: ClassAd) -> BatchKey:
    """Of a job whose manager, if it has one, is not in view."""
    cluster, label = ad.integer("ClusterId"), ad.string("JobBatchId") or ad.string("JobBatchName")
    if is_dag_manager(ad) or is_service(ad):
        return cluster
    return (ad.string("Owner"), label) if label else ad.integer("DAGManJobId") or cluster


def by_batch(ads: Iterable[ClassAd]) -> Iterator[tuple[BatchKey, ClassAd]]:
    """The ads come in order of id, so a manager comes before all that it has submitted."""
    of_manager: dict[int, BatchKey] = {}
    for ad in ads:
        key = of_manager.get(ad.integer("DAGManJobId")) or batch_key(ad)
        if is_dag_manager(ad):
            of_manager[ad.integer("ClusterId")] = key
        yield key, ad


def with_descendants(client: ScheddClient, selection: Selection, *, with_scripts: bool) -> Selection:
    """Naming a manager by its id also names all that it has submitted, through sub-DAGs."""
    named = client.ads(Selection(selection.ids), TOTALS_NAMES, summary=True) if selection.ids else ()
    managers = {ad.integer("ClusterId") for ad in named if is_dag_manager(ad)}
    if not managers:
        return selection
    descendants = []
    # In order of id, so a sub-DAG's manager comes before its jobs.
    for ad in client.ads(
        Selection(), [*TOTALS_NAMES, "DAGManJobId"], with_scripts=with_scripts, summary=True
    ):
        if ad.integer("DAGManJobId") in managers:
            descendants.append(str(ad.integer("ClusterId")))
            if is_dag_manager(ad):
                managers.add(ad.integer("ClusterId"))
    return selection.replace(ids=list(dict.fromkeys([*selection.ids, *descendants])))
