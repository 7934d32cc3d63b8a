"""The shadow's connection to the schedd, which outlasts the schedd's restarts."""

from __future__ import annotations

import attrs
import trio

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.shadow import CheckRun, RunChecked
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.runtime.net.link import Link


@attrs.define
class _PendingCheck:
    """A question about a ticket that the schedd has not answered yet."""

    check: CheckRun
    answered: trio.Event = attrs.Factory(trio.Event)
    job: ClassAd | None = None


class ScheddLink:
    """Asks the schedd about tickets, and asks again on each new connection until it has an answer."""

    def __init__(self) -> None:
        self._link: Link | None = None
        self._pending: dict[str, list[_PendingCheck]] = {}

    def replace(self, link: Link) -> None:
        if self._link:
            self._link.close("the schedd connected anew")
        self._link = link
        link.send_all(each.check for pending in self._pending.values() for each in pending)

    def send(self, message: Message) -> None:
        """Send a message. It is lost if the schedd is not connected."""
        if self._link:
            self._link.send(message)

    async def check(self, run: str, ticket: str) -> ClassAd | None:
        """Wait for the schedd's answer: the run's job, or None if the run is stale or the ticket wrong."""
        asked = _PendingCheck(CheckRun(run, ticket))
        self._pending.setdefault(run, []).append(asked)
        self.send(asked.check)
        await asked.answered.wait()
        return asked.job

    def on_checked(self, answer: RunChecked) -> None:
        if pending := self._pending.get(answer.run):
            asked = pending.pop(0)
            asked.job = answer.job
            asked.answered.set()
            if not pending:
                del self._pending[answer.run]
