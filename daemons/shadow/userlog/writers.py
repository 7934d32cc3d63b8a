"""Writes each user log in order and syncs it a little later. A blocked log delays no other."""

from __future__ import annotations

import errno
from collections import deque
from collections.abc import Callable

import attrs
import structlog
import trio

from pybatchd.common.base.backoff import backoff_s
from pybatchd.common.protocol.messages.shadow import AppendLog, LogTrouble, LogWritten
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.runtime.threads import Threads
from pybatchd.daemons.shadow.spool.folders import SpoolFolders
from pybatchd.daemons.shadow.userlog.backlog import LogBacklog
from pybatchd.daemons.shadow.userlog.journal import LogJournal
from pybatchd.daemons.shadow.userlog.log_file import LogEntry, UserLogFile
from pybatchd.daemons.shadow.userlog.queues import WORKERS, Retries, WorkQueue

_SYNC_DELAY_S = 0.25
# A call that takes this long is reported as blocked.
_BLOCKED_AFTER_S = 3.0
_FIRST_RETRY_S = 0.05
_RETRY_BACKOFF = 1.25
_MAX_RETRY_S = 5.0
# With more logs than this, each is closed after each write.
_MAX_OPEN_LOGS = 64

log = structlog.get_logger()


@attrs.define(eq=False)
class _Log:
    """A log that has events which are not yet on disk."""

    path: str
    file: UserLogFile
    backlog: LogBacklog = attrs.Factory(LogBacklog)
    # Each is set from when the call is queued until it has succeeded.
    is_writing: bool = False
    is_syncing: bool = False
    # What a failed write has left unwritten.
    batch: deque[LogEntry] | None = None
    failures: int = 0
    trouble: str = ""


class UserLogs:
    """Queues each log for writing and for syncing, and tells the schedd how far it is on disk."""

    def __init__(
        self,
        journal: LogJournal,
        spools: SpoolFolders,
        send: Callable[[Message], None],
        nursery: trio.Nursery,
    ) -> None:
        self._journal = journal
        self._spools = spools
        self._send = send
        self._nursery = nursery
        self._logs: dict[str, _Log] = {}
        # Syncs have their own queue and threads, so that a slow disk does not hold up appending.
        self._writes, self._syncs = WorkQueue(self._write, nursery), WorkQueue(self._sync, nursery)
        self._writing, self._syncing = Threads(WORKERS), Threads(WORKERS)
        self._retries = Retries()
        self._to_sync_soon: dict[_Log, None] = {}
        # When each call that is under way began.
        self._calls: dict[tuple[_Log, Threads], float] = {}
        self._is_watching_calls = self._is_sync_planned = False
        self._progress = trio.lowlevel.ParkingLot()
        nursery.start_soon(self._retries.run)

    def append(self, request: AppendLog) -> None:
        path = request.path
        if path not in self._logs:
            makes_folder = bool(self._spools.job_with_log(path))
            self._logs[path] = _Log(path, UserLogFile(path, self._journal, makes_folder))
        self._logs[path].backlog.add(request)
        self._advance(self._logs[path])

    async def catch_up(self, path: str) -> None:
        """Wait until the log has all that the schedd has sent for it."""
        while (each := self._logs.get(path)) and not each.backlog.is_written:
            await self._progress.park()

    def resend_troubles(self) -> None:
        for each in self._logs.values():
            if each.trouble:
                self._send(LogTrouble(each.path, each.trouble))

    def _advance(self, each: _Log) -> None:
        """Queue whatever the log needs next, or forget the log if all of it is on disk."""
        backlog = each.backlog
        if not (each.is_writing or backlog.is_written):
            each.is_writing = True
            self._writes.add(each)
        if each.is_syncing:
            return
        if backlog.is_urgent:
            self._queue_sync(each)
        elif backlog.needs_sync:
            self._to_sync_soon[each] = None
            if not self._is_sync_planned:
                self._is_sync_planned = True
                self._nursery.start_soon(self._sync_soon)
        elif backlog.is_settled:
            del self._logs[each.path]
            if each.file.is_open:
                self._nursery.start_soon(self._writing.run, each.file.close)
            if job_id := self._spools.job_with_log(each.path):
                self._spools.announce(job_id)

    def _queue_sync(self, each: _Log) -> None:
        self._to_sync_soon.pop(each, None)
        each.is_syncing = True
        self._syncs.add(each)

    async def _sync_soon(self) -> None:
        await trio.sleep(_SYNC_DELAY_S)
        self._is_sync_planned = False
        for each in list(self._to_sync_soon):
            self._queue_sync(each)

    async def _write(self, each: _Log) -> None:
        each.batch = batch = each.batch or each.backlog.begin_write()
        keeps_open = len(self._logs) <= _MAX_OPEN_LOGS

        def write() -> None:
            try:
                each.file.append(batch)
            finally:
                if not (keeps_open or each.file.is_special):
                    each.file.close()

        if await self._call(each, write, self._writing, self._writes):
            each.backlog.end_write()
            each.batch, each.is_writing = None, False
            self._progress.unpark_all()
            self._advance(each)

    async def _sync(self, each: _Log) -> None:
        serial = each.backlog.begin_sync()
        if await self._call(each, each.file.sync, self._syncing, self._syncs):
            each.trouble, each.is_syncing = "", False
            self._send(LogWritten(each.path, serial))
            self._advance(each)

    async def _call(
        self, each: _Log, function: Callable[[], None], threads: Threads, queue: WorkQueue[_Log]
    ) -> bool:
        """Call the function in a thread. If it fails, report why, plan a retry, and return False."""
        self._calls[each, threads] = trio.current_time()
        if not self._is_watching_calls:
            self._is_watching_calls = True
            self._nursery.start_soon(self._report_blocked_calls)
        try:
            await threads.run(function)
        except (OSError, ValueError) as error:
            self._report(each, _reason(error))
            delay_s = backoff_s(each.failures, _FIRST_RETRY_S, _MAX_RETRY_S, _RETRY_BACKOFF)
            self._retries.add(delay_s, lambda: queue.add(each))
            each.failures += 1
            return False
        finally:
            del self._calls[each, threads]
        if each.failures:
            each.failures = 0
            self._retries.note_success()
        return True

    async def _report_blocked_calls(self) -> None:
        while self._calls:
            await trio.sleep(_BLOCKED_AFTER_S)
            for (each, _), began in self._calls.items():
                if trio.current_time() - began >= _BLOCKED_AFTER_S:
                    self._report(each, "its file system does not answer")
        self._is_watching_calls = False

    def _report(self, each: _Log, reason: str) -> None:
        if reason != each.trouble:
            each.trouble = reason
            log.warning("log_trouble", path=each.path, reason=reason)
            self._send(LogTrouble(each.path, reason))


def _reason(error: OSError | ValueError) -> str:
    if not isinstance(error, OSError):
        return str(error)
    if error.errno in (errno.ENXIO, errno.EAGAIN, errno.EPIPE):
        return "it is a pipe that nobody reads"
    return error.strerror or str(error)
