"""How the schedd and the startd of a system pool get their workers, which only the master can start."""

import attrs

from pybatchd.common.protocol.schema import Message, Role, sent_by


@sent_by(Role.SCHEDD, Role.STARTD)
@attrs.define
class WorkersWanted(Message):
    """Sent on the master's own connection, first and after each change. It replaces the list before it."""

    names: list[str]


@sent_by(Role.STARTD)
@attrs.define
class KillWorker(Message):
    """A starter keeps a job alive against its orders. The master kills both."""

    name: str
