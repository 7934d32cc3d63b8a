"""`after` and `after_any`: jobs that wait until earlier clusters have succeeded, or have ended.

The wait is stored in the job's ad, and the batch records know how each cluster stands, reruns included. Once
the wait is over the job gets JobAfterMet, so that a later rerun of an earlier cluster does not stop it again.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.causes import Cause
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.ids import parse_job_selector
from pybatchd.common.protocol.messages.explain import UnmatchedReason
from pybatchd.daemons.schedd.lifecycle.actions import JobActions, awaits_a_rerun
from pybatchd.daemons.schedd.model import JobRange, JobTable, QueueEntry, Transaction
from pybatchd.daemons.schedd.model.batch_records import ClusterRecord
from pybatchd.daemons.schedd.model.batches import Batches
from pybatchd.daemons.schedd.model.indexes import Index
from pybatchd.daemons.schedd.model.job import HELD, IDLE

AFTER, AFTER_ANY, MET = "JobAfter", "JobAfterAny", "JobAfterMet"
_MAX_AWAITED = 1000
_MAX_NAMED = 10
_HOW_TO_SKIP = "To start it regardless, set its `after` to none with pyqedit."

# The values of JobAfter and JobAfterAny.
_Key = tuple[object, object]


def is_waiting(job: ClassAd) -> bool:
    return (AFTER in job or AFTER_ANY in job) and MET not in job


def check_awaited(job: ClassAd, batches: Batches, submitted_with: dict[int, int]) -> None:
    """Refuse a wait for anything but known clusters, or the earlier ones of this submit, given with sizes."""
    for name in (AFTER, AFTER_ANY):
        if not isinstance(job.get(name) or "", str):
            raise UserError(f"{name} must be text.", "Use the keywords after and after_any.")
        if len(words := _words(job, name)) > _MAX_AWAITED:
            raise UserError(f"a job can wait for at most {_MAX_AWAITED:,} clusters.", "Use a DAG.")
        for word in words:
            cluster, proc = parse_job_selector(word) or (0, None)
            size = record.size if (record := batches.cluster(cluster)) else submitted_with.get(cluster)
            if size is None:
                raise UserError(
                    f"this queue knows no cluster {word[:80]} to wait for.", "`pyq` and `pyhistory` list ids."
                )
            if proc is not None and (proc, size) != (0, 1):
                raise UserError(f"{word} is only one job of its cluster.", f"Wait for all of {cluster}.")


def check_edited_wait(job: QueueEntry, edited: ClassAd, batches: Batches) -> None:
    check_awaited(edited, batches, {})
    if any(cluster >= job.id.cluster for cluster, _ in _awaited(edited)):
        raise UserError(f"job {job.id} can wait only for earlier clusters, so that no waits form a circle.")


@attrs.define
class AfterWaits:
    """Ends the waits that are over, holds the jobs whose earlier cluster has failed, and releases them."""

    _table: JobTable
    _transaction: Transaction
    _actions: JobActions
    _waits: dict[_Key, _Wait] = attrs.Factory(dict)
    _wait_of: dict[QueueEntry, _Wait] = attrs.Factory(dict)
    # The waits by awaited cluster. A rerun is listed under the cluster whose rows it runs again.
    _waiting: Index[int, _Wait] = attrs.Factory(Index)
    # The verdicts of this pass.
    _verdicts: dict[_Key, _Verdict] = attrs.Factory(dict)

    def begin_pass(self, ended_clusters: Iterable[int]) -> None:
        """Prepare to see changed jobs. The rows of `ended_clusters` have just all ended."""
        self._verdicts.clear()
        for cluster in ended_clusters if self._waiting else ():
            self.reconsider(cluster)

    def reconsider(self, cluster: int) -> None:
        """Mark dirty the jobs whose wait may change because the cluster has ended, or is a new rerun."""
        batches = self._transaction.batches
        if record := batches.cluster(cluster):
            for wait in self._waiting.get(record.first_cluster, ()):
                if not wait.goes_on_after(record, batches):
                    self._table.dirty.update(wait.jobs)

    def on_changed(self, job: QueueEntry) -> None:
        if job in self._wait_of:
            self._unlist(job)
        if job.run or job.status not in (IDLE, HELD) or not is_waiting(job.ad) or job not in self._table:
            return
        if isinstance(job, JobRange) and job.differs_in((AFTER, AFTER_ANY)):
            # Its jobs are materialized, and then each waits for its own clusters.
            return
        key = job.ad.get(AFTER), job.ad.get(AFTER_ANY)
        if key not in self._verdicts:
            self._verdicts[key] = _judge(job.ad, self._transaction.batches)
        verdict = self._verdicts[key]
        if awaits_a_rerun(job) and not verdict.failure:
            self._actions.release(job, "no job that it waits for is a failure any more")
        if not (verdict.unfinished or verdict.failure):
            self._transaction.edit(job)[MET] = True
            return
        if job.status is IDLE and verdict.failure and verdict.has_failure_ended:
            self._actions.hold(job, verdict.failure, HoldCode.AWAITED_CLUSTER_FAILED)
        elif awaits_a_rerun(job) and job.ad.get("HoldReason") != verdict.failure:
            self._transaction.edit(job)["HoldReason"] = verdict.failure
        self._list(job, key, verdict)

    def why_waiting(self, job: QueueEntry) -> UnmatchedReason | None:
        if job not in self._wait_of:
            return None
        unfinished = _judge(job.ad, self._transaction.batches).unfinished
        details = [
            f"It waits until cluster {each.id} has {'succeeded' if must_succeed else 'ended'}. "
            f"Jobs there: {each.size - each.unfinished} of {each.size} ended, {each.failed} failed."
            for each, must_succeed in unfinished[:_MAX_NAMED]
        ]
        more = f" and {len(unfinished) - 1} more" if len(unfinished) > 1 else ""
        brief = f"waiting for cluster {unfinished[0][0].id}{more}" if unfinished else "waiting for a cluster"
        return UnmatchedReason(Cause.AFTER, brief, details)

    def validate(self, entries: list[QueueEntry]) -> None:
        waits = self._waits.values()
        listed = {(cluster, wait) for cluster, its in self._waiting.items() for wait in its}
        assert listed == {(each, wait) for wait in waits for each in wait.verdict.first_clusters}, (
            "the index of waits is wrong"
        )
        assert self._wait_of == {job: wait for wait in waits for job in wait.jobs}, "a waiting job is lost"
        for job in entries:
            if job.status is IDLE and is_waiting(job.ad) and job in self._wait_of:
                assert _judge(job.ad, self._transaction.batches).unfinished, f"{job.id} would wait for ever"

    def _list(self, job: QueueEntry, key: _Key, verdict: _Verdict) -> None:
        wait = self._waits.get(key)
        if wait is None:
            wait = self._waits[key] = _Wait(key, _Verdict())
        if wait.verdict is not verdict:
            self._set_verdict(wait, verdict)
        wait.jobs[job], self._wait_of[job] = None, wait

    def _unlist(self, job: QueueEntry) -> None:
        wait = self._wait_of.pop(job)
        del wait.jobs[job]
        if not wait.jobs:
            self._set_verdict(self._waits.pop(wait.key), _Verdict())

    def _set_verdict(self, wait: _Wait, verdict: _Verdict) -> None:
        for cluster in wait.verdict.first_clusters:
            self._waiting.discard(cluster, wait)
        wait.verdict, wait.unfinished = verdict, [record.id for record, _ in verdict.unfinished]
        for cluster in verdict.first_clusters:
            self._waiting.add(cluster, wait)


@attrs.define(eq=False)
class _Wait:
    """The jobs that wait for the same clusters, and their latest verdict."""

    key: _Key
    verdict: _Verdict
    jobs: dict[QueueEntry, None] = attrs.Factory(dict)
    # The awaited clusters that had not ended when they were last looked at.
    unfinished: list[int] = attrs.Factory(list)

    def goes_on_after(self, changed: ClusterRecord, batches: Batches) -> bool:
        """Whether a cluster's change leaves the jobs as they are. Most ends in a wait for many do."""
        must_succeed = bool(self.key[0])
        if changed.unfinished or (must_succeed and _failure_of(changed, batches)):
            return False
        while self.unfinished:
            if (record := batches.cluster(self.unfinished[-1])) and record.unfinished:
                return True
            self.unfinished.pop()
        return False


