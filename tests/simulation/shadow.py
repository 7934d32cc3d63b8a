"""The shadow's real log backlog and log file, on a simulated disk that can fill and lose unsynced data."""

import contextlib
import math
import os

import attrs

from pybatchd.common.protocol.messages.shadow import (
    AppendLog,
    BundleChecked,
    CheckBundle,
    CheckRun,
    LogTrouble,
    LogWritten,
    RunChecked,
)
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.events import Close, Connected, Received
from pybatchd.daemons.shadow.userlog.backlog import LogBacklog
from pybatchd.daemons.shadow.userlog.journal import LogJournal
from pybatchd.daemons.shadow.userlog.log_file import UserLogFile
from simulation.network import Process

_SYNC_DELAY_S = 0.25


class Disk:
    """A submit host's user logs, as real files, and the jobs' outputs."""

    def __init__(self, host):
        self._host = host
        self._synced_bytes = {}
        # The run whose outputs each job has.
        self.outputs = {}

    def file(self, path):
        return self._host.world.folder / f"{self._host}{path.replace('/', '-')}"

    def read(self, path):
        return self.file(path).read_text(encoding="utf-8") if self.file(path).exists() else ""

    def note_opened(self, path):
        self._synced_bytes.setdefault(path, 0)

    def size(self, path):
        return self.file(path).stat().st_size

    def sync(self, path, size):
        self._synced_bytes[path] = size

    def lose_unsynced(self):
        world = self._host.world
        for path, synced in self._synced_bytes.items():
            with contextlib.suppress(FileNotFoundError):
                os.truncate(self.file(path), world.chance.randint(synced, self.size(path)))
        if world.happens(0.5):
            for journal in world.folder.glob(f"{self._host}-*.journal"):
                journal.unlink()


@attrs.define
class _Writer:
    file: UserLogFile
    backlog: LogBacklog = attrs.Factory(LogBacklog)
    is_writing: bool = False
    is_syncing: bool = False


class Shadow(Process):
    role = Role.SHADOW
    wake_at = math.inf

    def __init__(self, host, name):
        super().__init__(host, name)
        self._journal = LogJournal(host.disk.file(f"/{name}.journal"))
        self._schedd = None
        self._writers = {}
        self._questions = {}
        self._bundle_questions = {}

    def step(self, events, now):
        effects = []
        for event in events:
            match event:
                case Connected(peer):
                    effects += [Close(self._schedd)] if self._schedd else []
                    self._schedd = peer
                case Received(self._schedd, AppendLog() as request):
                    self._accept(request)
                case Received(self._schedd, RunChecked(run, job)) if run in self._questions:
                    self._questions.pop(run)(job is not None)
                case Received(self._schedd, BundleChecked(bundle, current)):
                    for run, on_answer in self._bundle_questions.pop(bundle, ()):
                        on_answer(run in current)
        return effects

    def check(self, start, on_answer):
        """Ask the schedd about a run's ticket, as the shadow does for each transfer."""
        self._questions[start.run] = on_answer
        self.send(self._schedd, CheckRun(start.run, start.ticket))

    def check_in_bundle(self, start, on_answer):
        """Ask about all runs of the bundle, as the shadow does for small files that travel together."""
        self._bundle_questions.setdefault(start.bundle, []).append((start.run, on_answer))
        self.send(self._schedd, CheckBundle(start.bundle, start.ticket, wants_ads=False))

    def die(self, is_silent=False):
        if self.is_alive:
            for writer in self._writers.values():
                writer.file.close()
            if self._journal._descriptor is not None:
                os.close(self._journal._descriptor)
        super().die(is_silent)

    def _accept(self, request):
        path = request.path
        if path not in self._writers:
            self.host.disk.note_opened(path)
            self._writers[path] = _Writer(UserLogFile(str(self.host.disk.file(path)), self._journal))
        self._writers[path].backlog.add(request)
        self._advance(path, self._writers[path])

    def _advance(self, path, writer):
        backlog = writer.backlog
        if not writer.is_writing and (batch := backlog.begin_write()):
            writer.is_writing = True
            self.after(0.001, self._write, path, writer, batch)
        if backlog.needs_sync and not writer.is_syncing:
            writer.is_syncing = True
            self.after(0.0 if backlog.is_urgent else _SYNC_DELAY_S, self._begin_sync, path, writer)
        if backlog.is_settled and not writer.is_syncing:
            self._writers.pop(path).file.close()

    def _write(self, path, writer, batch):
        if self.host.is_disk_full:
            self.send(self._schedd, LogTrouble(path, "the disk is full"))
            self.after(2.0, self._write, path, writer, batch)
        elif self.survives():
            writer.file.append(batch)
            writer.backlog.end_write()
            writer.is_writing = False
            self._advance(path, writer)

    def _begin_sync(self, path, writer):
        """Start a sync. It may not cover what is written while it lasts."""
        written, size = LogWritten(path, writer.backlog.begin_sync()), self.host.disk.size(path)
        self.after(self.world.span(0.001, 0.5), self._end_sync, writer, written, size)

    def _end_sync(self, writer, written, size):
        self.host.disk.sync(written.path, size)
        if self.survives():
            self.send(self._schedd, written)
            writer.is_syncing = False
            self._advance(written.path, writer)
