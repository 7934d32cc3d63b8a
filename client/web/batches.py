"""The queue by batch, from the schedd's summary, in which one ad stands for many like jobs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus
from pybatchd.jobs.batches import BATCH_NAMES, BatchKey, batch_key, by_batch, is_dag_manager
from pybatchd.jobs.line import Line
from pybatchd.jobs.selection import JobSelection
from pybatchd.web.jobs import batch_name, job_rows
from pybatchd.web.pool import Json, Pool, Shared
from pybatchd.web.timeline import state_of

_NAMES = (*BATCH_NAMES, "DAG_NodesFutile")
_MOST_SUMMARY_ADS = 20_000
_MOST_BATCHES = 200
_STATUSES = {"idle": JobStatus.IDLE, "running": JobStatus.RUNNING, "held": JobStatus.HELD}
FILTERS = ("", *_STATUSES, "finished")
_ENDED = (JobStatus.COMPLETED, JobStatus.REMOVED)


class Batches:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._shared_summary = Shared(self._summary)

    def describe_all(self, search: str) -> Json:
        """The newest first."""
        ads, is_whole = self._shared_summary()
        batches, search = list(_gather(ads).values())[::-1], search.lower()
        found = [batch for batch in batches if search in f"{batch_name(batch[0])} {_owner(batch[0])}".lower()]
        listed = [_describe(batch) for batch in found[:_MOST_BATCHES]]
        return {"batches": listed, "found": len(found), "total": len(batches), "is_whole": is_whole}

    def describe_one(self, cluster: int, state: str, cursor: str) -> Json:
        first, _ = self._pool.job(str(cluster))
        members = self._members(first, self._shared_summary()[0])
        constraint = f"JobStatus == {_STATUSES[state].value}" if state in _STATUSES else ""
        selection = JobSelection(_clusters([first, *members]), constraint=constraint)
        described = _describe(members) if members else {**_describe([first]), "counts": None}
        if state in _STATUSES and members and not _counts(members)[state]:
            return {**described, "id": cluster, "jobs": [], "next": None}
        is_history = state == "finished" or not members
        return {**described, "id": cluster, **job_rows(self._pool, selection, is_history, cursor)}

    def clusters_to_act_on(self, cluster: int, is_removal: bool) -> list[str]:
        first, _ = self._pool.job(str(cluster))
        # A DAG's jobs go with its manager, which may still need its clean-up.
        if is_removal and is_dag_manager(first):
            return [str(cluster)]
        # The summary for the pages is cut short in a long queue, and an action must reach the whole batch.
        with Line(self._pool.target) as line:
            ads = list(line.ads(JobSelection(owners=[_owner(first)]), _NAMES, summary=True))
        return _clusters([first, *self._members(first, ads)])

    def forget(self) -> None:
        self._shared_summary.forget()

    def _summary(self, *ids: str) -> tuple[list[ClassAd], bool]:
        ads, more = self._pool.jobs(JobSelection(ids), _NAMES, _MOST_SUMMARY_ADS, summary=True)
        return ads, more is None

    def _members(self, first: ClassAd, ads: Sequence[ClassAd]) -> list[ClassAd]:
        """Of a DAG's node or sub-DAG, only its own part of the DAG."""
        cluster = first.integer("ClusterId")
        own = self._summary(str(cluster))[0]
        others = [ad for ad in ads if ad.integer("ClusterId") != cluster]
        if is_dag_manager(first):
            others = [ad for ad in others if own and ad.integer("ClusterId") > cluster]
        elif str(first.integer("DAGManJobId")) in _clusters(others):
            return own
        return _gather([*own, *others]).get(batch_key(first), [])


def _owner(job: ClassAd) -> str:
    return job.string("Owner")


def _gather(ads: Iterable[ClassAd]) -> dict[BatchKey, list[ClassAd]]:
    batches: dict[BatchKey, list[ClassAd]] = {}
    for key, ad in by_batch(ads):
        batches.setdefault(key, []).append(ad)
    return batches


def _clusters(ads: Iterable[ClassAd]) -> list[str]:
    return list(dict.fromkeys(str(ad.integer("ClusterId")) for ad in ads))


def _counts(batch: Sequence[ClassAd]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for ad in batch:
        is_of_dag_itself = is_dag_manager(ad) or "DAGScript" in ad
        if ad.integer("JobStatus") not in _ENDED and not is_of_dag_itself:
            counts[state_of(ad)] += ad.integer("JobCount", 1)
    first = batch[0]
    if is_dag_manager(first):
        counts["done"], counts["failed"] = first.integer("DAG_NodesDone"), first.integer("DAG_NodesFailed")
        counts["futile"] = first.integer("DAG_NodesFutile")
        ended = counts["done"] + counts["failed"] + counts["futile"]
        queued = _clusters(ad for ad in batch if ad.integer("DAGManJobId") == first.integer("ClusterId"))
        counts["waiting"] = first.integer("DAG_NodesTotal") - ended - len(queued)
    else:
        sizes = {ad.integer("ClusterId"): ad.integer("TotalSubmitProcs") for ad in batch}
        counts["finished"] = sum(sizes.values()) - counts.total()
    return +counts


def _describe(batch: Sequence[ClassAd]) -> Json:
    first, counts = batch[0], _counts(batch)
    return {
        "id": first.integer("ClusterId"),
        "name": batch_name(first),
        "owner": _owner(first),
        "submitted": first.integer("QDate"),
        "is_dag": is_dag_manager(first),
        "is_paused": is_dag_manager(first) and first.integer("JobStatus") == JobStatus.HELD,
        "counts": counts,
        # A DAG's is in nodes, each of which may have many jobs.
        "size": first.integer("DAG_NodesTotal", counts.total()),
    }
