"""The nodes of a DAG's run. Its manager reports them, and the schedd stores them for anyone to read."""

from enum import IntEnum, StrEnum

from pybatchd.common.protocol.records import Record, new
from pybatchd.common.protocol.roles import Right, Role, Route
from pybatchd.common.protocol.schema import Message, Request

NODES_PER_MESSAGE = 1000


class NodeState(IntEnum):
    """A node's state, with the names and numbers of HTCondor's node status file."""

    NOT_READY = 0
    READY = 1
    PRERUN = 2
    SUBMITTED = 3
    POSTRUN = 4
    DONE = 5
    ERROR = 6
    FUTILE = 7


class FailureCause(StrEnum):
    EXIT_CODE = "exit_code"
    SIGNAL = "signal"
    NOT_SUBMITTED = "not_submitted"
    # A script could not be started.
    NOT_STARTED = "not_started"
    # A job reached DAGMAN_MAX_JOB_HOLDS.
    HELD_TOO_OFTEN = "held_too_often"
    REMOVED = "removed"
    # The DAG was removed or aborted between two steps of the node.
    CUT_SHORT = "cut_short"


class NodeFailure(Record):
    """Why a node's last attempt failed."""

    cause: FailureCause
    # PRE, JOB or POST.
    step: str
    # The exit code or the signal's number. It is 0 for the other causes.
    code: int
    # The id of the job or script that failed, or "".
    job: str
    # The files that may tell more: the job's stderr, a script's DEBUG file, or a sub-DAG's log.
    files: list[str]
    # All of this as words that follow the node's name.
    text: str


class NodeCluster(Record):
    """The cluster of one script, or of the jobs, of one attempt at a node."""

    step: str
    attempt: int
    cluster: int
    jobs: int


class DagNode(Record):
    """One node of a run. It is stored, so a new field needs a default."""

    # Its place among the DAG's nodes, from 0.
    index: int
    name: str
    # JOB, SUBDAG, FINAL or SERVICE.
    kind: str
    # Its submit file or DAG file, or "" for an inline description.
    file: str
    # The graph, as numbered dependencies. Every child of a dependency waits for all of its parents.
    child_in: list[int]
    parent_in: list[int]
    state: NodeState
    # Its latest clusters, oldest first. A node that an earlier run finished has none.
    clusters: list[NodeCluster] = new(list)
    # How many of its jobs are in each state now.
    idle: int = 0
    running: int = 0
    held: int = 0
    failure: NodeFailure | None = None


class DagNodesStored(Message, routes=[Route(Role.SCHEDD, Role.DAGMAN, Right.LOCAL)]):
    pass


class StoreDagNodes(Request[DagNodesStored], routes=[Route(Role.DAGMAN, Role.SCHEDD, Right.LOCAL)]):
    """Replaces what is stored about these nodes of the run whose manager is this cluster."""

    manager: int
    # Each is a packed DagNode, which the schedd stores unread, since most are replaced before anyone asks.
    nodes: list[bytes]
    # The index of each of those nodes, and the indexes of the ones that have failed.
    indexes: list[int]
    failed: list[int]


class DagNodePage(Message, routes=[Route(Role.SCHEDD, Role.CLIENT, Right.DAEMON)]):
    # A page of fewer than NODES_PER_MESSAGE is the last one for now.
    nodes: list[DagNode]
    cursor: int


class QueryDagNodes(Request[DagNodePage], routes=[Route(Role.CLIENT, Role.SCHEDD, Right.READ)]):
    """Asks for the nodes that have changed since the page that gave this cursor, or with 0 for all."""

    manager: int
    cursor: int = 0
    failed_only: bool = False
