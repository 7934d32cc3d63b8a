"""Reading a job's files on its submit host, also once the job has left the queue.

The caller connects to the schedd with `Hello.to = "files"`. The schedd checks that the job is the caller's,
tells the owner's shadow which job is meant, and then only copies bytes. Paths are as the job's ad names them,
even if the job is spooled.
"""

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.records import Record
from pybatchd.common.protocol.roles import Right, Role, Route
from pybatchd.common.protocol.schema import Message, Request

# This leaves room in a frame.
MAX_READ_BYTES = 48 * 2**20

_TO_SHADOW = [Route(Role.CLIENT, Role.SHADOW, Right.LOCAL)]
_REPLY = [Route(Role.SHADOW, Role.CLIENT, Right.LOCAL)]


class JobFilesOpened(Message, routes=[*_REPLY, Route(Role.SCHEDD, Role.CLIENT, Right.DAEMON)]):
    pass


class OpenJobFiles(Request[JobFilesOpened], routes=[Route(Role.CLIENT, Role.SCHEDD, Right.USER)]):
    job: str


class ServeJobFiles(Message, routes=_TO_SHADOW):
    """The schedd's first message to the shadow. Its Hello has the name of this message."""

    job: ClassAd


class FileEnd(Message, routes=_REPLY):
    data: bytes
    # In seconds since the epoch.
    modified: float


class ReadFileEnd(Request[FileEnd], routes=_TO_SHADOW):
    path: str
    max_bytes: int


class ReadJobEvents(Request[FileEnd], routes=_TO_SHADOW):
    """Asks for the text of the job's own latest events in its user log."""


class FoundFile(Record):
    path: str
    modified: float
    size: int


class FilesFound(Message, routes=_REPLY):
    files: list[FoundFile]


class FindFiles(Request[FilesFound], routes=_TO_SHADOW):
    """Asks for the plain files with these suffixes that are among the paths, or directly in those folders."""

    paths: list[str]
    suffixes: list[str]
