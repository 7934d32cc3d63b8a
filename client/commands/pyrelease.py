"""Releases held jobs."""

from __future__ import annotations

from pybatchd.commands.job_actions import ACTION_FLAGS, REASON_FLAG, JobAction, act_on_jobs
from pybatchd.common.protocol.messages.queue import Action
from pybatchd.jobs.selection import SELECTORS
from pybatchd.terminal.cli import Arguments, Command

COMMAND = Command(
    "pyrelease",
    f"[options] {SELECTORS}",
    "Let held jobs run again.",
    "pyrelease 12",
    [*ACTION_FLAGS, REASON_FLAG],
)
_NOT_HELD = "not held to be released"
RELEASE = JobAction(Action.RELEASE, "release", "released", _NOT_HELD, _NOT_HELD)


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    return act_on_jobs(COMMAND, RELEASE, arguments)
