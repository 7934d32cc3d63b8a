"""Removes jobs."""

from __future__ import annotations

from pybatchd.commands.job_actions import ACTION_FLAGS, REASON_FLAG, JobAction, Result, act_on_jobs
from pybatchd.common.protocol.messages.queue import Action
from pybatchd.jobs.selection import SELECTORS
from pybatchd.terminal.cli import Arguments, Command, Flag

COMMAND = Command(
    "pyrm",
    f"[options] {SELECTORS}",
    "Remove jobs, and all their processes. Removing a DAG removes its nodes too.",
    "pyrm 12 13.0\npyrm -constraint 'JobStatus == 5'",
    [
        *ACTION_FLAGS,
        REASON_FLAG,
        Flag("forcex", "take jobs that were already removed out of the queue at once", excludes=("reason",)),
    ],
)
REMOVE = JobAction(
    Action.REMOVE,
    "remove",
    "marked for removal",
    "already marked for removal",
    "cannot be removed",
    if_gone=Result.NEEDLESS,
    warning_prefix="OnRemove",
)
FORCE_REMOVE = JobAction(
    Action.FORCE_REMOVE,
    "remove",
    "removed locally (remote state unknown)",
    "already marked for forced removal",
    "not in `X' state to be forcibly removed",
    if_gone=Result.DONE,
)


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    return act_on_jobs(COMMAND, FORCE_REMOVE if arguments.has("forcex") else REMOVE, arguments)
