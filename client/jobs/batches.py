"""Which attributes describe the queue by batch, and which jobs a DAG's id stands for."""

from __future__ import annotations

from pybatchd.common.job.outcome import MANAGER_ATTRIBUTES, is_dag_manager
from pybatchd.common.protocol.messages.queue import Selection
from pybatchd.jobs.schedd_client import ScheddClient

TOTALS_NAMES = ["ClusterId", "JobStatus", *MANAGER_ATTRIBUTES, "ExclusiveKey"]
BATCH_NAMES = [
    *TOTALS_NAMES,
    *("ProcId", "Owner", "QDate", "BatchNumber", "TotalSubmitProcs", "JobBatchName", "JobBatchId"),
    *("DAGManJobId", "DAG_NodesDone", "DAG_NodesFailed", "DAG_Throttle", "JobDisconnectedDate"),
]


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
