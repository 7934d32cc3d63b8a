"""Events on their way to user logs: numbered with the change that causes them, kept until written."""

from __future__ import annotations

from collections import deque

import attrs

from pybatchd.common.classad import Attribute
from pybatchd.common.paths import is_null_file, resolve
from pybatchd.common.userlog.events import Event, EventType
from pybatchd.common.userlog.writer import format_event
from pybatchd.common.wire.messages.shadowing import AppendLog, LogTrouble, LogWritten
from pybatchd.common.wire.schema import Message
from pybatchd.daemons.runtime.events import Peer
from pybatchd.daemons.schedd.job import Job
from pybatchd.daemons.schedd.queue import Queue
from pybatchd.daemons.schedd.records import LogChunk

_EVENTS_IN_A_CHUNK = 1000
# The most that the shadow is given of one log before it confirms some.
_WINDOW_BYTES = 4 * 2**20
_LONGEST_REPLY_DELAY_S = 5.0
_MOST_WARNINGS = 10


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
    paths: set[str]
    deadline: float
    # The last serial that it waits for. Known once this step's events are numbered.
    serial: int | None = None


class UserLogs:
    def __init__(self, queue: Queue, chunks: list[LogChunk]) -> None:
        self._queue = queue
        self._shadow: Peer | None = None
        self._backlogs: dict[str, _Backlog] = {}
        self._fresh: dict[str, list[str]] = {}
        self._sendable: set[str] = set()
        self._troubled: set[str] = set()
        self._dropped: dict[str, None] = {}
        self._replies: list[_HeldReply] = []
        for chunk in chunks:
            self._keep(chunk).repeated_through = chunk.serial

    @property
    def is_written(self) -> bool:
        """All that can be written is."""
        return len(self._backlogs) == len(self._troubled)

    def record(self, job: Job, number: int, details: dict[str, Attribute]) -> None:
        paths = log_paths(job)
        if not paths:
            return
        when = self._queue.now.wall
        text = format_event(Event(number, *job.id, when, details))
        if names := job.ad.string("JobAdInformationAttrs"):
            extra = _information(job, names, number)
            text += format_event(Event(EventType.JOB_AD_INFORMATION, *job.id, when, extra))
        for path in paths:
            self._fresh.setdefault(path, []).append(text)

    def reply_once_written(self, peer: Peer, message: Message, paths: set[str]) -> None:
        """So that `pywait` straight after `pysubmit` finds the jobs. A bad log delays only the reply."""
        self._replies.append(
            _HeldReply(peer, message, paths, self._queue.now.steady + _LONGEST_REPLY_DELAY_S)
        )

    def warnings(self) -> list[str]:
        waiting = [
            f"events for {path} are waiting: {self._backlogs[path].trouble}" for path in self._troubled
        ]
        dropped = [
            f"events for {path} were dropped, because it could not be written" for path in self._dropped
        ]
        return sorted(waiting)[:_MOST_WARNINGS] + dropped

    def shadow_connected(self, peer: Peer) -> None:
        self._shadow = peer
        for backlog in self._backlogs.values():
            if backlog.sent:
                backlog.repeated_through = max(backlog.repeated_through, backlog.sent[-1].serial)
            backlog.unsent.extendleft(reversed(backlog.sent))
            backlog.sent.clear()
            backlog.sent_size = 0
        self._sendable.update(self._backlogs)

    def disconnected(self, peer: Peer) -> None:
        if peer is self._shadow:
            self._shadow = None

    def on_written(self, written: LogWritten) -> None:
        backlog = self._backlogs.get(written.path)
        if backlog is None:
            return
        while backlog.sent and backlog.sent[0].serial <= written.serial:
            chunk = backlog.sent.popleft()
            backlog.size -= len(chunk.text)
            backlog.sent_size -= len(chunk.text)
            self._queue.changes.done_chunks.append(chunk.serial)
        self._troubled.discard(written.path)
        if backlog.unsent:
            self._sendable.add(written.path)
        elif not backlog.sent:
            del self._backlogs[written.path]

    def on_trouble(self, trouble: LogTrouble) -> None:
        if backlog := self._backlogs.get(trouble.path):
            backlog.trouble = trouble.reason
            self._troubled.add(trouble.path)

    def settle(self) -> None:
        last_serial = self._number_fresh_events()
        for reply in self._replies:
            reply.serial = last_serial if reply.serial is None else reply.serial
        for path in list(self._troubled):
            self._drop_if_too_old(path)
        if self._shadow:
            for path in self._sendable & self._backlogs.keys():
                self._send(self._shadow, path)
            self._sendable.clear()
        self._replies = [reply for reply in self._replies if not self._try_reply(reply)]

    def _number_fresh_events(self) -> int:
        serial = 0
        for path, texts in self._fresh.items():
            for start in range(0, len(texts), _EVENTS_IN_A_CHUNK):
                backlog = self._backlogs.get(path)
                if backlog and backlog.size >= self._queue.settings.max_pending_log_bytes:
                    self._note_dropped(path)
                    break
                serial = self._queue.next_serial()
                text = "".join(texts[start : start + _EVENTS_IN_A_CHUNK])
                chunk = LogChunk(serial, path, text, self._queue.now.wall)
                self._queue.changes.new_chunks.append(chunk)
                self._keep(chunk)
        self._fresh.clear()
        return serial

    def _keep(self, chunk: LogChunk) -> _Backlog:
        backlog = self._backlogs.get(chunk.path) or self._backlogs.setdefault(chunk.path, _Backlog())
        backlog.unsent.append(chunk)
        backlog.size += len(chunk.text)
        self._sendable.add(chunk.path)
        return backlog

    def _send(self, shadow: Peer, path: str) -> None:
        backlog = self._backlogs[path]
        is_awaited = any(path in reply.paths for reply in self._replies)
        while backlog.unsent and backlog.sent_size < _WINDOW_BYTES:
            chunk = backlog.unsent.popleft()
            backlog.sent.append(chunk)
            backlog.sent_size += len(chunk.text)
            repeated = chunk.serial <= backlog.repeated_through
            self._queue.send(shadow, AppendLog(path, chunk.serial, chunk.text, repeated, is_awaited))

    def _try_reply(self, reply: _HeldReply) -> bool:
        backlogs = (self._backlogs[path] for path in (reply.paths & self._backlogs.keys()) - self._troubled)
        is_waiting = any((each.sent or each.unsent)[0].serial <= (reply.serial or 0) for each in backlogs)
        if is_waiting and self._queue.now.steady < reply.deadline:
            self._queue.wake_by(reply.deadline)
            return False
        self._queue.send(reply.peer, reply.message)
        return True

    def _drop_if_too_old(self, path: str) -> None:
        backlog = self._backlogs[path]
        oldest = (backlog.sent or backlog.unsent)[0]
        if self._queue.now.wall - oldest.at > self._queue.settings.max_pending_log_age_s:
            self._queue.changes.done_chunks += [chunk.serial for chunk in (*backlog.sent, *backlog.unsent)]
            del self._backlogs[path]
            self._troubled.remove(path)
            self._note_dropped(path)

    def _note_dropped(self, path: str) -> None:
        if path not in self._dropped:
            self._queue.warn("events_dropped", log=path)
            self._dropped = dict.fromkeys([*self._dropped, path][-_MOST_WARNINGS:])


def log_paths(job: Job) -> set[str]:
    return {
        resolve(job.ad.string("Iwd"), path)
        for name in ("UserLog", "DAGManNodesLog")
        if (path := job.ad.string(name)) and not is_null_file(path)
    }


def _information(job: Job, names: str, trigger: int) -> dict[str, Attribute]:
    values = {name: job.ad.evaluate(name) for name in names.replace(",", " ").split()}
    details: dict[str, Attribute] = {
        name: value for name, value in values.items() if isinstance(value, int | float | str)
    }
    details["TriggerEventTypeNumber"] = int(trigger)
    details["TriggerEventTypeName"] = f"ULOG_{EventType(trigger).name}"
    return details
