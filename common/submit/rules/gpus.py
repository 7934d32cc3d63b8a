"""How many GPUs a job asks for, and of what kind."""

from __future__ import annotations

import re
from collections.abc import Callable

from pybatchd.common.classad import Attribute, Expr, unparse
from pybatchd.common.submit import values
from pybatchd.common.submit.context import Attributes
from pybatchd.common.submit.job_builder import JobBuilder
from pybatchd.common.submit.rules.amounts import read_request

_RUNTIME = re.compile(r"([0-9]{1,9})(?:\.([0-9]{1,2}))?")


def request(job: JobBuilder) -> Attributes:
    attributes = read_request(job, "request_gpus", "RequestGPUs", values.amount)
    if not (attributes or job.text("my.requestgpus")):
        stray = next(filter(job.text, KIND_KEYWORDS), None)
        # A request that is there but empty says that this job needs no GPU.
        if stray and "request_gpus" not in job.given:
            job.refuse(stray, "The job asks for no GPU.", "Add `request_gpus = 1`, or remove this line.")
        return {}
    stated = job.read("require_gpus", values.expression)
    mentioned = stated.references if isinstance(stated, Expr) else frozenset()
    clauses = []
    for keyword, name, reader, subject, comparison in _LIMITS:
        limit = job.read(keyword, reader)
        if limit is not None:
            attributes[name] = limit
        if job.text(keyword) and subject.lower() not in mentioned:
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


_LIMITS: list[tuple[str, str, Callable[[str], Attribute], str, str]] = [
    ("gpus_minimum_capability", "GPUsMinCapability", values.expression, "Capability", ">="),
    ("gpus_maximum_capability", "GPUsMaxCapability", values.expression, "Capability", "<="),
    ("gpus_minimum_memory", "GPUsMinMemory", values.megabytes, "GlobalMemoryMb", ">="),
    ("gpus_minimum_runtime", "GPUsMinRuntime", _runtime_version, "MaxSupportedVersion", ">="),
]
KIND_KEYWORDS = ("require_gpus", *(limit[0] for limit in _LIMITS))
