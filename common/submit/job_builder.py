"""A job's view of the submit file: its keywords with macros expanded, and where each was written."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple, TypeVar

from pybatchd.common.base.errors import Location, Notice, TypoNotice, UserError
from pybatchd.common.macros import Definition, MacroTable, Trace
from pybatchd.common.macros.limits import REFERENCES_PER_JOB
from pybatchd.common.macros.lines import BLANKS, excerpt
from pybatchd.common.submit import values
from pybatchd.common.submit.context import Context
from pybatchd.common.submit.file_checks import Disk, TrustingDisk
from pybatchd.common.submit.keywords import BY_SPELLING
from pybatchd.common.submit.queue_statement import QueueStatement
from pybatchd.common.submit.typos import typos_in

T = TypeVar("T")

PREDEFINED = Location("<predefined>")
_JOB_NUMBERS = frozenset({"process", "procid", "step", "row", "itemindex", "jobid"})
NUMBER_MACROS = ("cluster", "clusterid", *sorted(_JOB_NUMBERS))

_CUSTOM = re.compile(r"my\..+|request_[^_].+")
_FULL_PATH_FUNCTION = re.compile(r"\$F[A-Za-z]*[fF]")


class Statement(NamedTuple):
    """A queue statement, and the macros as they stood at that line."""

    queue: QueueStatement
    macros: MacroTable


class Submission:
    """What all the jobs of one submit file share."""

    def __init__(self, path: str, context: Context, template_after: int = 0) -> None:
        self.path = path
        self.template_after = template_after
        self.context = context
        self.disk = TrustingDisk() if context.trust_files else Disk()
        # The executables that were searched for #SBATCH lines.
        self.scripts: set[str] = set()
        self.trace = Trace()
        self.jobs = 0
        # The number of jobs that are sent one by one, and not in a template.
        self.expanded = 0
        # A job's random choices depend only on this seed and its id, so the schedd can repeat them.
        self.seed = os.urandom(16).hex()
        # A line gets each kind of warning once, however many jobs it makes.
        self.notices: dict[tuple[Location | None, str], Notice] = {}

    def warn(self, notice: Notice) -> None:
        self.notices.setdefault((notice.where, notice.remedy), notice)


class JobBuilder:
    """Steps through the jobs of one queue statement. Keywords go by their names in the keyword table.

    Reading a keyword whose value may differ from job to job sets `varies`.
    """

    def __init__(self, statement: Statement, submission: Submission) -> None:
        self.submission = submission
        self.context = submission.context
        self.disk = submission.disk
        self.varies = False
        self.queue = statement.queue
        self._macros = statement.macros.copy()
        item_keys = [name.lower() for name in self.queue.names]
        stated = {key: each for key, each in self._macros.by_key.items() if each.where is not PREDEFINED}
        self.definitions = stated.values()
        # The user's own macro or variable of such a name replaces the number.
        self._replaced = (stated.keys() | item_keys).intersection(NUMBER_MACROS)
        self._per_job = (_JOB_NUMBERS - self._replaced).union(item_keys)
        self._item: dict[str, str] = {}
        self._variables: dict[str, str] = {}
        self._row = -1
        self._constant: dict[str, str] = {}
        self._varying: dict[str, str] = {}
        # The keywords read so far whose values may differ from job to job.
        self.varying_keywords: set[str] = set()
        self._folder_matters = False
        loop = {name.lower(): Definition(name, f"$({name})", self.queue.where) for name in self.queue.names}
        self.given = _keywords_among(stated | loop)

    def move_to(self, cluster: int, proc: int, row: int, step: int) -> None:
        self.submission.jobs += 1
        if row != self._row:
            self._row, self._item = row, self.queue.variables(row)
        c, p, r = str(cluster), str(proc), str(row)
        self._variables = {
            "cluster": c, "clusterid": c, "process": p, "procid": p,
            "step": str(step), "row": r, "itemindex": r, "jobid": f"{c}.{p}",
        }  # fmt: skip
        for name in self._replaced:
            del self._variables[name]
        self._variables.update(self._item)
        self._varying.clear()
        self._macros.seed = f"{self.submission.seed} {c}.{p}"
        self._macros.cwd = self.context.cwd if self._folder_matters else self._macros.cwd

    def row_values(self) -> dict[str, str]:
        """Return what the queue statement's variables are for this job."""
        self.varies |= bool(self._item)
        row = {name: self._item[name.lower()] for name in self.queue.names}
        for name, text in row.items():
            # A function is left as written, since it may be random. So is a fault in a value that is unused.
            if "$(" in text and "$" not in text.replace("$(", ""):
                with suppress(UserError):
                    row[name] = self._macros.expand(
                        text, self.queue.where, variables=self._variables, trace=Trace()
                    )
        return row

    def enter(self, folder: str) -> None:
        """Make the job's initial folder the base of `$Ff()`."""
        self._macros.cwd = folder
        self._folder_matters = self.varies and self._calls_full_path

    @cached_property
    def _calls_full_path(self) -> bool:
        return any(_FULL_PATH_FUNCTION.search(each.text) for each in self.definitions)

    def text(self, keyword: str) -> str:
        """Return the keyword's expanded value, or "" if it has none."""
        if keyword not in self.given:
            return ""
        if keyword in self._constant:
            return self._constant[keyword]
        if keyword not in self._varying:
            return self._expand(keyword)
        self.varies = True
        return self._varying[keyword]

    def read(self, keyword: str, reader: Callable[[str], T]) -> T | None:
        """Return the keyword's value as `reader` parses it, or None if it has none."""
        if keyword not in self.given or not (text := self.text(keyword)):
            return None
        try:
            return reader(text)
        except UserError as error:
            self.refuse_value(keyword, error.problem, error.remedy)
            return None

    def switch(self, keyword: str, default: bool) -> bool:
        value = self.read(keyword, values.boolean) if keyword in self.given else None
        return default if value is None else value

    def refuse(self, keyword: str, problem: str, remedy: str) -> None:
        """Raise UserError for a line that is a mistake, but that still has a plain reading.

        If the context is lenient, the user was only warned at submit, so this returns and the caller goes on.
        """
        if not self.context.is_lenient:
            raise self.error(keyword, problem, remedy) from None

    def refuse_value(self, keyword: str, problem: str, remedy: str) -> None:
        """Like `refuse`, for a value that has no plain reading.

        A lenient context allows it only if the submit has already read it: in the first job, or in all jobs
        alike. What the submit made of it is stored in the cluster's ad, and stays in force.
        """
        if keyword in self._varying and self.submission.jobs > 1:
            raise self.error(keyword, problem, remedy) from None
        self.refuse(keyword, problem, remedy)

    def error(self, keyword: str, problem: str, remedy: str) -> UserError:
        return UserError(*self.notice(keyword, problem, remedy))

    def warn(self, keyword: str, problem: str, remedy: str) -> None:
        self.submission.warn(self.notice(keyword, problem, remedy))

    def notice(self, keyword: str, problem: str, remedy: str) -> Notice:
        if keyword not in self.given:
            return Notice(problem, remedy, self.queue.where)
        name, _, where = self.given[keyword]
        name = f"+{name[3:]}" if keyword.startswith("my.") else name
        return Notice(f"`{name} = {excerpt(self.text(keyword))}`: {problem}", remedy, where)

    def _expand(self, keyword: str) -> str:
        name, text, where = self.given[keyword]
        varies = False
        if "$" in text:
            # Only a keyword's first expansion needs a trace of its own, to find out whether it varies.
            total, varies = self.submission.trace, keyword in self.varying_keywords
            trace = total if varies else Trace()
            text = self._macros.expand(text, where, variables=self._variables, trace=trace)
            if not varies:
                varies = trace.random or self._folder_matters or not self._per_job.isdisjoint(trace.names)
                total.add(trace)
            total.check_total(self.submission.jobs * REFERENCES_PER_JOB, where)
        text = text.strip(BLANKS)
        known = self._constant
        if varies:
            self.varies, known = True, self._varying
            self.varying_keywords.add(keyword)
        known[keyword] = text
        if "\0" in text:
            raise UserError(f"The value of {name} has a NUL character.", "Save it as plain text.", where)
        if " #" in text or not text.isascii():
            self._check_typing(keyword, text)
        if keyword in ("executable", "initialdir"):
            known[keyword] = values.unquoted(text)
        return known[keyword]

    def _check_typing(self, keyword: str, text: str) -> None:
        """Refuse a typo in a line. The same characters in a queue item are data, and only draw a warning."""
        for mark, problem, remedy in typos_in(keyword, text):
            if any(mark in value for value in self._item.values()):
                self.submission.warn(TypoNotice(*self.notice(keyword, problem, remedy)))
            elif any(mark in definition.text for definition in self.definitions):
                self.refuse(keyword, problem, remedy)


def is_custom(spelling: str) -> bool:
    """Whether a lower-case name sets a custom attribute or requests a custom resource."""
    return spelling.startswith(("my.", "request_")) and _CUSTOM.fullmatch(spelling) is not None


def _keywords_among(by_spelling: dict[str, Definition]) -> dict[str, Definition]:
    """Key the keywords by their main names, and custom attributes and requests by their own."""
    given: dict[str, Definition] = {}
    for spelling, definition in by_spelling.items():
        if keyword := BY_SPELLING.get(spelling):
            if keyword.name not in given or keyword.prefers(spelling, given[keyword.name].name.lower()):
                given[keyword.name] = definition
        elif is_custom(spelling):
            given[spelling] = definition
    return given
