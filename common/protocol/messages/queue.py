"""What commands and DAG managers ask of the schedd. Any request may be answered by a Refusal."""

from enum import StrEnum

import attrs

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.protocol.messages.templates import Template
from pybatchd.common.protocol.schema import Message, Role, sent_by

_request = sent_by(Role.CLIENT, Role.DAGMAN)
_answer = sent_by(Role.SCHEDD)


@_request
@attrs.define
class ReserveClusters(Message):
    """`$(Cluster)` needs the id before the submit. Reserved ids belong to this connection."""

    count: int


@_answer
@attrs.define
class ClustersReserved(Message):
    first: int
    count: int


@attrs.define
class NewCluster:
    id: int
    ad: ClassAd
    # How each job that is in no template differs from the cluster's ad. Job 0 is always among them.
    procs: list[ClassAd]
    templates: list[Template] = attrs.Factory(list)


@_request
@attrs.define
class Submit(Message):
    """Whole or not at all. A key that was seen before is answered as it was then, and queues nothing.

    Two attributes serve managers of other jobs. While a job with an `ExclusiveKey` is queued, another with
    the same one is refused. A scheduler job with `CleansUpOnRemoval` is not stopped when it is removed, and
    is started if it is not running; it leaves the queue when it exits with 0, 1 or 2.
    """

    key: str
    clusters: list[NewCluster]
    # The cluster of the managing job. Its children are removed when it is removed and when it leaves.
    parent: int | None = None
    # A removed parent may submit only its clean-up.
    is_cleanup: bool = False


@attrs.define
class QueuedCluster:
    id: int
    jobs: int


@_answer
@attrs.define
class Submitted(Message):
    key: str
    clusters: list[QueuedCluster]
    # From the submit requirements that only warn.
    warnings: list[str] = attrs.Factory(list)


@_answer
@attrs.define
class SubmitRefused(Message):
    """What a DAG manager gets in place of a Refusal, since it has many submits under way."""

    key: str
    problem: str
    # The same submit may succeed later, with newly reserved ids.
    is_temporary: bool = False


@attrs.define
class Selection:
    """The jobs among `ids` (`12` or `12.3`) or of `owners`, or all if both are empty, that fit."""

    ids: list[str] = attrs.Factory(list)
    owners: list[str] = attrs.Factory(list)
    constraint: str = ""


@_request
@attrs.define
class QueryJobs(Message):
    """One page: of the queue in order of id, or of history from the newest back."""

    selection: Selection
    history: bool = False
    # History from the oldest on.
    forwards: bool = False
    # Only these attributes and those that they read. Empty for all.
    projection: list[str] = attrs.Factory(list)
    # The `next` of the page before.
    cursor: str = ""
    # At most this many in the page.
    limit: int | None = None
    # An ad may then stand for many jobs of one cluster that have one status and one JobBatchName. It says
    # how many in JobCount. Its ProcId is the first of them, and LastProcId the cluster's last in the queue.
    # An ad without JobCount is one job.
    summary: bool = False


@_answer
@attrs.define
class JobPage(Message):
    jobs: list[ClassAd]
    # None after the last page. An earlier page may be empty.
    next: str | None
    # What users should know, such as a log that cannot be written.
    warnings: list[str]


@_request
@attrs.define
class CountJobs(Message):
    """The totals of the queue. They leave out the managers and scripts of DAGs."""


@attrs.define
class OwnersJobs:
    owner: str
    status: int
    jobs: int


@_answer
@attrs.define
class JobCounts(Message):
    counts: list[OwnersJobs]


@_request
@attrs.define
class CountUnsuccessful(Message):
    """How many jobs of each cluster have left the queue without succeeding."""

    clusters: list[int]


@attrs.define
class ClusterCounts:
    cluster: int
    failed: int
    removed: int


@_answer
@attrs.define
class UnsuccessfulCounts(Message):
    # Clusters that have no such job are left out.
    counts: list[ClusterCounts]


class Action(StrEnum):
    REMOVE = "remove"
    # Take an already removed job out of the queue without waiting for anything.
    FORCE_REMOVE = "force_remove"
    HOLD = "hold"
    RELEASE = "release"
    SUSPEND = "suspend"
    CONTINUE = "continue"
    VACATE = "vacate"
    VACATE_FAST = "vacate_fast"


@_request
@attrs.define
class ActOnJobs(Message):
    action: Action
    selection: Selection
    reason: str = ""
    hold_subcode: int = 0


@_request
@attrs.define
class EditJobs(Message):
    """A job gets all of the changes, or none if one can have no effect on it. A Refusal changes no job."""

    selection: Selection
    changes: ClassAd
    # Added to each job's JobPrio.
    priority_step: int = 0
    # The submit keywords by which changes were given. `requirements` keeps the clauses that the submit added,
    # and `on_exit_remove` keeps the retries.
    keywords: list[str] = attrs.Factory(list)


@_answer
@attrs.define
class Acted(Message):
    """Counts of the selected jobs. All are 0 if none was found."""

    changed: int = 0
    already_so: int = 0
    # The request could not apply to these, and they are as they were.
    wrong_status: int = 0
    # Sentences for the user: why jobs were left alone, or when a change takes effect.
    notes: list[str] = attrs.Factory(list)


@_request
@attrs.define
class OpenSpool(Message):
    """Get at a spooled job's files: to send them while it is held for that, or to fetch them later.

    A job is spooled if it was submitted with `IsSpooled = true`. It is then held with code 16 until
    SpoolFilled, and its shadow touches no file outside its spool folder.
    """

    job: str


@_answer
@attrs.define
class SpoolOpened(Message):
    """Good at the shadow for as long as this connection lasts and the job is queued."""

    run: str
    ticket: str = attrs.field(repr=False)


@_request
@attrs.define
class SpoolFilled(Message):
    """These jobs' inputs are on disk, so they may run. Answered by Acted."""

    selection: Selection


@_request
@attrs.define
class TailJob(Message):
    """Answered by the OutputRead of the job's run, whose fields these are."""

    job: str
    name: str
    offset: int
    max_bytes: int


@_request
@attrs.define
class FeedJob(Message):
    """Part of a running job's standard input. Answered by the OutputRead for its WriteInput."""

    job: str
    offset: int
    data: bytes
    is_last: bool


@sent_by(Role.DAGMAN)
@attrs.define
class WatchChildren(Message):
    """Answered by Children for all that this job ever submitted, and then for every change."""

    parent: int


@attrs.define
class ChildJob:
    # The key of its Submit.
    key: str
    cluster: int
    proc: int
    jobs_in_cluster: int
    # COMPLETED and REMOVED are final.
    status: JobStatus
    # Rises with each change of status, so that the latest fact wins in any order.
    version: int
    # A process of the job may still exist.
    is_active: bool
    exit_code: int | None
    exit_signal: int | None
    # Why it is held or was removed.
    reason: str
    # Of a finished job: the attributes that the job of its node's next attempt starts with.
    lessons: ClassAd | None = None


@_answer
@attrs.define
class ChildJobs(Message):
    children: list[ChildJob]
    # The parent was removed, or is not in the queue. Then so were its children, but for its clean-up.
    parent_removed: bool
    # False while more of the first listing follows.
    caught_up: bool
