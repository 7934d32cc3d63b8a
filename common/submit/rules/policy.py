"""When a job starts, runs again and counts against a share or a limit."""

from __future__ import annotations

from functools import partial

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import Attribute, Expr, unparse
from pybatchd.common.job.codes import HoldCode, JobStatus
from pybatchd.common.job.cron import CRON_RANGES, cron_values
from pybatchd.common.submit import values
from pybatchd.common.submit.context import Attributes
from pybatchd.common.submit.job_builder import JobBuilder
from pybatchd.common.submit.keywords import KEYWORDS
from pybatchd.common.submit.rules.program import universe_name

DEFAULT_MAX_RETRIES = 2
DEFAULT_PREP_SECONDS = 300
SHORTEST_LEASE_SECONDS = 20
NICE_GROUP = "nice-user"

CRON_KEYWORDS = {name: each.attribute for name, each in KEYWORDS.items() if each.attribute in CRON_RANGES}


def status(job: JobBuilder) -> Attributes:
    if not job.switch("hold", False):
        return {"JobStatus": int(JobStatus.IDLE)}
    return {
        "JobStatus": int(JobStatus.HELD),
        "HoldReason": "submitted on hold at user's request",
        "HoldReasonCode": int(HoldCode.SUBMITTED_ON_HOLD),
    }


def exit_policy(job: JobBuilder) -> Attributes:
    """Any of the three retry keywords turns retries on, as one OnExitRemove expression."""
    retries, success = job.read("max_retries", values.integer), job.read("success_exit_code", values.integer)
    until = job.read("retry_until", _stop_condition)
    hold, remove = job.read("on_exit_hold", values.expression), job.read("on_exit_remove", values.expression)
    attributes = {"OnExitHold": hold, "OnExitRemove": remove, "JobSuccessExitCode": success}
    if (retries, success, until) != (None, None, None):
        reasons = [
            "NumJobCompletions > JobMaxRetries",
            "ExitCode =?= 0" if success is None else "ExitCode =?= JobSuccessExitCode",
            *(_operand_of_or(reason) for reason in (until, remove) if reason is not None),
        ]
        attributes["JobMaxRetries"] = DEFAULT_MAX_RETRIES if retries is None else retries
        attributes["OnExitHold"] = False if hold is None else hold
        attributes["OnExitRemove"] = Expr(" || ".join(reasons))
    return {name: attribute for name, attribute in attributes.items() if attribute is not None}


def _stop_condition(text: str) -> Attribute:
    condition = values.expression(text)
    if isinstance(condition, bool):
        return condition
    code = None if isinstance(condition, Expr) and condition.references else values.constant(text)
    return condition if code is None else Expr(f"ExitCode =?= {int(code)}")


def _operand_of_or(attribute: Attribute) -> str:
    """Format an operand of `||`. Only a conditional binds more loosely, and so needs parentheses."""
    text = unparse(attribute)
    return f"({text})" if "?" in text.replace("=?=", "") else text


def lease(job: JobBuilder) -> Attributes:
    duration = job.read("job_lease_duration", values.seconds)
    if isinstance(duration, (int, float)) and 0 != duration < SHORTEST_LEASE_SECONDS:
        problem = f"A lease lasts at least {SHORTEST_LEASE_SECONDS} seconds, so the job gets that."
        job.warn("job_lease_duration", problem, "Write a longer time.")
        duration = SHORTEST_LEASE_SECONDS
    return {} if duration is None else {"JobLeaseDuration": duration}


def deferral(job: JobBuilder) -> Attributes:
    attributes: Attributes = {}
    for keyword in filter(job.text, CRON_KEYWORDS):
        if job.context.check_files:
            job.read(keyword, partial(cron_values, CRON_KEYWORDS[keyword]))
        attributes[CRON_KEYWORDS[keyword]] = job.text(keyword)
    start = job.read("deferral_time", values.unix_time)
    if start is not None:
        if universe_name(job) == "scheduler":
            raise job.error("deferral_time", "A scheduler job cannot be deferred.", "Use the local universe.")
        attributes["DeferralTime"] = start
    if not attributes:
        if job.text("deferral_window"):
            problem = "The job has no start time, so this has no effect."
            job.warn("deferral_window", problem, "Add deferral_time or cron_*.")
        return {}
    prep_time = job.read("deferral_prep_time", values.seconds)
    attributes["DeferralPrepTime"] = DEFAULT_PREP_SECONDS if prep_time is None else prep_time
    attributes["DeferralWindow"] = job.read("deferral_window", values.seconds) or 0
    return attributes


def accounting(job: JobBuilder) -> Attributes:
    attributes: Attributes = {}
    group, user = job.read("accounting_group", _one_word), job.read("accounting_group_user", _one_word)
    if job.switch("nice_user", False) or job.switch("my.niceuser", False):
        if group not in (None, NICE_GROUP):
            problem = f"A nice job has no share, but this one would use that of the group {group}."
            job.refuse("nice_user", problem, "Remove nice_user or accounting_group.")
        group = group or NICE_GROUP
        attributes["MaxJobRetirementTime"] = 0
    if group:
        user = user or job.context.owner
        return attributes | {"AcctGroup": group, "AcctGroupUser": user, "AccountingGroup": f"{group}.{user}"}
    return {"AcctGroupUser": user, "AccountingGroup": user} if user else {}


def _one_word(text: str) -> str:
    if len(text.split()) > 1:
        raise UserError("The name has a space in it.", "Write one word, with dots between nested groups.")
    return values.unquoted(text)


def concurrency_limits(job: JobBuilder) -> Attributes:
    listed = job.read("concurrency_limits", values.limit_list)
    computed = job.read("concurrency_limits_expr", values.expression)
    if listed and computed is not None:
        raise job.error(
            "concurrency_limits_expr", "The job has concurrency_limits too.", "Remove one of them."
        )
    limits = listed or computed
    return {} if limits is None else {"ConcurrencyLimits": limits}
