"""Trying other hosts when a job cannot start for a cause that may be the host's, such as a missing program.

The job avoids its StartFailedHosts. It is held once the negotiator finds that no other machine would take it,
with the last failure's reason and codes, which its ad keeps until then.
"""

from __future__ import annotations

import errno

import attrs

from pybatchd.common.job.codes import HoldCode, Universe
from pybatchd.common.protocol.messages.explain import UnmatchedReasons
from pybatchd.common.protocol.messages.runs import RunEnded, RunOutcome
from pybatchd.common.userlog.events import EventType
from pybatchd.daemons.schedd.lifecycle.actions import JobActions
from pybatchd.daemons.schedd.model import Job, JobTable, QueueEntry, Transaction
from pybatchd.daemons.schedd.model.job import IDLE
from pybatchd.daemons.schedd.model.job_ads import require_also
from pybatchd.daemons.schedd.scheduling.autoclusters import Autocluster, Autoclusters
from pybatchd.daemons.schedd.scheduling.demand import DemandReporter
from pybatchd.daemons.schedd.userlog.event_queue import UserLogs

_HOSTS = "StartFailedHosts"
_ELSEWHERE = f"(stringListIMember(TARGET.StartdName, MY.{_HOSTS}) =!= true)"
_OF_THE_HOST = (
    HoldCode.FAILED_TO_CREATE_PROCESS,
    HoldCode.UNABLE_TO_OPEN_INPUT,
    HoldCode.UNABLE_TO_OPEN_OUTPUT,
    HoldCode.IWD_ERROR,
)
# A misspelt program must not be tried on every host of a large pool.
_MAX_HOSTS = 16


def may_be_the_hosts_fault(job: Job, ended: RunEnded) -> bool:
    """Whether a run that never started might have started on another host."""
    is_of_the_host = ended.hold_code in _OF_THE_HOST and ended.hold_subcode != errno.E2BIG
    has_a_choice = job.universe in (Universe.VANILLA, Universe.PARALLEL)
    return ended.outcome is RunOutcome.FAILED and is_of_the_host and has_a_choice


@attrs.define
class StartFailures:
    """Sends a job that could not start to another host, and holds it when none is left."""

    _table: JobTable
    _transaction: Transaction
    _logs: UserLogs
    _actions: JobActions
    _autoclusters: Autoclusters
    _demand: DemandReporter

    def on_failure(self, job: Job, host: str, ended: RunEnded) -> None:
        ad = self._transaction.edit(job)
        earlier = list(filter(None, ad.string(_HOSTS).split(",")))
        # The order is fixed, so that jobs which failed on the same hosts share an autocluster.
        ad[_HOSTS] = ",".join(sorted({*earlier, host}))
        ad["StartFailure"] = ended.reason
        ad["StartFailureCode"], ad["StartFailureSubCode"] = ended.hold_code, ended.hold_subcode
        # Without a negotiator, nobody could say whether another host exists.
        if host in earlier or len(earlier) + 1 >= _MAX_HOSTS or not self._demand.is_watched:
            self._hold(job)
            return
        ad["VacateReason"] = message = f"It could not start on {host}. {ended.reason}"
        self._logs.record(job, EventType.SHADOW_EXCEPTION, {"Message": message})
        require_also(ad, _ELSEWHERE, _HOSTS)
        self._transaction.set_status(job, IDLE)

    def on_findings(self, findings: UnmatchedReasons) -> None:
        for name in findings.by_autocluster:
            if (autocluster := self._autoclusters.by_id.get(name)) and self._has_no_host_left(autocluster):
                self._table.dirty.update(dict.fromkeys(autocluster.jobs.values()))

    def on_changed(self, job: QueueEntry) -> None:
        """Hold a job that has been placed in an autocluster for which no host is left."""
        if _HOSTS in job.ad.stored and self._has_no_host_left(self._autoclusters.autocluster_of(job)):
            self._hold(job)

    def _has_no_host_left(self, autocluster: Autocluster | None) -> bool:
        if autocluster is None:
            return False
        if _HOSTS not in (autocluster.node_kinds[0] if autocluster.node_kinds else autocluster).ad:
            return False
        finding = self._demand.findings.get(autocluster)
        return finding is not None and finding.is_hopeless

    def _hold(self, job: QueueEntry) -> None:
        """Hold the job, and name the hosts. After a release it tries all of them again."""
        ad = self._transaction.edit(job)
        reason = f"{ad.string('StartFailure')} It could not start on {ad.string(_HOSTS).replace(',', ', ')}."
        code, subcode = ad.integer("StartFailureCode"), ad.integer("StartFailureSubCode")
        for name in (_HOSTS, "StartFailure", "StartFailureCode", "StartFailureSubCode", "VacateReason"):
            ad.pop(name)
        self._actions.hold(job, reason, code, subcode)
