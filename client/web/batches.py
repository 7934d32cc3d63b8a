"""The queue by batch, from the schedd's summary, in which one ad stands for many like jobs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.job.outcome import HAS_FAILED, JobState, is_counted, is_dag_manager, state_of
from pybatchd.common.protocol.messages.queue import Selection
from pybatchd.jobs.batch_queries import batches_of
from pybatchd.jobs.batches import BATCH_NAMES
from pybatchd.jobs.schedd_client import ScheddClient
from pybatchd.web.jobs import batch_name, job_rows
from pybatchd.web.pool_client import CachedAnswer, Json, PoolClient
from pybatchd.web.timeline import shown_state

_NAMES = (*BATCH_NAMES, "DAG_NodesFutile")
_MAX_SUMMARY_ADS = 20_000
_MAX_BATCHES = 200
_STATUSES = {"idle": JobStatus.IDLE, "running": JobStatus.RUNNING, "held": JobStatus.HELD}
FILTERS = ("", *_STATUSES, "finished", "failed")
_ENDED = (JobStatus.COMPLETED, JobStatus.REMOVED)


class Batches:
    """Describes the batches in the queue, and finds the clusters that an action on a batch reaches."""

    def __init__(self, pool: PoolClient) -> None:
        self._pool = pool
        self._cached_summary = CachedAnswer(self._summary)

    def describe_all(self, search: str) -> Json:
        """Describe the batches whose name or owner contains `search`, the newest first."""
        ads, is_whole = self._cached_summary()
        batches, search = list(_gather(ads).values())[::-1], search.lower()
        found = [batch for batch in batches if search in f"{batch_name(batch[0])} {_owner(batch[0])}".lower()]
        listed = self._describe(found[:_MAX_BATCHES])
        return {"batches": listed, "found": len(found), "total": len(batches), "is_whole": is_whole}

    def describe_one(self, cluster: int, state: str, cursor: str) -> Json:
        first, _ = self._pool.job(str(cluster))
        members = self._members(first, self._cached_summary()[0])
        (described,) = self._describe([members or [ClassAd({"JobCount": 0}, first)]])
        if state in _STATUSES and not members:
            state = "finished"
        page = {**described, "id": cluster, "has_ended": not members, "state": state}
        if state in _STATUSES and not any(ad.integer("JobStatus") == _STATUSES[state] for ad in members):
            return {**page, "jobs": [], "next": None}
        constraint = f"JobStatus == {_STATUSES[state].value}" if state in _STATUSES else ""
        selection = Selection(
            _clusters([first, *members]), [], HAS_FAILED if state == "failed" else constraint
        )
        is_history = state in ("finished", "failed") or not members
        return {**page, **job_rows(self._pool, selection, is_history, cursor)}

    def clusters_to_act_on(self, cluster: int, is_removal: bool, newest: int | None = None) -> list[str]:
        """Return the batch's clusters up to `newest`, the last one that the page showed."""
        first, _ = self._pool.job(str(cluster))
        # Removing a DAG's manager removes its jobs, and spares those that it needs for its clean-up.
        if is_removal and is_dag_manager(first):
            return [str(cluster)]
        # The summary for the pages is cut short in a long queue, and an action must reach the whole batch.
        with ScheddClient(self._pool.target) as client:
            ads = list(client.ads(Selection(owners=[_owner(first)]), _NAMES, summary=True))
        clusters = _clusters([first, *self._members(first, ads)])
        if newest is None or is_dag_manager(first):
            return clusters
        return [each for each in clusters if int(each) <= max(newest, cluster)]

    def forget(self) -> None:
        self._cached_summary.forget()

    def _describe(self, batches: Sequence[Sequence[ClassAd]]) -> list[Json]:
        plain = (ad for batch in batches if not is_dag_manager(batch[0]) for ad in batch)
        with ScheddClient(self._pool.target) as client:
            records = batches_of(client, map(int, _clusters(plain)), each_alone=True)
        of_clusters = {cluster: record.counts for cluster, record in records.items()}
        return [
            _describe(
                batch, _node_counts(batch) if is_dag_manager(batch[0]) else _job_counts(batch, of_clusters)
            )
            for batch in batches
        ]

    def _summary(self, *ids: str) -> tuple[list[ClassAd], bool]:
        ads, more = self._pool.jobs(Selection(list(ids)), _NAMES, _MAX_SUMMARY_ADS, summary=True)
        return ads, more is None

    def _members(self, first: ClassAd, ads: Sequence[ClassAd]) -> list[ClassAd]:
        """Return the ads of the batch that `first` is in.

        For a DAG's node or sub-DAG, that is only its part.
        """
        cluster = first.integer("ClusterId")
        own = self._summary(str(cluster))[0]
        if not own:
            # This run has ended. Jobs of the same name in the queue belong to a later one.
            return []
        others = [ad for ad in ads if ad.integer("ClusterId") != cluster]
        if "DAGManJobId" in first:
            part = {cluster: own}
            for ad in others:
                if ad.integer("DAGManJobId") in part:
                    part.setdefault(ad.integer("ClusterId"), []).append(ad)
            return [ad for its in part.values() for ad in its]
        return _gather([*own, *others]).get(first.integer("BatchNumber"), [])


def _owner(job: ClassAd) -> str:
    return job.string("Owner")


def _gather(ads: Iterable[ClassAd]) -> dict[int, list[ClassAd]]:
    batches: dict[int, list[ClassAd]] = {}
    for ad in ads:
        batches.setdefault(ad.integer("BatchNumber"), []).append(ad)
    return batches


def _clusters(ads: Iterable[ClassAd]) -> list[str]:
    return list(dict.fromkeys(str(ad.integer("ClusterId")) for ad in ads))


def _job_counts(batch: Sequence[ClassAd], of_clusters: Mapping[int, Mapping[str, int]]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for cluster in _clusters(batch):
        for state in JobState:
            counts[shown_state(state)] += of_clusters.get(int(cluster), {}).get(state, 0)
    return +counts


def _node_counts(batch: Sequence[ClassAd]) -> Counter[str]:
    manager, counts = batch[0], Counter[str]()
    for ad in batch:
        if is_counted(ad) and ad.integer("JobStatus") not in _ENDED:
            counts[shown_state(state_of(ad))] += ad.integer("JobCount", 1)
    ended = {name.lower(): manager.integer(f"DAG_Nodes{name}") for name in ("Done", "Failed", "Futile")}
    queued = _clusters(ad for ad in batch if ad.integer("DAGManJobId") == manager.integer("ClusterId"))
    remaining = manager.integer("DAG_NodesTotal") - sum(ended.values()) - len(queued)
    counts.update({**ended, "removed" if manager.integer("JobStatus") in _ENDED else "waiting": remaining})
    return +counts


def _describe(batch: Sequence[ClassAd], counts: Counter[str]) -> Json:
    first = batch[0]
    return {
        "id": first.integer("ClusterId"),
        "name": batch_name(first),
        "owner": _owner(first),
        "submitted": first.integer("QDate"),
        "is_dag": is_dag_manager(first),
        "is_paused": is_dag_manager(first) and first.integer("JobStatus") == JobStatus.HELD,
        "clusters": list(map(int, _clusters(batch[:1] if is_dag_manager(first) else batch))),
        "counts": counts,
        # A DAG's size is counted in nodes, each of which may have many jobs.
        "size": first.integer("DAG_NodesTotal", counts.total()),
    }
