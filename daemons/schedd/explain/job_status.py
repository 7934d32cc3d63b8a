"""Explains from a job's ad what has happened to it, and suggests commands that fix it."""

from __future__ import annotations

import math
import re
import shlex
import signal

from pybatchd.common.classad import ClassAd
from pybatchd.common.dag.resume_command import resume_command
from pybatchd.common.job.causes import Cause, format_utc
from pybatchd.common.job.codes import HoldCode, JobStatus
from pybatchd.common.job.contact import LOST_AT, LOST_HOST, describe_lost_contact, what_follows
from pybatchd.common.job.suspension import SuspendedBy
from pybatchd.common.protocol.messages.explain import Explanation, UnmatchedReason
from pybatchd.daemons.schedd.lifecycle.run_usage import folders_left_behind
from pybatchd.daemons.schedd.retry.resource_escalation import DISK, MEMORY

_LONGEST_BRIEF = 70
_MAX_TEXT_CHARS = 2000
_STDERR_LINES = 10
_SIGNAL_NAMES = {each.value: each.name for each in signal.Signals}
_DURATIONS: dict[int, str] = {
    HoldCode.JOB_DURATION_EXCEEDED: "AllowedJobDuration",
    HoldCode.JOB_EXECUTE_EXCEEDED: "AllowedExecuteDuration",
}
_HELD_BY_CHOICE = (HoldCode.USER_REQUEST, HoldCode.JOB_POLICY, HoldCode.SYSTEM_POLICY, HoldCode.QUARANTINED)
_EXIT_HINTS = {
    126: "A shell exits with 126 when a command is not executable.",
    127: "A shell exits with 127 when it cannot find a command. A job's PATH is not that of your shell.",
}


def explain_status(job: str, ad: ClassAd, *, is_queued: bool) -> Explanation:
    """Explain a job that is not idle."""
    status, place = ad.integer("JobStatus"), ad.string("RemoteHost", "the submit host")
    if status == JobStatus.RUNNING:
        return _running(job, ad, place)
    if status == JobStatus.SUSPENDED:
        return _suspended(job, ad.string("SuspendedBy"), place)
    if status == JobStatus.HELD:
        reason = ad.string("HoldReason")[:_MAX_TEXT_CHARS]
        details = [f"It is held: {reason}", *_last_run(ad)]
        fixes = (
            []
            if ad.get("HoldReasonCode") in (HoldCode.SPOOLING_INPUT, HoldCode.AWAITED_CLUSTER_FAILED)
            else [*_edits(job, ad), f"pyrelease {job}"]
        )
        return Explanation(job, Cause.HELD, _first_words(reason), details, fixes, _hold_likeness(ad))
    if status == JobStatus.REMOVED and ad.get("LastJobStatus") != JobStatus.COMPLETED:
        details = [f"It was removed: {ad.string('RemoveReason')[:_MAX_TEXT_CHARS]}"]
        if ad.get("LastJobStatus") == JobStatus.HELD:
            details.append(f"It had been held: {ad.string('LastHoldReason')[:_MAX_TEXT_CHARS]}")
        return Explanation(job, Cause.REMOVED, "removed", details + _last_run(ad), likeness=details[0])
    return _completed(job, ad, is_queued)


def explain_idle(job: str, ad: ClassAd, finding: UnmatchedReason) -> Explanation:
    """Explain an idle job, given the reason why it waits."""
    details = [*finding.details, *_last_run(ad)]
    if avoided := ad.string("AvoidedMachines"):
        until = format_utc(ad.number("AvoidedUntil"))
        details.append(f"Until {until} its retry avoids {avoided[:_MAX_TEXT_CHARS]}, where it failed.")
    if reason := ad.string("VacateReason"):
        details.append(f"It was last interrupted because: {reason[:_MAX_TEXT_CHARS]}")
    fixes = [_edit(job, finding.edits)] if finding.edits else []
    return Explanation(job, finding.cause, finding.brief, details, fixes)


def explain_lost_contact(job: str, ad: ClassAd) -> Explanation:
    details = [
        describe_lost_contact(ad),
        f"The host was last heard from at {format_utc(ad.number(LOST_AT))}, and may still run the job.",
        "You need not wait if it is off. If it is only cut off, the job then runs twice for a time.",
    ]
    brief = f"contact with {ad.string(LOST_HOST)} is lost; {what_follows(ad)}"
    return Explanation(job, Cause.DISCONNECTED, brief, details, [f"pyvacate -force {job}"])


def start_time_reason(ad: ClassAd, start: float) -> UnmatchedReason:
    when = format_utc(start)
    keyword = (
        "its cron_* schedule" if any(name.lower().startswith("cron") for name in ad) else "deferral_time"
    )
    return UnmatchedReason(
        Cause.START_TIME, f"starts at {when}", [f"It waits until {when}, as {keyword} asks."]
    )


def _suspended(job: str, by: str, place: str) -> Explanation:
    if by == SuspendedBy.DESK:
        brief = f"suspended for the person at the desk of {place.rpartition('@')[2]}"
        outlook = "It continues when that machine is left alone, or is evicted and runs again if it is not."
        return Explanation(job, Cause.SUSPENDED, brief, [f"It is {brief}.", outlook], [f"pyvacate {job}"])
    if by == SuspendedBy.POLICY:
        details = [f"It is suspended on {place} by the machine's policy, which decides when it continues."]
        return Explanation(job, Cause.SUSPENDED, "suspended by its machine's policy", details, [])
    details = [f"It is suspended on {place} by a user."]
    return Explanation(job, Cause.SUSPENDED, "suspended by a user", details, [f"pycontinue {job}"])


