"""What happened to a job, in order: from its log, or else from the dates in its ad."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.outcome import JobState, state_of
from pybatchd.common.userlog.events import Event, EventType, TransferStep


class Moment(NamedTuple):
    """One entry of a job's timeline."""

    time: float
    title: str
    # The state that it puts the job in.
    state: str
    detail: str = ""


# For each event, its title, the state that it leads to, and the name of the detail to show.
_EVENTS: dict[int, tuple[str, str, str]] = {
    EventType.EXECUTE: ("Started", "running", "SlotName"),
    EventType.JOB_EVICTED: ("Back in the queue", "idle", "Reason"),
    EventType.SHADOW_EXCEPTION: ("Run lost", "idle", "Message"),
    EventType.JOB_ABORTED: ("Removed", "removed", "Reason"),
    EventType.JOB_SUSPENDED: ("Suspended", "suspended", ""),
    EventType.JOB_UNSUSPENDED: ("Continued", "running", ""),
    EventType.JOB_HELD: ("Held", "held", "HoldReason"),
    EventType.JOB_RELEASED: ("Released", "idle", "Reason"),
    EventType.REMOTE_ERROR: ("Error on the machine", "failed", "ErrorMsg"),
    EventType.JOB_DISCONNECTED: ("Disconnected", "suspended", "DisconnectReason"),
    EventType.JOB_RECONNECTED: ("Reconnected", "running", "StartdName"),
    EventType.JOB_RECONNECT_FAILED: ("Could not reconnect", "idle", "Reason"),
}
_TRANSFERS: dict[int, str] = {
    TransferStep.IN_STARTED: "Fetching input",
    TransferStep.OUT_STARTED: "Returning output",
}


def timeline(job: ClassAd, events: Sequence[Event]) -> list[Moment]:
    logged = [moment for event in events if (moment := _moment_of(event, job))]
    return [Moment(job.number("QDate"), "Submitted", "idle"), *(logged or _from_dates(job))]


def outcome_of(job: ClassAd) -> str:
    """Return why the job is held or was removed, or how it ended."""
    match state_of(job):
        case JobState.HELD:
            return job.string("HoldReason")
        case JobState.REMOVED:
            return job.string("RemoveReason")
        case JobState.SUCCEEDED | JobState.FAILED:
            return _ending(job.integer("ExitSignal") * job.boolean("ExitBySignal"), job.integer("ExitCode"))
    return ""


def _ending(signal: int, code: int) -> str:
    return f"Killed by signal {signal}" if signal else f"Exit status {code}"


def _moment_of(event: Event, job: ClassAd) -> Moment | None:
    details = ClassAd(event.details)
    signal, code = details.integer("TerminatedBySignal"), details.integer("ReturnValue")
    if event.number == EventType.JOB_TERMINATED or details.boolean("TerminatedAndRequeued"):
        state = "failed" if signal or code != job.integer("JobSuccessExitCode") else "done"
        title = "Finished" if event.number == EventType.JOB_TERMINATED else "Ended, and will run again"
        return Moment(event.time, title, state, _ending(signal, code))
    if event.number == EventType.FILE_TRANSFER and details.integer("Type") in _TRANSFERS:
        return Moment(event.time, _TRANSFERS[details.integer("Type")], "running")
    if event.number in _EVENTS:
        title, state, detail = _EVENTS[event.number]
        return Moment(event.time, title, state, details.string(detail))
    return None


def _from_dates(job: ClassAd) -> Iterator[Moment]:
    first, last = job.number("JobStartDate"), job.number("JobCurrentStartDate")
    if first and first < last:
        yield Moment(first, "First started", "running")
    if last:
        yield Moment(last, "Started", "running", job.string("RemoteHost") or job.string("LastRemoteHost"))
    # The page calls a job that succeeded "done", as it does a DAG's node.
    state = "done" if state_of(job) is JobState.SUCCEEDED else state_of(job).value
    titles = {"done": "Finished", "failed": "Finished", "idle": "Back in the queue"}
    if state != "running" and (last or state != "idle"):
        yield Moment(
            job.number("EnteredCurrentStatus"), titles.get(state, state.title()), state, outcome_of(job)
        )
