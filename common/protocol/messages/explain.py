"""Why jobs wait, are held or have failed.

The negotiator tells each schedd why it left an autocluster unmatched, whenever that changes. The schedd
keeps the latest reason, adds what only it knows, and answers commands.
"""

from pybatchd.common.job.causes import Cause
from pybatchd.common.protocol.records import Record, new
from pybatchd.common.protocol.roles import Right, Role, Route
from pybatchd.common.protocol.schema import Message, Request


class UnmatchedReason(Record):
    """Why the negotiator found no slot for an autocluster."""

    cause: Cause
    # A few words for a table.
    brief: str
    # Lines for the user. A line that starts with a blank is already laid out, and must not be wrapped.
    details: list[str] = new(list)
    # Job attributes, with the expressions that would make the job match.
    edits: dict[str, str] = new(dict)
    # If true, waiting will not help, because no machine now in the pool would ever take the job.
    is_hopeless: bool = False


class UnmatchedReasons(Message, routes=[Route(Role.NEGOTIATOR, Role.SCHEDD, Right.DAEMON)]):
    """Sent at once for a new autocluster, and later on each change. They hold until the connection ends."""

    by_autocluster: dict[str, UnmatchedReason]


class Explanation(Record):
    job: str
    cause: Cause
    brief: str
    details: list[str] = new(list)
    # Commands that fix the problem, to be run in this order. One that acts on the job has its id first.
    fixes: list[str] = new(list)
    # Jobs with the same cause and the same text here are alike, though their details differ.
    likeness: str = ""


class Explanations(Message, routes=[Route(Role.SCHEDD, Role.CLIENT, Right.DAEMON)]):
    jobs: list[Explanation]


class ExplainJobs(Request[Explanations], routes=[Route(Role.CLIENT, Role.SCHEDD, Right.READ)]):
    """Asks why these jobs are in their state. Jobs that are neither queued nor in history are left out."""

    # At most `MOST_EXPLAINED` ids, such as `12.3`.
    jobs: list[str]
    # If false, only the queue is searched, and only `cause` and `brief` are filled in.
    in_full: bool = False


class JobsChecked(Message, routes=[Route(Role.SCHEDD, Role.CLIENT, Right.DAEMON)]):
    # By the id of the job that each one names.
    warnings: dict[str, str]


class CheckJobs(Request[JobsChecked], routes=[Route(Role.CLIENT, Role.SCHEDD, Right.USER)]):
    """Asks for warnings about new jobs that no machine can run. The schedd briefly awaits the negotiator."""

    clusters: list[int]
