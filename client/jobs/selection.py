"""Reads which jobs a command line selects: ids, owners, -constraint and -all."""

from __future__ import annotations

from collections.abc import Iterable

from pybatchd.common.base.errors import UserError
from pybatchd.common.job.ids import ID_FORMS, parse_job_spans
from pybatchd.common.protocol.messages.queue import Selection
from pybatchd.terminal.cli import Arguments, Flag

SELECTORS = "[CLUSTER[-LAST] | CLUSTER.PROC[-LAST] | OWNER]..."
CONSTRAINT_FLAG = Flag("constraint", "only jobs for which the expression is true", "EXPR")
ALL_FLAG = Flag("all", "every job")


def is_one_job(name: str) -> bool:
    """Whether one of a selection's ids names a single job, and not a cluster or a range."""
    return "." in name and "-" not in name


def narrowed(selection: Selection, constraint: str) -> Selection:
    """Return the selection of those of its jobs that also satisfy `constraint`."""
    return selection.replace(constraint=_all_of([selection.constraint, constraint]))


def read_selection(arguments: Arguments, words: Iterable[str]) -> Selection:
    ids: list[str] = []
    owners = []
    for word in words:
        if spans := parse_job_spans(word):
            ids += map(str, spans)
        elif _is_owner(word):
            owners.append(word)
        else:
            problem = f"{word[:80]!r} is neither a job id nor an owner."
            raise UserError(problem, ID_FORMS)
    constraints = list(map(_checked, arguments.values("constraint")))
    return Selection(list(dict.fromkeys(ids)), list(dict.fromkeys(owners)), _all_of(constraints))


def require_selection(arguments: Arguments, words: Iterable[str]) -> Selection:
    """Read the selection of a command that changes jobs, for which naming none must not mean all."""
    selection = read_selection(arguments, words)
    if arguments.has("all") and (selection.ids or selection.owners):
        raise UserError("-all does not go with job ids or owners.", "Give one or the other.")
    if selection == Selection() and not arguments.has("all"):
        raise UserError("no jobs were named.", "Give job ids, an owner, -constraint EXPR or -all.")
    return selection


def _checked(constraint: str) -> str:
    from pybatchd.terminal.fields import parse_argument

    return parse_argument(constraint, "the constraint").text


def _is_owner(word: str) -> bool:
    # An all-digit word is never an owner. -constraint can select an account that has only a number.
    return any(character.isalpha() for character in word) and not set(word) & set('="<>()')


def _all_of(constraints: list[str]) -> str:
    present = [text for text in constraints if text]
    return present[0] if len(present) == 1 else " && ".join(f"({text})" for text in present)
