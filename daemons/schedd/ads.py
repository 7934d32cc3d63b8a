"""The schedd's own ad and one for each submitter, for the collector."""

from __future__ import annotations

from collections import Counter

import attrs

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.ads import UpdateAds
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.model import JobTable, StepContext
from pybatchd.daemons.schedd.model.job import HELD, IDLE, RUNNING, SUSPENDED

_CHANGE_DELAY_S = 0.5
_RENEWAL_INTERVAL_S = 60.0
_LIFETIME_S = 5 * _RENEWAL_INTERVAL_S


@attrs.define
class Advertiser:
    """Sends the ads soon after a job has changed, and again before they expire."""

    _context: StepContext
    _table: JobTable
    _collector: Peer | None = None
    # The core sets this whenever a job changes.
    has_changed: bool = False
    _sent_at: float | None = None
    _was_stopping: bool = False

    def collector_connected(self, peer: Peer) -> None:
        self._collector, self._sent_at = peer, None

    def disconnected(self, peer: Peer) -> None:
        if peer is self._collector:
            self._collector = None

    def settle(self) -> None:
        if self._collector is None:
            return
        now = self._context.now.steady
        delay_s = _CHANGE_DELAY_S if self.has_changed else _RENEWAL_INTERVAL_S
        is_stopping = self._context.is_winding_down
        if self._sent_at is None or is_stopping != self._was_stopping or now >= self._sent_at + delay_s:
            update = UpdateAds(self._ads(), [], _LIFETIME_S, complete=True, sent_at=self._context.now.wall)
            update.is_stopping = self._was_stopping = is_stopping
            self._context.send(self._collector, update)
            self.has_changed, self._sent_at, delay_s = False, now, _RENEWAL_INTERVAL_S
        self._context.wake_by(self._sent_at + delay_s)

    def _ads(self) -> list[ClassAd]:
        name, address = self._context.identity.name, self._context.identity.address
        place = {"Machine": name, "MyAddress": address, "ScheddIpAddr": address}
        by_submitter = self._table.counts.by_submitter
        totals = _job_counts(sum(by_submitter.values(), Counter()), "Total")
        statistics = self._context.statistics.attributes()
        ads = [ClassAd({"MyType": "Scheduler", "Name": name, **place, **totals, **statistics})]
        for submitter, counts in by_submitter.items():
            identity = {"MyType": "Submitter", "Name": submitter, "ScheddName": name}
            ads.append(ClassAd({**identity, **place, **_job_counts(counts)}))
        return ads


def _job_counts(counts: Counter[int], prefix: str = "") -> dict[str, int]:
    return {
        f"{prefix}IdleJobs": counts[IDLE],
        f"{prefix}RunningJobs": counts[RUNNING],
        f"{prefix}SuspendedJobs": counts[SUSPENDED],
        f"{prefix}HeldJobs": counts[HELD],
    }
