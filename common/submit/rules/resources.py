"""What a job asks of its slot."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from itertools import pairwise

from pybatchd.common.classad import Attribute, Expr, unparse
from pybatchd.common.errors import UserError
from pybatchd.common.spelling import nearest
from pybatchd.common.submit import values
from pybatchd.common.submit.context import Attributes
from pybatchd.common.submit.draft import Draft
from pybatchd.common.submit.rules.files import input_kb
from pybatchd.common.submit.rules.program import executable_kb
from pybatchd.common.submit.values import KB

DEFAULT_MEMORY_MB = 128

_MOST_SIZES = 100
_STANDARD = ("cpus", "memory", "disk", "gpus")
_SLIPS = {"cpu": "cpus", "cores": "cpus", "gpu": "gpus", "mem": "memory", "ram": "memory"}
_SIZE_LIST = re.compile(r"[0-9.]+\s*[A-Za-z]{0,3}\s*,")
_DECIMAL_COMMA = re.compile(r"[0-9]{1,2},[0-9]")
_BARE_NAME = re.compile(r"[A-Za-z_]\w*")
_RUNTIME = re.compile(r"([0-9]{1,9})(?:\.([0-9]{1,2}))?")


def cpus(job: Draft) -> Attributes:
    if not job.text("request_cpus"):
        return {"RequestCpus": 1}
    return _request(job, "request_cpus", "RequestCpus", values.expression)


def memory(job: Draft) -> Attributes:
    request = _request(job, "request_memory", "RequestMemory", values.megabytes)
    retries = _larger_requests(job, "Memory", values.megabytes, request.get("RequestMemory"))
    if request or job.text("my.requestmemory"):
        return request | retries
    default: Attributes = {} if job.text("request_memory") else {"RequestMemory": DEFAULT_MEMORY_MB}
    # Such a job is not held for outgrowing the default.
    return default | (retries or {"MemoryIsDefault": True})


def disk(job: Draft) -> Attributes:
    program_kb = executable_kb(job)
    usage_kb = program_kb + input_kb(job)
    attributes: Attributes = {
        "ExecutableSize": program_kb,
        "ImageSize": program_kb,
        "DiskUsage": usage_kb,
        "TransferInputSizeMB": (usage_kb + KB - 1) // KB,
    }
    request = _request(job, "request_disk", "RequestDisk", values.kilobytes)
    attributes |= _larger_requests(job, "Disk", values.kilobytes, request.get("RequestDisk"))
    if job.text("request_disk"):
        return attributes | request
    # Room for a quarter more, in whole MB so that like jobs ask alike.
    return attributes | {"RequestDisk": (usage_kb * 5 // 4 // KB + 1) * KB}


def _request(job: Draft, keyword: str, name: str, reader: Callable[[str], Attribute]) -> Attributes:
    text = job.text(keyword)
    if not text or text.lower() == "undefined":
        return {}
    is_list = reader is not values.expression and _SIZE_LIST.match(text)
    if is_list and _DECIMAL_COMMA.match(text):
        problem = "The comma parts two sizes: a first request, and one to retry with."
        job.warn(keyword, problem, "Write a dot for decimals.")
    request = job.read(keyword, lambda text: reader(text.partition(",")[0].strip() if is_list else text))
    assert request is not None
    if isinstance(request, str) or (isinstance(request, Expr) and _is_unknown_name(job, text)):
        job.warn(
            keyword, "This is not a number, so the job may never match.", "Write a number, without quotes."
        )
    return {name: request}


def _larger_requests(
    job: Draft, resource: str, reader: Callable[[str], Attribute], first: Attribute | None
) -> Attributes:
    """What the job asks for once it has outgrown its request: sizes in turn, or a step up to a limit."""
    name, own = f"Request{resource}", f"request_{resource.lower()}"
    listed, most, step = (f"retry_{own}{ending}" for ending in ("", "_max", "_increase"))
    given = [own] * bool(_SIZE_LIST.match(job.text(own))) + list(filter(job.text, (listed, most, step)))
    if not given:
        return {}
    if given == [most, step]:
        attributes = {f"Max{name}": job.read(most, reader) or 0}
        _check_rising(job, most, [first, attributes[f"Max{name}"]])
        return attributes | {f"Next{name}": job.read(step, partial(_next_size, name, reader)) or 0}
    keyword = given[0]
    for ignored in given[1:]:
        job.warn(ignored, f"This has no effect, since {keyword} gives the sizes.", "Remove one of them.")
    if keyword == step:
        sizes = [job.read(step, partial(_next_size, name, reader)) or 0]
    else:
        sizes = (job.read(keyword, partial(_sizes, reader)) or [])[keyword == own :]
        _check_rising(job, keyword, [first, *sizes])
    return {f"Retry{name}": Expr("{" + ", ".join(map(unparse, sizes)) + "}")} if sizes else {}


def _sizes(reader: Callable[[str], Attribute], text: str) -> list[Attribute]:
    """The last may be an expression, with commas of its own."""
    sizes: list[Attribute] = []
    while _SIZE_LIST.match(text):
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


def _check_rising(job: Draft, keyword: str, sizes: list[Attribute | None]) -> None:
    for size in sizes[1:]:
        if isinstance(size, str | bool) or (isinstance(size, Expr) and _is_unknown_name(job, size.text)):
            raise job.error(keyword, "This is not a size.", "Write a size such as 4G, without quotes.")
    numbers = [size for size in sizes if isinstance(size, int | float)]
    if any(later <= earlier for earlier, later in pairwise(numbers)):
        problem = "Each size to retry with must be larger than the request before it."
        remedy = "Write rising sizes with units, as in 2G, 4G, and a dot for decimals."
        if keyword.startswith("retry") and all(
            a < b for a, b in pairwise(numbers[isinstance(sizes[0], int) :])
        ):
            job.warn(keyword, problem, remedy)
        else:
            raise job.error(keyword, problem, remedy)


def _is_unknown_name(job: Draft, text: str) -> bool:
    name = text.lower()
    is_standard = name.startswith("request") or name in (*_STANDARD, "diskusage", "imagesize")
    return bool(_BARE_NAME.fullmatch(name)) and not is_standard and f"my.{name}" not in job.given


def custom_request(keyword: str, job: Draft) -> Attributes:
    tag = job.given[keyword].name[len("request_") :]
    meant = _SLIPS.get(tag.lower()) or nearest(tag, _STANDARD)
    if tag.lower() in ("cpu", "gpu"):
        job.warn(
            keyword, "This is not a submit keyword, and has no effect.", f"Did you mean request_{meant}?"
        )
        return {}
    if not _BARE_NAME.fullmatch(f"Request{tag}"):
        raise job.error(keyword, f"{tag} cannot be the name of a resource.", "Use letters, digits and _.")
    try:
        request = job.read(keyword, values.expression)
    except UserError as error:
        remedy = f"Did you mean request_{meant}?" if meant else error.remedy
        raise UserError(error.problem, remedy, error.where) from None
    if meant:
        problem = f'This asks for a custom resource named "{tag}", so the job may never match.'
        job.warn(keyword, problem, f"Did you mean request_{meant}?")
    return {} if request is None else {f"Request{tag}": request}


def gpus(job: Draft) -> Attributes:
    attributes = _request(job, "request_gpus", "RequestGPUs", values.expression)
    if not attributes:
        for keyword in filter(job.text, ("require_gpus", *(limit[0] for limit in _GPU_LIMITS))):
            job.warn(keyword, "This has no effect without request_gpus.", "Add `request_gpus = 1`.")
        return {}
    stated = job.read("require_gpus", values.expression)
    mentioned = stated.references if isinstance(stated, Expr) else frozenset()
    clauses = []
    for keyword, name, reader, subject, comparison in _GPU_LIMITS:
        limit = job.read(keyword, reader)
        if limit is not None:
            attributes[name] = limit
            if subject.lower() not in mentioned:
                clauses.append(f"{subject} {comparison} {name}")
    if clauses:
        attributes["RequireGPUs"] = Expr(
            " && ".join(([] if stated is None else [f"({unparse(stated)})"]) + clauses)
        )
    elif stated is not None:
        attributes["RequireGPUs"] = stated
    return attributes


def _runtime_version(text: str) -> Attribute:
    """CUDA numbers version 12.1 as 12010."""
    version = _RUNTIME.fullmatch(text)
    if version is None:
        return values.expression(text)
    major = int(version[1])
    return major if major > 1000 and not version[2] else major * 1000 + int(version[2] or 0) * 10


_GPU_LIMITS: list[tuple[str, str, Callable[[str], Attribute], str, str]] = [
    ("gpus_minimum_capability", "GPUsMinCapability", values.expression, "Capability", ">="),
    ("gpus_maximum_capability", "GPUsMaxCapability", values.expression, "Capability", "<="),
    ("gpus_minimum_memory", "GPUsMinMemory", values.megabytes, "GlobalMemoryMb", ">="),
    ("gpus_minimum_runtime", "GPUsMinRuntime", _runtime_version, "MaxSupportedVersion", ">="),
]
