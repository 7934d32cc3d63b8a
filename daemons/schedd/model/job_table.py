"""The jobs in memory, and the transaction that is being built."""

from __future__ import annotations

import hmac
import math
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from pybatchd.common.classad.eval_budget import EvalBudget, EvalBudgets
from pybatchd.common.job.ids import JobId
from pybatchd.common.pool.statistics import Statistics
from pybatchd.common.pool.worker_names import worker_name
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.runtime.events import Close, Log, Now, Peer, Send, WantWorkers
from pybatchd.daemons.schedd.model.job import Cluster, Job
from pybatchd.daemons.schedd.model.job_counts import Census
from pybatchd.daemons.schedd.model.job_ranges import JobRange
from pybatchd.daemons.schedd.model.records import Changes, StoredQueue
from pybatchd.daemons.schedd.settings import Settings

# How many jobs one step of a long task handles, so that others get their turn.
SLICE = 2000


Effect = Send | Close | Log | WantWorkers


class ScheddIdentity(NamedTuple):
    name: str
    address: str
    # Differs for each core that this queue ever had.
    incarnation: str
    account: str
    is_system_pool: bool
    # What tickets are derived from.
    secret: bytes
    # A job's spool folder, from its User and id.
    spool_of: Callable[[str, str], object]
    # Why this host runs nothing for that User. Empty if it does.
    refuse_owner: Callable[[str], str] = lambda user: ""
    # The names of a system pool's starters that are running now.
    find_starters: Callable[[], list[str]] = list


