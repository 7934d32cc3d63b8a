"""Passes notifications to the mail program and to NOTIFY_HOOK, without delaying any job."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Callable

import structlog
import trio

from pybatchd.common.config import Config
from pybatchd.common.protocol.messages.shadow import Notify

_MAX_WAITING = 1000
log = structlog.get_logger()


class Notifier:
    """Delivers notifications one at a time. If too many are waiting, it drops new ones with a warning."""

    def __init__(self, config: Callable[[], Config]) -> None:
        self._config = config
        self._inbox, self._waiting = trio.open_memory_channel[Notify](_MAX_WAITING)

    def add(self, notice: Notify) -> None:
        try:
            self._inbox.send_nowait(notice)
        except trio.WouldBlock:
            log.warning("notification_not_sent", job=notice.job, reason=f"{_MAX_WAITING} are waiting")

    async def deliver_for_ever(self) -> None:
        async for notice in self._waiting:
            config = self._config()
            if (mail := config.text("MAIL")) and notice.addresses:
                await self._run([mail, "-s", notice.subject, *notice.addresses], notice.text, notice.job)
            if hook := config.text("NOTIFY_HOOK"):
                await self._run([hook], json.dumps(vars(notice)) + "\n", notice.job)

    async def _run(self, command: list[str], text: str, job: str) -> None:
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


async def _kill(process: trio.Process) -> None:
    process.kill()
