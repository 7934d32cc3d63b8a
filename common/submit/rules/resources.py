"""What a job asks of its slot."""

from __future__ import annotations

import re

from pybatchd.common.base.spelling import nearest
from pybatchd.common.submit import values
from pybatchd.common.submit.context import Attributes
from pybatchd.common.submit.job_builder import JobBuilder
from pybatchd.common.submit.rules.amounts import BARE_NAME, STANDARD, read_request
from pybatchd.common.submit.rules.files import input_kb
from pybatchd.common.submit.rules.program import executable_kb
from pybatchd.common.submit.rules.retry_requests import larger_requests
from pybatchd.common.submit.values import KB

DEFAULT_MEMORY_MB = 128

_MISNAMED = {"cpu": "cpus", "cores": "cpus", "gpu": "gpus", "mem": "memory", "ram": "memory"}
# TPUs and NPUs are no misspelling of CPUs.
_ACCELERATORS = re.compile("[tn]pus?")


def cpus(job: JobBuilder) -> Attributes:
    if not job.text("request_cpus"):
        return {"RequestCpus": 1}
    return read_request(job, "request_cpus", "RequestCpus", values.amount)


def memory(job: JobBuilder) -> Attributes:
    request = read_request(job, "request_memory", "RequestMemory", values.megabytes)
    retries = larger_requests(job, "Memory", values.megabytes, request.get("RequestMemory"))
    if request or job.text("my.requestmemory"):
        return request | retries
    default: Attributes = {} if job.text("request_memory") else {"RequestMemory": DEFAULT_MEMORY_MB}
    # Such a job is not held for outgrowing the default.
    return default | (retries or {"MemoryIsDefault": True})


def disk(job: JobBuilder) -> Attributes:
    program_kb = executable_kb(job)
    usage_kb = program_kb + input_kb(job)
    attributes: Attributes = {
        "ExecutableSize": program_kb,
        "ImageSize": program_kb,
        "DiskUsage": usage_kb,
        "TransferInputSizeMB": (usage_kb + KB - 1) // KB,
    }
    request = read_request(job, "request_disk", "RequestDisk", values.kilobytes)
    attributes |= larger_requests(job, "Disk", values.kilobytes, request.get("RequestDisk"))
    if job.text("request_disk"):
        return attributes | request
    # Ask for a quarter more than the inputs, in whole MB so that similar jobs share an autocluster.
    return attributes | {"RequestDisk": (usage_kb * 5 // 4 // KB + 1) * KB}


def custom_request(keyword: str, job: JobBuilder) -> Attributes:
    tag = job.given[keyword].name[len("request_") :]
    is_accelerator = _ACCELERATORS.fullmatch(tag.lower())
    if not is_accelerator and (meant := _MISNAMED.get(tag.lower()) or nearest(tag, STANDARD)):
        job.refuse(
            keyword,
            f'This asks for a custom resource named "{tag}", so the job would never match.',
            f"Did you mean request_{meant}? If the pool has such a resource, write +Request{tag}.",
        )
        # The lenient rules ignored these two, and took the other misspellings for custom resources.
        if tag.lower() in ("cpu", "gpu"):
            return {}
    if not BARE_NAME.fullmatch(f"Request{tag}"):
        raise job.error(keyword, f"{tag} cannot be the name of a resource.", "Use letters, digits and _.")
    request = job.read(keyword, values.expression)
    return {} if request is None else {f"Request{tag}": request}
