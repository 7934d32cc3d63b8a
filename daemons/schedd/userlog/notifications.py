"""Which events a job's owner is told of, and in what words. The shadow delivers them."""

from __future__ import annotations

from collections import Counter

import attrs

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import HoldCode
from pybatchd.common.job.notification import NotifyWhen, addresses_in
from pybatchd.common.protocol.messages.shadow import Notify
from pybatchd.daemons.schedd.model.job import Job
from pybatchd.daemons.schedd.model.job_table import Queue
from pybatchd.daemons.schedd.userlog.shadows import Shadows

_EVENTS: dict[int, tuple[str, ...]] = {
    NotifyWhen.ALWAYS: ("completed", "failed", "held", "removed", "retried"),
    NotifyWhen.COMPLETE: ("completed", "failed"),
    NotifyWhen.ERROR: ("failed", "held"),
    NotifyWhen.START: ("started",),
}
_VERBS = {"held": "is held", "removed": "was removed", "retried": "will run again"}
_WANTED_HOLDS = (HoldCode.USER_REQUEST, HoldCode.SUBMITTED_ON_HOLD, HoldCode.SPOOLING_INPUT)
_DETAILS = {
    "Batch": "JobBatchName",
    "DAG node": "DAGNodeName",
    "Command": "Cmd",
    "Folder": "Iwd",
    "Machine": "LastRemoteHost",
    "Error file": "Err",
}
_LONGEST_LINE = 900


@attrs.define
class _Tally:
    """Of one cluster, or of all the nodes of one DAG."""

    job: Job
    addresses: list[str]
    sent: int = 0
    withheld: Counter[str] = attrs.Factory(Counter)


class Notifications:
    def __init__(self, queue: Queue, shadows: Shadows) -> None:
        self._queue = queue
        self._shadows = shadows
        # By the cluster whose leaving closes them, and then by whether they count its children.
        self._tallies: dict[int, dict[bool, _Tally]] = {}

    def note_exit(self, job: Job) -> None:
        ad = job.ad
        if not ad.get("JobNotification"):
            return
        if ad.boolean("ExitBySignal"):
            self.note(job, "failed", f"It was ended by signal {ad.integer('ExitSignal')}.")
        else:
            code = ad.integer("ExitCode")
            event = "completed" if code == ad.integer("JobSuccessExitCode") else "failed"
            self.note(job, event, f"It exited with code {code}.")

    def note_hold(self, job: Job, reason: str, code: int) -> None:
        if code not in _WANTED_HOLDS:
            self.note(job, "held", reason)

    def note(self, job: Job, event: str, reason: str = "") -> None:
        if not job.ad.get("JobNotification") or event not in _EVENTS.get(
            job.ad.integer("JobNotification"), ()
        ):
            return
        tally, most = self._tally_of(job), self._queue.settings.mending.max_notifications
        if tally.sent >= most:
            tally.withheld[event] += job.size
            return
        tally.sent += 1
        tally.withheld += Counter({event: job.size - 1})
        headline = f"Job {job.id} {_VERBS.get(event, event)}"
        lines = [f"{headline}. {reason}", "", *_details(job.ad)]
        if tally.sent == most:
            lines += ["", "Further notifications of its cluster or DAG are summed up when that has ended."]
        self._send(job, str(job.id), event, self._addresses(job), headline, lines)

    def close(self, cluster: int) -> None:
        """It has left the queue."""
        for tally in self._tallies.pop(cluster, {}).values():
            if tally.withheld:
                headline = f"Cluster {cluster} has ended"
                counts = [f"{event}: {count}" for event, count in sorted(tally.withheld.items())]
                lines = [f"{headline}. Besides the {tally.sent} that were sent, its events were:", *counts]
                self._send(tally.job, str(cluster), "summary", tally.addresses, headline, lines)

    def _tally_of(self, job: Job) -> _Tally:
        parent = job.cluster.parent
        cluster = parent if parent is not None and parent in self._queue.clusters else job.id.cluster
        tallies, is_child = self._tallies.setdefault(cluster, {}), cluster == parent
        if is_child not in tallies:
            tallies[is_child] = _Tally(job, self._addresses(job))
            if not self._queue.settings.mending.can_notify:
                reason = "the job asks for a notification, but neither MAIL nor NOTIFY_HOOK is set"
                self._queue.warn("notification_not_sent", job=str(job.id), reason=reason)
        return tallies[is_child]

    def _addresses(self, job: Job) -> list[str]:
        try:
            names = addresses_in(job.ad.string("NotifyUser") or job.ad.string("Owner"))
        except UserError as error:
            self._queue.warn("notification_not_mailed", job=str(job.id), reason=error.problem)
            return []
        domain = self._queue.settings.mending.email_domain
        return [name if "@" in name or not domain else f"{name}@{domain}" for name in names]

    def _send(
        self, job: Job, about: str, event: str, addresses: list[str], headline: str, lines: list[str]
    ) -> None:
        if self._queue.settings.mending.can_notify:
            text = "".join(_one_line(line) + "\n" for line in lines)
            self._shadows.notify(job, Notify(about, event, addresses, f"[pybatchd] {headline}", text))


def _details(job: ClassAd) -> list[str]:
    return [f"{label}: {text}" for label, name in _DETAILS.items() if (text := job.string(name))]


def _one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text[:_LONGEST_LINE]).rstrip()
