"""The administrator's SUBMIT_REQUIREMENTs, which new jobs and edits must pass."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, evaluate, holds, referenced_closure, unparse
from pybatchd.daemons.schedd.model.job_ranges import JobRange
from pybatchd.daemons.schedd.model.job_table import Queue
from pybatchd.daemons.schedd.settings import SubmitRequirement


def check_new_job(job: ClassAd, queue: Queue) -> list[str]:
    """Raises UserError for a broken rule. Returns the warnings of the rules that only warn."""
    return _check(queue.settings.submit_requirements, job, queue, queue.now.wall)


def check_edit(before: ClassAd, after: ClassAd, names: Collection[str], queue: Queue) -> list[str]:
    """Like `check_new_job`. A rule that the job broke before applies only if it reads an edited attribute."""
    now = queue.now.wall
    rules = [
        rule
        for rule in queue.settings.submit_requirements
        if _reads(rule, after, names) or _passes(rule, before, queue, now)
    ]
    return _check(rules, after, queue, now)


def check_materialized_job(job: ClassAd, span: JobRange, queue: Queue) -> None:
    """The rules of the time of its submit apply, but today's to what has been edited since."""
    edited = span.ad.stored
    accepted = [rule for rule in span.factory.rules if not _reads(rule, job, edited)]
    _check(accepted, job, queue, job.integer("QDate"))
    current = [rule for rule in queue.settings.submit_requirements if _reads(rule, job, edited)]
    _check(current, job, queue, queue.now.wall)


def _check(rules: Iterable[SubmitRequirement], job: ClassAd, queue: Queue, now: float) -> list[str]:
    warnings = []
    for rule in rules:
        if not _passes(rule, job, queue, now):
            problem = f"the job breaks the site's rule {rule.name}."
            reason = evaluate(rule.expressions["Reason"], _schedd_ad(queue), job, now)
            remedy = reason if isinstance(reason, str) else f"It demands: {unparse(rule.condition)}"
            if not rule.is_warning:
                raise UserError(problem, remedy)
            warnings.append(f"{problem} {remedy}")
    return warnings


def _passes(rule: SubmitRequirement, job: ClassAd, queue: Queue, now: float) -> bool:
    return holds(rule.condition, _schedd_ad(queue), job, now)


def _reads(rule: SubmitRequirement, job: ClassAd, names: Collection[str]) -> bool:
    if not names:
        return False
    read = referenced_closure(job, referenced_closure(rule.expressions, ["Condition"]))
    return not read.isdisjoint(map(str.lower, names))


def _schedd_ad(queue: Queue) -> ClassAd:
    return ClassAd({"Name": queue.identity.name, "Machine": queue.identity.name})
