"""Reads the amount that a request_ keyword gives."""

from __future__ import annotations

import re
from collections.abc import Callable

from pybatchd.common.classad import Attribute, Expr
from pybatchd.common.submit import values
from pybatchd.common.submit.context import Attributes
from pybatchd.common.submit.job_builder import JobBuilder
from pybatchd.common.submit.keywords import BY_ATTRIBUTE

STANDARD = ("cpus", "memory", "disk", "gpus")
SIZE_LIST = re.compile(r"[0-9.]+\s*[A-Za-z]{0,3}\s*,")
BARE_NAME = re.compile(r"[A-Za-z_]\w*")
# A number without a unit, a comma and more digits, such as 1,5G or 2,048. 1024,2048 is plainly a list.
_COMMA_IN_A_NUMBER = re.compile(
    r"(?<![\w.])(?:[0-9]{1,2},[0-9]|[0-9]{3},[0-9]{1,3}(?![0-9])|[0-9]+,[0-9]+\s*[A-Za-z])"
)
_READERS: dict[str, Callable[[str], Attribute]] = {
    "requestcpus": values.amount,
    "requestgpus": values.amount,
    "requestmemory": values.megabytes,
    "requestdisk": values.kilobytes,
    "jobleaseduration": values.seconds,
    "deferralwindow": values.seconds,
    "deferraltime": values.unix_time,
    "successcheckpointexitsignal": values.signal_number,
}
_READERS_OF_UNITS = (values.seconds, values.fixed_seconds, values.byte_limit, values.transfer_limit)


def attribute_reader(name: str) -> Callable[[str], Attribute] | None:
    """Return the reader for a numeric attribute whose value may have a unit or be a signal's name."""
    keyword = BY_ATTRIBUTE.get(name.lower())
    return keyword.read if keyword and keyword.read in _READERS_OF_UNITS else _READERS.get(name.lower())


def check_commas(job: JobBuilder, keyword: str) -> None:
    """Refuse a list of sizes that could also be read as one number."""
    if _COMMA_IN_A_NUMBER.search(job.text(keyword).partition("(")[0]):
        job.refuse_value(
            keyword,
            "The comma could be part of one number, or stand between two sizes to try in turn.",
            "Write a dot for decimals (1.5G), no mark for thousands, and a unit on each size (1G, 5G).",
        )


def read_request(job: JobBuilder, keyword: str, name: str, reader: Callable[[str], Attribute]) -> Attributes:
    text = job.text(keyword)
    if not text or text.lower() == "undefined":
        return {}
    if reader is not values.amount and SIZE_LIST.match(text):
        check_commas(job, keyword)
        request = job.read(keyword, lambda text: reader(text.partition(",")[0].strip()))
    else:
        request = job.read(keyword, reader)
    if isinstance(request, Expr) and is_unknown_name(job, text):
        remedy = f"Write a number. For a macro write $({text}), and for a slot's attribute TARGET.{text}."
        job.refuse_value(keyword, "This is not a number, so the job would never match.", remedy)
    return {} if request is None else {name: request}


def is_unknown_name(job: JobBuilder, text: str) -> bool:
    """Whether the text is one name that neither a job nor a slot is known to have."""
    name = text.lower()
    if not BARE_NAME.fullmatch(name) or f"my.{name}" in job.given or name.startswith("request"):
        return False
    from pybatchd.common.submit.attribute_names import KNOWN_ATTRIBUTES

    return name not in map(str.lower, KNOWN_ATTRIBUTES)
