"""Shows the end of a running job's output, as condor_tail does."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

from pybatchd.common.base import paths
from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.job.ids import parse_job_selector, parse_job_spans
from pybatchd.common.job.nodes import split_node
from pybatchd.common.pool.security.membership import read_membership
from pybatchd.common.protocol.messages.streams import ReadJobFile, StreamUse
from pybatchd.jobs.outages import through_outages
from pybatchd.jobs.schedd_client import ScheddClient, open_schedd
from pybatchd.jobs.streams import Stream, open_stream
from pybatchd.rpc.connect import RefusedError
from pybatchd.rpc.connection import DeniedError, UnreachableError
from pybatchd.terminal.cli import Arguments, Command, Flag, say
from pybatchd.terminal.display import printable
from pybatchd.terminal.target import TARGET_FLAGS, target_from

COMMAND = Command(
    "pytail",
    "[options] JOB[.NODE] [FILE ...]",
    "Show the last bytes of a running job's standard output, and of files in its sandbox.",
    "pytail 12.0\npytail -follow -stderr 12.0\npytail -no-stdout 12.0 progress.txt",
    [
        Flag("follow", "keep showing what is added, until the job ends or is held"),
        Flag("maxbytes", "show this many bytes of each file, by default 1024", "N"),
        Flag("stderr", "show standard error in place of standard output"),
        *TARGET_FLAGS,
        Flag("no-stdout", "leave out standard output"),
        Flag("auto-retry", "wait for the job to start, and for the files to exist"),
    ],
)

_DEFAULT_BYTES = 1024
_BYTES_PER_READ = 2**20
_OVERLAP_BYTES = 1024
_POLL_S = 0.25
_CLOCK_SLACK_S = 2
_UNDER_WAY = (JobStatus.RUNNING, JobStatus.SUSPENDED, JobStatus.IDLE)
_STREAMS = {"stdout": "Out", "stderr": "Err"}
_RUN_ATTRIBUTES = ("JobStatus", "HoldReason", "NumJobStarts", "JobCurrentStartDate")
_ATTRIBUTES = (*_RUN_ATTRIBUTES, *_STREAMS.values(), "Iwd", "IsSpooled", "GlobalJobId")


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    job_id, node = split_node(arguments.words[0] if arguments.words else "")
    selector = parse_job_selector(job_id)
    if selector is None and parse_job_spans(job_id):
        raise UserError(f"{job_id} is a range, and pytail shows one job.", "Name one of its jobs.")
    if selector is None:
        raise UserError("no job was named.", "Give its id first, as in `pytail 12.0`.")
    size = arguments.integer("maxbytes", least=1) or _DEFAULT_BYTES
    names = _file_names(arguments)
    with open_schedd(target_from(arguments)) as client:
        job = _Job(client, f"{selector[0]}.{selector[1] or 0}", node)
        files = [_File(job, name, size, follows=arguments.has("follow")) for name in names]
        if not arguments.has("auto-retry"):
            for file in files:
                file.show_from_run()
            if not arguments.has("follow"):
                return 0
        elif not job.ad():
            raise UserError(f"job {job.id} is not in the queue.")
        while through_outages("pytail", client.target, lambda: _look(job, files)):
            time.sleep(_POLL_S)
    return 0


def _file_names(arguments: Arguments) -> list[str]:
    standard = ["stderr"] if arguments.has("stderr") else [] if arguments.has("no-stdout") else ["stdout"]
    # A sandbox file may itself be named stdout or stderr.
    files = [f"./{name}" if name in _STREAMS else name for name in arguments.words[1:]]
    if not (standard or files):
        raise UserError("-no-stdout leaves nothing to show.", "Add -stderr or the name of a file.")
    return standard + files


def _look(job: _Job, files: list[_File]) -> bool:
    """Show what is new in each file. Return whether more may come."""
    is_readable = False
    for file in [each for each in files if each.is_wanted]:
        try:
            file.show_from_run()
            is_readable = True
        except RefusedError as refusal:
            if not file.has_been_read and isinstance(refusal, DeniedError):
                raise
            file.note_refusal(refusal)
    wanted = [each for each in files if each.is_wanted]
    if is_readable or not wanted:
        return bool(wanted)
    ad = job.ad()
    status = ad.integer("JobStatus")
    if status in _UNDER_WAY:
        return True
    if status == JobStatus.HELD and not (ad.integer("NumJobStarts") or any(f.has_been_read for f in files)):
        job.report_hold(ad.string("HoldReason"))
        return True
    for file in wanted:
        file.show_from_submit_host(ad)
    return False


class _Part(NamedTuple):
    """The bytes that one read returned."""

    data: bytes
    # Where the data ends in the file.
    end: int
    # Whether all of the job's processes had ended before the read.
    is_final: bool


class _Job:
    def __init__(self, client: ScheddClient, job_id: str, node: int) -> None:
        self.id = job_id
        self._node = node
        self._stream: Stream | None = None
        self._client = client
        self._hold_reason = ""

    def read(self, name: str, offset: int, size: int) -> tuple[str, _Part]:
        """Return the name of the present run, and a part of its file. Raises RefusedError."""
        if self._stream is None:
            self._stream = open_stream(self._client.target, f"{self.id}.{self._node}", StreamUse.OUTPUT)
        connection, opened = self._stream
        try:
            answer = connection.ask(ReadJobFile(name, offset, size))
        except UnreachableError:
            # After a time-out, the late answer would be taken for that of the next read.
            connection.close()
            self._stream = None
            raise RefusedError(f"job {self.id} is not running.") from None
        if answer.problem:
            raise (DeniedError if answer.is_lasting else RefusedError)(printable(answer.problem))
        return opened.run, _Part(answer.data, answer.offset, answer.is_final)

    def report_hold(self, reason: str) -> None:
        if reason != self._hold_reason:
            self._hold_reason = reason
            say(COMMAND.name, f"waiting for job {self.id}, which is held: {reason}")

    def ad(self) -> ClassAd:
        """Return the job's ad from the queue or from history. It is empty if the job is in neither."""
        return next(iter(self._client.find([self.id], _ATTRIBUTES).values()), ClassAd())

    def delivered_path(self, ad: ClassAd, name: str) -> str:
        """Return where the job's last run left the file on this host, or "" if it left none."""
        target = self._client.target
        membership = read_membership(target.home)
        is_here = membership is None or ad.string("GlobalJobId").partition("#")[0] == membership.name
        is_delivered_here = is_here and not (self._node or target.is_remote_user or ad.boolean("IsSpooled"))
        if not (is_delivered_here and ad.integer("NumJobStarts")):
            return ""
        given = ad.string(_STREAMS[name]) if name in _STREAMS else paths.base_name(name)
        path = paths.resolve(ad.string("Iwd"), given)
        began_at = ad.integer("JobCurrentStartDate") - _CLOCK_SLACK_S
        return path if os.path.isfile(path) and os.path.getmtime(path) >= began_at else ""


