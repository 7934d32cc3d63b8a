"""What commands and DAG managers ask of the schedd."""

from enum import StrEnum

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.protocol.messages.templates import Template
from pybatchd.common.protocol.records import Record, new
from pybatchd.common.protocol.roles import Right, Role, Route
from pybatchd.common.protocol.schema import Message, Request

_FROM_DAGMAN = [Route(Role.DAGMAN, Role.SCHEDD, Right.LOCAL)]
_TO_DAGMAN = [Route(Role.SCHEDD, Role.DAGMAN, Right.LOCAL)]
_QUERY = [Route(Role.CLIENT, Role.SCHEDD, Right.READ), *_FROM_DAGMAN]
_USER_REQUEST = [Route(Role.CLIENT, Role.SCHEDD, Right.USER), *_FROM_DAGMAN]
_REPLY = [Route(Role.SCHEDD, Role.CLIENT, Right.DAEMON), *_TO_DAGMAN]


class ClustersReserved(Message, routes=_REPLY):
    first: int
    count: int


class ReserveClusters(Request[ClustersReserved], routes=_USER_REQUEST):
    """Reserves cluster ids for this connection, because `$(Cluster)` is expanded before the submit."""

    count: int


class NewCluster(Record):
    id: int
    ad: ClassAd
    # How each job that is in no template differs from the cluster's ad. Job 0 is always among them.
    procs: list[ClassAd]
    templates: list[Template] = new(list)


class QueuedCluster(Record):
    id: int
    jobs: int


class Edit(Record):
    """Changes to the jobs of a rerun. The fields are those of EditJobs."""

    changes: ClassAd
    keywords: list[str]


class Submitted(Message, routes=_REPLY):
    key: str
    clusters: list[QueuedCluster]
    # The messages of failed submit requirements that only warn.
    warnings: list[str] = new(list)


class Submit(Request[Submitted], routes=_USER_REQUEST):
    """Queues all of the clusters, or none. A repeated key gets its first answer again, and queues nothing.

    Two attributes serve jobs that manage other jobs. While a job with an `ExclusiveKey` is queued, another
    with the same one is refused. A scheduler job with `CleansUpOnRemoval` is not stopped when it is removed,
    and is started if it is not running. It leaves the queue when it exits with 0, 1 or 2.
    """

    key: str
    clusters: list[NewCluster]
    # The cluster of the managing job. Its children are removed when it is removed and when it leaves.
    parent: int | None = None
    # A removed parent may submit only its clean-up.
    is_cleanup: bool = False
    edit: Edit | None = None


class SubmitRefused(Message, routes=_TO_DAGMAN):
    """Refuses a DAG manager's Submit. Unlike a Refusal, it says which of the manager's submits is meant."""

    key: str
    problem: str
    # The same submit may succeed later, with newly reserved ids.
    is_temporary: bool = False


class Selection(Record):
    """The jobs that are in `ids` (`12`, `12.3` or `12.3-7`) or belong to `owners`, and meet the constraint.

    If `ids` and `owners` are both empty, only the constraint counts.
    """

    ids: list[str] = new(list)
    owners: list[str] = new(list)
    constraint: str = ""


class JobPage(Message, routes=_REPLY):
    jobs: list[ClassAd]
    # None after the last page. An earlier page may be empty.
    next: str | None
    # What users should know, such as a log that cannot be written.
    warnings: list[str]


class QueryJobs(Request[JobPage], routes=_QUERY):
    """Asks for one page of the queue in order of id, or of history from the newest job back."""

    selection: Selection
    history: bool = False
    # If true, history is read from the oldest job on.
    forwards: bool = False
    # Only these attributes and those that they read. Empty for all.
    projection: list[str] = new(list)
    # The `next` of the page before.
    cursor: str = ""
    # The most jobs that the page may hold.
    limit: int | None = None
    # If true, an ad may stand for many jobs of one cluster with one status and one JobBatchName. It says
    # how many in JobCount. Its ProcId is the first of them, and LastProcId the cluster's last in the queue.
    # An ad without JobCount is one job.
    summary: bool = False
    # These narrow a query of history through its indexes. `batches` counts only if no ids are selected.
    batches: list[int] = new(list)
    only_failed: bool = False
    # If true, history gives only the latest attempt at each row, and no DAG's manager. A named cluster then
    # includes its reruns, and a named DAG its nodes.
    by_row: bool = False


