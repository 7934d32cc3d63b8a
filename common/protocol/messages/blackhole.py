"""Finding a machine that fails jobs, and telling a job's owner what became of it. None is ever repeated."""

import attrs

from pybatchd.common.protocol.schema import Message, Role, sent_by


@sent_by(Role.SCHEDD)
@attrs.define
class SucceededElsewhere(Message):
    """The jobs of these failed runs, or others of their cluster, did well on another machine.

    The startd counts only runs of this schedd and user that it saw fail quickly.
    """

    user: str
    runs: list[str]


@sent_by(Role.STARTD)
@attrs.define
class RunsExcused(Message):
    """The machine rests, and takes these failures on itself. It may come just before a run's RunEnded."""

    runs: list[str]


@sent_by(Role.SCHEDD)
@attrs.define
class Notify(Message):
    """For the owner's shadow to pass on to MAIL and NOTIFY_HOOK."""

    # `cluster.proc`, or the cluster for a summary.
    job: str
    # started, completed, failed, held, removed, retried or summary.
    event: str
    addresses: list[str]
    # Holds no text of the user's.
    subject: str
    # No line begins with text of the user's, which a mail program could take for a command.
    text: str
