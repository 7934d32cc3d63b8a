"""History by row: the latest attempt at each of a batch's jobs, whichever cluster it ran in."""

from __future__ import annotations

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.ids import JobId
from pybatchd.common.job.outcome import is_dag_helper, is_dag_manager
from pybatchd.daemons.schedd.model.batch_records import StoredBatches
from pybatchd.daemons.schedd.requests.selection import Selector


class HistoryRows:
    """Widens a selection to the reruns and nodes of its clusters, and leaves out the replaced attempts."""

    def __init__(self, selector: Selector, stored: StoredBatches) -> None:
        self._selector = selector
        self._stored = stored
        named = selector.named_clusters
        records = list(filter(None, map(stored.cluster, named)))
        batches = list(filter(None, map(stored.batch, {record.batch for record in records})))
        self._whole = {cluster for cluster, is_whole in named.items() if is_whole}
        self._dags = {each.id for each in batches if each.manager and self._whole & {each.id, each.manager}}
        # The batches to read, if the named clusters alone do not hold all the rows.
        is_wider = self._dags or any(each.reruns for each in batches)
        self.batches = [each.id for each in batches] if is_wider else []

    def shows(self, ad: ClassAd) -> bool:
        job = JobId(ad.integer("ClusterId"), ad.integer("ProcId"))
        is_named_row = (
            ad.integer("RerunOfCluster", job.cluster) in self._whole
            or ad.integer("BatchNumber") in self._dags
        )
        if is_dag_manager(ad) or not self._selector.shows(ad, is_named=is_named_row):
            return False
        if self._selector.has_ids and not is_named_row:
            # A job or a rerun that is named itself is shown, whatever came after it.
            return True
        if "DAGManJobId" in ad:
            record = self._stored.cluster(job.cluster)
            return is_dag_helper(ad) or record is None or record.has_batch_rows
        return self._stored.attempts(job)[-1] == job
