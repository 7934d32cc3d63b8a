"""The shadow's connection to the schedd, which outlasts the schedd's restarts."""

from __future__ import annotations

import attrs
import trio

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.shadow import BundleChecked, CheckBundle, CheckRun, RunChecked
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.runtime.net.link import Link


@attrs.define
class _PendingCheck:
    """A question about a ticket that the schedd has not answered yet."""

    check: CheckRun | CheckBundle
    answered: trio.Event = attrs.Factory(trio.Event)
    answer: RunChecked | BundleChecked | None = None


class ScheddLink:
    """Asks the schedd about tickets, and asks again on each new connection until it has an answer."""

    def __init__(self) -> None:
        self._link: Link | None = None
        # The key says whether the questions are about a run or a bundle, and gives its name.
        self._pending: dict[tuple[bool, str], list[_PendingCheck]] = {}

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
        answer = await self._ask(run, CheckRun(run, ticket))
        assert isinstance(answer, RunChecked)
        return answer.job

    async def check_bundle(self, bundle: str, ticket: str, wants_ads: bool) -> BundleChecked:
        answer = await self._ask(bundle, CheckBundle(bundle, ticket, wants_ads))
        assert isinstance(answer, BundleChecked)
        return answer

    def on_checked(self, answer: RunChecked | BundleChecked) -> None:
        is_run = isinstance(answer, RunChecked)
        key = is_run, answer.run if isinstance(answer, RunChecked) else answer.bundle
        if pending := self._pending.get(key):
            asked = pending.pop(0)
            asked.answer = answer
            asked.answered.set()
            if not pending:
                del self._pending[key]

    async def _ask(self, name: str, check: CheckRun | CheckBundle) -> RunChecked | BundleChecked | None:
        asked = _PendingCheck(check)
        self._pending.setdefault((isinstance(check, CheckRun), name), []).append(asked)
        self.send(check)
        await asked.answered.wait()
        return asked.answer
