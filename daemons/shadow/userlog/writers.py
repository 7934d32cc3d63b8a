"""Writes each user log in order and syncs it a little later. A blocked log delays no other."""

from __future__ import annotations

import errno
import itertools
from collections.abc import Callable
from typing import TypeVarTuple

import structlog
import trio

from pybatchd.common.base.backoff import backoff_s
from pybatchd.common.protocol.messages.shadow import AppendLog, LogTrouble, LogWritten
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.runtime.threads import Threads
from pybatchd.daemons.shadow.spool.folders import SpoolFolders
from pybatchd.daemons.shadow.userlog.backlog import LogBacklog
from pybatchd.daemons.shadow.userlog.journal import LogJournal
from pybatchd.daemons.shadow.userlog.log_file import UserLogFile

_SYNC_DELAY_S = 0.25
# A call that takes this long is reported as blocked.
_BLOCKED_AFTER_S = 3.0
_FIRST_RETRY_S = 0.05
_RETRY_BACKOFF = 1.25
_MAX_RETRY_S = 5.0
_RETRY_SPACING_S = 0.05
_THREADS = 8

_Arguments = TypeVarTuple("_Arguments")
log = structlog.get_logger()


class UserLogs:
    """Keeps a writer for each log that has events which are not yet on disk."""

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
        # Syncs have their own threads, so that a slow disk does not hold up appending.
        self._threads = Threads(_THREADS), Threads(_THREADS)
        self._retries = _Retries()
        self._writers: dict[str, _Writer] = {}

    def append(self, request: AppendLog) -> None:
        writer = self._writers.get(request.path)
        if writer is None:
            file = UserLogFile(
                request.path, self._journal, makes_folder=bool(self._spools.job_with_log(request.path))
            )
            writer = _Writer(request.path, file, self._send, self._retries, *self._threads)
            self._writers[request.path] = writer
            self._nursery.start_soon(writer.run, lambda: self._retire(request.path))
        writer.add(request)

    async def catch_up(self, path: str) -> None:
        """Wait until the log has all that the schedd has sent for it."""
        if writer := self._writers.get(path):
            await writer.catch_up()

    def _retire(self, path: str) -> None:
        del self._writers[path]
        if job_id := self._spools.job_with_log(path):
            self._spools.announce(job_id)

    def resend_troubles(self) -> None:
        for path, writer in self._writers.items():
            if writer.trouble:
                self._send(LogTrouble(path, writer.trouble))


class _Retries:
    """Unwritable logs take turns, so that thousands of them cost no more CPU than a few."""

    def __init__(self) -> None:
        self._turn = trio.StrictFIFOLock()
        self._free_turns = 0

    async def wait_for_turn(self) -> None:
        async with self._turn:
            if self._free_turns:
                self._free_turns -= 1
            else:
                await trio.sleep(_RETRY_SPACING_S)

    def note_success(self) -> None:
        """Let the next logs retry without a pause, since the cause may be gone for them too."""
        self._free_turns = min(self._free_turns + 2, _THREADS)


class _Writer:
    """Writes and syncs one log, and tells the schedd how far it is on disk. It ends when all of it is."""

    def __init__(
        self,
        path: str,
        file: UserLogFile,
        send: Callable[[Message], None],
        retries: _Retries,
        writing: Threads,
        syncing: Threads,
    ) -> None:
        self.trouble = ""
        self._path = path
        self._file = file
        self._send = send
        self._retries = retries
        self._writing, self._syncing = writing, syncing
        self._backlog = LogBacklog()
        self._arrived, self._unsynced, self._sync_now = trio.Event(), trio.Event(), trio.Event()
        self._progress = trio.lowlevel.ParkingLot()
        # When the write and the sync that are under way began.
        self._calls: dict[Threads, float] = {}
        self._call_began = trio.lowlevel.ParkingLot()

    def add(self, request: AppendLog) -> None:
        self._backlog.add(request)
        self._arrived.set()
        self._wake_syncing()

    async def catch_up(self) -> None:
        while not self._backlog.is_written:
            await self._progress.park()

    async def run(self, on_idle: Callable[[], object]) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._write_for_ever)
            nursery.start_soon(self._report_blocked_calls)
            while not self._backlog.is_settled:
                await self._unsynced.wait()
                with trio.move_on_after(_SYNC_DELAY_S):
                    await self._sync_now.wait()
                await self._sync()
            on_idle()
            nursery.cancel_scope.cancel()
        await self._writing.run(self._file.close)

    async def _write_for_ever(self) -> None:
        while True:
            await self._arrived.wait()
            self._arrived = trio.Event()
            while batch := self._backlog.begin_write():
                await self._until_done(self._writing, self._file.append, batch)
                self._backlog.end_write()
                self._progress.unpark_all()
                self._wake_syncing()

    def _wake_syncing(self) -> None:
        if self._backlog.needs_sync:
            self._unsynced.set()
        if self._backlog.is_urgent:
            self._sync_now.set()

    async def _sync(self) -> None:
        serial = self._backlog.begin_sync()
        self._unsynced, self._sync_now = trio.Event(), trio.Event()
        await self._until_done(self._syncing, self._file.sync)
        self.trouble = ""
        self._send(LogWritten(self._path, serial))

    async def _until_done(
        self, threads: Threads, function: Callable[[*_Arguments], None], *arguments: *_Arguments
    ) -> None:
        """Call the function in a thread until it succeeds, and report each new kind of failure."""
        for failures in itertools.count():
            self._calls[threads] = trio.current_time()
            self._call_began.unpark()
            try:
                await threads.run(function, *arguments)
                if failures:
                    self._retries.note_success()
                return
            except (OSError, ValueError) as error:
                self._report(_reason(error))
            finally:
                del self._calls[threads]
            await trio.sleep(backoff_s(failures, _FIRST_RETRY_S, _MAX_RETRY_S, _RETRY_BACKOFF))
            await self._retries.wait_for_turn()

    async def _report_blocked_calls(self) -> None:
        while True:
            if not self._calls:
                await self._call_began.park()
            await trio.sleep(_BLOCKED_AFTER_S)
            if any(trio.current_time() - began >= _BLOCKED_AFTER_S for began in self._calls.values()):
                self._report("its file system does not answer")

    def _report(self, reason: str) -> None:
        if reason != self.trouble:
            self.trouble = reason
            log.warning("log_trouble", path=self._path, reason=reason)
            self._send(LogTrouble(self._path, reason))


def _reason(error: OSError | ValueError) -> str:
    if not isinstance(error, OSError):
        return str(error)
    if error.errno in (errno.ENXIO, errno.EAGAIN, errno.EPIPE):
        return "it is a pipe that nobody reads"
    return error.strerror or str(error)
