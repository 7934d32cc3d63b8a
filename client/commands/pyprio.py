"""Changes the order in which an owner's jobs start."""

from __future__ import annotations

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.protocol.messages.queue import EditJobs
from pybatchd.jobs.schedd_client import open_schedd
from pybatchd.jobs.selection import (
    ALL_FLAG,
    CONSTRAINT_FLAG,
    SELECTORS,
    is_one_job,
    narrowed,
    require_selection,
)
from pybatchd.terminal.cli import Arguments, Command, Flag, say
from pybatchd.terminal.target import TARGET_FLAGS, target_from

COMMAND = Command(
    "pyprio",
    f"(-p N | +N | -N) [options] {SELECTORS}",
    "Set, raise or lower the priority of jobs. Among one owner's jobs, the highest starts first.\n"
    "A DAG's queued and later nodes move with it.",
    "pyprio -p 10 12.0\npyprio -5 13",
    [
        Flag("priority", "set the priority to N", "N", aliases=("p",)),
        ALL_FLAG,
        CONSTRAINT_FLAG,
        *TARGET_FLAGS,
    ],
)
_LIMIT = 2**31
_IS_DAG = "CleansUpOnRemoval =!= undefined && ExclusiveKey =!= undefined"


def _priority(text: str) -> int:
    digits = text[1:] if text.startswith(("+", "-")) else text
    if not (digits.isascii() and digits.isdigit() and len(digits) <= 10 and -_LIMIT <= int(text) < _LIMIT):
        raise UserError(f"{text[:80]!r} is not a priority.", f"Give a whole number within ±{_LIMIT - 1}.")
    return int(text)


@COMMAND.entry_point
def main(arguments: Arguments) -> int:
    steps = [word for word in arguments.words if word.startswith(("+", "-"))]
    values = arguments.values("priority")
    if len(steps) + len(values) != 1:
        raise UserError("give one new priority, or one step.", "-p 10 sets it, +5 raises it, -5 lowers it.")
    changes = ClassAd({"JobPrio": _priority(values[0])} if values else {})
    step = _priority(steps[0]) if steps else 0
    selection = require_selection(arguments, (word for word in arguments.words if word not in steps))
    with open_schedd(target_from(arguments)) as client:
        client.check_selection(arguments)
        missing = client.unmatched_names(selection)
        has_dags = any(client.ads(narrowed(selection, _IS_DAG), ["ClusterId"], limit=1))
        # A step must not be taken twice, so this request is not repeated if the connection is lost.
        with client.using() as schedd:
            acted = schedd.ask(EditJobs(selection, changes, priority_step=step))
    if changed := acted.changed:
        if values:
            print(f"Set the priority of {_jobs(changed)} to {changes['JobPrio']}.")
        else:
            print(f"{'Raised' if step > 0 else 'Lowered'} the priority of {_jobs(changed)} by {abs(step)}.")
        if has_dags:
            print("A DAG's nodes, queued and later, move by as much as the DAG, and so keep their order.")
    if acted.already_so:
        print(f"{_jobs(acted.already_so)} already had that priority.")
    problems = [*acted.notes, *(f"no queued job matches {name}." for name in missing)]
    has_effect = changed or acted.already_so
    if not has_effect and not problems:
        problems.append("no queued job matches.")
    for problem in problems:
        say(COMMAND.name, problem)
    names_each_job = selection.ids and not selection.owners and all(map(is_one_job, selection.ids))
    return 0 if has_effect and not missing and not (names_each_job and acted.wrong_status) else 1


def _jobs(count: int) -> str:
    return f"{count} job{'s' * (count != 1)}"
