"""The steps of a node, each one cluster in the queue, and what the schedd has said about them."""

from __future__ import annotations

from enum import StrEnum
from typing import NamedTuple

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
    node: int
    attempt: int
    kind: StepKind
    # How often the script has deferred itself.
    round: int = 0
    # Of a HOLD script: which hold it answers.
    cause: str = ""

    def key(self, manager: int) -> str:
        """The schedd queues one key once, however often and by whichever process it is submitted."""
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


class StepRecord:
    """The latest fact about each job of a step. It is the same for any order and repetition of the facts."""

    __slots__ = ("cluster", "failed", "gone", "held", "is_being_removed", "jobs", "news", "running", "size")

    def __init__(self, cluster: int, size: int) -> None:
        self.cluster = cluster
        self.size = size
        self.jobs: dict[int, ChildJob] = {}
        self.running = self.held = self.gone = self.failed = 0
        self.is_being_removed = False
        # The changes that the node has yet to look at, each with the fact that it replaced.
        self.news: list[tuple[ChildJob | None, ChildJob]] = []

    @property
    def is_over(self) -> bool:
        """No process of it is left, and none will start."""
        return self.gone == self.size

    @property
    def idle(self) -> int:
        """Held jobs count too, as in HTCondor."""
        return self.size - self.running - self.gone

    def fold(self, fact: ChildJob) -> None:
        known = self.jobs.get(fact.proc)
        if known and _age(fact) <= _age(known):
            return
        if known:
            self._count(known, -1)
        self._count(fact, 1)
        self.cluster, self.size = fact.cluster, fact.jobs_in_cluster
        self.jobs[fact.proc] = fact
        self.news.append((known, fact))

    def result(self) -> StepResult:
        """The first job that failed by itself decides, since the others were removed for it."""
        job = min(self.jobs.values(), key=lambda job: (not code_of(job), code_of(job) == REMOVED, job.proc))
        return StepResult(code_of(job), job)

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
