"""Finds the lines of a submit file that do nothing, and the macros that nothing sets.

Where the job would plainly differ from what the file's author meant, that is an error. The rest are warnings.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import lru_cache

from pybatchd.common.base.errors import Location, Notice, UserError
from pybatchd.common.base.spelling import nearest
from pybatchd.common.macros import Definition, MacroTable
from pybatchd.common.macros.lines import excerpt
from pybatchd.common.submit.context import COMMAND_LINE, IgnoredLineNotice, is_from_context
from pybatchd.common.submit.job_builder import PREDEFINED, Statement, Submission, is_custom
from pybatchd.common.submit.keywords import BY_SPELLING, TOPICS, Keyword
from pybatchd.common.submit.typos import FILE_KEYWORDS

# A DAG defines these macros for every node, whether or not the node uses them.
_FROM_DAG = frozenset(
    """job node_name dag_node_name submit_file retry dag_status failed_count dag_parent_names
    dagmanjobid""".split()
)
_NEVER_UNUSED = _FROM_DAG | {"item"}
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
_SHELL_VARIABLES = frozenset({"HOME", "USER", "LOGNAME", "PWD", "PATH", "TMPDIR"})
_ENVIRONMENT_REFERENCE = re.compile(r"\$ENV\((\w+)\)")


def check_late_lines(last: Statement, final: MacroTable) -> Iterator[Notice]:
    """Report the lines after the last queue statement. One that would have changed the job is an error."""
    for key, definition in final.by_key.items():
        earlier = last.macros.by_key.get(key)
        if earlier is definition:
            continue
        problem = f"{definition.name} is set after the last queue statement, so no job gets it."
        notice = Notice(problem, "Move the line above `queue`.", definition.where)
        is_new = definition.text not in ("", earlier and earlier.text)
        if is_new and (_shapes_the_job(BY_SPELLING.get(key)) or is_custom(key)):
            raise UserError(*notice)
        yield notice


def _shapes_the_job(keyword: Keyword | None) -> bool:
    return keyword is not None and not keyword.is_hint and keyword not in TOPICS["Labels"]


class MacroCheck:
    """Compares the macros that a file sets with those that its jobs read."""

    def __init__(
        self, statements: list[Statement], submission: Submission, mentioned: Callable[[], set[str]]
    ) -> None:
        """`mentioned` returns every macro that the file refers to, also in a branch that was not taken."""
        self._submission = submission
        self._read = submission.trace.names
        self._mentioned = mentioned
        self._lines = statements[-1].macros.by_key.values()
        self._defined = statements[-1].macros.by_key.copy()
        self._variables: set[str] = set()
        # A spreadsheet often has more columns than the jobs need.
        self._columns: set[str] = set()
        for queue in (each.queue for each in statements if each.queue.names):
            self._defined.update((name.lower(), Definition(name, "", queue.where)) for name in queue.names)
            (self._columns if queue.is_table else self._variables).update(map(str.lower, queue.names))

    def notices(self) -> Iterator[Notice]:
        for key in sorted(self._read - self._defined.keys() - {"item"}):
            yield from self._unset(key)
        for key, definition in self._defined.items():
            if definition.where is PREDEFINED or key in self._read or key in _NEVER_UNUSED:
                continue
            if key in BY_SPELLING:
                if key != BY_SPELLING[key].name:
                    yield from self._second_spelling(key, definition)
            elif not (is_custom(key) or key in self._columns):
                yield self._unused(key, definition)
        yield from self._missing_environment()

    def _is_used(self, line: Definition) -> bool:
        key = line.name.lower()
        return key in self._read or key in BY_SPELLING or is_custom(key)

    def _second_spelling(self, key: str, definition: Definition) -> Iterator[Notice]:
        name, text, where = definition
        winner = self._defined[next(each for each in BY_SPELLING[key].spellings if each in self._defined)]
        if winner is definition or key in self._columns:
            return
        notice = IgnoredLineNotice(
            f"{name} is ignored, because {winner.name} means the same.", "Remove one of them.", where
        )
        # A file may override the command line, and an appended line may override the file.
        is_override = _precedence(where) < _precedence(winner.where)
        if text not in ("", winner.text) and not is_override:
            raise UserError(*notice)
        yield notice

    def _unused(self, key: str, definition: Definition) -> Notice:
        name, text, where = definition
        problem = f"{name} is not a submit keyword, and nothing uses it as a macro."
        meant = _keyword_near(key)
        if meant is None:
            return IgnoredLineNotice(
                problem, f"Use it as $({name}), or write +{name} for an attribute.", where
            )
        notice = Notice(problem, f"Did you mean {meant.name}?", where)
        # Shared includes and a DAG's VARS often set macros that one file does not need, such as `outputs`
        # or `memory`. But nobody gives a macro a name like `reqest_memory`.
        is_typo = is_from_context(where) and "_" in meant.name and key not in _OTHER_WORDS
        is_mistake = (is_typo or where.path == self._submission.path) and key not in self._mentioned()
        is_set = not self._defined.keys().isdisjoint(meant.spellings)
        if text and is_mistake and _shapes_the_job(meant) and not is_set:
            raise UserError(*notice)
        return notice

    def _unset(self, key: str) -> Iterator[Notice]:
        """Report a reference to an unset macro, if it is a likely mistake and not an omitted option."""
        reference = f"$({key})"
        user = next(
            (each for each in self._lines if reference in each.text.lower() and self._is_used(each)), None
        )
        if user is None:
            return
        written = user.text[user.text.lower().index(reference) + 2 :][: len(key)]
        problem, variable = f"$({written}) is not set, so it stands for nothing.", key.upper()
        if_meant = f"If it may be empty, write $({written}:)."
        if variable in self._submission.context.environment and f"$({variable})" in user.text:
            remedy = f"For the environment variable, write $ENV({variable})."
            is_wrong = variable in _SHELL_VARIABLES or f"$({variable})/" in user.text
        elif meant := nearest(
            key, self._defined.keys() - BY_SPELLING.keys() | self._columns | self._variables
        ):
            remedy = f"Did you mean $({self._defined[meant].name})?"
            is_orphan = meant not in self._read or self._defined[meant].where == PREDEFINED
            # In a series such as arg1 and arg2, the later ones are often left out.
            is_wrong = is_orphan and meant not in _FROM_DAG and _letters(meant) != _letters(key)
        elif user.name.lower() == "shell" and _is_program(key, self._submission):
            remedy, is_wrong = f"For the output of the command, write $(DOLLAR)({written}).", True
        elif self._columns:
            remedy, is_wrong = f"The table has the columns {excerpt(', '.join(sorted(self._columns)))}.", True
        else:
            return
        if is_wrong:
            raise UserError(problem, f"{remedy} {if_meant}", user.where)
        yield Notice(problem, remedy, user.where)

    def _missing_environment(self) -> Iterator[Notice]:
        for line in [each for each in self._lines if "$ENV(" in each.text]:
            for name in _ENVIRONMENT_REFERENCE.findall(line.text):
                if name in self._submission.context.environment or not self._is_used(line):
                    continue
                notice = Notice(
                    f"The environment variable {name} is not set, so $ENV({name}) gives the word UNDEFINED.",
                    f"Set it, or give a default, as in $ENV({name}:default).",
                    line.where,
                )
                keyword = BY_SPELLING.get(line.name.lower())
                if (keyword and keyword.name in FILE_KEYWORDS) or line.text.startswith(f"$ENV({name})/"):
                    raise UserError(*notice)
                yield notice


def _precedence(where: Location) -> int:
    return 0 if where == COMMAND_LINE else 2 if is_from_context(where) else 1


def _letters(name: str) -> str:
    return re.sub("[0-9]", "", name)


def _is_program(name: str, submission: Submission) -> bool:
    import shutil

    return shutil.which(name, path=submission.context.environment.get("PATH")) is not None


@lru_cache(maxsize=256)
def _keyword_near(word: str) -> Keyword | None:
    return BY_SPELLING.get(nearest(word, BY_SPELLING) or _OTHER_WORDS.get(word, ""))
