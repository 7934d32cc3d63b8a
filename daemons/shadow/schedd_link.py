"""The shadow's connection to the schedd, which outlasts the schedd's restarts."""

from __future__ import annotations

import attrs
import trio

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.shadow import BundleChecked, CheckBundle, CheckRun, RunChecked
from pybatchd.common.protocol.schema import Message, Reply
from pybatchd.daemons.runtime.net.link import Link


@attrs.define
class _PendingCheck:
    """A question about a ticket that the schedd has not answered yet."""

    check: Message
    answered: trio.Event = attrs.Factory(trio.Event)
    answer: Message | None = None


class ScheddLink:
    """Asks the schedd about tickets, and asks again on each new connection until it has an answer."""

    def __init__(self) -> None:
        self._link: Link | None = None
        # The key is the kind of answer that is awaited, and the name of its run or bundle.
        self._pending: dict[tuple[type[Message], str], list[_PendingCheck]] = {}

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
        return (await self._ask(RunChecked, run, CheckRun(run, ticket))).job

    async def check_bundle(self, bundle: str, ticket: str, wants_ads: bool) -> BundleChecked:
        return await self._ask(BundleChecked, bundle, CheckBundle(bundle, ticket, wants_ads))

    def on_checked(self, answer: RunChecked | BundleChecked) -> None:
        key = type(answer), answer.run if isinstance(answer, RunChecked) else answer.bundle
        if pending := self._pending.get(key):
            asked = pending.pop(0)
            asked.answer = answer
            asked.answered.set()
            if not pending:
                del self._pending[key]

    async def _ask(self, kind: type[Reply], name: str, check: Message) -> Reply:
        asked = _PendingCheck(check)
        self._pending.setdefault((kind, name), []).append(asked)
        self.send(check)
        await asked.answered.wait()
        assert isinstance(asked.answer, kind)
        return asked.answer
