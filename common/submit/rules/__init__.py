"""Rules turn keywords into attributes. Each depends only on the keywords that it reads."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial

from pybatchd.common.classad import Expr
from pybatchd.common.submit import values
from pybatchd.common.submit.context import Attributes
from pybatchd.common.submit.draft import Draft
from pybatchd.common.submit.keywords import KEYWORDS, Keyword
from pybatchd.common.submit.rules import files, gpus, policy, program, requirements, resources, spooling

Rule = Callable[[Draft], Attributes]

_ATTRIBUTE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SET_BY_THE_POOL = frozenset({"clusterid", "procid", "owner", "user", "qdate", "globaljobid", "isspooled"})


def rules_for(job: Draft) -> list[Rule]:
    """In order: of two rules that set one attribute, the later wins."""
    rules = _ALWAYS.copy()
    custom: list[Rule] = []
    for name in job.given:
        if keyword := KEYWORDS.get(name):
            if keyword.read or keyword.instead:
                rules.append(partial(_plain_keyword, keyword))
        elif name.startswith("my."):
            custom.append(partial(_custom_attribute, name))
        else:
            rules.append(partial(resources.custom_request, name))
    return rules + custom


def _defaults(job: Draft) -> Attributes:
    return {
        "MyType": "Job",
        "TargetType": "Machine",
        "JobPrio": 0,
        "Rank": 0.0,
        "JobNotification": 0,
        "LeaveJobInQueue": False,
        "JobSubmitFile": job.submission.path,
    }


def _plain_keyword(keyword: Keyword, job: Draft) -> Attributes:
    if keyword.instead and job.text(keyword.name).lower() not in ("", keyword.harmless):
        job.warn(keyword.name, f"{keyword.name} is not supported, and has no effect.", keyword.instead)
    attribute = job.read(keyword.name, keyword.read) if keyword.read else None
    if isinstance(attribute, Expr):
        _check_for_yes_or_no(keyword.name, job)
    return {} if attribute is None else {keyword.attribute: attribute}


def _custom_attribute(keyword: str, job: Draft) -> Attributes:
    name = job.given[keyword].name[len("MY.") :]
    if not _ATTRIBUTE_NAME.fullmatch(name):
        remedy = "Use letters, digits and _, and start with a letter."
        raise job.error(keyword, f"{name} cannot be the name of an attribute.", remedy)
    if name.lower() in _SET_BY_THE_POOL:
        job.warn(keyword, f"The pool sets {name}, so this has no effect.", "Choose another name.")
        return {}
    attribute = job.read(keyword, values.expression)
    if isinstance(attribute, Expr):
        _check_for_yes_or_no(keyword, job)
    return {name: Expr("undefined") if attribute is None else attribute}


def _check_for_yes_or_no(keyword: str, job: Draft) -> None:
    truth = values.PLAIN_TRUTHS.get(job.text(keyword).lower())
    if truth is not None:
        job.warn(keyword, "In an expression, this word names an attribute.", f"Write {str(truth).lower()}.")


_ALWAYS: list[Rule] = [
    files.initial_folder,
    _defaults,
    program.universe,
    program.executable,
    program.arguments,
    program.environment,
    partial(files.stream, "input", "In"),
    partial(files.stream, "output", "Out"),
    partial(files.stream, "error", "Err"),
    files.user_log,
    files.transfer,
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
