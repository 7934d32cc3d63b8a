"""Queues ended jobs again, from the ads that the schedd has kept."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest
from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.dag.resume_command import resume_command
from pybatchd.common.job.ids import MAX_EXPANDED_JOBS, JobId, JobSpan
from pybatchd.common.job.outcome import JobState, is_counted, is_dag_manager, state_of
from pybatchd.common.pool.home import Home
from pybatchd.common.protocol.messages.queue import Edit, Selection
from pybatchd.common.submit import Cluster
from pybatchd.common.submit.context import Attributes
from pybatchd.common.submit.job_series import differences_from
from pybatchd.jobs.batch_queries import latest_jobs, latest_jobs_of_rows
from pybatchd.jobs.rerun_ads import as_new
from pybatchd.jobs.schedd_client import ScheddClient, id_of
from pybatchd.jobs.submit import queue_clusters
from pybatchd.jobs.submit_request import OnWarning


class Rerun(NamedTuple):
    """What a rerun has queued, and what it has left out."""

    clusters: list[Cluster]
    # Sentences about the named jobs that were not queued again.
    left_out: list[str]


def rerun(
    client: ScheddClient,
    spans: Sequence[JobSpan],
    edit: Edit | None,
    *,
    with_removed: bool = False,
    on_warning: OnWarning | None = None,
    touches_files: bool = True,
) -> Rerun:
    """Queue the failed rows of whole clusters, and the named rows whatever their outcome, all or none.

    Without `touches_files` no file of the jobs is opened, so spooled jobs and Python calls are refused.
    """
    drafts: dict[int, _Draft] = {}
    skipped: Counter[str] = Counter()
    spooled: set[bool] = set()
    size, now = 0, time.time()
    for ad in _latest(client, spans, with_removed):
        if "IsDropped" in ad or "DamagedRecord" in ad:
            skipped["History no longer has {} of these jobs, so they must be submitted again."] += 1
        elif not state_of(ad).has_ended:
            skipped["{} of these jobs have not ended, and are left as they are."] += 1
        elif size == MAX_EXPANDED_JOBS:
            skipped[f"One rerun takes at most {size:,} jobs, and more are left."] += 1
            break
        else:
            _check_can_rerun(ad)
            if ad.boolean("IsPythonCall") and not touches_files:
                raise UserError(
                    f"job {id_of(ad)} is a Python call, whose files may be gone.",
                    "Use `pyrerun`, which checks.",
                )
            if ad.boolean("IsPythonCall") and not os.path.exists(ad.string("In")):
                raise UserError(
                    f"job {id_of(ad)} is a Python call, and its files went when its outcome was fetched.",
                    "Submit the call again.",
                )
            spooled.add(ad.get("IsSpooled") is True)
            if len(spooled) > 1:
                raise UserError("only some of these jobs are spooled.", "Rerun the two kinds separately.")
            if True in spooled and not touches_files:
                raise UserError(
                    "spooled jobs must send their inputs again.", "Use `pyrerun` where you submitted them."
                )
            if True in spooled:
                _check_spooled(ad, edit, client.target.home)
            job = as_new(ad, now)
            if (first := job.integer("RerunOfCluster")) not in drafts:
                drafts[first] = _Draft(job)
                _take_present_cap(job, client, ad.integer("ClusterId"))
            size += drafts[first].add(job)
    left_out = [text.format(count) for text, count in skipped.items()]
    if not drafts:
        return Rerun([], left_out)
    receipt = queue_clusters(
        client.target,
        lambda next_id: [draft.as_cluster(next_id()) for draft in drafts.values()],
        is_spooled=True in spooled,
        reach=client.using,
        on_warning=on_warning,
        edit=edit,
        creates_logs=touches_files,
    )
    return Rerun(receipt.clusters, left_out)


def rows_of(cluster: Cluster) -> list[JobId]:
    """Return the first job of each row that a rerun's cluster runs again."""
    return [JobId(job.integer("RerunOfCluster"), job.integer("RerunOfProc")) for job in cluster.jobs()]


class _Draft:
    """The new jobs for the rows of one cluster. Each is kept as its difference from the first."""

    def __init__(self, shared: ClassAd) -> None:
        self._shared = shared
        self._by_row: dict[int, Attributes] = {}

    def add(self, job: ClassAd) -> bool:
        """Add the job, and return whether its row is new."""
        is_new = (row := job.integer("RerunOfProc")) not in self._by_row
        differences = self._by_row[row] = differences_from(job, self._shared)
        # The jobs may come from several earlier reruns, but a cluster has one cap.
        differences.pop("JobMaxRunning", None)
        return is_new

    def as_cluster(self, cluster_id: int) -> Cluster:
        self._shared["ClusterId"] = cluster_id
        return Cluster(cluster_id, self._shared, list(self._by_row.values()), [])


def _take_present_cap(job: ClassAd, client: ScheddClient, cluster: int) -> None:
    """Give the job its cluster's max_running, which may have been edited since the job ended."""
    for history in (False, True):
        selection = Selection(
            [str(cluster)], constraint="" if history else "JobStatus != 3 && JobStatus != 4"
        )
        for ad in client.ads(selection, ["JobMaxRunning"], history=history, limit=1):
            if "JobMaxRunning" in ad:
                job["JobMaxRunning"] = ad.integer("JobMaxRunning", -1)
            return


def _latest(client: ScheddClient, spans: Sequence[JobSpan], with_removed: bool) -> Iterator[ClassAd]:
    failed = [JobState.FAILED, JobState.REMOVED] if with_removed else [JobState.FAILED]
    for (cluster, are_single), alike in groupby(spans, lambda span: (span.cluster, span.is_one_job)):
        if are_single:
            yield from _checked_rows(
                client, cluster, sorted({span.procs.start for span in alike if span.procs})
            )
            continue
        parts = [span.procs for span in alike]
        # The first row is read even if it has not failed, so that a DAG or an unknown job is refused.
        list(_checked_rows(client, cluster, sorted({procs.start if procs else 0 for procs in parts})))
        for procs in parts:
            yield from latest_jobs(client, cluster, () if procs else failed, procs)


def _checked_rows(client: ScheddClient, cluster: int, procs: list[int]) -> Iterator[ClassAd]:
    for proc, ad in zip_longest(procs, latest_jobs_of_rows(client, cluster, procs)):
        if ad is None:
            raise UserError(f"cluster {cluster} has no job {cluster}.{proc}.", "See `pyhistory`.")
        _check_can_rerun(ad)
        yield ad


def _check_can_rerun(ad: ClassAd) -> None:
    job = id_of(ad)
    if "DAGManJobId" in ad:
        raise UserError(
            f"job {job} belongs to DAG {ad.integer('DAGManJobId')}.",
            "`pysubmit_dag FILE` resumes a DAG, and `-rerun PATTERN` redoes nodes that are done.",
        )
    if is_dag_manager(ad):
        raise UserError(
            f"job {job} manages a DAG.",
            f"In {ad.string('Iwd')}, `{resume_command(ad)}` resumes it once it has "
            "ended, and `-rerun PATTERN` redoes nodes that are done.",
        )
    if not is_counted(ad) or ad.boolean("InputFromClient") or ad.boolean("InteractiveJob"):
        raise UserError(f"job {job} needs the command that started it.", "Run that command again.")


def _check_spooled(ad: ClassAd, edit: Edit | None, home: Home) -> None:
    from pybatchd.jobs.spool.rerun_signatures import check_files
    from pybatchd.jobs.spool.signatures import Signer

    check_files(ad, edit.changes if edit else ClassAd(), Signer(home))