class OwnersJobs(Record):
    """The number of one owner's jobs that have one status."""

    owner: str
    status: int
    jobs: int


class JobCounts(Message, routes=_REPLY):
    counts: list[OwnersJobs]


class CountJobs(Request[JobCounts], routes=_QUERY):
    """Asks for the queue's totals, which leave out the managers and scripts of DAGs."""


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
    # Give the run up without waiting for its host, where it may go on until its lease ends.
    VACATE_FORCE = "vacate_force"


class ActedOnId(Record):
    """What became of the jobs that one id names. The fields are as in Acted."""

    changed: int
    already_so: int
    wrong_status: int
    notes: list[str]


class Acted(Message, routes=_REPLY):
    """What became of the selected jobs. All counts are 0 if none was found."""

    changed: int = 0
    already_so: int = 0
    # The jobs whose status does not allow the request. They are unchanged.
    wrong_status: int = 0
    # Sentences for the user: why jobs were left alone, or when a change takes effect.
    notes: list[str] = new(list)
    # For an itemized action, these stand in for the above: one answer for each id, from the lowest id up.
    by_id: list[ActedOnId] = new(list)


class EditJobs(Request[Acted], routes=_USER_REQUEST):
    """Each job gets all of the changes, or none if one of them could have no effect on that job."""

    selection: Selection
    changes: ClassAd
    # Added to each job's JobPrio.
    priority_step: int = 0
    # The submit keywords by which changes were given. `requirements` keeps the clauses that the submit added,
    # and `on_exit_remove` keeps the retries.
    keywords: list[str] = new(list)


class ActOnJobs(Request[Acted], routes=_USER_REQUEST):
    action: Action
    selection: Selection
    reason: str = ""
    hold_subcode: int = 0
    # Whether each id gets an answer of its own. The selection then has no owners, and no ids that overlap.
    is_itemized: bool = False


class SpoolOpened(Message, routes=_REPLY):
    """A ticket that the shadow accepts for as long as this connection lasts and the job is queued."""

    run: str
    ticket: str


class OpenSpool(Request[SpoolOpened], routes=_USER_REQUEST):
    """Asks for a ticket to a spooled job's files: to send its inputs, or to fetch its outputs later.

    A job is spooled if it was submitted with `IsSpooled = true`. It is then held with code 16 until
    SpoolFilled, and its shadow touches no file outside its spool folder.
    """

    job: str


class SpoolFilled(Request[Acted], routes=_USER_REQUEST):
    """These jobs' inputs are on disk, so they may run."""

    selection: Selection


class WatchChildren(Message, routes=_FROM_DAGMAN):
    """Subscribes to ChildJobs: first for all jobs that `parent` ever submitted, and then for each change."""

    parent: int
    # The attributes that hold the parent's limits, with the values to give those that it does not have yet.
    limits: dict[str, int] = new(dict)


class ChildJob(Record):
    """The state of a job that a DAG manager submitted. It is stored, so a new field needs a default."""

    # The key of its Submit.
    key: str
    cluster: int
    proc: int
    jobs_in_cluster: int
    # COMPLETED and REMOVED are final.
    status: JobStatus
    # This rises with each change of status, so that a reader can tell the latest report in any order.
    version: int
    # A process of the job may still exist.
    is_active: bool
    exit_code: int | None
    exit_signal: int | None
    # Why it is held or was removed.
    reason: str
    # For a finished job: the attributes, such as a raised memory request, for its DAG node's next attempt.
    lessons: ClassAd | None = None
    # How often it has been held, and the hold's reason if it was removed while it was held.
    holds: int = 0
    last_hold: str = ""
    # For a finished job: the path of its stderr, if it has one.
    error_file: str = ""


class ChildJobs(Message, routes=_TO_DAGMAN):
    children: list[ChildJob]
    # If true, the parent was removed or has left the queue. All children but its clean-up are removed too.
    parent_removed: bool
    # False while more of the first listing follows.
    caught_up: bool
    # The present values of the limits that WatchChildren named. Users may edit them.
    limits: dict[str, int] = new(dict)
