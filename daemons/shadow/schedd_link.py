"""The shadow's line to the schedd, across the schedd's restarts."""

from __future__ import annotations

import attrs
import trio

from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.shadow import CheckRun, RunChecked
from pybatchd.common.protocol.schema import Message
from pybatchd.daemons.runtime.net.link import Link


@attrs.define
class _Question:
    check: CheckRun
    answered: trio.Event = attrs.Factory(trio.Event)
    job: ClassAd | None = None


class ScheddLink:
    def __init__(self) -> None:
        self._link: Link | None = None
        self._questions: dict[str, list[_Question]] = {}

    def replace(self, link: Link) -> None:
        if self._link:
            self._link.close("the schedd connected anew")
        self._link = link
        link.send_all(each.check for questions in self._questions.values() for each in questions)

    def send(self, message: Message) -> None:
        """Lost while the schedd is away."""
        if self._link:
            self._link.send(message)

    async def check(self, run: str, ticket: str) -> ClassAd | None:
        """The run's job, or None if the run is stale or not the ticket's. Waits while the schedd is away."""
        question = _Question(CheckRun(run, ticket))
        self._questions.setdefault(run, []).append(question)
        self.send(question.check)
        await question.answered.wait()
        return question.job

    def on_checked(self, answer: RunChecked) -> None:
        if questions := self._questions.get(answer.run):
            question = questions.pop(0)
            question.job = answer.job
            question.answered.set()
            if not questions:
                del self._questions[answer.run]
