"""Which events a job's owner is told of, and in what words. The shadow delivers them."""

from __future__ import annotations

from collections import Counter, OrderedDict

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.base.printable import printable
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import INTENDED_HOLDS
from pybatchd.common.job.notification import NotifyWhen, addresses_in
from pybatchd.common.job.outcome import awaits_release, has_succeeded, is_dag_manager
from pybatchd.common.pool.batch_summary import summary_text, title_of
from pybatchd.common.pool.worker_names import worker_name
from pybatchd.common.protocol.messages.shadow import Notify
from pybatchd.daemons.schedd.model import JobTable, QueueEntry, StepContext, Transaction
from pybatchd.daemons.schedd.model.batch_records import Batch
from pybatchd.daemons.schedd.model.batch_reports import BatchReports
from pybatchd.daemons.schedd.model.job import HELD, IDLE, RUNNING, SUSPENDED
from pybatchd.daemons.schedd.model.records import Notification
from pybatchd.daemons.schedd.userlog.outbox import Outbox

_EVENTS: dict[int, tuple[str, ...]] = {
    NotifyWhen.ALWAYS: ("completed", "failed", "held", "removed", "retried"),
    NotifyWhen.COMPLETE: ("completed", "failed"),
    NotifyWhen.ERROR: ("failed", "held"),
    NotifyWhen.START: ("started",),
}
_VERBS = {"held": "is held", "removed": "was removed", "retried": "will run again"}
_DETAILS = {
    "Batch": "JobBatchName",
    "DAG node": "DAGNodeName",
    "Command": "Cmd",
    "Folder": "Iwd",
    "Machine": "LastRemoteHost",
    "Error file": "Err",
}
_MAX_TEXT_CHARS = 900
# A batch is looked at once it has not changed for this long. By then a DAG has submitted its next nodes.
_QUIET_S = 3.0


