"""The one way to change the queue."""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.job.ids import JobId
from pybatchd.common.job.run_state import RunEvent, RunState
from pybatchd.daemons.schedd.model.batches import Batches, RecentRecords
from pybatchd.daemons.schedd.model.context import StepContext
from pybatchd.daemons.schedd.model.job import (
    HELD,
    TRANSITIONS,
    Cluster,
    InvalidTransitionError,
    Job,
    JobRange,
    PendingEvent,
    QueueEntry,
)
from pybatchd.daemons.schedd.model.job_ads import HOLD_ATTRIBUTES, read_only
from pybatchd.daemons.schedd.model.job_table import JobTable
from pybatchd.daemons.schedd.model.records import Changes
from pybatchd.daemons.schedd.model.run import Run


@attrs.define
class Transaction:
    """Changes jobs in memory, and records what the store must write and what the indexes must look at.

    `Job.ad` is read-only to the type checker. The only writable ad is the one that `edit` returns, so a job
    cannot change without being stored. The parts that keep other stored records add them to `changes`.
    """

    _context: StepContext
    _table: JobTable
    _next_serial: int
    changes: Changes = attrs.Factory(Changes)
    _recent: RecentRecords = attrs.Factory(RecentRecords)

    @property
    def batches(self) -> Batches:
        """The batch records, with the changes of this step so far."""
        return Batches(self._table.archive.batches, self.changes.batches, self._recent)

    def finish(self) -> Changes:
        """Return the step's changes, and start afresh. If their commit fails, this core is dropped."""
        changes, self.changes = self.changes, Changes()
        self._recent.update(changes.batches)
        return changes

    def edit(self, job: QueueEntry) -> ClassAd:
        """Return the ad of a queued job for writing. The job is stored, with its run, when the step ends."""
        if job is not self._context.current_job:
            self._context.work_on(job)
        self._table.dirty[job] = None
        if isinstance(job, Job):
            self.changes.jobs[job] = None
        else:
            self.changes.ranges[job] = None
        return job.ad

    def replace_ad(self, job: QueueEntry, ad: ClassAd) -> None:
        self.edit(job)
        job.ad = read_only(ad)

    def set_status(self, job: QueueEntry, status: JobStatus, at: float | None = None) -> None:
        """Change the job's status, now or at an earlier time. Nothing else changes a queued job's status."""
        if status not in TRANSITIONS[job.status]:
            raise InvalidTransitionError(f"job {job.id} cannot go from {job.status.name} to {status.name}")
        ad = self.edit(job)
        for name in HOLD_ATTRIBUTES if job.status is HELD else ():
            if (value := ad.pop(name)) is not None:
                ad[f"Last{name}"] = value
        ad["LastJobStatus"] = job.status.value
        ad["JobStatus"] = status.value
        ad["EnteredCurrentStatus"] = int(self._context.now.wall if at is None else at)
        job.status = status
        job.version += 1

    def bump_version(self, job: Job) -> None:
        self.edit(job)
        job.version += 1

    def add_run(self, job: Job, run: Run) -> None:
        self.edit(job)
        job.run = run

    def advance_run(self, job: Job, run: Run, event: RunEvent) -> None:
        """Move the job's run to its next state. No other function of the schedd changes a run's state."""
        self.edit(job)
        run.state = run.state.after(event)
        if run.state is RunState.ENDED:
            job.run = None
            job.version += 1

    def edit_pending_events(self, job_range: JobRange) -> list[PendingEvent]:
        """Return the events that the range has yet to log, for writing."""
        self.changes.ranges[job_range] = None
        return job_range.pending_events

    def add_cluster(self, cluster: Cluster) -> None:
        jobs = [job.ad for job in cluster.jobs.values()]
        cluster.ad["BatchNumber"] = cluster.batch = self.batches.add_cluster(cluster.ad, cluster.parent, jobs)
        self._table.add(cluster)
        self.changes.clusters.append(cluster)
        for job in cluster.entries():
            self.edit(job)

    def count_ended(self, jobs: Iterable[QueueEntry]) -> list[int]:
        """Count the outcomes among these changed jobs. Return the clusters whose rows have now all ended."""
        ended: dict[int, list[tuple[range, ClassAd]]] = {}
        for job in jobs:
            if job.has_outcome and job.size:
                cluster, proc = job.id
                ended.setdefault(cluster, []).append((range(proc, proc + job.size), job.ad))
        now = self._context.now.wall
        return [
            each for cluster, its in ended.items() for each in self.batches.count_ended(cluster, its, now)
        ]

    def isolate(self, cluster_id: int, procs: range) -> list[QueueEntry]:
        """Return the jobs and ranges with exactly these procs. A range that reaches beyond them is split."""
        cluster = self._table.clusters.get(cluster_id)
        if cluster is None:
            return []
        made = procs if len(procs) < len(cluster.jobs) else sorted(cluster.jobs)
        jobs = [cluster.jobs[proc] for proc in made if proc in procs and proc in cluster.jobs]
        if not cluster.ranges:
            return [*jobs]
        self._split_at(cluster, procs.start)
        self._split_at(cluster, procs.stop)
        ranges = cluster.ranges[cluster.range_index(procs.start) : cluster.range_index(procs.stop)]
        for job_range in ranges:
            # The caller may edit it, so it is not treated as one job until the indexes have seen it again.
            job_range.is_uniform = False
            self._table.mark_dirty(job_range)
        return [*jobs, *ranges]

    def materialize(self, job_range: JobRange, jobs: list[Job]) -> None:
        """Queue these jobs, which were made from the front of the range, in place of that part of it."""
        for job in jobs:
            job_range.cluster.jobs[job.id.proc] = job
            self.edit(job)
        self._shrink(job_range, len(jobs))

    def retire(self, job_range: JobRange, count: int) -> None:
        """Move the first jobs of the range to history, without materializing them."""
        self.changes.retired.append((job_range, job_range.procs[:count]))
        self._shrink(job_range, count)
        self._count_out(job_range.cluster, count)

    def move_to_history(self, job: QueueEntry) -> None:
        """Take a job out of the queue. A range is only marked, and is retired a slice at a time."""
        if isinstance(job, Job):
            del job.cluster.jobs[job.id.proc]
            self._table.mark_dirty(job)
            self.changes.jobs.pop(job, None)
            self.changes.departed.append(job)
            self._count_out(job.cluster, 1)
        elif not job.is_leaving:
            self.edit(job)
            job.is_leaving = True

    def next_serial(self) -> int:
        """Return a number for a log chunk, bulk action or notification, which was never used before."""
        self._next_serial += 1
        self.changes.next_serial = self._next_serial
        return self._next_serial - 1

    def validate(self) -> None:
        """Check that the batch records have counted exactly the jobs that have an outcome."""
        stored = self._table.archive.batches
        for batch in self._recent.batches.values():
            assert batch == stored.batch(batch.id), f"the kept record of batch {batch.id} is stale"
        for record in self._recent.clusters.values():
            assert record == stored.cluster(record.id), f"the kept record of cluster {record.id} is stale"
        for cluster in self._table.clusters.values():
            jobs = (job for job in cluster.entries() if not job.has_outcome)
            self.batches.validate(cluster.id, [range(job.id.proc, job.id.proc + job.size) for job in jobs])

    def _split_at(self, cluster: Cluster, proc: int) -> None:
        job_range = cluster.find(proc)
        if isinstance(job_range, JobRange) and job_range.id.proc < proc:
            front = job_range.front(proc)
            cluster.ranges.insert(cluster.range_index(proc), front)
            job_range.id = JobId(cluster.id, proc)
            self.changes.ranges |= {front: None, job_range: None}
            self._table.dirty |= {front: None, job_range: None}

    def _shrink(self, job_range: JobRange, count: int) -> None:
        self.edit(job_range)
        cluster, first = job_range.cluster, job_range.id.proc
        if count == job_range.size:
            del cluster.ranges[cluster.range_index(first)]
        job_range.id = JobId(cluster.id, first + count)

    def _count_out(self, cluster: Cluster, count: int) -> None:
        self._table.jobs_by_user[cluster.user] -= count
        if not (cluster.jobs or cluster.ranges):
            self._table.remove(cluster)
            self.changes.ended_clusters.append(cluster.id)
