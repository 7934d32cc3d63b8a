"""Rests (quarantines) a machine whose disk is full, or that fails jobs which succeed elsewhere.

A user could fake failures, so a rest covers only those whose jobs failed. One user's failures close the
machine to that user. Failures of two users of one submit host close it to that host. Only failures of
different users on different hosts close it to everyone.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import attrs

from pybatchd.common.base.backoff import backoff_s
from pybatchd.common.classad import ClassAd, Expr, quote, unparse
from pybatchd.common.protocol.messages.blackhole import RunsExcused, SucceededElsewhere
from pybatchd.common.protocol.messages.runs import RunEnded, RunOutcome
from pybatchd.common.protocol.run_results import has_failed, has_succeeded
from pybatchd.daemons.startd.model.events import Context
from pybatchd.daemons.startd.model.records import Bundle, Slot
from pybatchd.daemons.startd.slots.advertiser import Advertiser
from pybatchd.daemons.startd.slots.claim_table import Claims
from pybatchd.daemons.startd.slots.machine import Machine

_MOST_USERS_OF_A_SCHEDD = 100
_MOST_FAILURES_OF_A_USER = 5000
_LONGEST_NAME = 256


class Scope(NamedTuple):
    """The jobs that a rest keeps off the machine. A field that is None matches all."""

    schedd: str | None = None
    user: str | None = None

    def covers(self, schedd: str, user: str) -> bool:
        return self.schedd in (None, schedd) and self.user in (None, user)

    def as_condition(self) -> str:
        parts = {"ScheddName": self.schedd, "User": self.user}
        tests = [f"TARGET.{name} =?= {quote(text)}" for name, text in parts.items() if text is not None]
        return " && ".join(tests)


class Rest(NamedTuple):
    """A rest that is in force."""

    scope: Scope
    reason: str
    ends_at: float


@attrs.define
class _RestPeriod:
    """The latest rest for one cause. A rest that follows soon after it lasts twice as long."""

    # How many rests came before this one, each soon after the last.
    repeats: int = 0
    ends_at: float = -math.inf


@attrs.define
class _FailureHistory:
    """The failures of one user of one schedd, since that user's last success here."""

    # The job id of each run that failed quickly, and those jobs that then succeeded elsewhere.
    failures: dict[str, str] = attrs.Factory(dict)
    confirmed: set[str] = attrs.Factory(set)
    rest: _RestPeriod = attrs.Factory(_RestPeriod)


