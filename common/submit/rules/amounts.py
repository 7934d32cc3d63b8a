"""Reading the amount that a request_ keyword gives."""

from __future__ import annotations

import re
from collections.abc import Callable

from pybatchd.common.classad import Attribute, Expr
from pybatchd.common.submit import values
from pybatchd.common.submit.context import Attributes
from pybatchd.common.submit.draft import Draft

STANDARD = ("cpus", "memory", "disk", "gpus")
SIZE_LIST = re.compile(r"[0-9.]+\s*[A-Za-z]{0,3}\s*,")
BARE_NAME = re.compile(r"[A-Za-z_]\w*")
_DECIMAL_COMMA = re.compile(r"[0-9]{1,2},[0-9]")


def read_request(job: Draft, keyword: str, name: str, reader: Callable[[str], Attribute]) -> Attributes:
    text = job.text(keyword)
    if not text or text.lower() == "undefined":
        return {}
    is_list = reader is not values.expression and SIZE_LIST.match(text)
    if is_list and _DECIMAL_COMMA.match(text):
        problem = "The comma parts two sizes: a first request, and one to retry with."
        job.warn(keyword, problem, "Write a dot for decimals.")
    request = job.read(keyword, lambda text: reader(text.partition(",")[0].strip() if is_list else text))
    assert request is not None
    if isinstance(request, str) or (isinstance(request, Expr) and is_unknown_name(job, text)):
        job.warn(
            keyword, "This is not a number, so the job may never match.", "Write a number, without quotes."
        )
    return {name: request}


def is_unknown_name(job: Draft, text: str) -> bool:
    name = text.lower()
    is_standard = name.startswith("request") or name in (*STANDARD, "diskusage", "imagesize")
    return bool(BARE_NAME.fullmatch(name)) and not is_standard and f"my.{name}" not in job.given
