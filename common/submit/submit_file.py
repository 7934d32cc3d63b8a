"""Reads a submit file into its queue statements, each with the macros as they stood at that line."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache

from pybatchd.common.base.errors import Location, Notice, UserError, in_reading_order
from pybatchd.common.macros import Line, Lines, MacroTable, Reader
from pybatchd.common.macros.conditions import Branches
from pybatchd.common.macros.references import variable_name
from pybatchd.common.submit import values, warnings
from pybatchd.common.submit.cluster import Cluster
from pybatchd.common.submit.context import APPENDED_LINE, COMMAND_LINE, Context
from pybatchd.common.submit.dag_managers import adopt_condor_dagman
from pybatchd.common.submit.expansion import expand
from pybatchd.common.submit.job_builder import NUMBER_MACROS, PREDEFINED, Statement, Submission
from pybatchd.common.submit.keywords import BY_SPELLING
from pybatchd.common.submit.queue_statement import parse_queue

# Each queue statement keeps its own table of macros.
MAX_KEPT_MACROS = 20_000_000

_QUEUE = re.compile(r"(?:queue|iter(?:a(?:te?)?)?)(?:\s+(.*))?", re.I | re.DOTALL)
_BRANCH_END = re.compile(r"(?:elif|else|endif)\b", re.I)
# The name in `$(name)`, `$(name:default)`, `$FUNCTION(name, ...)` or `if defined name`.
_MENTION = re.compile(r"(?<!\$)\$(?!ENV)\w*\(((?:[^$():,\n]|\([^$()\n]*\))+)|\bdefined[ \t]+(\w+)")
_DAG_LINE = re.compile(r"(?:job|parent|subdag|splice)\s+[^=]*", re.I)


class _SubmitReader(Reader):
    """Reads a submit file, in which a queue statement ends every open `if`, as in HTCondor."""

    queue_line: Location | None = None

    def _read_lines(self, lines: Lines) -> None:
        branches = Branches()
        cut_short_at = None
        while line := lines.next_logical():
            if cut_short_at and _BRANCH_END.match(line.text):
                remedy = "Set a macro inside the `if`, and write `queue $(count)` after `endif`."
                raise UserError("A queue statement cannot stand inside an `if`.", remedy, cut_short_at)
            try:
                self._read_line(line, lines, branches)
            except UserError as error:
                if values.NO_BREAK_SPACE in line.text:
                    raise UserError(error.problem, values.RETYPE_SPACES, error.where) from None
                raise
            if self.queue_line == line.where:
                try:
                    branches.finish()
                except UserError as unclosed:
                    self.warnings.append(unclosed.as_notice())
                    branches, cut_short_at = Branches(), line.where
        branches.finish()


class SubmitFile:
    """A parsed submit file. `clusters` adds to `warnings`."""

    def __init__(self, text: str, path: str, context: Context) -> None:
        self._path = path
        self._context = context
        self._statements: list[Statement] = []
        self.jobs = 0
        self._kept_macros = 0
        self._reader = _SubmitReader(_starting_macros(path, context), statement=self._on_statement)
        self._text = text
        if "#SBATCH" in text:
            self._read_with_slurm_directives()
        else:
            self._read()
        self.warnings = list(dict.fromkeys(self._reader.warnings))
        self._names_read = self._reader.trace.names
        # The reader refers back to this object. Collecting that cycle for each node slows a DAG down.
        del self._reader

    def clusters(self, next_cluster_id: Callable[[], int], template_after: int = 0) -> list[Cluster]:
        """Make the clusters.

        The first `template_after` jobs of a queue statement are checked, and a template may stand for the
        rest. With 0, every job is expanded.
        """
        submission = Submission(self._path, self._context, template_after)
        submission.trace.names.update(self._names_read)
        clusters = expand(self._statements, submission, next_cluster_id)
        notices = [*self.warnings, *submission.notices.values()]
        if clusters:
            notices += warnings.MacroCheck(self._statements, submission, lambda: self._mentioned).notices()
        self.warnings = in_reading_order(notices)
        return clusters

    def items(self) -> Iterator[str]:
        """Yield the item of its queue statement that each job is made from, in the order of the jobs."""
        for queue in (statement.queue for statement in self._statements):
            for row in queue.chosen:
                yield from [queue.items[row]] * queue.repeats

    def overridden_definitions(self) -> list[str]:
        """Return the names from the command line that the file redefines without using their values."""
        first = self._statements[0].macros
        return [
            name
            for name, text in self._context.definitions
            if (own := first.get(name))
            and own.where.path == self._path
            and own.text != text
            and not re.search(rf"(?im)^\s*{re.escape(name)}\s*=.*\({re.escape(name)}\b", self._text)
            and name.lower() not in self._names_read
        ]

    @cached_property
    def _mentioned(self) -> set[str]:
        """The lower-case macros that the text refers to anywhere."""
        return {variable_name(a or b).lower() for a, b in set(_MENTION.findall(self._text))}

    def _wanted_macros(self) -> set[str]:
        """Return the macros that the file uses anywhere, but has not set so far."""
        lines = "\n".join(each.text for each in self._reader.table.definitions())
        names = self._mentioned.union(variable_name(a or b).lower() for a, b in _MENTION.findall(lines))
        return {name for name in names if name and not self._reader.table.get(name)}

    def _read_with_slurm_directives(self) -> None:
        from pybatchd.common.submit.slurm_directives import advice_for, refuse_script

        refuse_script(self._text, self._path)
        self._read()
        given = {BY_SPELLING[name].name for name in self._reader.table.by_key if name in BY_SPELLING}
        if lines := advice_for(self._text, {*given, "queue"}):
            problem = "#SBATCH lines are comments here, and have no effect."
            self._reader.warnings.append(
                Notice(problem, f"Write these instead:{lines}", Location(self._path))
            )

    def _read(self) -> None:
        self._reader.read(self._text, self._path)
        if self._statements:
            self._reader.warnings += warnings.check_late_lines(self._statements[-1], self._reader.table)
        else:
            where = Location(self._path) if self._context.queue is None else COMMAND_LINE
            self._queue(self._context.queue or "", where, Lines("", where.path))
        if not self.jobs:
            for statement in self._statements:
                if notice := statement.queue.why_no_items:
                    raise UserError(f"{notice.problem} No jobs are queued.", notice.remedy, notice.where)
            where = self._statements[-1].queue.where
            self._reader.warnings.append(
                Notice("No jobs are queued.", "Check the number after `queue`.", where)
            )

    def _on_statement(self, line: Line, lines: Lines) -> bool:
        if _DAG_LINE.fullmatch(line.text):
            raise UserError("This line belongs in a DAG file.", "Submit a DAG with pysubmit_dag.", line.where)
        arguments = queue_arguments(line.text)
        if arguments is None:
            return False
        if line.where.path != self._path:
            raise UserError("A queue statement cannot be included.", f"Move it to {self._path}.", line.where)
        if self._context.queue is not None:
            problem = "The file has a queue statement, and so does the command line."
            raise UserError(problem, "Remove one of them.", line.where)
        self._queue(arguments, line.where, lines)
        self._reader.queue_line = line.where
        return True

    def _queue(self, arguments: str, where: Location, lines: Lines) -> None:
        reader, context = self._reader, self._context
        for number, line in enumerate(context.appended, 1):
            reader.read(line, f"{APPENDED_LINE} {number}>")
        adopt_condor_dagman(reader.table, context.cwd, where)
        arguments = reader.table.expand(arguments, where, trace=reader.trace).strip()
        wanted = self._wanted_macros() if "table" in arguments.lower() else ()
        queue = parse_queue(arguments, where, lines, context, reader.warnings, wanted)
        self.jobs += queue.jobs
        if self.jobs > context.max_jobs:
            raise UserError(
                f"This makes {self.jobs:,} jobs, more than the limit of {context.max_jobs:,} in one submit.",
                "Submit them in several parts.",
                where,
            )
        self._kept_macros += reader.table.size
        if self._kept_macros > MAX_KEPT_MACROS:
            raise UserError(
                f"Counted at each queue statement, the macros pass the limit of {MAX_KEPT_MACROS:,}.",
                "Use the same names for every job, or one `queue ... from` statement.",
                where,
            )
        self._statements.append(Statement(queue, reader.table.copy()))


def read_submit(text: str, path: str, context: Context) -> SubmitFile:
    """Parse a submit file. `path` names it in messages, and paths in it are relative to `context.cwd`."""
    return SubmitFile(text, path, context)


def queue_arguments(line: str) -> str | None:
    """Return what follows the word `queue`, or None if the line is not a queue statement."""
    statement = _QUEUE.fullmatch(line.strip())
    return None if statement is None else statement[1] or ""


def _starting_macros(path: str, context: Context) -> MacroTable:
    table = _predefined(context.arch, context.opsys, int(context.now)).copy()
    table.environment, table.cwd = context.environment, context.cwd
    table.define_literal("SUBMIT_FILE", path, PREDEFINED)
    for name, text in context.definitions:
        table.define(f"MY.{name[1:]}" if name.startswith("+") else name, text, COMMAND_LINE)
    return table


@lru_cache(maxsize=1)
def _predefined(arch: str, opsys: str, now: int) -> MacroTable:
    today = time.localtime(now)
    macros = dict.fromkeys(NUMBER_MACROS, "0") | {
        "ARCH": arch,
        "OPSYS": opsys,
        "IsLinux": str(int(opsys == "LINUX")),
        "IsWindows": str(int(opsys == "WINDOWS")),
        "SUBMIT_TIME": str(now),
        "Year": str(today.tm_year),
        "Month": f"{today.tm_mon:02}",
        "Day": f"{today.tm_mday:02}",
    }
    table = MacroTable()
    for name, text in macros.items():
        table.define_literal(name, text, PREDEFINED)
    return table
