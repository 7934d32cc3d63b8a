"""Reads a job's files for its owner, as `common/protocol/messages/owner_files.py` describes."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from functools import cached_property
from itertools import islice

from pybatchd.common.base import paths
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.nodes import node_ads
from pybatchd.common.platform.user_files import open_without_waiting
from pybatchd.common.protocol.frames import ProtocolError
from pybatchd.common.protocol.messages import owner_files as messages
from pybatchd.common.protocol.messages.session import Refusal
from pybatchd.common.protocol.schema import Message
from pybatchd.common.transfer.errors import HoldError
from pybatchd.common.transfer.folder_walk import entries_below
from pybatchd.common.transfer.names import SPOOLED_LOG, SPOOLED_OUTPUT
from pybatchd.common.transfer.routes import OutputRoutes
from pybatchd.daemons.runtime.net.link import Link, next_request
from pybatchd.daemons.runtime.threads import Threads
from pybatchd.daemons.shadow.spool.folders import SpoolFolders
from pybatchd.daemons.shadow.transfer.job_files import JobFiles

_MAX_FILES = 50_000
_LOG_BYTES = 2**24
_MAX_EVENTS = 1000
_CLOSING_LINE = b"\n..."


async def serve_owner(link: Link, spools: SpoolFolders, threads: Threads) -> None:
    files = _OwnerFiles((await link.expect(messages.ServeJobFiles)).job, spools)
    link.send(messages.JobFilesOpened())
    while True:
        link.send(await threads.run(files.answer, await next_request(link)))


class _OwnerFiles:
    """One job's files. Its methods block."""

    def __init__(self, job: ClassAd, spools: SpoolFolders) -> None:
        self._job = job
        self._spools = spools
        self._is_spooled = job.boolean("IsSpooled")
        self._log = job.string("UserLog") or job.string("DAGManNodesLog")

    def answer(self, request: Message) -> Message:
        match request:
            case messages.ReadFileEnd():
                return self._read_end(request.path, min(max(request.max_bytes, 0), messages.MAX_READ_BYTES))
            case messages.ReadJobEvents():
                end = self._read_end(self._log, _LOG_BYTES)
                return end if isinstance(end, Refusal) else end.replace(data=self._own_events(end.data))
            case messages.FindFiles():
                return messages.FilesFound(self._find(request.paths, tuple(request.suffixes)))
        raise ProtocolError(f"the shadow does not take {type(request).__name__} here")

    def _read_end(self, name: str, size: int) -> messages.FileEnd | Refusal:
        try:
            with open(self._locate(self._resolve(name)), "rb", opener=open_without_waiting) as file:
                status = os.fstat(file.fileno())
                if not stat.S_ISREG(status.st_mode):
                    raise OSError(errno.EINVAL, "It is not a plain file")
                file.seek(max(status.st_size - size, 0))
                return messages.FileEnd(file.read(size), status.st_mtime)
        except (OSError, ValueError) as error:
            return Refusal(f"Cannot read {name}: {getattr(error, 'strerror', error)}.")

    def _own_events(self, log: bytes) -> bytes:
        mark = f" ({self._job.integer('ClusterId'):03}.{self._job.integer('ProcId'):03}.".encode("ascii")
        events: list[bytes] = []
        end = len(log)
        while len(events) < _MAX_EVENTS and (found := log.rfind(mark, 0, end)) >= 0:
            start = log.rfind(b"\n", 0, found) + 1
            if (close := log.find(_CLOSING_LINE, found, end)) >= 0:
                events.append(log[start:close] + _CLOSING_LINE + b"\n")
            end = start
        return b"".join(reversed(events))

    def _find(self, wanted: list[str], suffixes: tuple[str, ...]) -> list[messages.FoundFile]:
        names = (name for path in wanted for name in self._names_at(self._resolve(path)))
        found = []
        for name in islice((each for each in names if each.lower().endswith(suffixes)), _MAX_FILES):
            with contextlib.suppress(OSError, ValueError):
                if stat.S_ISREG((status := os.stat(self._locate(name))).st_mode):
                    found.append(messages.FoundFile(name, status.st_mtime, status.st_size))
        return found

    def _names_at(self, path: str) -> list[str]:
        if self._is_spooled:
            return [name for name in self._in_spool if path in (name, paths.folder_of(name))]
        try:
            with os.scandir(path) as entries:
                return [entry.path for entry in islice(entries, _MAX_FILES)]
        except (OSError, ValueError):
            return [path]

    def _resolve(self, name: str) -> str:
        return paths.resolve(self._job.string("Iwd"), name)

    def _locate(self, path: str) -> str:
        """Return where the file is. A spooled job's paths are another host's, and are never opened here."""
        if not self._is_spooled:
            return path
        if path not in self._in_spool:
            raise OSError(errno.ENOENT, "It is not in the job's spool")
        return self._in_spool[path]

    @cached_property
    def _in_spool(self) -> dict[str, str]:
        """Map the path that each spooled output will be fetched to, to its place in the spool."""
        spools = [(node, JobFiles(node, self._spools, {}).spool) for node in node_ads(self._job)]
        found = {self._resolve(self._log): os.path.join(spools[0][1], SPOOLED_LOG)} if self._log else {}
        for node, spool in spools:
            folder = os.path.join(spool, SPOOLED_OUTPUT)
            with contextlib.suppress(OSError, HoldError):
                routes = OutputRoutes(node)
                for entry in islice(entries_below(folder), _MAX_FILES):
                    name = os.path.relpath(entry.path, folder).replace(os.sep, "/")
                    if entry.is_file(follow_symlinks=False) and (destination := routes.destination(name)):
                        found[destination.path] = entry.path
        return found
