"""Reads a job's files and events through its starter, or through its owner's shadow. It opens no file."""

from __future__ import annotations

import time
from collections.abc import Iterable

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.owner_files import (
    FileEnd,
    FindFiles,
    FoundFile,
    OpenJobFiles,
    ReadFileEnd,
    ReadJobEvents,
)
from pybatchd.common.protocol.messages.streams import OpenStream, ReadJobFile, StreamUse
from pybatchd.common.protocol.schema import Reply, Request
from pybatchd.common.userlog.events import Event
from pybatchd.jobs.schedd_client import id_of
from pybatchd.rpc.connect import RefusedError, connect_to_files, connect_to_stream
from pybatchd.userlog.records import RecordSplitter
from pybatchd.web.pool_client import TIMEOUT_S, PoolClient


def read_end(pool: PoolClient, job: ClassAd, name: str, size: int) -> FileEnd:
    """Return the last bytes of a file on the job's submit host."""
    return _ask(pool, job, ReadFileEnd(name, size))


def read_running(pool: PoolClient, job_id: str, stream: str, size: int) -> bytes:
    """Return the last bytes of a running job's stdout or stderr."""
    pool.refuse_at_others_queue()
    with connect_to_stream(pool.target, timeout_s=TIMEOUT_S) as starter:
        starter.ask(OpenStream(job_id, StreamUse.OUTPUT))
        answer = starter.ask(ReadJobFile(stream, -size, size))
    if answer.problem:
        raise UserError(answer.problem)
    return answer.data


def find_files(
    pool: PoolClient, job: ClassAd, paths: Iterable[str], suffixes: tuple[str, ...]
) -> list[FoundFile]:
    """Return the plain files with these suffixes that are among the paths, or directly in those folders."""
    try:
        return _ask(pool, job, FindFiles(list(paths), list(suffixes))).files
    except RefusedError:
        return []


def logged_events(pool: PoolClient, job: ClassAd) -> list[Event]:
    """Return the job's latest events, or none if the visitor cannot read its log."""
    if not (job.string("UserLog") or job.string("DAGManNodesLog")):
        return []
    try:
        text = _ask(pool, job, ReadJobEvents()).data
    except UserError:
        return []
    records = RecordSplitter().feed(text, time.time())
    # An earlier pool may have written the same id to this log.
    job_id, since = (job.integer("ClusterId"), job.integer("ProcId")), job.integer("QDate")
    return [each.event() for each in records if each[1:3] == job_id and each.time >= since]


def _ask(pool: PoolClient, job: ClassAd, request: Request[Reply]) -> Reply:
    pool.refuse_at_others_queue()
    with connect_to_files(pool.target, TIMEOUT_S) as shadow:
        shadow.ask(OpenJobFiles(id_of(job)))
        return shadow.ask(request)
