"""Passes notifications to the mail program and to NOTIFY_HOOK, without delaying any job."""

from __future__ import annotations

import json
import math
import subprocess
from collections.abc import Callable

import structlog
import trio

from pybatchd.common.config import Config
from pybatchd.common.protocol.messages.shadow import MAX_UNANSWERED_NOTIFICATIONS, Notified, Notify

_SHOWN_TO_HOOK = ("job", "event", "addresses", "subject", "text")
log = structlog.get_logger()


class Notifier:
    """Delivers notifications one at a time, and tells the schedd, which keeps each until it is delivered."""

    def __init__(self, config: Callable[[], Config], answer: Callable[[Notified], object]) -> None:
        self._config = config
        self._answer = answer
        # The schedd sends only a few at a time on each connection.
        self._inbox, self._waiting = trio.open_memory_channel[Notify](math.inf)

    def add(self, notice: Notify) -> None:
        self._inbox.send_nowait(notice)

    async def deliver_for_ever(self) -> None:
        # A schedd that missed an answer sends that notification again.
        recent: dict[int, list[str]] = {}
        async for notice in self._waiting:
            config = self._config()
            calls = {}
            if (mail := config.text("MAIL")) and notice.addresses:
                calls["MAIL"] = [mail, "-s", notice.subject, *notice.addresses], notice.text
            if hook := config.text("NOTIFY_HOOK"):
                shown = {name: getattr(notice, name) for name in _SHOWN_TO_HOOK}
                calls["NOTIFY_HOOK"] = [hook], json.dumps(shown) + "\n"
            served = recent[notice.serial] = recent.pop(notice.serial, notice.served)
            if len(recent) > 2 * MAX_UNANSWERED_NOTIFICATIONS:
                del recent[next(iter(recent))]
            for setting, (command, text) in calls.items():
                if setting not in served and await self._run(command, text, notice.job):
                    served.append(setting)
            self._answer(Notified(notice.serial, calls.keys() <= set(served), list(served)))

    async def _run(self, command: list[str], text: str, job: str) -> bool:
        problem = "it ran for longer than NOTIFY_TIMEOUT"
        try:
            with trio.move_on_after(self._config().number("NOTIFY_TIMEOUT")):
                ended = await trio.run_process(
                    command,
                    stdin=text.encode("utf-8", "replace"),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    check=False,
                    deliver_cancel=_kill,
                )
                problem = f"it exited with status {ended.returncode}" if ended.returncode else ""
        except (OSError, ValueError) as error:
            problem = str(error)
        if problem:
            log.warning("notification_not_sent", job=job, program=command[0], reason=problem)
        return not problem


async def _kill(process: trio.Process) -> None:
    process.kill()
