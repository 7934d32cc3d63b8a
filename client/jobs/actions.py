"""Acts on jobs, and finds out whether their machines carried the action out."""

from __future__ import annotations

import time
from bisect import bisect_right
from typing import NamedTuple

from pybatchd.common.base.backoff import backoff_pauses
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.job.contact import LOST_AT
from pybatchd.common.job.ids import JobSpan
from pybatchd.common.protocol.messages.queue import Acted, ActedOnId, Action, ActOnJobs, Selection
from pybatchd.jobs.schedd_client import ScheddClient, id_of, job_id_of
from pybatchd.jobs.selection import narrowed

# The schedd answers these actions as soon as it has told the machine, so the client waits this long for the
# effect. A job may take minutes to vacate gracefully, so that wait is short.
_PATIENCE_S = {Action.SUSPEND: 10.0, Action.CONTINUE: 10.0, Action.VACATE_FAST: 10.0, Action.VACATE: 3.0}
_FIRST_PAUSE_S = 0.01
_MAX_PAUSE_S = 0.5
_HAS_A_SLOT = f"JobStatus == {JobStatus.RUNNING.value} || JobStatus == {JobStatus.SUSPENDED.value}"
_NAMES = ["ClusterId", "ProcId", "JobStatus", "NumVacates", LOST_AT]


class ActionResult(NamedTuple):
    """What an action did. Each selected job is in exactly one of the four counts."""

    changed: int
    already_so: int
    wrong_status: int
    # The schedd told these jobs' machines, but the jobs had not changed when the client stopped waiting.
    pending: int
    # The schedd's reasons, as sentences.
    notes: list[str]
    # For an action that machines carry out: the running or suspended jobs that show no effect.
    unaffected: frozenset[str]
    # Whether the host of one of those is out of contact.
    is_out_of_contact: bool = False

    @property
    def selected(self) -> int:
        return self.changed + self.already_so + self.wrong_status + self.pending


def act(client: ScheddClient, request: ActOnJobs) -> ActionResult:
    return _result(*_carry_out(client, request))


def act_on_each(client: ScheddClient, request: ActOnJobs, spans: list[JobSpan]) -> dict[str, ActionResult]:
    """Act in one commit on sorted spans that do not overlap, and return each one's result."""
    ids, firsts = list(map(str, spans)), [span.first for span in spans]
    selection = request.selection.replace(ids=ids, owners=[])
    answer, before, unaffected = _carry_out(client, request.replace(selection=selection, is_itemized=True))
    running: list[dict[str, ClassAd]] = [{} for _ in spans]
    for job, ad in before.items():
        running[bisect_right(firsts, job_id_of(ad)) - 1][job] = ad
    return {
        name: _result(acted, jobs, unaffected.intersection(jobs))
        for name, acted, jobs in zip(ids, answer.by_id, running, strict=True)
    }


def _carry_out(client: ScheddClient, request: ActOnJobs) -> tuple[Acted, dict[str, ClassAd], frozenset[str]]:
    """Return the answer, the jobs whose machines had to act, and those of them that show no effect."""
    before = _running_jobs(client, request.selection) if request.action in _PATIENCE_S else {}
    answer = client.ask(request)
    parts: list[Acted | ActedOnId] = [answer, *answer.by_id]
    if not (before and any(part.changed for part in parts)):
        return answer, before, frozenset(before)
    left_alone = max(0, len(before) - sum(part.changed + part.already_so for part in parts))
    return answer, before, _await_effect(client, request.action, before, left_alone)


def _result(
    answer: Acted | ActedOnId, before: dict[str, ClassAd], unaffected: frozenset[str]
) -> ActionResult:
    left_alone = max(0, len(before) - answer.changed - answer.already_so)
    pending = min(answer.changed, max(0, len(unaffected) - left_alone))
    counts = answer.changed - pending, answer.already_so, answer.wrong_status, pending
    return ActionResult(*counts, answer.notes, unaffected, any(LOST_AT in before[job] for job in unaffected))


def _running_jobs(client: ScheddClient, selection: Selection) -> dict[str, ClassAd]:
    return {id_of(ad): ad for ad in client.ads(narrowed(selection, _HAS_A_SLOT), _NAMES)}


def _await_effect(
    client: ScheddClient, action: Action, unchanged: dict[str, ClassAd], left_alone: int
) -> frozenset[str]:
    """Wait until only as many jobs are unchanged as the schedd left alone. Return the unchanged ones."""
    deadline, pauses = time.monotonic() + _PATIENCE_S[action], backoff_pauses(_FIRST_PAUSE_S, _MAX_PAUSE_S)
    unreachable = sum(LOST_AT in ad for ad in unchanged.values())
    while len(unchanged) > max(left_alone, unreachable) and time.monotonic() < deadline:
        time.sleep(next(pauses))
        now = _running_jobs(client, Selection(list(unchanged)))
        unchanged = {job: ad for job, ad in unchanged.items() if _is_unchanged(action, ad, now.get(job))}
    return frozenset(unchanged)


def _is_unchanged(action: Action, before: ClassAd, now: ClassAd | None) -> bool:
    if now is None or now.get("NumVacates") != before.get("NumVacates"):
        return False
    if action is Action.SUSPEND:
        return now.integer("JobStatus") == JobStatus.RUNNING
    return action is not Action.CONTINUE or now.integer("JobStatus") == JobStatus.SUSPENDED
