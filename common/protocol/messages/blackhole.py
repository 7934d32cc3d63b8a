"""Detecting a black hole: a machine that fails jobs which succeed elsewhere.

These messages are not repeated after a broken connection.
"""

from pybatchd.common.protocol.roles import Right, Role, Route
from pybatchd.common.protocol.schema import Message


class SucceededElsewhere(Message, routes=[Route(Role.SCHEDD, Role.STARTD, Right.DAEMON)]):
    """The jobs of these failed runs, or others of their cluster, succeeded on another machine.

    The startd counts only runs of this schedd and user that it saw fail quickly.
    """

    user: str
    runs: list[str]


class RunsExcused(Message, routes=[Route(Role.STARTD, Role.SCHEDD, Right.DAEMON)]):
    """The machine has begun to rest, so these failures do not count against their jobs.

    This may arrive just before a run's RunEnded.
    """

    runs: list[str]
