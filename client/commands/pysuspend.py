"""Suspends running jobs."""

from __future__ import annotations

from pybatchd.commands.job_actions import ACTION_FLAGS, JobAction, act_on_jobs
from pybatchd.common.protocol.messages.queue import Action
from pybatchd.jobs.selection import SELECTORS
from pybatchd.terminal.cli import Arguments, Command

COMMAND = Command(
    "pysuspend",
    f"[options] {SELECTORS}",
    "Freeze all processes of running jobs until pycontinue. They keep their slots.\n"
    "A DAG's cluster stands for its manager and its running nodes.",
    "pysuspend 12.0",
    ACTION_FLAGS,
)
SUSPEND = JobAction(
    Action.SUSPEND,
    "suspend",
    "suspended",
    "already suspended",
    "not running to be suspended",
    pending="still running: the machine was told to suspend it, but has not confirmed that",
    reaches_nodes=True,
)


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    return act_on_jobs(COMMAND, SUSPEND, arguments)
