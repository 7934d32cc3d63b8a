"""Telling the negotiator which groups of jobs want slots."""

from __future__ import annotations

from itertools import islice

from pybatchd.common.job.causes import Cause
from pybatchd.common.protocol.messages.claims import AutoclusterDemand, Demand, WatchDemand
from pybatchd.common.protocol.messages.explain import UnmatchedReason, UnmatchedReasons
from pybatchd.daemons.runtime.events import Close, Peer
from pybatchd.daemons.schedd.lifecycle.executors import Executors
from pybatchd.daemons.schedd.model.job_table import Queue
from pybatchd.daemons.schedd.scheduling.autoclusters import Autocluster, Autoclusters

# While claims are reused the counts change with every job, and the negotiator need not hear of each.
_COUNT_DELAY_S = 0.5
# This keeps a Demand within a frame. The other new groups follow in the next steps.
_MOST_NEW_GROUPS = 2000


class DemandReporter:
    def __init__(self, queue: Queue, groups: Autoclusters, executors: Executors) -> None:
        self._queue = queue
        self._groups = groups
        self._executors = executors
        self._negotiator: Peer | None = None
        self._epoch: str | None = None
        self.is_winding_down = False
        self._owes_all = False
        self._shown: dict[Autocluster, int] = {}
        self._unshown: dict[Autocluster, None] = {}
        self._recounted: dict[Autocluster, None] = {}
        self._matches_seen: list[str] = []
        self._limits_told: dict[str, float] = {}
        self._told_at = 0.0
        # The negotiator's latest word on the groups that it was shown.
        self.findings: dict[Autocluster, UnmatchedReason] = {}
        # It has kept a submit waiting in vain, and has said nothing since.
        self.is_negotiator_slow = False

    @property
    def is_watched(self) -> bool:
        return self._negotiator is not None

    def awaits_finding(self, group: Autocluster) -> bool:
        is_shown = self.is_watched and group in self._shown
        return is_shown and group not in self.findings and not self.is_negotiator_slow

    def on_findings(self, peer: Peer, news: UnmatchedReasons) -> None:
        if peer is self._negotiator:
            self.is_negotiator_slow = False
            for group_id, finding in news.by_autocluster.items():
                if group := self._groups.by_id.get(group_id):
                    self.findings[group] = finding
                    if finding.cause is Cause.AVOIDING or finding.is_hopeless:
                        self._stop_avoiding(group)

    def _stop_avoiding(self, group: Autocluster) -> None:
        """A retry need not wait for another machine if there is none."""
        for job in group.jobs.values() if group.ad.string("AvoidedMachines") else ():
            self._queue.touch(job)
            job.ad["AvoidedUntil"] = 0

    def watch(self, peer: Peer, request: WatchDemand) -> None:
        if self._negotiator not in (None, peer):
            self._queue.effects.append(Close(self._negotiator))
        self._negotiator, self._epoch = peer, request.epoch
        self._groups.read_also(request.attributes)
        # The negotiator counts the answers, so each watch gets its own.
        self.start_over()
        self.settle()

    def start_over(self) -> None:
        self._owes_all = True

    def disconnected(self, peer: Peer) -> None:
        if peer is self._negotiator:
            self._negotiator = self._epoch = None
            self.findings = {}

    def see_match(self, match: str) -> bool:
        """Whether the present negotiator made it, and so has counted its concurrency limits."""
        is_counted = self._epoch is not None and match.startswith(self._epoch)
        if is_counted:
            self._matches_seen.append(match)
        return is_counted

    def settle(self) -> None:
        changed, self._groups.changed = self._groups.changed, {}
        if self._negotiator is None:
            return
        if self._owes_all:
            self._shown, self._unshown, self._recounted = {}, {}, {}
            changed = dict.fromkeys(self._groups.by_id.values())
            self.findings = {group: finding for group, finding in self.findings.items() if group in changed}
        news = [] if self.is_winding_down else self._news(changed)
        limits, now = self._executors.limits_in_use, self._queue.now.steady
        is_urgent = news or self._owes_all or self._matches_seen or limits != self._limits_told
        if not is_urgent and not (self._recounted and now >= self._told_at + _COUNT_DELAY_S):
            if self._recounted:
                self._queue.wake_by(self._told_at + _COUNT_DELAY_S)
            return
        news += [self._show(group) for group in self._recounted if group in self._shown]
        self._limits_told = dict(limits)
        self._queue.send(
            self._negotiator, Demand(self._owes_all, news, self._matches_seen, self._limits_told)
        )
        self._owes_all, self._recounted, self._matches_seen, self._told_at = False, {}, [], now

    def _news(self, changed: dict[Autocluster, None]) -> list[AutoclusterDemand]:
        """What cannot wait: groups that are new or empty, or that have outgrown what was shown of them."""
        news = []
        for group in changed:
            if group not in self._shown:
                self._unshown[group] = None
            elif group.jobs and group.size < 2 * self._shown[group]:
                self._recounted[group] = None
            else:
                news.append(self._show(group))
        for group in list(islice(self._unshown, _MOST_NEW_GROUPS)):
            del self._unshown[group]
            if group.jobs:
                news.append(self._show(group))
        if self._unshown:
            self._queue.wake_by(self._queue.now.steady)
        return news

    def _show(self, group: Autocluster) -> AutoclusterDemand:
        if not group.jobs:
            del self._shown[group]
            self.findings.pop(group, None)
            return AutoclusterDemand(group.id, group.submitter, 0, group.priority, 0)
        ad = None
        if group not in self._shown:
            # A machine may rest for the jobs of one schedd only.
            ad = group.ad.copy()
            ad["ScheddName"] = self._queue.identity.name
        self._shown[group] = group.size
        return AutoclusterDemand(
            group.id, group.submitter, group.size, group.priority, group.first().id.cluster, ad
        )