def _running(job: str, ad: ClassAd, place: str) -> Explanation:
    if throttle := ad.string("DAG_Throttle"):
        details = [
            f"The DAG runs. Steps that are ready to start wait for a throttle: {throttle[:_MAX_TEXT_CHARS]}."
        ]
        return Explanation(job, Cause.DAG_THROTTLE, _first_words(f"throttled by {throttle}"), details)
    return Explanation(job, Cause.RUNNING, "", [f"It runs on {place}."])


def _completed(job: str, ad: ClassAd, is_queued: bool) -> Explanation:
    ending = _ending(ad)
    if ad.get("ExitBySignal") is not True and ad.integer("ExitCode") == ad.integer("JobSuccessExitCode"):
        kept = [ad.string("SetAsideReason", "Its leave_in_queue keeps it in the queue.")] if is_queued else []
        details = [f"It completed and {ending}.", *_lost_folders(ad), *kept]
        return Explanation(job, Cause.COMPLETED, "completed", details)
    details = _last_run(ad) or [f"It {ending}."]
    advice, fixes = _next_step(job, ad)
    likeness = "" if "DAG_NodesTotal" in ad else f"{ending} {ad.integer('DAGManJobId')}"
    return Explanation(job, Cause.FAILED, ending, [*details, *advice], fixes, likeness)


def _next_step(job: str, ad: ClassAd) -> tuple[list[str], list[str]]:
    """Return advice and commands for a job that has failed for good."""
    if "DAG_NodesTotal" in ad:
        advice = [
            f"Failed nodes: {ad.integer('DAG_NodesFailed')}.",
            "Fix the cause and submit the DAG again, which skips the nodes that are done.",
            f"Its folder is {ad.string('Iwd')[:_MAX_TEXT_CHARS]}.",
        ]
        return advice, [resume_command(ad)]
    if "DAGManJobId" in ad:
        return [f"It is node {ad.string('DAGNodeName')} of DAG {ad.integer('DAGManJobId')}."], []
    return ["A job that has ended cannot be released. Fix the cause, and run it again."], [f"pyrerun {job}"]


def explain_rerun(job: str, cluster: int) -> Explanation:
    details = [f"It was queued again in cluster {cluster}. `pyq -why {cluster}` says what became of that."]
    return Explanation(job, Cause.RERUN, "queued again", details)


def _hold_likeness(ad: ClassAd) -> str:
    """A reason names files, hosts and amounts, so the codes are compared. A person's or a policy's is not."""
    code = ad.integer("HoldReasonCode")
    reason = re.sub(r"\d+", "", ad.string("HoldReason")) if code in _HELD_BY_CHOICE else ""
    return f"{code} {ad.integer('HoldReasonSubCode')} {reason[:_LONGEST_BRIEF]}"


def _ending(ad: ClassAd) -> str:
    if ad.get("ExitBySignal") is True:
        number = ad.integer("ExitSignal")
        return f"was killed by signal {number}" + (
            f" ({_SIGNAL_NAMES[number]})" if number in _SIGNAL_NAMES else ""
        )
    return f"exited with code {ad.integer('ExitCode')}" if "ExitCode" in ad else ""


def _last_run(ad: ClassAd) -> list[str]:
    if "JobCurrentStartDate" not in ad:
        return []
    place = ad.string("RemoteHost") or ad.string("LastRemoteHost", "the submit host")
    starts = ad.integer("NumJobStarts")
    if not starts:
        return [f"It was sent to {place}, and its program did not start."]
    lines = [f"It ran on {place}." if starts == 1 else f"It ran {starts} times, last on {place}."]
    if "FailedNode" in ad:
        node, slots = ad.integer("FailedNode"), ad.string("AllRemoteHosts").split(",")
        lines.append(f"Node {node} of its {len(slots)} ended that run, on {''.join(slots[node : node + 1])}.")
    if ending := _ending(ad):
        lines.append(f"It {ending}." if starts == 1 else f"The last run that came to an end {ending}.")
        if hint := _EXIT_HINTS.get(ad.integer("ExitCode")):
            lines.append(hint)
    if tail := ad.string("StderrTail").splitlines()[-_STDERR_LINES:]:
        lines += ["The last lines of its stderr:", *(f"  | {line[:_MAX_TEXT_CHARS]}" for line in tail)]
    return lines + _lost_folders(ad)


def _lost_folders(ad: ClassAd) -> list[str]:
    folders = ad.string("FoldersLeftBehind")
    return [folders_left_behind(folders)] if folders else []


def _edits(job: str, ad: ClassAd) -> list[str]:
    """Return the edits that a held job needs before a release can help."""
    code, subcode = ad.integer("HoldReasonCode"), ad.integer("HoldReasonSubCode")
    if code in _DURATIONS:
        return [_edit(job, {_DURATIONS[code]: str(2 * max(ad.integer(_DURATIONS[code]), 30))})]
    if code == HoldCode.MISSED_DEFERRED_START:
        return [_edit(job, {"DeferralWindow": str(2**31 - 1)})]
    if code not in (HoldCode.JOB_OUT_OF_RESOURCES, HoldCode.STARTD_HELD_JOB):
        return []
    # A job that was killed at its limit may need far more than it was seen to use.
    more = {
        each.request: str(math.ceil(min(2 * max(ad.number(each.request), ad.number(each.usage), 1), 2**62)))
        for each in (MEMORY, DISK)
        if subcode == each.hold_subcode
    }
    return [_edit(job, more)] if more else []


def _edit(job: str, changes: dict[str, str]) -> str:
    return shlex.join(["pyqedit", job, *(word for change in changes.items() for word in change)])


def _first_words(text: str) -> str:
    sentence = text.partition(". ")[0].partition("\n")[0].removesuffix(".")
    return sentence if len(sentence) <= _LONGEST_BRIEF else sentence[: _LONGEST_BRIEF - 3] + "..."
