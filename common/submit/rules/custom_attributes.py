"""Attributes that the file sets directly, as `+Name = value` or `MY.Name = value`."""

from __future__ import annotations

import re

from pybatchd.common.classad import Expr
from pybatchd.common.classad.literals import YES_AND_NO
from pybatchd.common.submit import values
from pybatchd.common.submit.context import Attributes
from pybatchd.common.submit.job_builder import JobBuilder
from pybatchd.common.submit.keywords import BY_ATTRIBUTE, KEYWORDS, TOPICS
from pybatchd.common.submit.rules.amounts import attribute_reader
from pybatchd.common.submit.unsupported import why_unsupported

_ATTRIBUTE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SET_BY_THE_POOL = frozenset({"clusterid", "procid", "owner", "user", "qdate", "globaljobid", "isspooled"})


def custom_attribute(keyword: str, job: JobBuilder) -> Attributes:
    name = job.given[keyword].name[len("MY.") :]
    key, text = name.lower(), job.text(keyword)
    _check_name(keyword, name, job)
    is_unset = text.lower() in ("", "undefined")
    if key in _SET_BY_THE_POOL:
        if not is_unset and (key != "owner" or values.unquoted(text) != job.context.owner):
            job.refuse(keyword, f"The pool sets {name}.", "Remove the line, or choose another name.")
        return {}
    if not text and (key in BY_ATTRIBUTE or key == "requirements"):
        # The job keeps what its keyword, or the default, gives it.
        return {}
    attribute = job.read(keyword, (not is_unset and attribute_reader(name)) or values.expression)
    if attribute is None:
        return {name: Expr("undefined")}
    if notice := why_unsupported(name, attribute):
        job.refuse(keyword, notice.problem, notice.remedy)
    return {name: attribute}


def _check_name(keyword: str, name: str, job: JobBuilder) -> None:
    if not _ATTRIBUTE_NAME.fullmatch(name):
        remedy = "Use letters, digits and _, and start with a letter."
        raise job.error(keyword, f"{name} cannot be the name of an attribute.", remedy)
    if name.lower() in YES_AND_NO:
        job.refuse(keyword, f"{name} is a truth value, and cannot name an attribute.", "Rename it.")
    # A plain word such as +Priority may well be the user's own, but +request_memory is not.
    meant = KEYWORDS.get(name.lower()) if "_" in name else None
    if meant and not meant.instead and meant not in TOPICS["Labels"]:
        problem = f"{meant.name} is a submit keyword, and an attribute of that name has no effect."
        job.refuse(keyword, problem, f"Write `{meant.name} = ...`, with nothing before the name.")
