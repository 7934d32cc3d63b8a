"""Changes attributes of queued jobs."""

from __future__ import annotations

from collections.abc import Sequence

from pybatchd.common.classad import Attribute, attribute_from
from pybatchd.common.errors import UserError
from pybatchd.common.job.ids import parse_job_selector
from pybatchd.common.wire.client import connect
from pybatchd.jobs.selection import ALL_FLAG, CONSTRAINT_FLAG, require_selection
from pybatchd.terminal.cli import Arguments, Command, Flag
from pybatchd.terminal.fields import is_attribute_name, parse_argument
from pybatchd.terminal.target import TARGET_FLAGS, target_from

COMMAND = Command(
    "pyqedit",
    "[options] [CLUSTER | CLUSTER.PROC]... [OWNER] NAME VALUE [NAME VALUE | NAME=VALUE]...",
    "Set attributes of queued jobs: all of the changes, or none. A value is a ClassAd expression.",
    "pyqedit 12 RequestMemory 4096\npyqedit 12.0 Project '\"genome\"'",
    [ALL_FLAG, CONSTRAINT_FLAG, Flag("owner", "the jobs of this owner", "OWNER"), *TARGET_FLAGS],
)
_USAGE = "For example: pyqedit 12 RequestMemory 4096"


def _split_words(arguments: Arguments) -> tuple[list[str], list[str]]:
    """The selectors, and the edits. The first word is an owner only if nothing else selects jobs."""
    words = arguments.words
    count = next((index for index, word in enumerate(words) if not parse_job_selector(word)), len(words))
    if count == 0 and not arguments.flags:
        count = 1
    return words[:count] + arguments.values("owner"), words[count:]


def _read_changes(words: list[str]) -> dict[str, Attribute]:
    changes: dict[str, Attribute] = {}
    rest = iter(words)
    for word in rest:
        name, equals, attached = word.partition("=")
        name = name.strip()
        if not is_attribute_name(name):
            raise UserError(f"{name[:80]!r} is not the name of an attribute.", _USAGE)
        text = attached if equals else next(rest, None)
        if text is None:
            raise UserError(f"{name} needs a value.", _USAGE)
        changes[name] = attribute_from(parse_argument(text, f"the value of {name},"))
    if not changes:
        raise UserError("no attribute was named.", _USAGE)
    return changes


def _act(arguments: Arguments) -> int:
    selectors, edits = _split_words(arguments)
    changes = _read_changes(edits)
    selection = require_selection(arguments, selectors)
    with connect(target_from(arguments), "schedd") as schedd:
        counts = schedd.ask("EditJobs", selection=selection._asdict(), changes=changes)
    matching = counts["changed"] + counts["already_so"]
    if not matching:
        raise UserError(
            "no job that can be edited matches, so no attribute was set.", "`pyq` lists the jobs."
        )
    for name in changes:
        print(f'Set attribute "{name}" for {matching} matching jobs.')
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return COMMAND.run(_act, argv)
