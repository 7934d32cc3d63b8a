"""Finding black holes: machines on which jobs fail that do well elsewhere.

The schedd only tells the machine, which decides whether to rest.
"""

from __future__ import annotations

import attrs

from pybatchd.common.protocol.messages.blackhole import SucceededElsewhere
from pybatchd.daemons.schedd.lifecycle.executors import Executors
from pybatchd.daemons.schedd.model import Job, JobTable, StepContext
from pybatchd.daemons.schedd.model.run import Run
from pybatchd.daemons.schedd.retry.elsewhere import names_in

# A cluster's jobs differ, so this many must fail on a machine before their siblings' success counts.
_FAILURES_IN_A_CLUSTER = 5


@attrs.define
class _ClusterResults:
    """The machines on which one cluster's jobs succeeded and failed."""

    succeeded_on: set[str] = attrs.Factory(set)
    # For each machine: how many runs failed there, and the latest of them that it has not been told of.
    failures: dict[str, int] = attrs.Factory(dict)
    unreported: dict[str, list[str]] = attrs.Factory(dict)


@attrs.define
class BlackholeReports:
    """Tells a machine when a job that failed on it, or that job's cluster, has succeeded elsewhere."""

    _context: StepContext
    _executors: Executors
    _clusters: dict[int, _ClusterResults] = attrs.Factory(dict)

    def on_failure(self, job: Job, run: Run) -> None:
        if results := self._results_of(job):
            results.failures[run.bundle.executor] = results.failures.get(run.bundle.executor, 0) + 1
            if run.bundle.executor not in results.succeeded_on:
                unreported = results.unreported.setdefault(run.bundle.executor, [])
                unreported[:] = [*unreported[-100:], run.name]
                self._compare(job, results)

    def on_success(self, job: Job, run: Run) -> None:
        """Take note of a run that has succeeded, or has lasted too long to be a quick failure."""
        if "FailedRuns" in job.ad and (runs := names_in(job.ad, "FailedRuns")):
            machines = names_in(job.ad, "FailedMachines")
            for machine in machines if run.bundle.executor not in machines else ():
                self._tell(machine, job, runs)
        if (results := self._results_of(job)) and run.bundle.executor not in results.succeeded_on:
            results.succeeded_on.add(run.bundle.executor)
            results.unreported.pop(run.bundle.executor, None)
            self._compare(job, results)

    def on_cluster_ended(self, cluster: int) -> None:
        self._clusters.pop(cluster, None)

    def _results_of(self, job: Job) -> _ClusterResults | None:
        """Return the results of the job's cluster, or None if that is too small to show anything."""
        results = self._clusters.get(job.id.cluster)
        if results is None and job.ad.integer("TotalSubmitProcs") > _FAILURES_IN_A_CLUSTER:
            results = self._clusters[job.id.cluster] = _ClusterResults()
        return results

    def _compare(self, job: Job, results: _ClusterResults) -> None:
        """Report the machines with many failures, unless one machine has both failures and successes."""
        if results.succeeded_on and results.succeeded_on.isdisjoint(results.failures):
            for machine in list(results.unreported):
                if results.failures[machine] >= _FAILURES_IN_A_CLUSTER:
                    self._tell(machine, job, results.unreported.pop(machine))

    def _tell(self, machine: str, job: Job, runs: list[str]) -> None:
        if (peer := self._executors.peers.get(machine)) and not peer.dialled:
            self._context.send(peer, SucceededElsewhere(job.user, runs))

    def validate(self, table: JobTable) -> None:
        assert self._clusters.keys() <= table.clusters.keys(), "the results of an ended cluster are kept"
