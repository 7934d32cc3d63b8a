"""Waiting for jobs at the schedd, so that no client has to poll."""

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.roles import Right, Role, Route
from pybatchd.common.protocol.schema import Message, Request


class JobsAwaited(Message, routes=[Route(Role.SCHEDD, Role.CLIENT, Right.DAEMON)]):
    settled: list[str]
    # The OUTCOME_ATTRIBUTES of some jobs that settled during the wait. They often save the client a query.
    outcomes: list[ClassAd]


class AwaitJobs(Request[JobsAwaited], routes=[Route(Role.CLIENT, Role.SCHEDD, Right.READ)]):
    """Answered once all of `ids` (`12` or `12.3`) have settled, or when the time is up.

    A job has settled if it is not in the queue, or if it is finished or held and has no process left.
    """

    ids: list[str]
    timeout_s: float
    # If true, the reply comes as soon as one of the ids has settled.
    wants_any: bool = False
    # If true, a held job does not count as settled.
    past_holds: bool = False
