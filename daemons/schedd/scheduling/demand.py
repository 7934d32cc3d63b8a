"""Telling the negotiator which autoclusters want slots, and keeping its reasons for not matching them."""

from __future__ import annotations

from itertools import islice

import attrs

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.causes import Cause
from pybatchd.common.protocol.messages.claims import AutoclusterDemand, Demand, NodeDemand, WatchDemand
from pybatchd.common.protocol.messages.explain import UnmatchedReason, UnmatchedReasons
from pybatchd.daemons.runtime.events import Close, Peer
from pybatchd.daemons.schedd.lifecycle.executors import Executors
from pybatchd.daemons.schedd.model import StepContext, Transaction
from pybatchd.daemons.schedd.model.interning import interned
from pybatchd.daemons.schedd.scheduling.autoclusters import Autocluster, Autoclusters

# While claims are reused the counts change with every job, and the negotiator need not hear of each.
_COUNT_DELAY_S = 0.5
# This keeps a Demand within a frame. Further new autoclusters follow in the next steps.
_MAX_NEW_AUTOCLUSTERS = 2000


@attrs.define
class DemandReporter:
    """Keeps the negotiator's view of our autoclusters and concurrency limits up to date."""

    _context: StepContext
    _transaction: Transaction
    _autoclusters: Autoclusters
    _executors: Executors
    _negotiator: Peer | None = None
    _epoch: str | None = None
    _must_resend_all: bool = False
    # The size that the negotiator was last told, for each autocluster that it knows.
    _shown: dict[Autocluster, int] = attrs.Factory(dict)
    _unshown: dict[Autocluster, None] = attrs.Factory(dict)
    # Their sizes have changed, but not by enough to be told at once.
    _recounted: dict[Autocluster, None] = attrs.Factory(dict)
    _matches_seen: list[str] = attrs.Factory(list)
    _limits_told: dict[str, float] = attrs.Factory(dict)
    _told_at: float = 0.0
    # The negotiator's latest reason for not matching each autocluster.
    findings: dict[Autocluster, UnmatchedReason] = attrs.Factory(dict)
    # A submit has waited for the negotiator in vain, and it has said nothing since.
    is_negotiator_slow: bool = False

    @property
    def is_watched(self) -> bool:
        return self._negotiator is not None

    def awaits_finding(self, autocluster: Autocluster) -> bool:
        is_shown = self.is_watched and autocluster in self._shown
        return is_shown and autocluster not in self.findings and not self.is_negotiator_slow

    def on_findings(self, peer: Peer, updates: UnmatchedReasons) -> None:
        if peer is self._negotiator:
            self.is_negotiator_slow = False
            for autocluster_id, finding in updates.by_autocluster.items():
                if autocluster := self._autoclusters.by_id.get(autocluster_id):
                    self.findings[autocluster] = _with_shared_texts(finding)
                    if finding.cause is Cause.AVOIDING or finding.is_hopeless:
                        self._stop_avoiding(autocluster)

    def _stop_avoiding(self, autocluster: Autocluster) -> None:
        """Let retries back onto the machines where they failed, because there is no other for them."""
        for job in autocluster.jobs.values() if autocluster.ad.string("AvoidedMachines") else ():
            self._transaction.edit(job)["AvoidedUntil"] = 0

    def watch(self, peer: Peer, request: WatchDemand) -> None:
        if self._negotiator not in (None, peer):
            self._context.effects.append(Close(self._negotiator))
        self._negotiator, self._epoch = peer, request.epoch
        self._autoclusters.read_also(request.attributes)
        # The negotiator counts the answers, so each watch gets one of its own.
        self.start_over()
        self.settle()

    def start_over(self) -> None:
        self._must_resend_all = True

    def disconnected(self, peer: Peer) -> None:
        if peer is self._negotiator:
            self._negotiator = self._epoch = None
            self.findings = {}

    def see_match(self, match: str) -> bool:
        """Return whether the present negotiator made this match, and so has counted its limits."""
        is_counted = self._epoch is not None and match.startswith(self._epoch)
        if is_counted:
            self._matches_seen.append(match)
        return is_counted

    def settle(self) -> None:
        changed, self._autoclusters.changed = self._autoclusters.changed, {}
        if self._negotiator is None:
            return
        if self._must_resend_all:
            self._shown, self._unshown, self._recounted = {}, {}, {}
            changed = dict.fromkeys(self._autoclusters.by_id.values())
            self.findings = {each: finding for each, finding in self.findings.items() if each in changed}
        updates = [] if self._context.is_winding_down else self._urgent_updates(changed)
        limits, now = self._executors.limits_in_use, self._context.now.steady
        is_urgent = updates or self._must_resend_all or self._matches_seen or limits != self._limits_told
        if not is_urgent and not (self._recounted and now >= self._told_at + _COUNT_DELAY_S):
            if self._recounted:
                self._context.wake_by(self._told_at + _COUNT_DELAY_S)
            return
        updates += [self._show(autocluster) for autocluster in self._recounted if autocluster in self._shown]
        self._limits_told = dict(limits)
        self._context.send(
            self._negotiator, Demand(self._must_resend_all, updates, self._matches_seen, self._limits_told)
        )
        self._must_resend_all, self._recounted, self._matches_seen, self._told_at = False, {}, [], now

    def validate(self) -> None:
        if self._negotiator and not self._context.is_winding_down:
            known = {each for each in (*self._shown, *self._unshown) if each.jobs}
            assert known == set(self._autoclusters.by_id.values()), "the negotiator will miss an autocluster"
            assert all(each.jobs for each in self._shown), (
                "the negotiator was not told of an empty autocluster"
            )

    def _urgent_updates(self, changed: dict[Autocluster, None]) -> list[AutoclusterDemand]:
        """Return updates of the autoclusters that are new, are empty or have doubled in size."""
        updates = []
        for autocluster in changed:
            if autocluster not in self._shown:
                self._unshown[autocluster] = None
            elif autocluster.jobs and autocluster.size < 2 * self._shown[autocluster]:
                self._recounted[autocluster] = None
            else:
                updates.append(self._show(autocluster))
        for autocluster in list(islice(self._unshown, _MAX_NEW_AUTOCLUSTERS)):
            del self._unshown[autocluster]
            if autocluster.jobs:
                updates.append(self._show(autocluster))
        if self._unshown:
            self._context.wake_by(self._context.now.steady)
        return updates

    def _show(self, autocluster: Autocluster) -> AutoclusterDemand:
        if not autocluster.jobs:
            del self._shown[autocluster]
            self.findings.pop(autocluster, None)
            return AutoclusterDemand(autocluster.id, autocluster.submitter, 0, autocluster.priority, 0)
        is_new = autocluster not in self._shown
        self._shown[autocluster] = autocluster.size
        return AutoclusterDemand(
            autocluster.id,
            autocluster.submitter,
            autocluster.size,
            autocluster.priority,
            autocluster.first().id.cluster,
            self._with_our_name(autocluster.ad) if is_new else None,
            [NodeDemand(self._with_our_name(k.ad), len(k.numbers)) for k in autocluster.node_kinds if is_new],
        )

    def _with_our_name(self, ad: ClassAd) -> ClassAd:
        """Return a copy that names us, because a machine may rest for the jobs of one schedd only."""
        named = ad.copy()
        named["ScheddName"] = self._context.identity.name
        return named


def _with_shared_texts(finding: UnmatchedReason) -> UnmatchedReason:
    """Keep each text once. The reasons of many autoclusters differ in a line at most."""
    edits = {interned(name): interned(text) for name, text in finding.edits.items()}
    details = list(map(interned, finding.details))
    return finding.replace(brief=interned(finding.brief), details=details, edits=edits)
