"""What the schedd tells of its batches and of past usage. These records outlive the jobs that they count.

A batch's id is that of its first cluster, and each job's ad has it as `BatchNumber`. A row is a job together
with its reruns, and its state is that of the latest of them. States are the values of `JobState`.
"""

from pybatchd.common.protocol.messages.queue import JobPage
from pybatchd.common.protocol.records import Record, new
from pybatchd.common.protocol.roles import Right, Role, Route
from pybatchd.common.protocol.schema import Message, Request

_QUERY = [Route(Role.CLIENT, Role.SCHEDD, Right.READ), Route(Role.DAGMAN, Role.SCHEDD, Right.LOCAL)]
_REPLY = [Route(Role.SCHEDD, Role.CLIENT, Right.DAEMON), Route(Role.SCHEDD, Role.DAGMAN, Right.LOCAL)]

# The most `batches` that one QueryJobs may name.
MAX_BATCHES_IN_QUERY = 500


class BatchInfo(Record):
    id: int
    name: str
    owner: str
    submitted_at: float
    ended_at: float | None
    # "succeeded", "failed" or "removed" once it has ended, and "" until then. A DAG's is its manager's.
    result: str
    # The number of rows in each state. A DAG's managers and scripts are no rows. Jobs that history had
    # dropped before batches were stored are "unknown", and that may then be the result.
    counts: dict[str, int]
    # How many clusters and rerun jobs it has had.
    clusters: int
    reruns: int
    # The clusters in the queue on which an action on the batch must act. For a DAG that is its manager.
    queued_clusters: list[int]
    # The first held job, or else the first idle one if none is running.
    waiting_job: str
    # A job is held, which may be a DAG's manager or script.
    has_held_job: bool
    # The cluster of a DAG's latest manager, or 0.
    manager: int
    # A DAG's nodes: "total", "done", "failed" and "futile".
    nodes: dict[str, int]
    # It serves other jobs until it is removed, as pyoverflow's allocator does.
    is_service: bool


class BatchPage(Message, routes=_REPLY):
    batches: list[BatchInfo]
    # None after the last page. An earlier page may be empty.
    next: int | None = None


class FindBatches(Request[BatchPage], routes=_QUERY):
    """Asks for one page of the past and present batches that meet all conditions, the newest first."""

    # Part of the name, in any letter case.
    name: str = ""
    owner: str = ""
    # The batch had not ended by `since`, and was submitted before `until`.
    since: float | None = None
    until: float | None = None
    # If true, only ended batches are listed, and the last to end comes first. If false, only the others.
    has_ended: bool | None = None
    only_dags: bool = False
    # The `next` of the page before.
    cursor: int | None = None
    limit: int = 100


class GetBatches(Request[BatchPage], routes=_QUERY):
    """Asks for the batch of each of these clusters. Each batch comes once, and unknown ids are left out."""

    clusters: list[int]
    # If true, each cluster is described as if it were a batch, with its own id. A DAG's manager stands for
    # the whole DAG.
    each_alone: bool = False


class Distribution(Record):
    """One measure of many jobs. It is stored, so a new field needs a default."""

    count: int = 0
    total: float = 0.0
    least: float = 0.0
    most: float = 0.0
    # The number of jobs at each value. A key is that value, rounded to two significant digits.
    histogram: dict[str, int] = new(dict)

    def quantile(self, share: float) -> float:
        """Return the value that this share of the jobs did not exceed, to two significant digits."""
        jobs = 0
        for value in sorted(self.histogram, key=float):
            jobs += self.histogram[value]
            if jobs >= share * self.count:
                return min(max(float(value), self.least), self.most)
        return self.most


class FailureGroup(Record):
    """The rows that failed, were removed or are held for one cause."""

    state: str
    # For example "exit code 3".
    cause: str
    jobs: int
    # One of them, with its host and, for its owner, the last line of its standard error.
    example: str
    host: str = ""
    last_error: str = ""


class BatchSummary(Message, routes=_REPLY):
    batch: BatchInfo
    # The largest group comes first.
    failures: list[FailureGroup]
    # Of the jobs that have ended, reruns included: "run_s", "memory_mb" (the peak), "cpus" (the average
    # number in use), "request_memory_mb" and "request_cpus". What was never measured is missing.
    measures: dict[str, Distribution]
    # The request that would have done, or 0 if too little is known.
    enough_memory_mb: int
    enough_cpus: int
    # A job was stopped for its memory, so the need may be above `enough_memory_mb`.
    ran_out_of_memory: bool
    # The first few clusters that have failed rows. It is empty for a DAG.
    clusters_with_failures: list[int]


class SummarizeBatch(Request[BatchSummary], routes=_QUERY):
    """Asks for the summary of this cluster's batch. Its cost does not grow with the jobs that have ended."""

    cluster: int


class ClusterStates(Record):
    cluster: int
    # Its node, if it is a DAG's. A sub-DAG's name and a slash come before the names of its nodes.
    node: str
    first: int
    # A byte for each row from proc `first` on, which is an index into `[*JobState, "unknown"]`.
    states: bytes


class StatesPage(Message, routes=_REPLY):
    clusters: list[ClusterStates]
    next: str | None


class QueryStates(Request[StatesPage], routes=_QUERY):
    """Asks for one page of the states of all rows of this cluster's batch, in order of id."""

    cluster: int
    cursor: str = ""


class QueryRows(Request[JobPage], routes=_QUERY):
    """Asks for one page of a cluster's rows, each as the ad of its latest job.

    If history has dropped that ad and no template can make it again, it has only its ids and `IsDropped`.
    """

    cluster: int
    # Only rows that ended in one of these states. Empty for all rows, ended or not.
    states: list[str] = new(list)
    # Only these procs.
    first: int = 0
    stop: int | None = None
    projection: list[str] = new(list)
    cursor: str = ""
    limit: int | None = None
    # If there are any, only these procs, in rising order and whatever their states.
    procs: list[int] = new(list)


class Usage(Record):
    """What one user's runs for one project and group held in one period, which starts at `start`."""

    start: float
    user: str
    project: str
    group: str
    core_s: float
    gpu_s: float
    memory_mb_s: float


class UsagePage(Message, routes=_REPLY):
    usage: list[Usage]
    # The `since` with which to go on, or None after the last page. A period may span pages.
    next: float | None


class QueryUsage(Request[UsagePage], routes=_QUERY):
    """Asks for the usage of all hours that overlap a span of time, including that of the present runs."""

    since: float = 0.0
    until: float | None = None
    # Hours are added up to periods of this many, counted from the Unix epoch. With 0 there is one period.
    period_hours: int = 0
