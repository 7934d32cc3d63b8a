"""Events on their way to user logs: numbered with the change that causes them, kept until written."""

from __future__ import annotations

from collections import deque
from functools import lru_cache
from typing import NamedTuple

import attrs

from pybatchd.common.base.paths import is_null_file, resolve
from pybatchd.common.classad import Attribute, ClassAd
from pybatchd.common.protocol.messages.shadow import AppendLog, LogTrouble, LogWritten
from pybatchd.common.protocol.schema import Message
from pybatchd.common.userlog.events import Event, EventType
from pybatchd.common.userlog.writer import format_event
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.model.job import Job
from pybatchd.daemons.schedd.model.job_ranges import JobRange, PendingEvent
from pybatchd.daemons.schedd.model.job_table import Queue
from pybatchd.daemons.schedd.model.records import LogChunk
from pybatchd.daemons.schedd.userlog.shadows import Shadows

_EVENTS_IN_A_CHUNK = 1000
# The most that the shadow is given of one log before it confirms some.
_WINDOW_BYTES = 4 * 2**20
_LONGEST_REPLY_DELAY_S = 5.0
_AGE_CHECK_INTERVAL_S = 5.0
_MOST_WARNINGS = 10
# How far the events of spans may run ahead of the shadow.
_MOST_BYTES_AHEAD = 2**20
_MOST_LOGS_AHEAD = 500
_COST_OF_A_COPY = 2
_SHAPE_EVENTS = ("UserLog", "DAGManNodesLog", "Iwd", "SubmitEventNotes", "SubmitEventUserNotes")


class UserLog(NamedTuple):
    """Two owners who name one file each write their own events to it."""

    shadow: str
    path: str


@attrs.define
class _Backlog:
    unsent: deque[LogChunk] = attrs.Factory(deque)
    sent: deque[LogChunk] = attrs.Factory(deque)
    size: int = 0
    sent_size: int = 0
    # Chunks up to this serial may have reached an earlier shadow.
    repeated_through: int = 0
    trouble: str = ""


@attrs.define
class _HeldReply:
    peer: Peer
    message: Message
    logs: set[UserLog]
    deadline: float
    # The last serial that it waits for. Known once this step's events are numbered.
    serial: int | None = None