@attrs.define
class Rests:
    """Counts quick failures, and begins and ends the machine's rests."""

    _machine: Machine
    _claims: Claims
    _ads: Advertiser
    _context: Context
    # By schedd and user.
    _histories: dict[str, dict[str, _FailureHistory]] = attrs.Factory(dict)
    _disk: _RestPeriod = attrs.Factory(_RestPeriod)
    _in_force: list[Rest] = attrs.Factory(list)
    _review_at: float = math.inf

    def reason_for(self, schedd: str, job: ClassAd) -> str:
        """Return why a rest keeps the job off this machine, or an empty string."""
        reasons = (rest.reason for rest in self._in_force if rest.scope.covers(schedd, job.string("User")))
        return f"the machine is resting: {reason}" if (reason := next(reasons, "")) else ""

    def public_ad(self, slot: Slot) -> ClassAd:
        """Return the slot's ad, with Requirements that exclude the jobs which a rest covers."""
        ad = self._machine.full_ad(slot)
        if rests := self._in_force:
            now = self._context.now
            ad["RestReason"] = "; ".join(rest.reason for rest in rests)
            ad["RestUntil"] = math.ceil(now.wall + max(rest.ends_at for rest in rests) - now.steady)
            if any(rest.scope == Scope() for rest in rests):
                ad["Requirements"] = False
            elif ad["Requirements"] is not False:
                others = (f"!({rest.scope.as_condition()})" for rest in rests)
                ad["Requirements"] = Expr(" && ".join([f"({unparse(ad['Requirements'])})", *others]))
        return ad

    def note_results(self, bundle: Bundle, rows: list[RunEnded]) -> None:
        """Count the results. Call it before they go to the schedd, which may need a refund first."""
        claim = bundle.claim
        if not self._histories.get(claim.schedd) and _are_plain_successes(bundle, rows):
            rows = []
        for row in rows:
            decisions = bundle.decisions.get(row.run)
            if not (decisions and decisions.stop):
                entry = bundle.open_runs[row.run]
                self._note_result(claim.schedd, entry.job_id, bundle.start.ad_of(entry), row)
        if self._in_force and claim.bundles:
            self._recall_if_covered(bundle)

    def _recall_if_covered(self, bundle: Bundle) -> None:
        if reason := self.reason_for(bundle.claim.schedd, bundle.samples[0]):
            self._claims.recall(bundle.claim, reason)

    def take_evidence(self, schedd: str, evidence: SucceededElsewhere) -> None:
        history = self._histories.get(schedd, {}).get(evidence.user)
        if history is None or self._is_in_force(history.rest):
            return
        history.confirmed.update(history.failures[run] for run in evidence.runs if run in history.failures)
        if 0 < self._machine.settings.rest.after_failures <= len(history.confirmed):
            self._begin(history.rest)
            self._context.tell_schedd(schedd, RunsExcused(list(history.failures)))
            history.failures.clear()
            history.confirmed.clear()
            self._review()

    def check_disk(self) -> None:
        """Rest while the disk is full. The rest ends once there is room, as one job may have filled it."""
        is_full = self._machine.measured.free_disk_kib < self._machine.settings.rest.below_free_disk_kib
        if is_full == self._is_in_force(self._disk):
            return
        if is_full:
            self._begin(self._disk)
        else:
            self._disk.ends_at = self._context.now.steady
        self._review()

    def finish_step(self) -> None:
        while self._context.is_due_else_set_timer(self._review_at):
            self.check_disk()
            self._review()

    def has_any(self) -> bool:
        """Return whether there is a rest, or a failure that counts towards one."""
        return bool(self._in_force) or any(self._histories.values())

    def end_all(self) -> None:
        self._histories.clear()
        self._disk = _RestPeriod()
        self._review()

    def _note_result(self, schedd: str, job_id: str, job: ClassAd, row: RunEnded) -> None:
        if has_failed(row, job):
            if not row.started_at or row.at - row.started_at <= self._machine.settings.rest.quick_failure_s:
                self._note_failure(schedd, job_id, job, row.run)
        elif (users := self._histories.get(schedd)) and has_succeeded(row, job):
            user = job.string("User")
            if user in users and not self._is_in_force(users[user].rest):
                del users[user]

    def _note_failure(self, schedd: str, job_id: str, job: ClassAd, run_id: str) -> None:
        user = job.string("User")
        if self.reason_for(schedd, job):
            self._context.tell_schedd(schedd, RunsExcused([run_id]))
        elif len(user) <= _LONGEST_NAME:
            users = self._histories.setdefault(schedd, {})
            failures = users.setdefault(user, _FailureHistory()).failures
            failures[run_id] = job_id
            if len(failures) > _MOST_FAILURES_OF_A_USER:
                del failures[next(iter(failures))]
            if len(users) > _MOST_USERS_OF_A_SCHEDD:
                del users[next(iter(users))]

    def _is_in_force(self, rest: _RestPeriod) -> bool:
        return self._context.now.steady < rest.ends_at

    def _begin(self, rest: _RestPeriod) -> None:
        now, settings = self._context.now.steady, self._machine.settings.rest
        is_relapse = now - rest.ends_at < settings.longest_s
        rest.repeats = rest.repeats + 1 if is_relapse else 0
        rest.ends_at = now + backoff_s(rest.repeats, settings.first_s, settings.longest_s)

    def _review(self) -> None:
        rests = self._for_failures()
        if self._is_in_force(self._disk):
            rests.insert(0, Rest(Scope(), "the disk of its execute folder is full", self._disk.ends_at))
        self._review_at = min((rest.ends_at for rest in rests), default=math.inf)
        if rests == self._in_force:
            return
        for rest in rests:
            if rest not in self._in_force:
                seconds = round(rest.ends_at - self._context.now.steady)
                self._context.warn("rest_began", reason=rest.reason, seconds=seconds)
        if not rests:
            self._context.log("rest_ended")
        self._in_force = rests
        for slot in self._machine.slots.values():
            self._ads.changed(slot)
            if slot.claim and slot.claim.bundles:
                self._recall_if_covered(slot.claim.bundles[0])

    def _for_failures(self) -> list[Rest]:
        """Return the rests for failures, latest end first. A wider rest lasts while two users' rests do."""
        resting = [
            (history.rest.ends_at, schedd, user)
            for schedd, users in self._histories.items()
            for user, history in users.items()
            if self._is_in_force(history.rest)
        ]
        resting.sort(reverse=True)
        by_schedd: dict[str, Rest] = {}
        what = "failed quickly here and did well elsewhere"
        for index, (ends_at, schedd, user) in enumerate(resting):
            if any(schedd != its_schedd and user != its_user for _, its_schedd, its_user in resting[:index]):
                return [Rest(Scope(), f"jobs of several users {what}", ends_at)]
            if schedd not in by_schedd:
                reason = f"jobs of {user} {what}, so it takes none of that user's"
                by_schedd[schedd] = Rest(Scope(schedd, user), reason, ends_at)
            elif by_schedd[schedd].scope.user is not None:
                reason = f"jobs of several users {what}, so it takes none from {schedd}"
                by_schedd[schedd] = Rest(Scope(schedd), reason, ends_at)
        return list(by_schedd.values())


def _are_plain_successes(bundle: Bundle, rows: list[RunEnded]) -> bool:
    """Return whether all of the runs exited with 0, and no job of the bundle takes that for a failure."""
    ads = [kind.ad for kind in bundle.start.kinds] + [bundle.open_runs[row.run].own for row in rows]
    is_zero_good = not any(ad.find("jobsuccessexitcode") for ad in ads)
    return is_zero_good and all(row.exit_code == 0 and row.outcome is RunOutcome.EXITED for row in rows)
