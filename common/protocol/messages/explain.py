"""Why jobs wait, are held or have failed.

The negotiator tells each schedd why it left a group of jobs unmatched, whenever that changes. The schedd
keeps the latest word, adds what only it knows, and answers commands.
"""

import attrs

from pybatchd.common.job.causes import Cause
from pybatchd.common.protocol.schema import Message, Role, sent_by


@attrs.define
class UnmatchedReason:
    cause: Cause
    # A few words for a table.
    brief: str
    # Lines for a person. Those that start with a blank are laid out already.
    story: list[str] = attrs.Factory(list)
    # Job attributes, with the expressions that would make the job match.
    edits: dict[str, str] = attrs.Factory(dict)
    # Waiting will not help: no machine that is in the pool would ever take the job.
    is_hopeless: bool = False


@sent_by(Role.NEGOTIATOR)
@attrs.define
class UnmatchedReasons(Message):
    """At once for a new group, later only for a change. They hold until the connection ends."""

    by_group: dict[str, UnmatchedReason]


@sent_by(Role.CLIENT)
@attrs.define
class ExplainJobs(Message):
    """Answered by Explanations, which leaves out the jobs that are neither queued nor in history."""

    # Such as `12.3`. At most `MOST_EXPLAINED`.
    jobs: list[str]
    # Without it, only the queue is searched, and only `cause` and `brief` are filled in.
    in_full: bool = False


@sent_by(Role.CLIENT)
@attrs.define
class CheckJobs(Message):
    """Which of these new clusters' jobs can no machine run? Waits a moment for the negotiator's word."""

    clusters: list[int]


@attrs.define
class Explanation:
    job: str
    cause: Cause
    brief: str
    story: list[str] = attrs.Factory(list)
    # Commands that mend it, to be run in this order.
    fixes: list[str] = attrs.Factory(list)


@sent_by(Role.SCHEDD)
@attrs.define
class Explanations(Message):
    jobs: list[Explanation]


@sent_by(Role.SCHEDD)
@attrs.define
class JobsChecked(Message):
    warnings: list[str]
