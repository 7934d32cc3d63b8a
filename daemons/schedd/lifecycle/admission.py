"""The one check that a job must pass when it is submitted, edited, or materialized later.

It limits the job's size and applies the administrator's SUBMIT_REQUIREMENT_* rules. The three ways in differ
only in which rules apply. Each raises UserError for a job that fails.
"""

from __future__ import annotations

from collections.abc import Collection

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd, evaluate, holds, referenced_closure, unparse
from pybatchd.common.protocol.frames import pack
from pybatchd.daemons.schedd.model import JobRange, StepContext
from pybatchd.daemons.schedd.settings import SubmitRequirement

MAX_AD_BYTES = 4 * 2**20

# A rule, and the time at which it is evaluated.
_Test = tuple[SubmitRequirement, float]


def admit_new_job(job: ClassAd, context: StepContext) -> list[str]:
    """Apply all of today's rules. Return the warnings of those that only warn."""
    return _admit(job, [(rule, context.now.wall) for rule in context.settings.submit_requirements], context)


def admit_edit(before: ClassAd, after: ClassAd, names: Collection[str], context: StepContext) -> list[str]:
    """Apply today's rules, except those that the job broke before and that read no edited attribute."""
    now = context.now.wall
    tests = [
        (rule, now)
        for rule in context.settings.submit_requirements
        if _reads(rule, after, names) or _passes(rule, before, context, now)
    ]
    return _admit(after, tests, context)


def admit_late_job(job: ClassAd, job_range: JobRange, context: StepContext) -> None:
    """Apply the rules as they stood at the submit, but today's rules to what has been edited since."""
    edited, current = job_range.ad.stored, context.settings.submit_requirements
    tests: list[_Test] = [
        (rule, job.integer("QDate")) for rule in job_range.factory.rules if not _reads(rule, job, edited)
    ]
    _admit(job, tests + [(rule, context.now.wall) for rule in current if _reads(rule, job, edited)], context)


def check_size(ad: ClassAd) -> None:
    """Check that the ad's own attributes fit into a message, with room to grow."""
    size = len(pack(ad.stored))
    if size > MAX_AD_BYTES:
        raise UserError(
            f"a job's attributes take {size >> 20} MiB, and the limit is {MAX_AD_BYTES >> 20} MiB.",
            "Pass large data in files.",
        )


def _admit(job: ClassAd, tests: list[_Test], context: StepContext) -> list[str]:
    check_size(job)
    warnings = []
    for rule, now in tests:
        if not _passes(rule, job, context, now):
            problem = f"the job breaks the site's rule {rule.name}."
            reason = evaluate(rule.expressions["Reason"], _schedd_ad(context), job, now)
            remedy = reason if isinstance(reason, str) else f"It demands: {unparse(rule.condition)}"
            if not rule.is_warning:
                raise UserError(problem, remedy)
            warnings.append(f"{problem} {remedy}")
    return warnings


def _passes(rule: SubmitRequirement, job: ClassAd, context: StepContext, now: float) -> bool:
    return holds(rule.condition, _schedd_ad(context), job, now)


def _reads(rule: SubmitRequirement, job: ClassAd, names: Collection[str]) -> bool:
    """Whether the rule reads any of these attributes of the job, directly or through others."""
    if not names:
        return False
    read = referenced_closure(job, referenced_closure(rule.expressions, ["Condition"]))
    return not read.isdisjoint(map(str.lower, names))


def _schedd_ad(context: StepContext) -> ClassAd:
    return ClassAd({"Name": context.identity.name, "Machine": context.identity.name})
