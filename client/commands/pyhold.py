"""Holds jobs."""

from __future__ import annotations

from pybatchd.commands.job_actions import ACTION_FLAGS, REASON_FLAG, JobAction, act_on_jobs
from pybatchd.common.protocol.messages.queue import Action
from pybatchd.jobs.selection import SELECTORS
from pybatchd.terminal.cli import Arguments, Command, Flag

COMMAND = Command(
    "pyhold",
    f"[options] {SELECTORS}",
    "Stop jobs, and keep them from running until pyrelease.",
    'pyhold -reason "wrong input" 12',
    [*ACTION_FLAGS, REASON_FLAG, Flag("subcode", "the job's HoldReasonSubCode", "N")],
)
HOLD = JobAction(
    Action.HOLD,
    "hold",
    "held",
    "already held",
    "already ended, and cannot be held",
    warning_prefix="OnHold",
)


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    subcode = arguments.integer("subcode", least=-(2**63)) or 0
    return act_on_jobs(COMMAND, HOLD, arguments, hold_subcode=subcode)
