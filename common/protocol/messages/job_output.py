"""A running job's output on its way from the starter to a command such as `pytail`."""

from pybatchd.common.protocol.roles import Right, Role, Route
from pybatchd.common.protocol.schema import Message

_TO_COMMAND = [
    Route(Role.STARTER, Role.STARTD, Right.LOCAL),
    Route(Role.STARTER, Role.SCHEDD, Right.LOCAL),
    Route(Role.STARTD, Role.SCHEDD, Right.DAEMON),
    Route(Role.SCHEDD, Role.CLIENT, Right.DAEMON),
]


class OutputRead(Message, routes=_TO_COMMAND):
    """Answers a ReadOutput or a WriteInput. The schedd passes it on as the reply to TailJob or FeedJob."""

    run: str
    request: int
    data: bytes = b""
    # Where the next read starts.
    offset: int = 0
    problem: str = ""
    # The job's processes had ended before this read, so the file will not grow any more.
    is_final: bool = False
    # If true, asking again later would meet the same `problem`.
    is_lasting: bool = False
