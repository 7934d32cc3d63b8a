"""How a system pool's schedd and startd get their shadows and starters, which only the master can start."""

from pybatchd.common.protocol.roles import Right, Role, Route
from pybatchd.common.protocol.schema import Message


class WorkersWanted(
    Message,
    routes=[Route(Role.SCHEDD, Role.MASTER, Right.LOCAL), Route(Role.STARTD, Role.MASTER, Right.LOCAL)],
):
    """Lists all wanted workers. It is sent on the master's connection, at first and after each change."""

    names: list[str]


class KillWorker(Message, routes=[Route(Role.STARTD, Role.MASTER, Right.LOCAL)]):
    """Asks the master to kill a starter and its jobs, because the starter has not stopped a job as told."""

    name: str