@attrs.define
class _Allowance:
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
    _transaction: Transaction
    _outbox: Outbox
    # The keys are the cluster whose end closes an allowance, and whether the allowance is for its children.
    _allowances: dict[int, dict[bool, _Allowance]] = attrs.Factory(dict)
    # When to look whether each batch has only held jobs left, the earliest first.
    _quiet_at: OrderedDict[int, float] = attrs.Factory(OrderedDict)

    def notify_exit(self, job: QueueEntry) -> None:
        if (ad := job.ad).get("JobNotification"):
            ending = f"exited with code {ad.integer('ExitCode')}"
            if ad.boolean("ExitBySignal"):
                ending = f"was ended by signal {ad.integer('ExitSignal')}"
            self.notify(job, "completed" if has_succeeded(ad) else "failed", f"It {ending}.")

    def notify_hold(self, job: QueueEntry, reason: str, code: int) -> None:
        if self._context.settings.can_notify:
            self._look_again(job.cluster.batch)
        if code not in INTENDED_HOLDS:
            self.notify(job, "held", reason)

    def notify(self, job: QueueEntry, event: str, reason: str = "") -> None:
        if event not in _EVENTS.get(job.ad.integer("JobNotification"), ()):
            return
        allowance, most = self._allowance_of(job), self._context.settings.max_notifications
        if allowance.sent >= most:
            allowance.withheld[event] += job.size
            return
        allowance.sent += 1
        allowance.withheld += Counter({event: job.size - 1})
        headline = f"Job {job.id} {_VERBS.get(event, event)}"
        lines = [f"{headline}. {reason}", "", *_details(job.ad)]
        if allowance.sent == most:
            lines += ["", "Further notifications of its cluster or DAG are summed up when that has ended."]
        addresses = self._addresses_in(job.ad.string("NotifyUser") or job.ad.string("Owner"), str(job.id))
        self._send(job, str(job.id), event, addresses, headline, lines)

    def on_cluster_ended(self, cluster: int) -> None:
        """Send a summary of the notifications that were withheld for the cluster or its children."""
        for allowance in self._allowances.pop(cluster, {}).values():
            if allowance.withheld:
                headline = f"Cluster {cluster} has ended"
                counts = [f"{event}: {count}" for event, count in sorted(allowance.withheld.items())]
                lines = [
                    f"{headline}. Besides the {allowance.sent} that were sent, its events were:",
                    *counts,
                ]
                self._send(allowance.job, str(cluster), "summary", allowance.addresses, headline, lines)

    def settle(self) -> None:
        """Store the message of each batch that has ended, or in which only held jobs are left."""
        changes, now = self._transaction.changes.batches, self._context.now.steady
        for batch in changes.ended:
            if batch.notify and batch.ended_at is not None:
                self._tell_of(batch, "batch")
        for batch in changes.batches.values():
            if batch.notify and batch.ended_at is None:
                self._look_again(batch.id)
        while self._quiet_at:
            batch_id, quiet_at = next(iter(self._quiet_at.items()))
            if quiet_at > now:
                self._context.wake_by(quiet_at)
                break
            del self._quiet_at[batch_id]
            quiet = self._transaction.batches.batch(batch_id)
            if quiet and quiet.notify and not quiet.has_told_of_holds and self._is_stuck(batch_id):
                changes.batches[batch_id], quiet.has_told_of_holds = quiet, True
                self._tell_of(quiet, "held")

    def write_summaries(self) -> None:
        """Complete the messages about batches. Call this before a step has changed anything."""
        archive = self._table.archive
        while self._outbox.unwritten:
            serial, waiting = self._outbox.unwritten.popitem()
            title, text = f"Batch {waiting.batch} has ended", ""
            if batch := archive.batches.batch(waiting.batch):
                summary = BatchReports(self._table).summary(batch, lambda ad: True)
                title = title_of(summary.batch) + ", with only held jobs" * (waiting.message.event == "held")
                text = summary_text(summary, archive.dag_nodes, self._context.now.wall) + "\n"
            message = waiting.message.replace(subject=f"[pybatchd] {title}", text=text)
            self._outbox.put(Notification(waiting.shadow, message), serial)

    def _tell_of(self, batch: Batch, event: str) -> None:
        if self._can_notify(about := str(batch.id)):
            shadow = worker_name("shadow", batch.user, self._context.identity.is_system_pool)
            message = Notify(about, event, self._addresses_in(batch.notify, about), "", "")
            self._outbox.put(Notification(shadow, message, batch.id))

    def _look_again(self, batch: int) -> None:
        self._quiet_at.pop(batch, None)
        self._quiet_at[batch] = self._context.now.steady + _QUIET_S

    def _is_stuck(self, batch: int) -> bool:
        """Whether only held jobs are left, and one of them was not held on purpose."""
        counts, with_holds = self._table.current_counts(), []
        for cluster in self._table.clusters_of(batch):
            statuses = counts.statuses_of(cluster).keys()
            if statuses & {IDLE, RUNNING, SUSPENDED} and not is_dag_manager(cluster.ad):
                return False
            if HELD in statuses:
                with_holds.append(cluster)
        return any(
            job.status is HELD and not awaits_release(job.ad)
            for cluster in with_holds
            for job in cluster.entries()
        )

    def _can_notify(self, about: str) -> bool:
        if not self._context.settings.can_notify:
            reason = "the job asks for a notification, but neither MAIL nor NOTIFY_HOOK is set"
            self._context.warn("notification_not_sent", job=about, reason=reason)
        return self._context.settings.can_notify

    def _allowance_of(self, job: QueueEntry) -> _Allowance:
        parent = job.cluster.parent
        cluster = parent if parent is not None and parent in self._table.clusters else job.id.cluster
        allowances, is_child = self._allowances.setdefault(cluster, {}), cluster == parent
        if is_child not in allowances:
            names = job.ad.string("NotifyUser") or job.ad.string("Owner")
            allowances[is_child] = _Allowance(job, self._addresses_in(names, str(job.id)))
            self._can_notify(str(job.id))
        return allowances[is_child]

    def _addresses_in(self, text: str, about: str) -> list[str]:
        try:
            names = addresses_in(text)
        except UserError as error:
            self._context.warn("notification_not_mailed", job=about, reason=error.problem)
            return []
        domain = self._context.settings.email_domain
        return [name if "@" in name or not domain else f"{name}@{domain}" for name in names]

    def _send(
        self, job: QueueEntry, about: str, event: str, addresses: list[str], headline: str, lines: list[str]
    ) -> None:
        if self._context.settings.can_notify:
            text = "".join(printable(line[:_MAX_TEXT_CHARS]).rstrip() + "\n" for line in lines)
            message = Notify(about, event, addresses, f"[pybatchd] {headline}", text)
            self._outbox.put(Notification(self._context.worker_of("shadow", job), message))


def _details(job: ClassAd) -> list[str]:
    return [f"{label}: {text}" for label, name in _DETAILS.items() if (text := job.string(name))]
