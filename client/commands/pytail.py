"""Shows the end of a running job's output, as condor_tail does."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence

from pybatchd.common.classad import ClassAd
from pybatchd.common.errors import UserError
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.job.ids import parse_job_selector
from pybatchd.common.wire.client import Connection, ConnectionLostError, RefusedError, Target, connect
from pybatchd.terminal.cli import Arguments, Command, Flag
from pybatchd.terminal.display import printable
from pybatchd.terminal.target import TARGET_FLAGS, target_from

COMMAND = Command(
    "pytail",
    "[options] JOB [FILE ...]",
    "Show the last bytes of a running job's standard output, and of files in its sandbox.",
    "pytail 12.0\npytail -follow -stderr 12.0\npytail -no-stdout 12.0 progress.txt",
    [
        Flag("follow", "go on showing what is added, until the run ends"),
        Flag("maxbytes", "show this many bytes of each file, by default 1024", "N"),
        Flag("stderr", "show standard error in place of standard output"),
        *TARGET_FLAGS,
        Flag("no-stdout", "leave out standard output"),
        Flag("auto-retry", "wait for the job to start, and for the files to exist"),
    ],
)

_DEFAULT_BYTES = 1024
_BYTES_A_READ = 2**20
_POLL_S = 0.25
_ACTIVE = (JobStatus.RUNNING, JobStatus.SUSPENDED)
_YET_TO_END = (*_ACTIVE, JobStatus.IDLE, JobStatus.HELD)


def main(argv: Sequence[str] | None = None) -> int:
    return COMMAND.run(_tail, argv)


def _tail(arguments: Arguments) -> int:
    selector = parse_job_selector(arguments.words[0]) if arguments.words else None
    if selector is None:
        raise UserError("no job was named.", "Give its id first, as in `pytail 12.0`.")
    size = arguments.integer("maxbytes", least=1) or _DEFAULT_BYTES
    job = _Job(target_from(arguments), f"{selector[0]}.{selector[1] or 0}")
    offsets = {}
    for name in _file_names(arguments):
        offsets[name] = _show_end(job, name, size, is_patient=arguments.has("auto-retry"))
    if arguments.has("follow"):
        _follow(job, offsets)
    return 0


def _file_names(arguments: Arguments) -> list[str]:
    standard = ["stderr"] if arguments.has("stderr") else [] if arguments.has("no-stdout") else ["stdout"]
    # The sandbox may have files of these very names.
    files = [f"./{name}" if name in ("stdout", "stderr") else name for name in arguments.words[1:]]
    if not (standard or files):
        raise UserError("-no-stdout leaves nothing to show.", "Add -stderr or the name of a file.")
    return standard + files


class _Job:
    def __init__(self, target: Target, job_id: str) -> None:
        self._target = target
        self._id = job_id
        self._schedd: Connection = connect(target, "schedd")

    def show(self, name: str, offset: int, size: int) -> tuple[int, int]:
        """Gives the offset to go on from, and how much was shown. Raises RefusedError."""
        answer = self._schedd.ask("TailJob", job=self._id, name=name, offset=offset, max_bytes=size)
        if answer["problem"]:
            raise RefusedError(printable(answer["problem"]))
        sys.stdout.buffer.write(answer["data"])
        sys.stdout.buffer.flush()
        return answer["offset"], len(answer["data"])

    def status(self) -> int:
        """0 once it has left the queue."""
        page = self._schedd.ask("QueryJobs", selection={"ids": [self._id]}, projection=["JobStatus"])
        return ClassAd(page["jobs"][0]).integer("JobStatus") if page["jobs"] else 0

    def reconnect(self) -> None:
        self._schedd.close()
        self._schedd = connect(self._target, "schedd")


def _show_end(job: _Job, name: str, size: int, is_patient: bool) -> int:
    offset = -size
    while size > 0:
        wanted = min(size, _BYTES_A_READ)
        try:
            offset, shown = job.show(name, offset, wanted)
        except RefusedError as refusal:
            may_pass = is_patient and not refusal.problem.startswith("permission denied")
            if not (may_pass and job.status() in _YET_TO_END):
                raise
            time.sleep(_POLL_S)
        else:
            size = size - shown if shown == wanted else 0
    return offset


def _follow(job: _Job, offsets: dict[str, int]) -> None:
    while True:
        try:
            if not _show_additions(job, offsets) and job.status() not in _ACTIVE:
                return
        except ConnectionLostError:
            job.reconnect()
        time.sleep(_POLL_S)


def _show_additions(job: _Job, offsets: dict[str, int]) -> bool:
    """Whether all the files could be read."""
    are_all_read = True
    for name in offsets:
        shown = _BYTES_A_READ
        try:
            while shown == _BYTES_A_READ:
                offsets[name], shown = job.show(name, offsets[name], _BYTES_A_READ)
        except RefusedError:
            are_all_read = False
    return are_all_read
