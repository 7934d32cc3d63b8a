"""The jobs in memory, and the transaction that is being built."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import attrs

from pybatchd.common.job.ids import JobId
from pybatchd.common.wire.schema import Message
from pybatchd.daemons.runtime.events import Close, Log, Now, Peer, Send
from pybatchd.daemons.schedd.job import Cluster, Job
from pybatchd.daemons.schedd.records import Changes, Stored
from pybatchd.daemons.schedd.settings import Settings

# How many jobs one step of a long task handles, so that others get their turn.
SLICE = 2000


@attrs.define
class DropSpool:
    job: JobId


Effect = Send | Close | Log | DropSpool


class Identity(NamedTuple):
    name: str
    address: str
    # Differs for each core that this queue ever had.
    incarnation: str


class Queue:
    """Whoever changes a job calls `touch` first. Effects wait in a list until the changes are committed."""

    def __init__(self, identity: Identity, settings: Settings, stored: Stored, now: Now) -> None:
        self.identity = identity
        self.settings = settings
        self.now = now
        self.clusters: dict[int, Cluster] = {}
        self.job_count = 0
        self.children: dict[int, dict[Cluster, None]] = {}
        self.exclusive: dict[str, Cluster] = {}
        self.changes = Changes()
        self.effects: list[Effect] = []
        # Changed since the indexes were last brought up to date.
        self.unsettled: dict[Job, None] = {}
        # The job to set aside if an exception comes now.
        self.subject: Job | None = None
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
        self.job_count -= 1
        self.unsettled[job] = None
        self.changes.jobs.pop(job, None)
        self.changes.departed.append(job)
        if cluster.jobs:
            return
        del self.clusters[cluster.id]
        self.exclusive.pop(cluster.ad.string("ExclusiveKey"), None)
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
        self.job_count += len(cluster.jobs)
        if key := cluster.ad.string("ExclusiveKey"):
            self.exclusive[key] = cluster
        if cluster.parent is not None:
            self.children.setdefault(cluster.parent, {})[cluster] = None