class _File:
    """One file of the job, and how far it has been shown."""

    def __init__(self, job: _Job, name: str, last_bytes: int, follows: bool) -> None:
        self.has_been_read = False
        self._job = job
        self._name = name
        self._follows = follows
        # A negative offset counts from the end.
        self._offset = -last_bytes
        # The bytes before the offset. If they change, the file has been written anew.
        self._recent = b""
        self._run = ""
        self._starts = 0
        self._has_seen_end = False
        self._problem = ""

    @property
    def is_wanted(self) -> bool:
        return self._follows or not self.has_been_read

    def note_refusal(self, refusal: RefusedError) -> None:
        self._problem = refusal.problem
        if self._follows and not self.has_been_read:
            # The file does not exist yet, so all of it will be new.
            self._offset = 0

    def show_from_run(self) -> None:
        self._show(self._read_run)

    def show_from_submit_host(self, ad: ClassAd) -> None:
        """Show what the job wrote after the last read from its run, which has ended."""
        is_same_run = self._starts == ad.integer("NumJobStarts")
        if self._has_seen_end and is_same_run:
            return
        path = self._job.delivered_path(ad, self._name)
        if not path and self.has_been_read:
            raise UserError(f"job {self._job.id} ended before the rest of its {self._name} could be read.")
        if not path:
            raise UserError(self._problem)
        if self.has_been_read and not is_same_run:
            self._start_again()
        with open(path, "rb") as file:

            def read(offset: int, size: int) -> _Part:
                file.seek(max(os.fstat(file.fileno()).st_size + offset, 0) if offset < 0 else offset)
                return _Part(file.read(size), file.tell(), is_final=True)

            self._show(read)

    def _read_run(self, offset: int, size: int) -> _Part:
        run, part = self._job.read(self._name, offset, size)
        if run != self._run and self._follows:
            self._starts = self._job.ad().integer("NumJobStarts")
        earlier_run, self._run = self._run, run
        if earlier_run not in ("", run):
            self._start_again()
            return self._read_run(0, size)
        return part

    def _start_again(self) -> None:
        say(COMMAND.name, f"job {self._job.id} has started again, and so does its {self._name}.")
        self._offset, self._recent = 0, b""

    def _show(self, read: Callable[[int, int], _Part]) -> None:
        while True:
            part = read(self._offset - len(self._recent), _BYTES_PER_READ)
            if self._offset < 0 and self._follows:
                # A read from a fixed offset tells the starter to wait for this command when the job ends.
                self._offset = part.end - len(part.data)
                continue
            is_in_step = self._offset < 0 or part.end - len(part.data) == self._offset - len(self._recent)
            if not (is_in_step and part.data.startswith(self._recent)):
                self._offset, self._recent = 0, b""
                continue
            sys.stdout.buffer.write(part.data[len(self._recent) :])
            sys.stdout.buffer.flush()
            self._offset, self._recent = part.end, part.data[-_OVERLAP_BYTES:]
            self.has_been_read, self._has_seen_end = True, False
            if len(part.data) < _BYTES_PER_READ:
                self._has_seen_end = part.is_final
                return
