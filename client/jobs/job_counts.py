"""Counts a cluster's jobs in each state, including those that have left the queue."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.job.outcome import OUTCOME_ATTRIBUTES, JobState, state_of
from pybatchd.common.protocol.messages.queue import CountUnsuccessful, QueryJobs, Selection
from pybatchd.jobs.selection import narrowed
from pybatchd.rpc.connect import Connection

# The attributes that `count_clusters` reads.
SUMMARY_NAMES = ["ClusterId", "JobStatus", "TotalSubmitProcs", "LeaveJobInQueue"]
_HAS_ENDED = f"JobStatus == {JobStatus.COMPLETED.value} || JobStatus == {JobStatus.REMOVED.value}"


def count_clusters(schedd: Connection, summary: Iterable[ClassAd]) -> dict[int, Counter[JobState]]:
    """Return each cluster's counts.

    `summary` must cover all the queued jobs of its clusters. An ad with JobCount 0 stands for a cluster that
    has left the queue.
    """
    counts: dict[int, Counter[JobState]] = {}
    sizes: dict[int, int] = {}
    lingering: set[int] = set()
    for ad in summary:
        cluster, status = ad.integer("ClusterId"), JobStatus(ad.integer("JobStatus"))
        states = counts.setdefault(cluster, Counter())
        sizes[cluster] = ad.integer("TotalSubmitProcs")
        jobs = ad.integer("JobCount", 1)
        if status is JobStatus.COMPLETED or (status is JobStatus.REMOVED and ad.get("LeaveJobInQueue")):
            # A summary does not say how these ended, so they are read one by one.
            lingering.update([cluster] if jobs else [])
        else:
            states[JobState[status.name]] += jobs
    for cluster in lingering:
        del counts[cluster][JobState.REMOVED]
    for ad in ended_in_queue(schedd, Selection(list(map(str, lingering)))) if lingering else ():
        counts[ad.integer("ClusterId")][state_of(ad)] += 1
    departed = {
        cluster: left for cluster, size in sizes.items() if (left := size - counts[cluster].total()) > 0
    }
    for cluster, jobs in departed.items():
        counts[cluster][JobState.SUCCEEDED] += jobs
    for each in schedd.ask(CountUnsuccessful(list(departed))).counts if departed else ():
        # More jobs may have left since the summary was made.
        failed = min(each.failed, departed[each.cluster])
        removed = min(each.removed, departed[each.cluster] - failed)
        counts[each.cluster].update(
            {JobState.FAILED: failed, JobState.REMOVED: removed, JobState.SUCCEEDED: -failed - removed}
        )
    return counts


def ended_in_queue(schedd: Connection, selection: Selection) -> Iterator[ClassAd]:
    """Yield the selected jobs that have ended but are kept in the queue, as spooled jobs are."""
    query = QueryJobs(narrowed(selection, _HAS_ENDED), projection=list(OUTCOME_ATTRIBUTES))
    return (job for page in schedd.pages(query) for job in page.jobs)
