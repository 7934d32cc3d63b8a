"""Between the schedd, which dials, and the shadow, which touches the owner's files."""

import attrs

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.schema import Message, Role, sent_by


@sent_by(Role.SCHEDD)
@attrs.define
class AppendLog(Message):
    """Whole events for a user log. The schedd keeps them until LogWritten, and repeats them after a break."""

    path: str
    # Rises, with gaps, over all logs and for the life of the queue.
    serial: int
    text: str
    # It may have been sent before, so all or part of it may be in the file already.
    repeated: bool = False
    # A user waits for the LogWritten.
    urgent: bool = False


@sent_by(Role.SHADOW)
@attrs.define
class LogWritten(Message):
    """This log is on disk up to and including `serial`."""

    path: str
    serial: int


@sent_by(Role.SHADOW)
@attrs.define
class LogTrouble(Message):
    """The log is blocked or unwritable. The shadow keeps trying, and a LogWritten ends the trouble."""

    path: str
    reason: str


@sent_by(Role.SHADOW)
@attrs.define
class CheckRun(Message):
    """Asked before files are read for a run, and again before its outputs take their final names.

    Spooling and fetching spooled files count as runs, named by their SpoolOpened.
    """

    run: str
    ticket: str = attrs.field(default="", repr=False)


@sent_by(Role.SCHEDD)
@attrs.define
class RunChecked(Message):
    run: str
    # None if the run is not the job's current one, the ticket is not its own, or the shadow is another's.
    job: ClassAd | None


@sent_by(Role.SCHEDD)
@attrs.define
class DropSpools(Message):
    """These jobs, by `cluster.proc`, have left the queue: delete their spools and refuse late files."""

    jobs: list[str]


@sent_by(Role.SHADOW)
@attrs.define
class SpoolsHere(Message):
    """The jobs that have a spool folder, on connecting. Answered by DropSpools for those that have left."""

    jobs: list[str]
