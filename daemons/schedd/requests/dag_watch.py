"""Telling a managing job, such as a DAG's, what becomes of the jobs that it submitted."""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from pybatchd.common.base.paths import is_null_file, resolve
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.ids import JobId
from pybatchd.common.protocol.messages.queue import ChildJob, ChildJobs
from pybatchd.common.submit.dag_managers import LIMIT_ATTRIBUTES
from pybatchd.daemons.runtime.events import Close, Peer
from pybatchd.daemons.schedd.model import SLICE, Job, JobRange, JobTable, QueueEntry, StepContext, Transaction
from pybatchd.daemons.schedd.model.job import COMPLETED, HELD, REMOVED

_FAILURE_ATTRIBUTES = ("FailedMachines", "FailedRuns", "NumExcusedFailures", "NumExcusedAttempts")


@attrs.define
class DagWatch:
    """Sends a manager the state of all its children when it connects, and then each change."""

    _context: StepContext
    _table: JobTable
    _transaction: Transaction
    # All are indexed by the manager's cluster id.
    _watching: dict[int, Peer] = attrs.Factory(dict)
    _newcomers: set[int] = attrs.Factory(set)
    _limits: dict[int, dict[str, int]] = attrs.Factory(dict)
    _changed: dict[int, dict[QueueEntry, None]] = attrs.Factory(dict)

    def watch(self, peer: Peer, parent: int, limits: dict[str, int]) -> None:
        manager = self._table.clusters[parent].jobs[0]
        limits = {name: limits[name] for name in LIMIT_ATTRIBUTES.values() if name in limits}
        if missing := {name: limit for name, limit in limits.items() if name not in manager.ad}:
            self._transaction.edit(manager).update(missing)
        if (former := self._watching.get(parent, peer)) is not peer:
            # This peer may be a lost run of the manager. Closing makes the live run connect and ask again.
            self._context.effects.append(Close(former))
        self._watching[parent], self._limits[parent] = peer, _limits_of(manager)
        self._newcomers.add(parent)

    def disconnected(self, peer: Peer) -> None:
        self._watching = {parent: each for parent, each in self._watching.items() if each is not peer}
        self._limits = {parent: self._limits[parent] for parent in self._watching}

    def on_changed(self, job: QueueEntry) -> None:
        if job.cluster.parent in self._watching:
            self._changed.setdefault(job.cluster.parent, {})[job] = None
        if (parent := job.id.cluster) in self._watching and job.id.proc == 0:
            before, self._limits[parent] = self._limits[parent], _limits_of(job)
            if job.status is REMOVED or self._limits[parent] != before:
                self._changed.setdefault(parent, {})

    def settle(self) -> None:
        """Store the final states of the children that have left, and send this step's changes."""
        changes = self._transaction.changes
        retired: dict[int, list[ChildJob]] = {}
        for job_range, procs in changes.retired:
            if (parent := job_range.cluster.parent) is not None and parent in self._table.clusters:
                retired.setdefault(parent, []).extend(_states_in_range(job_range, procs))
        departed = {
            job: _state_of(job) for job in changes.departed if job.cluster.parent in self._table.clusters
        }
        changes.outcomes = [(job.cluster.parent or 0, state) for job, state in departed.items()]
        changes.outcomes += [(parent, state) for parent, states in retired.items() for state in states]
        for parent in (self._newcomers | self._changed.keys() | retired.keys()) & self._watching.keys():
            states = _states_of(self._changed.get(parent, ()), departed) + retired.get(parent, [])
            self._tell(parent, states + self._all_states(parent) if parent in self._newcomers else states)
        self._newcomers.clear()
        self._changed.clear()

    def _all_states(self, parent: int) -> list[ChildJob]:
        queued = [job for cluster in self._table.children.get(parent, ()) for job in cluster.entries()]
        return self._table.archive.outcomes(parent) + _states_of(queued, {})

    def _tell(self, parent: int, states: list[ChildJob]) -> None:
        manager = self._table.find(JobId(parent, 0))
        if manager and manager.status is HELD:
            # A held manager is being stopped, and must not act on children that were held along with it.
            return
        is_removed = manager is None or manager.status is REMOVED
        for start in range(0, len(states) or 1, SLICE):
            some, is_last = states[start : start + SLICE], start + SLICE >= len(states)
            message = ChildJobs(some, is_removed, is_last, self._limits[parent])
            self._context.send(self._watching[parent], message)


def _limits_of(manager: QueueEntry) -> dict[str, int]:
    return {name: manager.ad.integer(name) for name in LIMIT_ATTRIBUTES.values() if name in manager.ad}


def _states_of(jobs: Iterable[QueueEntry], known: dict[Job, ChildJob]) -> list[ChildJob]:
    """Return the jobs' states. A range's jobs are left out until they end, and count as idle."""
    states = []
    for job in jobs:
        if not isinstance(job, JobRange):
            states.append(known.get(job) or _state_of(job))
        elif job.is_finished and not job.is_leaving:
            states += _states_in_range(job, job.procs)
    return states


def _states_in_range(job_range: JobRange, procs: range) -> list[ChildJob]:
    state = _state_of(job_range)
    return [state.replace(proc=proc) for proc in procs]


def _state_of(job: QueueEntry) -> ChildJob:
    ad, has_completed = job.ad, job.has_completed
    by_signal = has_completed and ad.boolean("ExitBySignal")
    was_removed_while_held = job.status is REMOVED and ad.integer("LastJobStatus") == HELD
    stderr = ad.string("Err") if job.is_finished else ""
    return ChildJob(
        key=job.cluster.key,
        cluster=job.id.cluster,
        proc=job.id.proc,
        jobs_in_cluster=ad.integer("TotalSubmitProcs"),
        status=COMPLETED if has_completed else job.status,
        version=job.version,
        is_active=job.run is not None or job.needs_cleanup,
        exit_code=ad.integer("ExitCode") if has_completed and not by_signal else None,
        exit_signal=ad.integer("ExitSignal") if by_signal else None,
        reason=ad.string("HoldReason" if job.status is HELD else "RemoveReason"),
        lessons=_retry_attributes(job),
        holds=ad.integer("NumHolds"),
        last_hold=ad.string("LastHoldReason") if was_removed_while_held else "",
        error_file=resolve(ad.string("Iwd"), stderr) if stderr and not is_null_file(stderr) else "",
    )


def _retry_attributes(job: QueueEntry) -> ClassAd | None:
    """Return what a node's next attempt inherits: where this job failed, and how its requests grew."""
    ad = job.ad
    if not job.is_finished or not ("FailedMachines" in ad or "GrownRequests" in ad):
        return None
    names = [*_FAILURE_ATTRIBUTES, "GrownRequests"]
    for resource in ("Memory", "Disk"):
        if resource in ad.string("GrownRequests"):
            names += [f"Request{resource}", f"RetryRequest{resource}"]
    handed_on = ClassAd({name: ad[name] for name in names if name in ad})
    if "FailedRuns" in ad:
        handed_on["InheritedFailedRuns"] = ad["FailedRuns"]
    return handed_on
