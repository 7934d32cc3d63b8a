"""The steps of a node, each one cluster in the queue, and what the schedd has said about them."""

from __future__ import annotations

from enum import StrEnum
from typing import NamedTuple

import attrs

from pybatchd.common.job.codes import JobStatus
from pybatchd.common.protocol.messages.queue import ChildJob

# HTCondor's results for a job that has no exit code.
NOT_SUBMITTED = -1001
REMOVED = -1002
PRE_FAILED = -1004


class StepKind(StrEnum):
    PRE = "PRE"
    JOB = "JOB"
    POST = "POST"
    HOLD = "HOLD"


class Step(NamedTuple):
    """One script, or the jobs, of one attempt at a node."""

    node: int
    attempt: int
    kind: StepKind
    # How often the script has deferred itself.
    round: int = 0
    # For a HOLD script, the job and version whose hold started it.
    cause: str = ""

    def key(self, manager: int) -> str:
        """Return the submit key. The schedd accepts each key once, whichever process submits it."""
        return f"dag/{manager}/{self.node}/{self.attempt}/{self.kind}/{self.round}/{self.cause}"

    @classmethod
    def of(cls, key: str) -> Step:
        _, _, node, attempt, kind, round_, cause = key.split("/")
        return cls(int(node), int(attempt), StepKind(kind), int(round_), cause)


class StepResult(NamedTuple):
    # An exit code, minus a signal, or one of the three above.
    code: int
    # The job that decided it, if there was one.
    job: ChildJob | None = None
    was_held_too_often: bool = False


@attrs.define(eq=False)
class StepRecord:
    """The latest report about each job of a step. Reports may come in any order, and may repeat."""

    cluster: int
    size: int
    jobs: dict[int, ChildJob] = attrs.Factory(dict)
    running: int = 0
    held: int = 0
    gone: int = 0
    failed: int = 0
    # The most times that one of the jobs has been held.
    most_holds: int = 0
    is_being_removed: bool = False
    # The reports that the node has yet to read, each after the one that it replaced.
    changes: list[tuple[ChildJob | None, ChildJob]] = attrs.Factory(list)

    @property
    def is_over(self) -> bool:
        """Whether all its jobs have ended and none has a process left."""
        return self.gone == self.size

    @property
    def idle(self) -> int:
        """The number of idle jobs. As in HTCondor, held jobs count too."""
        return self.size - self.running - self.gone

    def apply(self, report: ChildJob) -> None:
        known = self.jobs.get(report.proc)
        if known and _age(report) <= _age(known):
            return
        if known:
            self._count(known, -1)
        self._count(report, 1)
        self.cluster, self.size = report.cluster, report.jobs_in_cluster
        self.jobs[report.proc] = report
        self.most_holds = max(self.most_holds, report.holds)
        self.changes.append((known, report))

    def result(self, max_holds: int = 0) -> StepResult:
        """Return the result of the first job that failed by itself, since the others were removed for it."""

        def order(job: ChildJob) -> tuple[bool, bool, bool, int]:
            return not code_of(job), code_of(job) == REMOVED, not 0 < max_holds <= job.holds, job.proc

        job = min(self.jobs.values(), key=order)
        return StepResult(code_of(job), job, 0 < max_holds <= job.holds)

    def validate(self) -> None:
        recount = StepRecord(self.cluster, self.size)
        for job in self.jobs.values():
            recount._count(job, 1)
        for name in ("running", "held", "gone", "failed"):
            assert getattr(self, name) == getattr(recount, name), f"cluster {self.cluster} miscounts {name}"

    def _count(self, job: ChildJob, amount: int) -> None:
        if job.status is JobStatus.HELD:
            self.held += amount
        elif is_gone(job):
            self.gone += amount
            self.failed += amount if code_of(job) else 0
        elif job.status is not JobStatus.IDLE:
            self.running += amount


def is_gone(job: ChildJob) -> bool:
    return job.status in (JobStatus.COMPLETED, JobStatus.REMOVED) and not job.is_active


def code_of(job: ChildJob) -> int:
    if job.status is not JobStatus.COMPLETED:
        return REMOVED
    return -job.exit_signal if job.exit_signal else job.exit_code or 0


def _age(job: ChildJob) -> tuple[int, bool]:
    # A job's last process may end without a change of status.
    return job.version, not job.is_active
