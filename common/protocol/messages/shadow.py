"""The messages between the schedd, which dials, and the shadow, which reads and writes the owner's files."""

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.runs import BundledRun, JobKind
from pybatchd.common.protocol.records import new
from pybatchd.common.protocol.roles import Right, Role, Route
from pybatchd.common.protocol.schema import Message

_TO_SHADOW = [Route(Role.SCHEDD, Role.SHADOW, Right.LOCAL)]
_TO_SCHEDD = [Route(Role.SHADOW, Role.SCHEDD, Right.LOCAL)]

MAX_UNANSWERED_NOTIFICATIONS = 20


class AppendLog(Message, routes=_TO_SHADOW):
    """Whole events for a user log. The schedd keeps them until LogWritten, and repeats them after a break."""

    path: str
    # Serials rise, with gaps, across all logs and for the life of the queue.
    serial: int
    text: str
    # If true, this may have been sent before, so all or part of it may be in the file already.
    repeated: bool = False
    # If true, a user's command is waiting for the LogWritten.
    urgent: bool = False


class LogWritten(Message, routes=_TO_SCHEDD):
    """This log is on disk up to and including `serial`."""

    path: str
    serial: int


class LogTrouble(Message, routes=_TO_SCHEDD):
    """The log is blocked or unwritable. The shadow keeps trying, and sends LogWritten when it succeeds."""

    path: str
    reason: str


class CheckRun(Message, routes=_TO_SCHEDD):
    """Asks whether a run is current, before its inputs are read and before its outputs get their names.

    Spooling and fetching spooled files count as runs, which SpoolOpened names.
    """

    run: str
    ticket: str = ""


class RunChecked(Message, routes=_TO_SHADOW):
    run: str
    # None if the run is not the job's current one, or if the ticket or the shadow is the wrong one.
    job: ClassAd | None


class CheckBundle(Message, routes=_TO_SCHEDD):
    """Asks what CheckRun asks, for all runs of a bundle at once."""

    bundle: str
    ticket: str
    wants_ads: bool


class BundleChecked(Message, routes=_TO_SHADOW):
    bundle: str
    # The runs that are still their jobs' current ones. It is empty if the ticket or the shadow is wrong.
    current: list[str]
    # With `wants_ads`: those runs as StartBundle had them. Each whole ad has ClusterId and ProcId.
    kinds: list[JobKind] = new(list)
    runs: list[BundledRun] = new(list)


class DropSpools(Message, routes=_TO_SHADOW):
    """These jobs, by `cluster.proc`, have left the queue: delete their spools and refuse late files."""

    jobs: list[str]


class SpoolsHere(Message, routes=_TO_SCHEDD):
    """Lists the jobs that have a spool, on connecting. The schedd sends DropSpools for any that have left."""

    jobs: list[str]


class Notify(Message, routes=_TO_SHADOW):
    """A notification for the shadow to pass to MAIL and NOTIFY_HOOK. It is repeated until it is delivered."""

    # `cluster.proc`, or the id of a cluster or batch.
    job: str
    # started, completed, failed, held, removed, retried, summary or batch.
    event: str
    addresses: list[str]
    # The subject holds no text that the user wrote.
    subject: str
    # No line begins with text of the user's, which a mail program could take for a command.
    text: str
    serial: int = 0
    # Those of "MAIL" and "NOTIFY_HOOK" that have taken it already.
    served: list[str] = new(list)


class Notified(Message, routes=_TO_SCHEDD):
    """Answers a Notify, once its programs have succeeded or failed."""

    serial: int
    is_delivered: bool
    served: list[str]
