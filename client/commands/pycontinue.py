"""Continues suspended jobs."""

from __future__ import annotations

from pybatchd.commands.job_actions import ACTION_FLAGS, JobAction, act_on_jobs
from pybatchd.common.protocol.messages.queue import Action
from pybatchd.jobs.selection import SELECTORS
from pybatchd.terminal.cli import Arguments, Command

COMMAND = Command(
    "pycontinue",
    f"[options] {SELECTORS}",
    "Continue jobs that pysuspend has suspended.",
    "pycontinue 12.0",
    ACTION_FLAGS,
)
CONTINUE = JobAction(
    Action.CONTINUE,
    "continue",
    "continued",
    "already running",
    "not suspended by pysuspend",
    pending="still suspended: the machine's policy has taken over, or the machine has not answered",
    reaches_nodes=True,
)


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    return act_on_jobs(COMMAND, CONTINUE, arguments)