@attrs.define
class _Verdict:
    """How the clusters stand that a job waits for."""

    # The clusters with rows that have not ended, each with whether it must succeed.
    unfinished: list[tuple[ClusterRecord, bool]] = attrs.Factory(list)
    # The hold reason, if a cluster that must succeed has rows that did not.
    failure: str = ""
    has_failure_ended: bool = False
    first_clusters: list[int] = attrs.Factory(list)


def _judge(job: ClassAd, batches: Batches) -> _Verdict:
    verdict, first_clusters = _Verdict(), dict[int, None]()
    for cluster, must_succeed in _awaited(job):
        record = batches.cluster(cluster)
        if record is None:
            verdict.failure = (
                f"It waits for cluster {cluster}, of which this queue has no record. {_HOW_TO_SKIP}"
            )
            verdict.has_failure_ended = True
            continue
        first_clusters[record.first_cluster] = None
        if record.unfinished:
            verdict.unfinished.append((record, must_succeed))
        if must_succeed and not verdict.has_failure_ended and (failure := _failure_of(record, batches)):
            verdict.failure, verdict.has_failure_ended = failure, not record.unfinished
    verdict.first_clusters = list(first_clusters)
    return verdict


def _failure_of(record: ClusterRecord, batches: Batches) -> str:
    counts = {"failed": record.failed, "removed": record.removed, "of unknown outcome": record.unknown}
    if not any(counts.values()):
        return ""
    batch = batches.batch(record.batch)
    if batch and batch.manager and not record.has_batch_rows:
        ending = "failed" if record.failed else "was removed"
        remedy = "Resuming the DAG frees it, if that succeeds."
        return f"It waits for DAG {record.id}, which {ending}. {remedy} {_HOW_TO_SKIP}"
    found = ", ".join(f"{count} {state}" for state, count in counts.items() if count)
    rerun = f"pyrerun {'-removed ' if record.removed else ''}{record.id}"
    return (
        f"It waits for cluster {record.id}, which failed: {found} of {record.size} jobs. "
        f"`{rerun}` frees it, if that succeeds. {_HOW_TO_SKIP}"
    )


def _awaited(job: ClassAd) -> Iterator[tuple[int, bool]]:
    """Yield each cluster that the job waits for, and whether it must succeed."""
    for name in (AFTER, AFTER_ANY):
        for word in _words(job, name)[:_MAX_AWAITED]:
            yield (parse_job_selector(word) or (0, None))[0], name == AFTER


def _words(job: ClassAd, name: str) -> list[str]:
    text = job.get(name)
    return text.replace(",", " ").split() if isinstance(text, str) else []
