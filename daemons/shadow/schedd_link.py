"""The shadow's line to the schedd, across the schedd's restarts."""

from __future__ import annotations

import attrs
import trio

from pybatchd.common.classad import ClassAd
from pybatchd.common.wire.messages.shadowing import CheckRun, RunChecked
from pybatchd.common.wire.schema import Message
from pybatchd.daemons.runtime.link import Link


@attrs.define
class _Question:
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
        link.send_all(CheckRun(run) for run, questions in self._questions.items() for _ in questions)

    def send(self, message: Message) -> None:
        """Lost while the schedd is away."""
        if self._link:
            self._link.send(message)

    async def check(self, run: str) -> ClassAd | None:
        """The run's job, or None if the run is stale. Waits for as long as the schedd is away."""
        question = _Question()
        self._questions.setdefault(run, []).append(question)
        self.send(CheckRun(run))
        await question.answered.wait()
        return question.job

    def on_checked(self, answer: RunChecked) -> None:
        if questions := self._questions.get(answer.run):
            question = questions.pop(0)
            question.job = answer.job
            question.answered.set()
            if not questions:
                del self._questions[answer.run]
