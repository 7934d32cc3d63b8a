"""What a job asks of its slot."""

from __future__ import annotations

import re
from collections.abc import Callable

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

_STANDARD = ("cpus", "memory", "disk", "gpus")
_SLIPS = {"cpu": "cpus", "cores": "cpus", "gpu": "gpus", "mem": "memory", "ram": "memory"}
_SIZE_LIST = re.compile(r"[0-9.]+\s*[A-Za-z]{0,3}\s*,")
_BARE_NAME = re.compile(r"[A-Za-z_]\w*")
_RUNTIME = re.compile(r"([0-9]{1,9})(?:\.([0-9]{1,2}))?")


def cpus(job: Draft) -> Attributes:
    if not job.text("request_cpus"):
        return {"RequestCpus": 1}
    return _request(job, "request_cpus", "RequestCpus", values.expression)


def memory(job: Draft) -> Attributes:
    request = _request(job, "request_memory", "RequestMemory", values.megabytes)
    if request or job.text("my.requestmemory"):
        return request
    default: Attributes = {} if job.text("request_memory") else {"RequestMemory": DEFAULT_MEMORY_MB}
    # Such a job is not held for outgrowing the default.
    return default | {"MemoryIsDefault": True}


def disk(job: Draft) -> Attributes:
    program_kb = executable_kb(job)
    usage_kb = program_kb + input_kb(job)
    attributes: Attributes = {
        "ExecutableSize": program_kb,
        "ImageSize": program_kb,
        "DiskUsage": usage_kb,
        "TransferInputSizeMB": (usage_kb + KB - 1) // KB,
    }
    if job.text("request_disk"):
        return attributes | _request(job, "request_disk", "RequestDisk", values.kilobytes)
    # Room for a quarter more, in whole MB so that like jobs ask alike.
    return attributes | {"RequestDisk": (usage_kb * 5 // 4 // KB + 1) * KB}


def _request(job: Draft, keyword: str, name: str, reader: Callable[[str], Attribute]) -> Attributes:
    text = job.text(keyword)
    if not text or text.lower() == "undefined":
        return {}
    is_list = reader is not values.expression and _SIZE_LIST.match(text)
    if is_list:
        problem = "Only the size before the comma counts: retries with larger requests are not supported."
        job.warn(keyword, problem, "Write one size, with a dot for decimals.")
    request = job.read(keyword, lambda text: reader(text.partition(",")[0].strip() if is_list else text))
    assert request is not None
    if isinstance(request, str) or (isinstance(request, Expr) and _is_unknown_name(job, text)):
        job.warn(
            keyword, "This is not a number, so the job may never match.", "Write a number, without quotes."
        )
    return {name: request}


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
