"""Changes the order in which an owner's jobs start."""

from __future__ import annotations

from collections.abc import Sequence

from pybatchd.common.errors import UserError
from pybatchd.common.wire.client import connect
from pybatchd.jobs.selection import ALL_FLAG, CONSTRAINT_FLAG, SELECTORS, require_selection
from pybatchd.terminal.cli import Arguments, Command, Flag
from pybatchd.terminal.target import TARGET_FLAGS, target_from

COMMAND = Command(
    "pyprio",
    f"(-p N | +N | -N) [options] {SELECTORS}",
    "Set, raise or lower the priority of jobs. Among one owner's jobs, the highest starts first.",
    "pyprio -p 10 12.0\npyprio -5 13",
    [
        Flag("priority", "set the priority to N", "N", aliases=("p",)),
        ALL_FLAG,
        CONSTRAINT_FLAG,
        *TARGET_FLAGS,
    ],
)
_LIMIT = 2**31


def _priority(text: str) -> int:
    digits = text[1:] if text.startswith(("+", "-")) else text
    if not (digits.isascii() and digits.isdigit() and len(digits) <= 10 and -_LIMIT <= int(text) < _LIMIT):
        raise UserError(f"{text[:80]!r} is not a priority.", f"Give a whole number within ±{_LIMIT - 1}.")
    return int(text)


def _act(arguments: Arguments) -> int:
    steps = [word for word in arguments.words if word.startswith(("+", "-"))]
    values = arguments.values("priority")
    if len(steps) + len(values) != 1:
        raise UserError("give one new priority, or one step.", "-p 10 sets it, +5 raises it, -5 lowers it.")
    changes = {"JobPrio": _priority(values[0])} if values else {}
    step = _priority(steps[0]) if steps else 0
    selection = require_selection(arguments, (word for word in arguments.words if word not in steps))
    with connect(target_from(arguments), "schedd") as schedd:
        counts = schedd.ask("EditJobs", selection=selection._asdict(), changes=changes, priority_step=step)
    if not counts["changed"] + counts["already_so"] and not selection.is_everything:
        raise UserError("no job that can be edited matches.", "`pyq` lists the jobs.")
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return COMMAND.run(_act, argv)