class UserLogs:
    def __init__(self, queue: Queue, shadows: Shadows, chunks: list[LogChunk]) -> None:
        self._queue = queue
        self._shadows = shadows
        self._backlogs: dict[UserLog, _Backlog] = {}
        self._fresh: dict[UserLog, list[str]] = {}
        self._sendable: set[UserLog] = set()
        self._troubled: set[UserLog] = set()
        self._check_ages_at = 0.0
        self._dropped: dict[UserLog, None] = {}
        self._replies: list[_HeldReply] = []
        for chunk in chunks:
            self._keep(chunk).repeated_through = chunk.serial

    @property
    def is_written(self) -> bool:
        """All that can be written is."""
        return len(self._backlogs) == len(self._troubled)

    def record(self, job: Job, number: int, details: dict[str, Attribute]) -> None:
        if not isinstance(job, JobRange):
            self._write(job, number, details, self._queue.now.wall)
        elif self.logs_of(job) or _logs_differently(job):
            job.owed.append(PendingEvent(int(number), ClassAd(details), self._queue.now.wall, job.id.proc))

    def record_submit(self, job: Job) -> None:
        self.record(job, EventType.SUBMIT, {"SubmitHost": self._queue.identity.address, **_notes(job)})
        if isinstance(job, JobRange):
            self.pay_below(job, job.id.proc + 1)

    def must_wait(self, span: JobRange) -> bool:
        """Whether its events had better stay owed for now. An unwritable log delays no removal."""
        waiting = self._backlogs.keys() - self._troubled if span.is_leaving else self._backlogs.keys()
        if _logs_differently(span):
            shadow = self._queue.worker_of("shadow", span)
            mine = [self._backlogs[log].size for log in waiting if log.shadow == shadow]
            return len(mine) > _MOST_LOGS_AHEAD or sum(mine) > _MOST_BYTES_AHEAD
        return any(
            self._backlogs[log].size > _MOST_BYTES_AHEAD for log in self.logs_of(span) if log in waiting
        )

    def pay_some(self, span: JobRange, budget: int) -> int:
        """Log the oldest event that the span owes, for some of its jobs. Returns the work done."""
        cost = 2 * span.factory.last_cost if _logs_differently(span) else _COST_OF_A_COPY
        first = max(span.owed[0].next_proc, span.id.proc)
        stop = min(span.stop, first + budget // cost + 1)
        self._pay(span, span.owed[:1], stop)
        return max(stop - first, 1) * cost

    def pay_below(self, span: JobRange, stop: int) -> None:
        """Log all that the span owes for its procs below `stop`."""
        self._pay(span, span.owed, min(stop, span.stop))

    def _pay(self, span: JobRange, events: list[PendingEvent], stop: int) -> None:
        self._queue.changes.spans[span] = None
        for event in events:
            procs = range(max(event.next_proc, span.id.proc), stop)
            event.next_proc = max(event.next_proc, stop)
            if procs and _logs_differently(span):
                for job, _ in map(span.make, procs):
                    notes = _notes(job) if event.number == EventType.SUBMIT else {}
                    self._write(job, event.number, event.details.flat() | notes, event.when)
            elif procs:
                texts = _copies(
                    Event(event.number, span.id.cluster, 0, event.when, event.details.flat()), procs
                )
                for log in self.logs_of(span):
                    self._fresh.setdefault(log, []).extend(texts)
        span.owed = [event for event in span.owed if event.next_proc < span.stop]

    def _write(self, job: Job, number: int, details: dict[str, Attribute], when: float) -> None:
        logs = self.logs_of(job)
        if not logs:
            return
        text = format_event(Event(number, *job.id, when, details))
        if names := job.ad.string("JobAdInformationAttrs"):
            extra = _information(job, names, number)
            text += format_event(Event(EventType.JOB_AD_INFORMATION, *job.id, when, extra))
        for log in logs:
            self._fresh.setdefault(log, []).append(text)

    def logs_of(self, job: Job) -> tuple[UserLog, ...]:
        ad = job.ad
        own, nodes = ad.string("UserLog"), ad.string("DAGManNodesLog")
        if not (own or nodes):
            return ()
        shadow = self._queue.worker_of("shadow", job)
        logs = _logs_at(shadow, ad.string("Iwd"), own, nodes)
        if logs and job.is_spooled:
            return _logs_at(shadow, str(self._queue.identity.spool_of(job.user, str(job.id))), "job.log")
        return logs

    def shadows_with_work(self) -> set[str]:
        return {log.shadow for log in self._backlogs}

    def reply_once_written(self, peer: Peer, message: Message, logs: set[UserLog]) -> None:
        """So that `pywait` straight after `pysubmit` finds the jobs. A bad log delays only the reply."""
        self._replies.append(_HeldReply(peer, message, logs, self._queue.now.steady + _LONGEST_REPLY_DELAY_S))

    def warnings(self, shadow: str | None) -> list[str]:
        """About the logs that this shadow writes, or about all."""
        by_trouble: dict[str, list[str]] = {}
        for log in self._troubled:
            if shadow in (None, log.shadow):
                by_trouble.setdefault(self._backlogs[log].trouble, []).append(log.path)
        notes = [_waiting_note(paths, trouble) for trouble, paths in sorted(by_trouble.items())]
        notes += [
            f"events for {log.path} were dropped, because it could not be written"
            for log in self._dropped
            if shadow in (None, log.shadow)
        ]
        return notes[:_MOST_WARNINGS]

    def shadow_connected(self, shadow: Peer) -> None:
        for log, backlog in self._backlogs.items():
            if log.shadow != shadow.dialled:
                continue
            if backlog.sent:
                backlog.repeated_through = max(backlog.repeated_through, backlog.sent[-1].serial)
            backlog.unsent.extendleft(reversed(backlog.sent))
            backlog.sent.clear()
            backlog.sent_size = 0
            self._sendable.add(log)

    def on_written(self, shadow: Peer, written: LogWritten) -> None:
        log = UserLog(shadow.dialled, written.path)
        backlog = self._backlogs.get(log)
        if backlog is None:
            return
        while backlog.sent and backlog.sent[0].serial <= written.serial:
            chunk = backlog.sent.popleft()
            backlog.size -= len(chunk.text)
            backlog.sent_size -= len(chunk.text)
            self._queue.changes.done_chunks.append(chunk.serial)
        self._troubled.discard(log)
        if backlog.unsent:
            self._sendable.add(log)
        elif not backlog.sent:
            del self._backlogs[log]

    def on_trouble(self, shadow: Peer, trouble: LogTrouble) -> None:
        log = UserLog(shadow.dialled, trouble.path)
        if backlog := self._backlogs.get(log):
            backlog.trouble = trouble.reason[:1000]
            self._troubled.add(log)

    def forget_spooled_log(self, job: Job) -> None:
        """It goes with the job's spool, which a late event would bring back."""
        for log in self.logs_of(job):
            self._fresh.pop(log, None)
            if log in self._backlogs:
                self._discard(log)

    def settle(self) -> None:
        last_serial = self._number_fresh_events()
        for reply in self._replies:
            reply.serial = last_serial if reply.serial is None else reply.serial
        if self._troubled and self._queue.now.steady >= self._check_ages_at:
            self._check_ages_at = self._queue.now.steady + _AGE_CHECK_INTERVAL_S
            for log in sorted(self._troubled):
                self._drop_if_too_old(log)
        for log in sorted(self._sendable):
            if log in self._backlogs and (shadow := self._shadows.peers.get(log.shadow)):
                self._send(shadow, log)
        self._sendable.clear()
        self._replies = [reply for reply in self._replies if not self._try_reply(reply)]

    def _number_fresh_events(self) -> int:
        serial = 0
        for log, texts in self._fresh.items():
            for start in range(0, len(texts), _EVENTS_IN_A_CHUNK):
                backlog = self._backlogs.get(log)
                if backlog and backlog.size >= self._queue.settings.max_pending_log_bytes:
                    self._note_dropped(log)
                    break
                serial = self._queue.next_serial()
                text = "".join(texts[start : start + _EVENTS_IN_A_CHUNK])
                chunk = LogChunk(serial, log.shadow, log.path, text, self._queue.now.wall)
                self._queue.changes.new_chunks.append(chunk)
                self._keep(chunk)
        self._fresh.clear()
        return serial

    def _keep(self, chunk: LogChunk) -> _Backlog:
        log = UserLog(chunk.shadow, chunk.path)
        backlog = self._backlogs.get(log) or self._backlogs.setdefault(log, _Backlog())
        backlog.unsent.append(chunk)
        backlog.size += len(chunk.text)
        self._sendable.add(log)
        return backlog

    def _send(self, shadow: Peer, log: UserLog) -> None:
        backlog = self._backlogs[log]
        is_awaited = any(log in reply.logs for reply in self._replies)
        while backlog.unsent and backlog.sent_size < _WINDOW_BYTES:
            chunk = backlog.unsent.popleft()
            backlog.sent.append(chunk)
            backlog.sent_size += len(chunk.text)
            repeated = chunk.serial <= backlog.repeated_through
            self._queue.send(shadow, AppendLog(log.path, chunk.serial, chunk.text, repeated, is_awaited))

    def _try_reply(self, reply: _HeldReply) -> bool:
        backlogs = (self._backlogs[log] for log in (reply.logs & self._backlogs.keys()) - self._troubled)
        is_waiting = any((each.sent or each.unsent)[0].serial <= (reply.serial or 0) for each in backlogs)
        if is_waiting and self._queue.now.steady < reply.deadline:
            self._queue.wake_by(reply.deadline)
            return False
        self._queue.send(reply.peer, reply.message)
        return True

    def _drop_if_too_old(self, log: UserLog) -> None:
        backlog = self._backlogs[log]
        oldest = (backlog.sent or backlog.unsent)[0]
        if self._queue.now.wall - oldest.at > self._queue.settings.max_pending_log_age_s:
            self._discard(log)
            self._note_dropped(log)

    def _discard(self, log: UserLog) -> None:
        backlog = self._backlogs.pop(log)
        self._queue.changes.done_chunks += [chunk.serial for chunk in (*backlog.sent, *backlog.unsent)]
        self._troubled.discard(log)

    def _note_dropped(self, log: UserLog) -> None:
        if log not in self._dropped:
            self._queue.warn("events_dropped", log=log.path)
            self._dropped = dict.fromkeys([*self._dropped, log][-_MOST_WARNINGS:])


def _waiting_note(paths: list[str], trouble: str) -> str:
    others = f" and {len(paths) - 1:,} other logs" if len(paths) > 1 else ""
    return f"events for {min(paths)}{others} are waiting: {trouble}. They are written once that is fixed"


@lru_cache(maxsize=256)
def _logs_at(shadow: str, folder: str, *names: str) -> tuple[UserLog, ...]:
    paths = {resolve(folder, name) for name in names if name and not is_null_file(name)}
    return tuple(UserLog(shadow, path) for path in sorted(paths))


def _notes(job: Job) -> dict[str, Attribute]:
    return {"LogNotes": job.ad.string("SubmitEventNotes"), "UserNotes": job.ad.string("SubmitEventUserNotes")}


def _logs_differently(span: JobRange) -> bool:
    return "JobAdInformationAttrs" in span.ad or bool(span.differs_in(_SHAPE_EVENTS))


def _copies(event: Event, procs: range) -> list[str]:
    """The event's text for each of the procs, which stands between its first two dots."""
    head, _, tail = format_event(event).split(".", 2)
    return [f"{head}.{proc:03}.{tail}" for proc in procs]


def _information(job: Job, names: str, trigger: int) -> dict[str, Attribute]:
    values = {name: job.ad.evaluate(name) for name in names.replace(",", " ").split()}
    details: dict[str, Attribute] = {
        name: value for name, value in values.items() if isinstance(value, int | float | str)
    }
    details["TriggerEventTypeNumber"] = int(trigger)
    details["TriggerEventTypeName"] = f"ULOG_{EventType(trigger).name}"
    return details
