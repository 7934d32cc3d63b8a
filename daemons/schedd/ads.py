"""The schedd's own ad and one for each submitter, for the collector."""

from __future__ import annotations

from collections import Counter

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.protocol.messages.ads import UpdateAds
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.model.job import HELD, IDLE, RUNNING, SUSPENDED, Job
from pybatchd.daemons.schedd.model.job_table import Queue

_CHANGE_DELAY_S = 0.5
_RENEWAL_INTERVAL_S = 60.0
_LIFETIME_S = 5 * _RENEWAL_INTERVAL_S


class Advertiser:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._collector: Peer | None = None
        self._counts: dict[str, Counter[JobStatus]] = {}
        self._counted: dict[Job, tuple[str, JobStatus, int]] = {}
        self._has_changed = False
        self._sent_at: float | None = None

    def collector_connected(self, peer: Peer) -> None:
        self._collector, self._sent_at = peer, None

    def disconnected(self, peer: Peer) -> None:
        if peer is self._collector:
            self._collector = None

    def count(self, job: Job, submitter: str | None) -> None:
        """`submitter` is None for a job that has left. A DAG's manager and scripts are not counted."""
        self._has_changed = True
        if before := self._counted.pop(job, None):
            counts = self._counts[before[0]]
            counts[before[1]] -= before[2]
            if not counts.total():
                del self._counts[before[0]]
        if submitter is not None and job.tally and job.tally.owner is not None:
            self._counted[job] = (submitter, job.status, job.size)
            if submitter not in self._counts:
                self._counts[submitter] = Counter()
            self._counts[submitter][job.status] += job.size

    def settle(self) -> None:
        if self._collector is None:
            return
        now = self._queue.now.steady
        delay_s = _CHANGE_DELAY_S if self._has_changed else _RENEWAL_INTERVAL_S
        if self._sent_at is None or now >= self._sent_at + delay_s:
            update = UpdateAds(self._ads(), [], _LIFETIME_S, complete=True, sent_at=self._queue.now.wall)
            self._queue.send(self._collector, update)
            self._has_changed, self._sent_at, delay_s = False, now, _RENEWAL_INTERVAL_S
        self._queue.wake_by(self._sent_at + delay_s)

    def _ads(self) -> list[ClassAd]:
        name, address = self._queue.identity.name, self._queue.identity.address
        place = {"Machine": name, "MyAddress": address, "ScheddIpAddr": address}
        totals = _job_counts(sum(self._counts.values(), Counter()), "Total")
        ads = [
            ClassAd(
                {
                    "MyType": "Scheduler",
                    "Name": name,
                    **place,
                    **totals,
                    **self._queue.statistics.attributes(),
                }
            )
        ]
        for submitter, counts in self._counts.items():
            identity = {"MyType": "Submitter", "Name": submitter, "ScheddName": name}
            ads.append(ClassAd({**identity, **place, **_job_counts(counts)}))
        return ads


def _job_counts(counts: Counter[JobStatus], prefix: str = "") -> dict[str, int]:
    return {
        f"{prefix}IdleJobs": counts[IDLE],
        f"{prefix}RunningJobs": counts[RUNNING],
        f"{prefix}SuspendedJobs": counts[SUSPENDED],
        f"{prefix}HeldJobs": counts[HELD],
    }