class Queue:
    """Whoever changes a job calls `touch` first. Effects wait in a list until the changes are committed."""

    def __init__(self, identity: ScheddIdentity, settings: Settings, stored: StoredQueue, now: Now) -> None:
        self.identity = identity
        self.settings = settings
        self.now = now
        self.clusters: dict[int, Cluster] = {}
        self.job_counts: Counter[str] = Counter()
        self.statistics = Statistics()
        self.census = Census()
        self.children: dict[int, dict[Cluster, None]] = {}
        self.exclusive: dict[tuple[str, str], Cluster] = {}
        self.changes = Changes()
        self.effects: list[Effect] = []
        # Changed since the indexes were last brought up to date.
        self.unsettled: dict[Job, None] = {}
        self._subject: Job | None = None
        self._allowances = EvalBudgets()
        self.set_aside = set(stored.damaged)
        # A stored order will remove them, so they must not start.
        self.doomed: set[Job] = set()
        self.wake_at = math.inf
        self._next_serial = stored.next_serial
        for cluster in stored.clusters:
            self._index(cluster)
            self.unsettled.update(dict.fromkeys(cluster.members()))

    def __contains__(self, job: Job) -> bool:
        return job.size > 0 if isinstance(job, JobRange) else job.id.proc in job.cluster.jobs

    def __iter__(self) -> Iterator[Job]:
        """The jobs, and the spans that can be judged as one job."""
        for cluster in self.clusters.values():
            yield from cluster.jobs.values()
            if cluster.spans:
                yield from (span for span in cluster.spans if span.is_alike)

    @property
    def subject(self) -> Job | None:
        """The job in hand. Its owner pays for what is evaluated, and it is set aside if we fail now."""
        return self._subject

    @subject.setter
    def subject(self, job: Job | None) -> None:
        if job is None:
            EvalBudget.in_force = None
        elif self._subject is None or job.cluster is not self._subject.cluster:
            EvalBudget.in_force = self.allowance_of(job.user)
        self._subject = job

    def allowance_of(self, user: str) -> EvalBudget:
        return self._allowances.of(user, self.now.steady)

    def worker_of(self, kind: str, job: Job) -> str:
        return worker_name(kind, job.user, self.identity.is_system_pool)

    def ticket_for(self, run: str) -> str:
        return hmac.digest(self.identity.secret, run.encode(errors="replace"), "sha256")[:16].hex()

    def find(self, job_id: JobId) -> Job | None:
        """The job, or the span that it is in."""
        cluster = self.clusters.get(job_id.cluster)
        return cluster.find(job_id.proc) if cluster else None

    def within(self, cluster_id: int, procs: range) -> list[Job]:
        """Those jobs and spans. A span that reaches beyond them is cut."""
        cluster = self.clusters.get(cluster_id)
        if cluster is None:
            return []
        made = procs if len(procs) < len(cluster.jobs) else sorted(cluster.jobs)
        jobs = [cluster.jobs[proc] for proc in made if proc in procs and proc in cluster.jobs]
        if not cluster.spans:
            return jobs
        self._cut(cluster, procs.start)
        self._cut(cluster, procs.stop)
        spans = cluster.spans[cluster.span_index(procs.start) : cluster.span_index(procs.stop)]
        for span in spans:
            # It may be edited next, and must not be judged as one job before that is looked at.
            span.is_alike, self.unsettled[span] = False, None
        return [*jobs, *spans]

    def add(self, cluster: Cluster) -> None:
        self._index(cluster)
        self.changes.clusters.append(cluster)
        for job in cluster.members():
            self.touch(job)

    def touch(self, job: Job) -> None:
        self.subject = job
        self.unsettled[job] = None
        if isinstance(job, JobRange):
            self.changes.spans[job] = None
        else:
            self.changes.jobs[job] = None

    def replace_front(self, span: JobRange, jobs: list[Job]) -> None:
        """Its first jobs have been made."""
        for job in jobs:
            span.cluster.jobs[job.id.proc] = job
            self.touch(job)
        self._shrink(span, len(jobs))

    def retire(self, span: JobRange, count: int) -> None:
        """Move its first jobs to history."""
        self.changes.retired.append((span, range(span.id.proc, span.id.proc + count)))
        self._shrink(span, count)
        self._count_out(span, count)

    def move_to_history(self, job: Job) -> None:
        if isinstance(job, JobRange):
            if not job.is_leaving:
                self.touch(job)
                job.is_leaving = True
            return
        del job.cluster.jobs[job.id.proc]
        self.unsettled[job] = None
        self.changes.jobs.pop(job, None)
        self.changes.departed.append(job)
        self._count_out(job, 1)

    def _cut(self, cluster: Cluster, proc: int) -> None:
        span = cluster.find(proc)
        if isinstance(span, JobRange) and span.id.proc < proc:
            front = span.front(proc)
            cluster.spans.insert(cluster.span_index(proc), front)
            span.start_at(proc)
            self.changes.spans |= {front: None, span: None}
            self.unsettled |= {front: None, span: None}

    def _shrink(self, span: JobRange, count: int) -> None:
        self.touch(span)
        if count == span.size:
            del span.cluster.spans[span.cluster.span_index(span.id.proc)]
        span.start_at(span.id.proc + count)

    def _count_out(self, job: Job, count: int) -> None:
        cluster = job.cluster
        self.job_counts[job.user] -= count
        if cluster.jobs or cluster.spans:
            return
        del self.clusters[cluster.id]
        self.exclusive.pop((job.user, cluster.ad.string("ExclusiveKey")), None)
        self.changes.ended_clusters.append(cluster.id)
        if cluster.parent is not None:
            del self.children[cluster.parent][cluster]
            if not self.children[cluster.parent]:
                del self.children[cluster.parent]

    def descendants(self, parent: int) -> list[Job]:
        found: list[Job] = []
        pending = [parent]
        while pending:
            for cluster in self.children.get(pending.pop(), ()):
                found += cluster.members()
                pending.append(cluster.id)
        return found

    def counted(self) -> Census:
        """The census, with the changes of this step so far."""
        for job in self.unsettled:
            self.census.note(job, job in self)
        return self.census

    def next_serial(self) -> int:
        self._next_serial += 1
        self.changes.next_serial = self._next_serial
        return self._next_serial - 1

    def send(self, peer: Peer, message: Message) -> None:
        self.effects.append(Send(peer, message))

    def log(self, event: str, job: Job, **fields: object) -> None:
        self.effects.append(Log(event, {"job": str(job.id), **fields}))

    def warn(self, event: str, **fields: object) -> None:
        self.effects.append(Log(event, fields, is_warning=True))

    def wake_by(self, steady: float) -> None:
        """Ask for another step. Each step must ask anew."""
        self.wake_at = min(self.wake_at, steady)

    def _index(self, cluster: Cluster) -> None:
        self.clusters[cluster.id] = cluster
        self.job_counts[cluster.ad.string("User")] += sum(job.size for job in cluster.members())
        if key := cluster.ad.string("ExclusiveKey"):
            self.exclusive[cluster.ad.string("User"), key] = cluster
        if cluster.parent is not None:
            self.children.setdefault(cluster.parent, {})[cluster] = None
