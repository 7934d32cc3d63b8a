"""Events on their way to user logs. Each is committed with its cause, and stored until it is written.

A range of jobs does not log an event for all of its jobs at once. It keeps the event as pending, and the
`Materializer` has it flushed a slice at a time.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import attrs

from pybatchd.common.base.paths import is_null_file, resolve
from pybatchd.common.classad import Attribute, ClassAd
from pybatchd.common.protocol.messages.shadow import AppendLog, LogTrouble, LogWritten
from pybatchd.common.protocol.schema import Message
from pybatchd.common.userlog.events import Event, EventType
from pybatchd.common.userlog.writer import format_event
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.model import Job, JobRange, QueueEntry, StepContext, Transaction
from pybatchd.daemons.schedd.model.job import PendingEvent
from pybatchd.daemons.schedd.model.records import LogChunk
from pybatchd.daemons.schedd.userlog.shadows import Shadows

_EVENTS_IN_A_CHUNK = 1000
# The shadow is sent at most this much of one log before it confirms some.
_WINDOW_BYTES = 4 * 2**20
_LONGEST_REPLY_DELAY_S = 5.0
_AGE_CHECK_INTERVAL_S = 5.0
# Written chunks are deleted with the next commit that is made anyway, or else after this delay.
_DELETE_DELAY_S = 0.5
_MAX_WARNINGS = 10
# These limit how far the flushed events of ranges may run ahead of the shadow.
_MAX_BYTES_AHEAD = 2**20
_MAX_LOGS_AHEAD = 500
_COST_OF_A_COPY = 2
_READ_FOR_EVENTS = ("UserLog", "DAGManNodesLog", "Iwd", "SubmitEventNotes", "SubmitEventUserNotes")


class UserLog(NamedTuple):
    """A log file as one shadow writes it. Two owners who name one file each write their own events to it."""

    shadow: str
    path: str


@attrs.define
class _Backlog:
    """The chunks of one log that its shadow has not confirmed yet."""

    unsent: deque[LogChunk] = attrs.Factory(deque)
    sent: deque[LogChunk] = attrs.Factory(deque)
    size: int = 0
    sent_size: int = 0
    # Chunks up to this serial may have reached an earlier shadow.
    repeated_through: int = 0
    trouble: str = ""


@attrs.define
class _HeldReply:
    """The answer to a submit, which waits until the submit's events are written."""

    peer: Peer
    message: Message
    logs: set[UserLog]
    deadline: float
    # The last serial that it waits for. It is known once this step's events are numbered.
    serial: int | None = None


