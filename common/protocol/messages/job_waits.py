"""Waiting for jobs at the schedd, so that no client has to poll."""

import attrs

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.schema import Message, Role, sent_by


@sent_by(Role.CLIENT)
@attrs.define
class AwaitJobs(Message):
    """Answered by JobsAwaited once all of `ids` (`12` or `12.3`) are at rest, or when the time is up.

    A job is at rest if it is not in the queue, or is finished or held and has no process left.
    """

    ids: list[str]
    timeout_s: float
    # One of the ids is enough.
    wants_any: bool = False
    # A held job is not at rest.
    past_holds: bool = False


@sent_by(Role.SCHEDD)
@attrs.define
class JobsAwaited(Message):
    at_rest: list[str]
    # The OUTCOME_ATTRIBUTES of some that came to rest meanwhile, which often spares the client a query.
    outcomes: list[ClassAd]
