"""What the central host's administrator asks of other hosts, over the connections that they hold.

A task goes from the registrar to a host's startd or schedd, and on to its master, which alone may read every
log and replace the daemons. It names one of a few fixed jobs, and never a program or a file.
"""

from enum import StrEnum

from pybatchd.common.protocol.records import Record, new
from pybatchd.common.protocol.roles import Right, Role, Route
from pybatchd.common.protocol.schema import Message, Request

MAX_LOG_LINES = 10_000
_DAEMONS = (Role.SCHEDD, Role.STARTD)


class TaskKind(StrEnum):
    # The daemon that gets this answers at once, without its master.
    PING = "ping"
    STATUS = "status"
    LOGS = "logs"
    CONFIG = "config"
    DOCTOR = "doctor"
    RESTART = "restart"


class HostTask(Record):
    kind: TaskKind
    # The daemon whose log or settings are wanted. Empty for all logs, or for the master's settings.
    daemon: str = ""
    lines: int = 0


class HostAnswer(Record):
    """What a host has done, or why it has not."""

    # For a task, this is one JSON document. For an order to a startd, it is lines for a command to print.
    report: list[str] = new(list)
    problem: str = ""
    remedy: str = ""
    # If true, the host was asked, but its connection ended or the time ran out.
    is_missing: bool = False


class HostsAnswered(Message, routes=[Route(Role.COLLECTOR, Role.CLIENT, Right.LOCAL)]):
    answers: dict[str, HostAnswer]


class AskHosts(Request[HostsAnswered], routes=[Route(Role.CLIENT, Role.COLLECTOR, Right.ADMINISTRATOR)]):
    """Gives the task to all of these hosts at once."""

    hosts: list[str]
    task: HostTask


class DoTask(
    Message,
    routes=[
        *(Route(Role.COLLECTOR, daemon, Right.DAEMON) for daemon in _DAEMONS),
        *(Route(daemon, Role.MASTER, Right.LOCAL) for daemon in _DAEMONS),
    ],
):
    task: HostTask
    id: int = 0


class HostAnswered(
    Message,
    routes=[
        *(Route(daemon, Role.COLLECTOR, Right.DAEMON) for daemon in _DAEMONS),
        *(Route(Role.MASTER, daemon, Right.LOCAL) for daemon in _DAEMONS),
    ],
):
    """Answers the DoTask or ForwardToStartd with this id."""

    id: int
    answer: HostAnswer
