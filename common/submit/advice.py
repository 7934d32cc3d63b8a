"""Warnings about lines that do nothing, which are usually slips of the pen."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from pybatchd.common.errors import Notice
from pybatchd.common.macros import Definition, MacroTable
from pybatchd.common.spelling import nearest
from pybatchd.common.submit.draft import PREDEFINED, Statement, Submission, is_custom
from pybatchd.common.submit.keywords import BY_SPELLING

# A DAG offers these to every node, whether or not it wants them.
_FROM_DAG = frozenset({"job", "retry", "dag_status", "failed_count", "dag_parent_names", "dagmanjobid"})
_OTHER_WORDS = {
    "out": "output",
    "err": "error",
    "in": "input",
    "memory": "request_memory",
    "mem": "request_memory",
    "cpus": "request_cpus",
    "gpus": "request_gpus",
    "disk": "request_disk",
    "job_name": "batch_name",
    "output_files": "transfer_output_files",
    "input_files": "transfer_input_files",
}


def about_late_lines(last: Statement, final: MacroTable) -> Iterator[Notice]:
    for definition in final.definitions():
        if last.macros.get(definition.name) is not definition:
            problem = f"{definition.name} is set after the last queue statement, so no job gets it."
            yield Notice(problem, "Move the line above `queue`.", definition.where)


def about_macros(statements: list[Statement], submission: Submission) -> Iterator[Notice]:
    """Macros that are set and never read, or read and never set."""
    read = submission.trace.names
    macros = statements[-1].macros
    defined = {definition.name.lower(): definition for definition in macros.definitions()}
    for queue, _ in statements:
        defined.update((name.lower(), Definition(name, "", queue.where)) for name in queue.names)
    for key, definition in defined.items():
        if key not in read and definition.where != PREDEFINED and key != "item":
            yield from _unread(key, definition, defined)
    known = {*defined, "item"}
    for key in sorted(read - known):
        yield from _unset(key, known, macros, submission)


def _unread(key: str, definition: Definition, defined: dict[str, Definition]) -> Iterator[Notice]:
    name, _, where = definition
    if keyword := BY_SPELLING.get(key):
        winner = key if key == keyword.name else next(each for each in keyword.spellings if each in defined)
        if winner != key:
            yield Notice(f"{name} is ignored, because {winner} means the same.", "Remove one of them.", where)
    elif not is_custom(key) and key not in _FROM_DAG:
        meant = _keyword_near(key)
        remedy = (
            f"Did you mean {meant}?" if meant else f"Use it as $({name}), or write +{name} for an attribute."
        )
        yield Notice(f"{name} is not a submit keyword, and nothing uses it as a macro.", remedy, where)


def _unset(key: str, known: set[str], macros: MacroTable, submission: Submission) -> Iterator[Notice]:
    """An unset macro is a common way to leave an option out, so only a likely mistake is reported."""
    user = next((line for line in macros.definitions() if f"$({key})" in line.text.lower()), None)
    if user is None:
        return
    if key.upper() in submission.context.environment:
        remedy = f"For the environment variable, write $ENV({key.upper()})."
    elif meant := nearest(key, known):
        remedy = f"Did you mean $({meant})?"
    else:
        return
    yield Notice(f"$({key}) is not set, so it stands for nothing.", remedy, user.where)


@lru_cache(maxsize=256)
def _keyword_near(word: str) -> str | None:
    spelling = nearest(word, BY_SPELLING)
    return BY_SPELLING[spelling].name if spelling else _OTHER_WORDS.get(word)
