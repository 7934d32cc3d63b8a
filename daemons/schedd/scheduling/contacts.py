"""Notices when an execute host falls silent, and shows that in the ads and logs of its jobs.

This decides nothing. A run is given up only when its lease has expired, or on `pyvacate -force`.
"""

from __future__ import annotations

import attrs

from pybatchd.common.job.contact import (
    CONTACT_ATTRIBUTES,
    LEASE_ENDS,
    LOST_AT,
    LOST_HOST,
    describe_lost_contact,
)
from pybatchd.common.job.run_state import WAITING_FOR_SLOT
from pybatchd.common.protocol.messages.claims import HEARTBEAT_S
from pybatchd.common.userlog.events import EventType
from pybatchd.daemons.schedd.lifecycle.executors import Executors, LiveBundle
from pybatchd.daemons.schedd.lifecycle.run_usage import Details
from pybatchd.daemons.schedd.model import Job, StepContext, Transaction
from pybatchd.daemons.schedd.userlog.event_queue import UserLogs

# A host is out of contact once it has been silent for this long, or for this part of a short lease.
_SILENCE_S = 2.5 * HEARTBEAT_S
_SILENT_PART_OF_A_LEASE = 0.75
# So is one that has had no connection for this long, which is more than a restart takes.
_RECONNECT_S = 8.0
# If we have not looked for this long, it is we who were paused.
_LONGEST_GAP_S = 10.0
_DATE_TOLERANCE_S = 5


@attrs.define
class Contacts:
    """Tracks when each startd was last heard from, and which are out of contact."""

    _context: StepContext
    _transaction: Transaction
    _executors: Executors
    _logs: UserLogs
    # These two are by executor, and only for those that have bundles.
    _heard_at: dict[str, float] = attrs.Factory(dict)
    _connected_at: dict[str, float] = attrs.Factory(dict)
    _lost: set[str] = attrs.Factory(set)
    _checked_at: float | None = None

    def __attrs_post_init__(self) -> None:
        jobs = self._executors.jobs_by_run.values()
        self._lost = {job.ad.string(LOST_HOST) for job in jobs if LOST_AT in job.ad.stored}

    def on_heard(self, executor: str) -> None:
        self._heard_at[executor] = self._context.now.steady
        if executor in self._lost:
            self._lost.remove(executor)
            for live in self._executors.bundles_of(executor).values():
                for job in live.jobs.values():
                    self._show(job, back=live)

    def check(self) -> None:
        """Find the hosts that have fallen silent. Call this every few seconds while there are runs."""
        now = self._context.now.steady
        if self._checked_at is not None and now > self._checked_at + _LONGEST_GAP_S:
            self._heard_at.clear()
            self._connected_at.clear()
        self._checked_at = now
        on_slots = [live for live in self._executors.bundles.values() if live.bundle.slot]
        hosts, peers = {live.bundle.executor for live in on_slots}, self._executors.peers
        self._heard_at = {host: self._heard_at.get(host, now) for host in hosts}
        self._connected_at = {
            host: now if host in peers else self._connected_at.get(host, now) for host in hosts
        }
        self._lost &= hosts
        self._executors.table.out_of_contact.clear()
        for live in on_slots:
            host = live.bundle.executor
            patience_s = min(_SILENCE_S, _SILENT_PART_OF_A_LEASE * live.bundle.lease_s + 2)
            if now > self._heard_at[host] + patience_s or now > self._connected_at[host] + _RECONNECT_S:
                self._lost.add(host)
        for live in on_slots:
            for job in live.jobs.values() if live.bundle.executor in self._lost else ():
                self._show(job)

    def on_lease_expired(self, live: LiveBundle) -> None:
        if live.bundle.slot:
            self._lost.add(live.bundle.executor)

    def on_given_up(self, job: Job, live: LiveBundle, reason: str) -> None:
        """Log that a run will not be reconnected. Call this before the run ends."""
        if live.bundle.executor in self._lost:
            self._show(job)
            self._log(
                job, EventType.JOB_RECONNECT_FAILED, live, {"Reason": f"The run is given up: {reason}."}
            )
            self._show(job, without=live)

    def _show(self, job: Job, back: LiveBundle | None = None, without: LiveBundle | None = None) -> None:
        """Bring the job's ad up to date. A parallel job is out of contact while any of its nodes is."""
        now, was_lost = self._context.now, LOST_AT in job.ad.stored
        bundles = (self._executors.bundles[part.bundle.name] for part in (job.run.parts if job.run else ()))
        lost = [live for live in bundles if live.bundle.executor in self._lost and live is not without]
        if not lost:
            for name in CONTACT_ATTRIBUTES if was_lost else ():
                self._transaction.edit(job).pop(name)
            if was_lost and back:
                ad = self._transaction.edit(job)
                ad["NumJobReconnects"] = ad.integer("NumJobReconnects") + 1
                self._log(job, EventType.JOB_RECONNECTED, back, {})
            return
        last = max(lost, key=lambda live: live.lease_ends_at)
        host, ends_at = last.bundle.executor, int(now.wall + last.lease_ends_at - now.steady)
        if job.ad.get(LOST_HOST) != host or abs(job.ad.integer(LEASE_ENDS) - ends_at) > _DATE_TOLERANCE_S:
            self._transaction.edit(job).update({LOST_HOST: host, LEASE_ENDS: ends_at})
        self._executors.table.out_of_contact.add(job.id.cluster)
        if not was_lost:
            silent_s = now.steady - self._heard_at.get(host, now.steady)
            self._transaction.edit(job)[LOST_AT] = int(now.wall - silent_s)
            reason = describe_lost_contact(job.ad)
            self._log(job, EventType.JOB_DISCONNECTED, last, {"DisconnectReason": reason})
            self._context.log("contact_lost", job, host=host)

    def _log(self, job: Job, event: EventType, live: LiveBundle, details: Details) -> None:
        if job.run and job.run.state not in WAITING_FOR_SLOT:
            address = f"<{live.bundle.executor}>"
            place: Details = {"StartdName": live.bundle.slot, "StartdAddr": address, "StarterAddr": address}
            self._logs.record(job, event, place | details)
