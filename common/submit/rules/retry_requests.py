"""The larger requests with which a job is retried after it has exceeded its memory or disk."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import Attribute, Expr, unparse
from pybatchd.common.submit.context import Attributes
from pybatchd.common.submit.job_builder import JobBuilder
from pybatchd.common.submit.rules.amounts import SIZE_LIST, check_commas, is_unknown_name

_MOST_SIZES = 100
_KEYWORDS = {
    "Memory": (
        "request_memory",
        "retry_request_memory",
        "retry_request_memory_max",
        "retry_request_memory_increase",
    ),
    "Disk": ("request_disk", "retry_request_disk", "retry_request_disk_max", "retry_request_disk_increase"),
}


def larger_requests(
    job: JobBuilder, resource: str, reader: Callable[[str], Attribute], first: Attribute | None
) -> Attributes:
    """Return the attributes for the retries: a list of sizes, or an increase and a maximum."""
    own, listed, most, step = _KEYWORDS[resource]
    is_list = SIZE_LIST.match(job.text(own))
    if not (is_list or job.text(listed) or job.text(most) or job.text(step)):
        return {}
    name, given = f"Request{resource}", [own] * bool(is_list) + list(filter(job.text, (listed, most, step)))
    if given == [most, step]:
        attributes = {f"Max{name}": job.read(most, reader) or 0}
        _check_rising(job, most, first, [attributes[f"Max{name}"]])
        return attributes | {f"Next{name}": job.read(step, partial(_next_size, name, reader)) or 0}
    keyword = given[0]
    if len(given) > 1:
        job.refuse(given[1], f"{keyword} gives the sizes too.", "Remove one of them.")
    check_commas(job, keyword)
    if keyword == step:
        sizes = [job.read(step, partial(_next_size, name, reader)) or 0]
    else:
        sizes = (job.read(keyword, partial(_sizes, reader)) or [])[keyword == own :]
        _check_rising(job, keyword, first, sizes)
    return {f"Retry{name}": Expr("{" + ", ".join(map(unparse, sizes)) + "}")} if sizes else {}


def _sizes(reader: Callable[[str], Attribute], text: str) -> list[Attribute]:
    """Parse a list of sizes. The last may be an expression that contains commas."""
    sizes: list[Attribute] = []
    while SIZE_LIST.match(text):
        if len(sizes) >= _MOST_SIZES:
            raise UserError(f"There are more than {_MOST_SIZES} sizes.", "Use the _increase and _max forms.")
        size, _, text = (part.strip() for part in text.partition(","))
        sizes.append(reader(size))
    return [*sizes, reader(text)] if text else sizes


def _next_size(name: str, reader: Callable[[str], Attribute], text: str) -> Attribute:
    step = reader(text)
    if type(step) is int and step > 0:
        return Expr(f"{name} + {step}")
    if isinstance(step, Expr) and name.lower() in step.references:
        return step
    raise UserError("This is no increase.", f"Write a size to add, as in 1G, or the new request: {name} * 2.")


def _check_rising(job: JobBuilder, keyword: str, first: Attribute | None, later: list[Attribute]) -> None:
    if any(isinstance(size, Expr) and is_unknown_name(job, size.text) for size in later):
        job.refuse_value(keyword, "This is not a size.", "Write a size such as 4G, without quotes.")
    if not _is_rising([first, *later]):
        problem = "Each size to retry with must be larger than the request before it."
        job.refuse(keyword, problem, "Write rising sizes with units, as in 2G, 4G.")


def _is_rising(sizes: Iterable[Attribute | None]) -> bool:
    numbers = (size for size in sizes if isinstance(size, int | float))
    return all(earlier < later for earlier, later in pairwise(numbers))