@attrs.define
class UserLogs:
    """Formats events, stores them in numbered chunks, and sends those to the shadows."""

    _context: StepContext
    _transaction: Transaction
    _shadows: Shadows
    _backlogs: dict[UserLog, _Backlog] = attrs.Factory(dict)
    # The texts of this step's events, which `settle` turns into chunks.
    _fresh: dict[UserLog, list[str]] = attrs.Factory(dict)
    _sendable: set[UserLog] = attrs.Factory(set)
    _unwritable: set[UserLog] = attrs.Factory(set)
    _check_ages_at: float = 0.0
    # The serials of chunks that are written and still stored, and when they must be deleted.
    _written: list[int] = attrs.Factory(list)
    _delete_at: float = 0.0
    # The latest logs whose events were dropped, for warnings.
    _dropped: dict[UserLog, None] = attrs.Factory(dict)
    # The texts before and after the proc, for the events that `record_alike` has formatted in this second.
    _texts: dict[tuple[object, ...], tuple[str, str]] = attrs.Factory(dict)
    _texts_at: int = 0
    _replies: list[_HeldReply] = attrs.Factory(list)

    def resume(self, chunks: list[LogChunk]) -> None:
        """Take up the stored chunks, which may have reached a shadow before."""
        for chunk in chunks:
            self._keep(chunk).repeated_through = chunk.serial

    @property
    def is_written(self) -> bool:
        """Whether all events are written, apart from those of unwritable logs."""
        return len(self._backlogs) == len(self._unwritable) and not self._written

    def record(self, job: QueueEntry, number: int, details: dict[str, Attribute]) -> None:
        if not isinstance(job, JobRange):
            self._write(job, number, details, self._context.now.wall)
        elif self.logs_of(job) or _logs_differently(job):
            event = PendingEvent(int(number), ClassAd(details), self._context.now.wall, job.id.proc)
            self._transaction.edit_pending_events(job).append(event)

    def record_alike(
        self,
        job: Job,
        logs: tuple[UserLog, ...],
        key: tuple[Any, ...],
        details: Callable[[], dict[str, Attribute]],
    ) -> None:
        """Record an event whose text, apart from its proc and time, is settled by `key`.

        The key begins with the event's number. `details` is called only if the key is new in this second.
        """
        if not logs:
            return
        if (now := int(self._context.now.wall)) != self._texts_at:
            self._texts, self._texts_at = {}, now
        parts = self._texts.get(key)
        if parts is None:
            parts = self._texts[key] = _around_proc(Event(key[0], job.id.cluster, 0, now, details()))
        text = f"{parts[0]}.{job.id.proc:03}.{parts[1]}"
        for log in logs:
            self._fresh.setdefault(log, []).append(text)

    def record_submit(self, job: QueueEntry) -> None:
        self.record(job, EventType.SUBMIT, {"SubmitHost": self._context.identity.address, **_notes(job)})
        if isinstance(job, JobRange):
            self.flush_below(job, job.id.proc + 1)

    def must_wait(self, job_range: JobRange, *, even_if_unwritable: bool) -> bool:
        """Whether flushing the range's events must wait until the shadow has written more."""
        waiting = self._backlogs.keys() if even_if_unwritable else self._backlogs.keys() - self._unwritable
        if _logs_differently(job_range):
            shadow = self._context.worker_of("shadow", job_range)
            mine = [self._backlogs[log].size for log in waiting if log.shadow == shadow]
            return len(mine) > _MAX_LOGS_AHEAD or sum(mine) > _MAX_BYTES_AHEAD
        return any(
            self._backlogs[log].size > _MAX_BYTES_AHEAD for log in self.logs_of(job_range) if log in waiting
        )

    def has_too_many_logs_waiting(self, job_range: JobRange) -> bool:
        """Whether the range's jobs each have a log, and making more of them now would swamp the shadow."""
        return _logs_differently(job_range) and self.must_wait(job_range, even_if_unwritable=False)

    def flush_some(self, job_range: JobRange, budget: int) -> int:
        """Log the range's oldest pending event for some of its jobs, and return the work done."""
        cost = 2 * job_range.factory.last_cost if _logs_differently(job_range) else _COST_OF_A_COPY
        first = max(job_range.pending_events[0].next_proc, job_range.id.proc)
        stop = min(job_range.stop, first + budget // cost + 1)
        self._flush(job_range, job_range.pending_events[:1], stop)
        return max(stop - first, 1) * cost

    def flush_below(self, job_range: JobRange, stop: int) -> None:
        """Log all of the range's pending events for its procs below `stop`."""
        self._flush(job_range, job_range.pending_events, min(stop, job_range.stop))

    def _flush(self, job_range: JobRange, events: list[PendingEvent], stop: int) -> None:
        pending = self._transaction.edit_pending_events(job_range)
        for event in events:
            procs = range(max(event.next_proc, job_range.id.proc), stop)
            event.next_proc = max(event.next_proc, stop)
            if procs and _logs_differently(job_range):
                for job, _ in map(job_range.make, procs):
                    notes = _notes(job) if event.number == EventType.SUBMIT else {}
                    self._write(job, event.number, event.details.flat() | notes, event.when)
            elif procs:
                sample = Event(event.number, job_range.id.cluster, 0, event.when, event.details.flat())
                head, tail = _around_proc(sample)
                texts = [f"{head}.{proc:03}.{tail}" for proc in procs]
                for log in self.logs_of(job_range):
                    self._fresh.setdefault(log, []).extend(texts)
        pending[:] = [event for event in pending if event.next_proc < job_range.stop]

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

    def logs_of(self, job: QueueEntry) -> tuple[UserLog, ...]:
        ad = job.ad
        own, nodes = ad.string("UserLog"), ad.string("DAGManNodesLog")
        if not (own or nodes):
            return ()
        shadow = self._context.worker_of("shadow", job)
        logs = _logs_at(shadow, ad.string("Iwd"), own, nodes)
        if logs and job.is_spooled:
            return _logs_at(shadow, str(self._context.identity.spool_of(job.user, str(job.id))), "job.log")
        return logs

    def shadows_with_work(self) -> set[str]:
        return {log.shadow for log in self._backlogs}

    def reply_once_written(self, peer: Peer, message: Message, logs: set[UserLog]) -> None:
        """Hold an answer until these logs are written, so that `pywait` after `pysubmit` finds the jobs."""
        self._replies.append(
            _HeldReply(peer, message, logs, self._context.now.steady + _LONGEST_REPLY_DELAY_S)
        )

    def warnings(self, shadow: str | None) -> list[str]:
        """Return warnings about the logs that this shadow writes, or about all logs."""
        by_trouble: dict[str, list[str]] = {}
        for log in self._unwritable:
            if shadow in (None, log.shadow):
                by_trouble.setdefault(self._backlogs[log].trouble, []).append(log.path)
        notes = [_waiting_note(paths, trouble) for trouble, paths in sorted(by_trouble.items())]
        notes += [
            f"events for {log.path} were dropped, because it could not be written"
            for log in self._dropped
            if shadow in (None, log.shadow)
        ]
        return notes[:_MAX_WARNINGS]

    def shadow_connected(self, shadow: Peer) -> None:
        """Plan to send again all that the shadow's last connection had not confirmed."""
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
            if not self._written:
                self._delete_at = self._context.now.steady + _DELETE_DELAY_S
            self._written.append(chunk.serial)
        self._unwritable.discard(log)
        if backlog.unsent:
            self._sendable.add(log)
        elif not backlog.sent:
            del self._backlogs[log]

    def on_trouble(self, shadow: Peer, trouble: LogTrouble) -> None:
        log = UserLog(shadow.dialled, trouble.path)
        if backlog := self._backlogs.get(log):
            backlog.trouble = trouble.reason[:1000]
            self._unwritable.add(log)

    def forget_spooled_log(self, job: QueueEntry) -> None:
        """Drop the events of a log in the job's spool, since a late event would create the spool again."""
        for log in self.logs_of(job):
            self._fresh.pop(log, None)
            if log in self._backlogs:
                self._discard(log)

    def settle(self) -> None:
        last_serial = self._number_fresh_events()
        for reply in self._replies:
            reply.serial = last_serial if reply.serial is None else reply.serial
        if self._unwritable and self._context.now.steady >= self._check_ages_at:
            self._check_ages_at = self._context.now.steady + _AGE_CHECK_INTERVAL_S
            for log in sorted(self._unwritable):
                self._drop_if_too_old(log)
        for log in sorted(self._sendable):
            if log in self._backlogs and (shadow := self._shadows.peers.get(log.shadow)):
                self._send(shadow, log)
        self._sendable.clear()
        self._replies = [reply for reply in self._replies if not self._try_reply(reply)]
        if self._written:
            self._delete_written()

    def _delete_written(self) -> None:
        context, changes = self._context, self._transaction.changes
        if changes or context.is_winding_down or context.now.steady >= self._delete_at:
            changes.done_chunks += self._written
            self._written = []
        else:
            context.wake_by(self._delete_at)

    def validate(self) -> None:
        assert not self._fresh, "events were recorded after the logs had settled"
        assert self._unwritable <= self._backlogs.keys(), "an unwritable log has no events"
        for log, backlog in self._backlogs.items():
            chunks = [*backlog.sent, *backlog.unsent]
            assert chunks and all(a.serial < b.serial for a, b in pairwise(chunks)), f"{log} is out of order"
            assert backlog.size == sum(len(chunk.text) for chunk in chunks), f"{log} is miscounted"
            assert backlog.sent_size == sum(len(chunk.text) for chunk in backlog.sent), f"{log} is miscounted"

    def _number_fresh_events(self) -> int:
        """Store this step's events as chunks, and return the last chunk's serial."""
        serial = 0
        for log, texts in self._fresh.items():
            for start in range(0, len(texts), _EVENTS_IN_A_CHUNK):
                backlog = self._backlogs.get(log)
                if backlog and backlog.size >= self._context.settings.max_pending_log_bytes:
                    self._report_dropped(log)
                    break
                serial = self._transaction.next_serial()
                text = "".join(texts[start : start + _EVENTS_IN_A_CHUNK])
                chunk = LogChunk(serial, log.shadow, log.path, text, self._context.now.wall)
                self._transaction.changes.new_chunks.append(chunk)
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
            self._context.send(shadow, AppendLog(log.path, chunk.serial, chunk.text, repeated, is_awaited))

    def _try_reply(self, reply: _HeldReply) -> bool:
        """Send the answer if its events are written or its time is up, and return whether it was sent."""
        backlogs = (self._backlogs[log] for log in (reply.logs & self._backlogs.keys()) - self._unwritable)
        is_waiting = any((each.sent or each.unsent)[0].serial <= (reply.serial or 0) for each in backlogs)
        if is_waiting and self._context.now.steady < reply.deadline:
            self._context.wake_by(reply.deadline)
            return False
        self._context.send(reply.peer, reply.message)
        return True

    def _drop_if_too_old(self, log: UserLog) -> None:
        backlog = self._backlogs[log]
        oldest = (backlog.sent or backlog.unsent)[0]
        if self._context.now.wall - oldest.at > self._context.settings.max_pending_log_age_s:
            self._discard(log)
            self._report_dropped(log)

    def _discard(self, log: UserLog) -> None:
        backlog = self._backlogs.pop(log)
        self._transaction.changes.done_chunks += [chunk.serial for chunk in (*backlog.sent, *backlog.unsent)]
        self._unwritable.discard(log)

    def _report_dropped(self, log: UserLog) -> None:
        if log not in self._dropped:
            self._context.warn("events_dropped", log=log.path)
            self._dropped = dict.fromkeys([*self._dropped, log][-_MAX_WARNINGS:])


def _waiting_note(paths: list[str], trouble: str) -> str:
    others = f" and {len(paths) - 1:,} other logs" if len(paths) > 1 else ""
    return f"events for {min(paths)}{others} are waiting: {trouble}. They are written once that is fixed"


@lru_cache(maxsize=256)
def _logs_at(shadow: str, folder: str, *names: str) -> tuple[UserLog, ...]:
    paths = {resolve(folder, name) for name in names if name and not is_null_file(name)}
    return tuple(UserLog(shadow, path) for path in sorted(paths))


def _notes(job: QueueEntry) -> dict[str, Attribute]:
    return {"LogNotes": job.ad.string("SubmitEventNotes"), "UserNotes": job.ad.string("SubmitEventUserNotes")}


def _logs_differently(job_range: JobRange) -> bool:
    """Whether the range's jobs differ in their logs or in the text of an event."""
    return "JobAdInformationAttrs" in job_range.ad or bool(job_range.differs_in(_READ_FOR_EVENTS))


def _around_proc(event: Event) -> tuple[str, str]:
    """Return the event's text before and after its proc, which stands between the first two dots."""
    head, _, tail = format_event(event).split(".", 2)
    return head, tail


def _information(job: Job, names: str, trigger: int) -> dict[str, Attribute]:
    """Return the details of the extra event that job_ad_information_attrs asks for."""
    values = {name: job.ad.evaluate(name) for name in names.replace(",", " ").split()}
    details: dict[str, Attribute] = {
        name: value for name, value in values.items() if isinstance(value, int | float | str)
    }
    details["TriggerEventTypeNumber"] = int(trigger)
    details["TriggerEventTypeName"] = f"ULOG_{EventType(trigger).name}"
    return details
