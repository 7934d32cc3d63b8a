"""Telling a machine that the jobs which failed on it do well elsewhere. The machine decides what follows."""

from __future__ import annotations

import attrs

from pybatchd.common.protocol.messages.blackhole import SucceededElsewhere
from pybatchd.daemons.schedd.lifecycle.executors import Executors
from pybatchd.daemons.schedd.model.job import Job, Run
from pybatchd.daemons.schedd.model.job_table import Queue
from pybatchd.daemons.schedd.retry.elsewhere import words_of

# A cluster's jobs differ, so it takes more of them than of jobs that were themselves tried elsewhere.
_FAILURES_IN_A_CLUSTER = 5


@attrs.define
class _Record:
    """Where one cluster's jobs ran."""

    did_well: set[str] = attrs.Factory(set)
    # By machine: how many runs failed, and the latest of them that it has not been told of.
    failures: dict[str, int] = attrs.Factory(dict)
    untold: dict[str, list[str]] = attrs.Factory(dict)


class Evidence:
    def __init__(self, queue: Queue, executors: Executors) -> None:
        self._queue = queue
        self._executors = executors
        self._clusters: dict[int, _Record] = {}

    def note_failure(self, job: Job, run: Run) -> None:
        if record := self._record_of(job):
            record.failures[run.executor] = record.failures.get(run.executor, 0) + 1
            if run.executor not in record.did_well:
                untold = record.untold.setdefault(run.executor, [])
                untold[:] = [*untold[-100:], run.name]
                self._compare(job, record)

    def note_doing_well(self, job: Job, run: Run) -> None:
        if "FailedRuns" in job.ad and (runs := words_of(job.ad, "FailedRuns")):
            machines = words_of(job.ad, "FailedMachines")
            for machine in machines if run.executor not in machines else ():
                self._tell(machine, job, runs)
        if (record := self._record_of(job)) and run.executor not in record.did_well:
            record.did_well.add(run.executor)
            record.untold.pop(run.executor, None)
            self._compare(job, record)

    def forget(self, cluster: int) -> None:
        self._clusters.pop(cluster, None)

    def _record_of(self, job: Job) -> _Record | None:
        record = self._clusters.get(job.id.cluster)
        if record is None and job.ad.integer("TotalSubmitProcs") > _FAILURES_IN_A_CLUSTER:
            record = self._clusters[job.id.cluster] = _Record()
        return record

    def _compare(self, job: Job, record: _Record) -> None:
        """A cluster that succeeds and fails on one and the same machine says nothing about any."""
        if record.did_well and record.did_well.isdisjoint(record.failures):
            for machine in list(record.untold):
                if record.failures[machine] >= _FAILURES_IN_A_CLUSTER:
                    self._tell(machine, job, record.untold.pop(machine))

    def _tell(self, machine: str, job: Job, runs: list[str]) -> None:
        if (peer := self._executors.peers.get(machine)) and not peer.dialled:
            self._queue.send(peer, SucceededElsewhere(job.user, runs))
