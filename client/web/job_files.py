"""Reads a job's files and events, from its run or from the submit host."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import time
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.base.paths import resolve
from pybatchd.common.classad import ClassAd
from pybatchd.common.platform.user_files import open_without_waiting
from pybatchd.common.protocol.messages.streams import ReadJobFile, StreamUse
from pybatchd.common.userlog.events import Event
from pybatchd.jobs.streams import open_stream
from pybatchd.userlog.records import RecordSplitter
from pybatchd.web.pool_client import PoolClient

_MAX_ENTRIES = 50_000
_LOG_BYTES = 2**24
_MAX_EVENTS = 1000
_CLOSING_LINE = b"\n..."


class FileEnd(NamedTuple):
    data: bytes
    modified: float


class FoundFile(NamedTuple):
    path: str
    modified: float
    size: int


def read_end(pool: PoolClient, job: ClassAd, name: str, size: int) -> FileEnd:
    """Return the last bytes of a file on the job's submit host."""
    if not pool.has_files_of(job):
        raise UserError("The file is on the job's submit host.")
    return _read_end(job, name, size)


def read_running(pool: PoolClient, job_id: str, stream: str, size: int) -> bytes:
    """Return the last bytes of a running job's stdout or stderr."""
    with open_stream(pool.target, job_id, StreamUse.OUTPUT).connection as starter:
        answer = starter.ask(ReadJobFile(stream, -size, size))
    if answer.problem:
        raise UserError(answer.problem)
    return answer.data


def find_files(
    pool: PoolClient, job: ClassAd, paths: Iterable[str], suffixes: tuple[str, ...]
) -> list[FoundFile]:
    """Return the plain files with these suffixes that are among the paths, or directly in those folders."""
    found = []
    for path in paths if pool.has_files_of(job) else ():
        try:
            with os.scandir(path) as entries:
                names = [entry.path for entry in islice(entries, _MAX_ENTRIES)]
        except (OSError, ValueError):
            names = [path]
        for name in (each for each in names if each.lower().endswith(suffixes)):
            with contextlib.suppress(OSError, ValueError):
                if stat.S_ISREG((status := os.stat(name)).st_mode):
                    found.append(FoundFile(name, status.st_mtime, status.st_size))
    return found


def logged_events(job: ClassAd) -> list[Event]:
    """Return the job's latest events from the end of its log. Other jobs' events are not parsed."""
    name = job.string("UserLog") or job.string("DAGManNodesLog")
    try:
        data = _read_end(job, name, _LOG_BYTES).data if name else b""
    except UserError:
        return []
    cluster, proc = job.integer("ClusterId"), job.integer("ProcId")
    mark, pieces, end = f" ({cluster:03}.{proc:03}.".encode("ascii"), list[bytes](), len(data)
    while len(pieces) < _MAX_EVENTS and (found := data.rfind(mark, 0, end)) >= 0:
        end = data.rfind(b"\n", 0, found) + 1
        if (close := data.find(_CLOSING_LINE, found)) >= 0:
            pieces.append(data[end:close] + _CLOSING_LINE + b"\n")
    records = RecordSplitter().feed(b"".join(reversed(pieces)), time.time())
    # An earlier pool may have written the same id to this log.
    since = job.integer("QDate")
    return [each.event() for each in records if each[1:3] == (cluster, proc) and each.time >= since]


def _read_end(job: ClassAd, name: str, size: int) -> FileEnd:
    try:
        with open(resolve(job.string("Iwd"), name), "rb", opener=open_without_waiting) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise OSError(errno.EINVAL, "It is not a plain file")
            file.seek(max(status.st_size - size, 0))
            return FileEnd(file.read(size), status.st_mtime)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {name}: {getattr(error, 'strerror', error)}.") from None
