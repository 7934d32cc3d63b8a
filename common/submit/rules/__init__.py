"""Rules turn keywords into attributes. Each depends only on the keywords that it reads."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial

from pybatchd.common.base.truth import parse_truth
from pybatchd.common.job.row_values import pack_row_values
from pybatchd.common.submit.context import Attributes
from pybatchd.common.submit.job_builder import JobBuilder
from pybatchd.common.submit.keywords import KEYWORDS, Keyword
from pybatchd.common.submit.rules import (
    files,
    gpus,
    nodes,
    plugins,
    policy,
    program,
    requirements,
    resources,
    spooling,
)
from pybatchd.common.submit.rules.custom_attributes import custom_attribute

Rule = Callable[[JobBuilder], Attributes]


@lru_cache(maxsize=16)
def rules_for(given: tuple[str, ...]) -> list[Rule]:
    """Return the rules for a job that sets these keywords. Of two that set one attribute, the later wins."""
    rules = [rule for rule in _RULES if rule not in _ONLY_WITH or not _ONLY_WITH[rule].isdisjoint(given)]
    custom: list[Rule] = []
    for name in given:
        if keyword := KEYWORDS.get(name):
            if keyword.read or keyword.instead:
                rules.append(partial(_plain_keyword, keyword))
        elif name.startswith("my."):
            custom.append(partial(custom_attribute, name))
        else:
            rules.append(partial(resources.custom_request, name))
    return rules + custom


def _defaults(job: JobBuilder) -> Attributes:
    return {
        "MyType": "Job",
        "TargetType": "Machine",
        "JobPrio": 0,
        "Rank": 0.0,
        "JobNotification": 0,
        "LeaveJobInQueue": False,
        "JobSubmitFile": job.submission.path,
    }


def _row_values(job: JobBuilder) -> Attributes:
    return {"RowValues": pack_row_values(values)} if (values := job.row_values()) else {}


def _plain_keyword(keyword: Keyword, job: JobBuilder) -> Attributes:
    if keyword.instead and not _is_harmless(keyword, job.text(keyword.name)):
        if not keyword.is_hint:
            job.refuse(keyword.name, f"{keyword.name} is not supported.", keyword.instead)
        job.warn(keyword.name, f"{keyword.name} is not supported, and has no effect.", keyword.instead)
    attribute = job.read(keyword.name, keyword.read) if keyword.read else None
    return {} if attribute is None else {keyword.attribute: attribute}


def _is_harmless(keyword: Keyword, text: str) -> bool:
    if keyword.harmless in ("true", "false"):
        truth = parse_truth({"0": "false", "1": "true"}.get(text, text))
        return not text or truth is parse_truth(keyword.harmless)
    return text in ("", keyword.harmless)


_RULES: list[Rule] = [
    files.initial_folder,
    _defaults,
    _row_values,
    program.universe,
    nodes.attributes,
    program.executable,
    program.arguments,
    program.environment,
    partial(files.stream, "input", "In"),
    partial(files.stream, "output", "Out"),
    partial(files.stream, "error", "Err"),
    files.user_log,
    files.transfer,
    plugins.attributes,
    files.collisions,
    spooling.attributes,
    resources.cpus,
    resources.memory,
    resources.disk,
    gpus.request,
    requirements.stated,
    policy.status,
    policy.exit_policy,
    policy.lease,
    policy.deferral,
    policy.accounting,
    policy.concurrency_limits,
]
# These rules do nothing for a job that sets none of their keywords.
_ONLY_WITH: dict[Rule, set[str]] = {
    nodes.attributes: {"universe", "machine_count", "parallel_start", *nodes.POLICY_SPELLINGS},
    files.user_log: {"log"},
    gpus.request: {"request_gpus", *gpus.KIND_KEYWORDS},
    policy.exit_policy: {"max_retries", "retry_until", "success_exit_code", "on_exit_hold", "on_exit_remove"},
    policy.lease: {"job_lease_duration"},
    policy.deferral: {"deferral_time", "deferral_window", *policy.CRON_KEYWORDS},
    policy.accounting: {"accounting_group", "accounting_group_user", "nice_user", "my.niceuser"},
    policy.concurrency_limits: {"concurrency_limits", "concurrency_limits_expr"},
}
