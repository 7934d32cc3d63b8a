"""Which events a job's owner is told of, and in what words. The shadow delivers them."""

from __future__ import annotations

from collections import Counter

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.notification import NotifyWhen, addresses_in
from pybatchd.common.protocol.messages.shadow import Notify
from pybatchd.daemons.schedd.model import JobTable, QueueEntry, StepContext
from pybatchd.daemons.schedd.userlog.shadows import Shadows

_EVENTS: dict[int, tuple[str, ...]] = {
    NotifyWhen.ALWAYS: ("completed", "failed", "held", "removed", "retried"),
    NotifyWhen.COMPLETE: ("completed", "failed"),
    NotifyWhen.ERROR: ("failed", "held"),
    NotifyWhen.START: ("started",),
}
_VERBS = {"held": "is held", "removed": "was removed", "retried": "will run again"}
_INTENDED_HOLDS = (HoldCode.USER_REQUEST, HoldCode.SUBMITTED_ON_HOLD, HoldCode.SPOOLING_INPUT)
_DETAILS = {
    "Batch": "JobBatchName",
    "DAG node": "DAGNodeName",
    "Command": "Cmd",
    "Folder": "Iwd",
    "Machine": "LastRemoteHost",
    "Error file": "Err",
}
_MAX_TEXT_CHARS = 900


@attrs.define
class _Quota:
    """Counts the notifications of one cluster, or of all the nodes of one DAG, up to their limit."""

    job: QueueEntry
    addresses: list[str]
    sent: int = 0
    withheld: Counter[str] = attrs.Factory(Counter)


@attrs.define
class Notifications:
    """Sends the notifications that a job asks for, up to MAX_NOTIFICATIONS_PER_CLUSTER."""

    _context: StepContext
    _table: JobTable
    _shadows: Shadows
    # The keys are the cluster whose end closes a quota, and whether the quota is for its children.
    _quotas: dict[int, dict[bool, _Quota]] = attrs.Factory(dict)

    def notify_exit(self, job: QueueEntry) -> None:
        ad = job.ad
        if not ad.get("JobNotification"):
            return
        if ad.boolean("ExitBySignal"):
            self.notify(job, "failed", f"It was ended by signal {ad.integer('ExitSignal')}.")
        else:
            code = ad.integer("ExitCode")
            event = "completed" if code == ad.integer("JobSuccessExitCode") else "failed"
            self.notify(job, event, f"It exited with code {code}.")

    def notify_hold(self, job: QueueEntry, reason: str, code: int) -> None:
        if code not in _INTENDED_HOLDS:
            self.notify(job, "held", reason)

    def notify(self, job: QueueEntry, event: str, reason: str = "") -> None:
        if event not in _EVENTS.get(job.ad.integer("JobNotification"), ()):
            return
        quota, most = self._quota_of(job), self._context.settings.max_notifications
        if quota.sent >= most:
            quota.withheld[event] += job.size
            return
        quota.sent += 1
        quota.withheld += Counter({event: job.size - 1})
        headline = f"Job {job.id} {_VERBS.get(event, event)}"
        lines = [f"{headline}. {reason}", "", *_details(job.ad)]
        if quota.sent == most:
            lines += ["", "Further notifications of its cluster or DAG are summed up when that has ended."]
        self._send(job, str(job.id), event, self._addresses(job), headline, lines)

    def on_cluster_ended(self, cluster: int) -> None:
        """Send a summary of the notifications that were withheld for the cluster or its children."""
        for quota in self._quotas.pop(cluster, {}).values():
            if quota.withheld:
                headline = f"Cluster {cluster} has ended"
                counts = [f"{event}: {count}" for event, count in sorted(quota.withheld.items())]
                lines = [f"{headline}. Besides the {quota.sent} that were sent, its events were:", *counts]
                self._send(quota.job, str(cluster), "summary", quota.addresses, headline, lines)

    def _quota_of(self, job: QueueEntry) -> _Quota:
        parent = job.cluster.parent
        cluster = parent if parent is not None and parent in self._table.clusters else job.id.cluster
        quotas, is_child = self._quotas.setdefault(cluster, {}), cluster == parent
        if is_child not in quotas:
            quotas[is_child] = _Quota(job, self._addresses(job))
            if not self._context.settings.can_notify:
                reason = "the job asks for a notification, but neither MAIL nor NOTIFY_HOOK is set"
                self._context.warn("notification_not_sent", job=str(job.id), reason=reason)
        return quotas[is_child]

    def _addresses(self, job: QueueEntry) -> list[str]:
        try:
            names = addresses_in(job.ad.string("NotifyUser") or job.ad.string("Owner"))
        except UserError as error:
            self._context.warn("notification_not_mailed", job=str(job.id), reason=error.problem)
            return []
        domain = self._context.settings.email_domain
        return [name if "@" in name or not domain else f"{name}@{domain}" for name in names]

    def _send(
        self, job: QueueEntry, about: str, event: str, addresses: list[str], headline: str, lines: list[str]
    ) -> None:
        if self._context.settings.can_notify:
            text = "".join(_one_line(line) + "\n" for line in lines)
            self._shadows.notify(job, Notify(about, event, addresses, f"[pybatchd] {headline}", text))


def _details(job: ClassAd) -> list[str]:
    return [f"{label}: {text}" for label, name in _DETAILS.items() if (text := job.string(name))]


def _one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text[:_MAX_TEXT_CHARS]).rstrip()
