"""Streams between a command and a running job: a shell, a forwarded port, standard input, or `pytail`.

The command connects to the schedd with `Hello.to = "stream"`, and sends OpenStream. The schedd checks its
right, and sends DialStream to the run's starter by way of the startd. The starter dials the schedd's port
with that ticket, and from then on the schedd only copies bytes between the two connections.

Data flows only as far as its receiver has allowed with MoreWanted. So both ends always read, and a program
that does not read holds up neither a HangUp nor the system's probes of a silent connection.
"""

from enum import StrEnum

from pybatchd.common.protocol.records import new
from pybatchd.common.protocol.roles import Right, Role, Route
from pybatchd.common.protocol.schema import Message, Request

# The starter has only the schedd for a peer, which passes the command's messages on unread.
_TO_STARTER = [Route(Role.SCHEDD, Role.STARTER, Right.DAEMON)]
_FROM_STARTER = [
    Route(Role.STARTER, Role.SCHEDD, Right.TICKET),
    Route(Role.SCHEDD, Role.CLIENT, Right.DAEMON),
]

# A receiver asks for this much data beyond what it has already written out.
WINDOW_BYTES = 2**22
PART_BYTES = 2**18


class StreamUse(StrEnum):
    # RunCommand or ConnectPort follows.
    SHELL = "shell"
    # RunCommand follows, from a parallel job's launcher. The command outlasts a broken stream.
    LAUNCH = "launch"
    # The standard input of a job with InputFromClient, as `pyrun` submits.
    INPUT = "input"
    # Any number of ReadJobFile follow.
    OUTPUT = "output"


class StreamOpened(Message, routes=_FROM_STARTER):
    """The starter's first message, unless it refuses."""

    run: str
    # The slot's name, which is empty for a local job.
    slot: str
    # The `network_identity` of the job's ports. It is empty for a container with a network of its own.
    network: str
    has_terminals: bool


class OpenStream(
    Request[StreamOpened],
    routes=[Route(Role.CLIENT, Role.SCHEDD, Right.USER), Route(Role.CLIENT, Role.SCHEDD, Right.TICKET)],
):
    """Asks for a stream. A ticket is good only for LAUNCH, and only to the nodes of its own job."""

    # `cluster.proc`, or `cluster.proc.node`.
    job: str
    use: StreamUse
    # How long to wait for the job to start.
    wait_s: float = 0.0
    # The caller has submitted this interactive job. If it stops asking, the waiting job is removed.
    is_submitter: bool = False


class DialStream(
    Message,
    routes=[
        Route(Role.SCHEDD, Role.STARTD, Right.DAEMON),
        Route(Role.STARTD, Role.STARTER, Right.LOCAL),
        Route(Role.SCHEDD, Role.STARTER, Right.LOCAL),
    ],
):
    """Tells the starter of an announced run to dial the schedd, where a command waits for it."""

    run: str
    use: StreamUse
    # Who has asked, for the log.
    user: str
    # It is good for one connection, within a few seconds.
    ticket: str


class ResizeTerminal(Message, routes=_TO_STARTER):
    rows: int
    columns: int


class RunCommand(Message, routes=_TO_STARTER):
    """Runs a command inside the job."""

    # A line for the shell. If it is empty, the shell reads its commands from standard input.
    line: str
    # The value of TERM. If it is empty, the command gets pipes and no terminal.
    terminal: str = ""
    rows: int = 24
    columns: int = 80
    # With LAUNCH, a second request of the same name joins the command that the first one started.
    name: str = ""
    # With LAUNCH, the variables to add. PWD says where to start.
    environment: dict[str, str] = new(dict)


class ConnectPort(Message, routes=_TO_STARTER):
    """Connects the stream to a port on the job's loopback interface."""

    port: int


class HangUp(Message, routes=_TO_STARTER):
    """Ends the command. CommandEnded follows."""


class Attached(Message, routes=_FROM_STARTER):
    """Data may flow from now on. It answers RunCommand and ConnectPort, and follows an opening for INPUT."""

    # How much input has arrived on earlier streams.
    offset: int


class StreamData(Message, routes=[*_TO_STARTER, *_FROM_STARTER]):
    """The next part of the input or the output. An empty part ends it."""

    data: bytes
    is_stderr: bool = False


class MoreWanted(Message, routes=[*_TO_STARTER, *_FROM_STARTER]):
    """Allows the other end to begin parts until it has sent this many bytes in all."""

    up_to: int


class CommandEnded(Message, routes=_FROM_STARTER):
    """Follows all of the output or, with INPUT, all of the input. The command then closes the stream."""

    # The exit code, or 128 plus a signal's number.
    status: int
    # If true, the command was killed because the job ended.
    has_job_ended: bool = False


class JobFileRead(Message, routes=_FROM_STARTER):
    data: bytes = b""
    # Where the next read starts.
    offset: int = 0
    problem: str = ""
    # The job's processes had ended before this read, so the file will not grow any more.
    is_final: bool = False
    # If true, asking again later would meet the same `problem`.
    is_lasting: bool = False


class ReadJobFile(Request[JobFileRead], routes=_TO_STARTER):
    """Asks for part of one of the job's files."""

    # "stdout", "stderr", or the name of a file in the sandbox.
    name: str
    # A negative offset counts from the end of the file.
    offset: int
    max_bytes: int
