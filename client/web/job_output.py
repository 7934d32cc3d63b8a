"""The end of a job's standard output or error."""

from __future__ import annotations

from pybatchd.common.base.errors import UserError
from pybatchd.common.base.paths import NULL_FILE, is_null_file
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.contact import LOST_AT, LOST_HOST
from pybatchd.common.job.nodes import node_ads, node_id
from pybatchd.common.job.outcome import JobState, state_of
from pybatchd.common.protocol.messages.owner_files import FileEnd
from pybatchd.web.job_files import read_end, read_running
from pybatchd.web.pool_client import Json, NotFoundError, PoolClient

STREAMS = {"stdout": "Out", "stderr": "Err"}

_OUTPUT_BYTES = 2**15
_KEPT = "These are the last lines, as kept with the job."
_WRITTEN_LATER = "The file was written after this job had ended."


def describe_output(pool: PoolClient, job_id: str, stream: str, node: int) -> Json:
    job, _ = pool.job(job_id)
    if node >= len(nodes := node_ads(job)):
        raise NotFoundError(f"job {job_id} has no node {node}.")
    kept = job.string("StderrTail") if stream == "stderr" and node == job.integer("FailedNode") else ""
    try:
        end = _read(pool, nodes[node], node_id(job_id, node), stream)
    except UserError as error:
        return {"text": kept, "note": _KEPT if kept else error.problem}
    warning = ""
    if is_written_later(job, end.modified):
        if kept:
            return {"text": kept, "note": f"{_WRITTEN_LATER} {_KEPT}"}
        warning = f"{_WRITTEN_LATER} What it holds may be another job's output."
    note = "The last 32 KiB." if len(end.data) == _OUTPUT_BYTES else ""
    return {"text": end.data.decode("utf-8", "replace"), "note": note, "warning": warning}


def is_written_later(job: ClassAd, modified: float) -> bool:
    # The ad's times are rounded down to seconds.
    return state_of(job).has_ended and modified >= job.integer("EnteredCurrentStatus") + 1


def _read(pool: PoolClient, job: ClassAd, job_id: str, stream: str) -> FileEnd:
    name = job.string(STREAMS[stream], NULL_FILE)
    if is_null_file(name):
        keyword = "output" if stream == "stdout" else "error"
        raise UserError(f"The job does not keep this. Its submit file has no `{keyword} =` line.")
    if not job.integer("NumJobStarts"):
        raise UserError("The job has not started.")
    if state_of(job) not in (JobState.RUNNING, JobState.SUSPENDED):
        return read_end(pool, job, name, _OUTPUT_BYTES)
    if LOST_AT in job:
        raise UserError(f"The output is on {job.string(LOST_HOST)}, which is out of contact.")
    return FileEnd(read_running(pool, job_id, stream, _OUTPUT_BYTES), 0)
