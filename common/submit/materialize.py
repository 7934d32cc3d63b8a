"""Late materialization: makes jobs from a template, by the rules of a submit without its file checks."""

from __future__ import annotations

from collections.abc import Iterator

from pybatchd.common.base.errors import Location, UserError
from pybatchd.common.macros import MacroTable, Trace
from pybatchd.common.protocol.frames import pack, unpack
from pybatchd.common.protocol.messages.templates import Template
from pybatchd.common.protocol.records import to_record
from pybatchd.common.submit.context import Attributes, Context, TemplateFields
from pybatchd.common.submit.file_checks import UnseenDisk
from pybatchd.common.submit.job_builder import PREDEFINED, Statement, Submission
from pybatchd.common.submit.job_series import JobSeries
from pybatchd.common.submit.queue_statement import QueueStatement

_CHARACTERS_PER_REFERENCE = 200


class Materializer:
    """Computes the attributes of the jobs that one template stands for."""

    def __init__(self, template: Template, cluster: int) -> None:
        self._template = template
        self._cluster = cluster
        self._fixed = frozenset(template.fixed)
        self._submission = Submission(template.path, _context(template))
        self._submission.disk, self._submission.seed = UnseenDisk(), template.seed
        self._series: JobSeries | None = None

    @property
    def last_cost(self) -> int:
        """The work that making the last job took, counted in macro references."""
        trace = self._submission.trace
        return trace.references + trace.characters // _CHARACTERS_PER_REFERENCE

    def changes(self, proc: int) -> Attributes:
        """Return how a job differs from the template's `shared`, or raise UserError. It is repeatable."""
        self._submission.trace = Trace()
        self._submission.notices.clear()
        self._series = self._series or self._start_series()
        changes = self._series.changes_at(proc - self._template.origin)
        return {name: value for name, value in changes.items() if name.lower() not in self._fixed}

    def _start_series(self) -> JobSeries:
        template = self._template
        macros = MacroTable(template.environment, template.cwd)
        for macro in template.macros:
            where = Location(macro.path, macro.line)
            macros.define(macro.name, macro.text, PREDEFINED if where == PREDEFINED else where)
        rows = range(template.first_row, len(template.items), template.row_step)
        queue = QueueStatement(
            Location(template.path),
            template.repeats,
            tuple(template.names),
            tuple(template.items),
            rows,
            template.separator,
        )
        return JobSeries(Statement(queue, macros), self._submission, self._cluster, template.origin)


def as_template(fields: TemplateFields) -> Template:
    return to_record(Template, unpack(pack(fields)))


def materialize_all(fields: TemplateFields, cluster: int) -> Iterator[Attributes]:
    """Yield how each of the template's jobs differs from its cluster."""
    template = as_template(fields)
    materializer = Materializer(template, cluster)
    for proc in range(template.first, template.first + template.count):
        try:
            yield template.shared.own() | materializer.changes(proc)
        except UserError:
            yield template.shared.own() | {"Requirements": False}


def _context(template: Template) -> Context:
    return Context(
        template.cwd,
        template.environment,
        template.owner,
        template.now,
        check_files=False,
        is_lenient=not template.is_strict,
        arch=template.arch,
        opsys=template.opsys,
        filesystem_domain=template.filesystem_domain,
    )
