"""The jobs in memory, and the transaction that is being built."""

from __future__ import annotations

import hmac
import math
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from pybatchd.common.classad.allowance import Allowance, Allowances
from pybatchd.common.job.ids import JobId
from pybatchd.common.job.workers import worker_name
from pybatchd.common.statistics import Statistics
from pybatchd.common.wire.schema import Message
from pybatchd.daemons.runtime.events import Close, Log, Now, Peer, Send, WantWorkers
from pybatchd.daemons.schedd.census import Census
from pybatchd.daemons.schedd.job import Cluster, Job
from pybatchd.daemons.schedd.records import Changes, Stored
from pybatchd.daemons.schedd.settings import Settings

# How many jobs one step of a long task handles, so that others get their turn.
SLICE = 2000


Effect = Send | Close | Log | WantWorkers


class Identity(NamedTuple):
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


class Queue:
    """Whoever changes a job calls `touch` first. Effects wait in a list until the changes are committed."""

    def __init__(self, identity: Identity, settings: Settings, stored: Stored, now: Now) -> None:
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
        self._allowances = Allowances()
        self.set_aside = set(stored.damaged)
        self.wake_at = math.inf
        self._next_serial = stored.next_serial
        for cluster in stored.clusters:
            self._index(cluster)
            self.unsettled.update(dict.fromkeys(cluster.jobs.values()))

    def __contains__(self, job: Job) -> bool:
        return job.id.proc in job.cluster.jobs

    def __iter__(self) -> Iterator[Job]:
        return (job for cluster in self.clusters.values() for job in cluster.jobs.values())

    @property
    def subject(self) -> Job | None:
        """The job in hand. Its owner pays for what is evaluated, and it is set aside if we fail now."""
        return self._subject

    @subject.setter
    def subject(self, job: Job | None) -> None:
        if job is None:
            Allowance.in_force = None
        elif self._subject is None or job.cluster is not self._subject.cluster:
            Allowance.in_force = self.allowance_of(job.user)
        self._subject = job

    def allowance_of(self, user: str) -> Allowance:
        return self._allowances.of(user, self.now.steady)

    def worker_of(self, kind: str, job: Job) -> str:
        return worker_name(kind, job.user, self.identity.is_system_pool)

    def ticket_for(self, run: str) -> str:
        return hmac.digest(self.identity.secret, run.encode(errors="replace"), "sha256")[:16].hex()

    def find(self, job_id: JobId) -> Job | None:
        cluster = self.clusters.get(job_id.cluster)
        return cluster.jobs.get(job_id.proc) if cluster else None

    def add(self, cluster: Cluster) -> None:
        self._index(cluster)
        self.changes.clusters.append(cluster)
        for job in cluster.jobs.values():
            self.touch(job)

    def touch(self, job: Job) -> None:
        self.subject = job
        self.changes.jobs[job] = None
        self.unsettled[job] = None

    def move_to_history(self, job: Job) -> None:
        cluster = job.cluster
        del cluster.jobs[job.id.proc]
        self.job_counts[job.user] -= 1
        self.unsettled[job] = None
        self.changes.jobs.pop(job, None)
        self.changes.departed.append(job)
        if cluster.jobs:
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
                found += cluster.jobs.values()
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
        self.job_counts[cluster.ad.string("User")] += len(cluster.jobs)
        if key := cluster.ad.string("ExclusiveKey"):
            self.exclusive[cluster.ad.string("User"), key] = cluster
        if cluster.parent is not None:
            self.children.setdefault(cluster.parent, {})[cluster] = None
