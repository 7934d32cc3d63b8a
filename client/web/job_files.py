"""The end of a job's output, and its events, from the run or from the files that its ad names."""

from __future__ import annotations

import errno
import os
import stat
import time

from pybatchd.common.base.errors import UserError
from pybatchd.common.base.paths import NULL_FILE, resolve
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.platform.user_files import open_without_waiting
from pybatchd.common.protocol.messages.streams import ReadJobFile, StreamUse
from pybatchd.common.userlog.events import Event
from pybatchd.jobs.streams import open_stream
from pybatchd.userlog.records import RecordSplitter
from pybatchd.web.pool_client import Json, PoolClient

STREAMS = {"stdout": "Out", "stderr": "Err"}

_OUTPUT_BYTES = 2**15
_LOG_BYTES = 2**24
_MAX_EVENTS = 1000
_CLOSING_LINE = b"\n..."


def describe_output(pool: PoolClient, job_id: str, stream: str) -> Json:
    job, _ = pool.job(job_id)
    try:
        data = _output(pool, job, job_id, stream)
    except UserError as error:
        kept = job.string("StderrTail") if stream == "stderr" else ""
        return {"text": kept, "note": "The last lines, as kept with the job." if kept else error.problem}
    is_cut = len(data) == _OUTPUT_BYTES
    return {"text": data.decode("utf-8", "replace"), "note": "The last 32 KiB." if is_cut else ""}


def _output(pool: PoolClient, job: ClassAd, job_id: str, stream: str) -> bytes:
    name = job.string(STREAMS[stream], NULL_FILE)
    if name in (NULL_FILE, "/dev/null"):
        keyword = "output" if stream == "stdout" else "error"
        raise UserError(f"The job does not keep this. Its submit file has no `{keyword} =` line.")
    if not job.integer("NumJobStarts"):
        raise UserError("The job has not started.")
    if job.integer("JobStatus") in (JobStatus.RUNNING, JobStatus.SUSPENDED):
        with open_stream(pool.target, job_id, StreamUse.OUTPUT).connection as starter:
            answer = starter.ask(ReadJobFile(stream, -_OUTPUT_BYTES, _OUTPUT_BYTES))
        if answer.problem:
            raise UserError(answer.problem)
        return answer.data
    if not pool.has_files_of(job):
        raise UserError("The file is on the job's submit host.")
    return _read_end(job, name, _OUTPUT_BYTES)


def logged_events(job: ClassAd) -> list[Event]:
    """Return the job's latest events from the end of its log. Other jobs' events are not parsed."""
    name = job.string("UserLog") or job.string("DAGManNodesLog")
    try:
        data = _read_end(job, name, _LOG_BYTES) if name else b""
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


def _read_end(job: ClassAd, name: str, size: int) -> bytes:
    try:
        with open(resolve(job.string("Iwd"), name), "rb", opener=open_without_waiting) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise OSError(errno.EINVAL, "It is not a plain file")
            file.seek(max(status.st_size - size, 0))
            return file.read(size)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {name}: {getattr(error, 'strerror', error)}.") from None
