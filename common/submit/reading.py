"""Reads a submit file into its queue statements, each with the macros as they stood at that line."""

from __future__ import annotations

import re
import time
from collections.abc import Callable

from pybatchd.common.errors import Location, Notice, UserError
from pybatchd.common.macros import Line, Lines, MacroTable, Reader
from pybatchd.common.submit import advice
from pybatchd.common.submit.context import Cluster, Context
from pybatchd.common.submit.draft import Statement, Submission
from pybatchd.common.submit.expansion import expand
from pybatchd.common.submit.queue import parse_queue

COMMAND_LINE = Location("<command line>")

_QUEUE = re.compile(r"(?:queue|iter(?:a(?:te?)?)?)(?:\s+(.*))?", re.I | re.DOTALL)
_DAG_LINE = re.compile(r"(?:job|parent|subdag|splice)\s+[^=]*", re.I)


class SubmitFile:
    """A parsed submit file. `clusters` adds to `warnings`."""

    def __init__(self, text: str, path: str, context: Context) -> None:
        self._path = path
        self._context = context
        self._statements: list[Statement] = []
        self._appending = False
        self.jobs = 0
        self._reader = Reader(_starting_macros(path, context), statement=self._on_statement)
        self._read(text)
        self.warnings = list(dict.fromkeys(self._reader.warnings))

    def clusters(self, next_cluster_id: Callable[[], int]) -> list[Cluster]:
        submission = Submission(self._path, self._context)
        submission.trace.names.update(self._reader.trace.names)
        clusters = expand(self._statements, submission, next_cluster_id)
        notices = [*self.warnings, *submission.notices.values()]
        if clusters:
            notices += advice.about_macros(self._statements, submission)
        self.warnings = sorted(dict.fromkeys(notices), key=lambda notice: notice.where or Location(""))
        return clusters

    def _read(self, text: str) -> None:
        self._reader.read(text, self._path)
        if self._statements:
            self._reader.warnings += advice.about_late_lines(self._statements[-1], self._reader.table)
        else:
            where = Location(self._path) if self._context.queue is None else COMMAND_LINE
            self._queue(self._context.queue or "", where, Lines("", where.path))
        if not self.jobs:
            where = self._statements[-1].queue.where
            self._reader.warnings.append(
                Notice("No jobs are queued.", "Check the count and the items.", where)
            )

    def _on_statement(self, line: Line, lines: Lines) -> bool:
        if _DAG_LINE.fullmatch(line.text):
            raise UserError("This line belongs in a DAG file.", "Submit a DAG with pysubmit_dag.", line.where)
        arguments = queue_arguments(line.text)
        if arguments is None or self._appending:
            return False
        if self._context.queue is not None:
            problem = "The file has a queue statement, and so does the command line."
            raise UserError(problem, "Remove one of them.", line.where)
        self._queue(arguments, line.where, lines)
        return True

    def _queue(self, arguments: str, where: Location, lines: Lines) -> None:
        reader, context = self._reader, self._context
        self._appending = True
        for number, line in enumerate(context.appended, 1):
            reader.read(line, f"<appended line {number}>")
        self._appending = False
        arguments = reader.table.expand(arguments, where, trace=reader.trace).strip()
        queue = parse_queue(arguments, where, lines, context, reader.warnings)
        self.jobs += queue.jobs
        if self.jobs > context.max_jobs:
            raise UserError(
                f"This makes {self.jobs:,} jobs, more than the limit of {context.max_jobs:,} in one submit.",
                "Submit them in several parts.",
                where,
            )
        self._statements.append(Statement(queue, reader.table.copy()))


def read_submit(text: str, path: str, context: Context) -> SubmitFile:
    """`path` names the text in messages. Paths inside it are relative to `context.cwd`."""
    return SubmitFile(text, path, context)


def queue_arguments(line: str) -> str | None:
    """What follows the word `queue`, or None if the line is not a queue statement."""
    statement = _QUEUE.fullmatch(line.strip())
    return None if statement is None else statement[1] or ""


def _starting_macros(path: str, context: Context) -> MacroTable:
    table = MacroTable(context.environment, context.cwd)
    today = time.localtime(context.now)
    predefined = {
        "ARCH": context.arch,
        "OPSYS": context.opsys,
        "IsLinux": str(int(context.opsys == "LINUX")),
        "IsWindows": str(int(context.opsys == "WINDOWS")),
        "SUBMIT_FILE": path,
        "SUBMIT_TIME": str(int(context.now)),
        "Year": str(today.tm_year),
        "Month": f"{today.tm_mon:02}",
        "Day": f"{today.tm_mday:02}",
    }
    for name, text in predefined.items():
        table.define_literal(name, text, advice.PREDEFINED)
    for name, text in context.definitions:
        table.define(f"MY.{name[1:]}" if name.startswith("+") else name, text, COMMAND_LINE)
    return table
