"""Requirements: the user's expression, and the clauses that follow from the job's other attributes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from pybatchd.common.classad import Attribute, ClassAd, Expr, quote, unparse
from pybatchd.common.classad.ad import HIDDEN
from pybatchd.common.job.codes import Universe
from pybatchd.common.job.images import image_kind
from pybatchd.common.job.plugin_needs import plugin_clauses
from pybatchd.common.submit import values
from pybatchd.common.submit.context import Attributes
from pybatchd.common.submit.job_builder import JobBuilder

_OPSYS_NAMES = frozenset(
    {"opsys", "opsysandver", "opsyslongname", "opsysshortname", "opsysname", "opsyslegacy"}
)
_ALWAYS_COMPARED = ("requestcpus", "requestmemory", "requestdisk")
# The added clauses depend on the attributes whose names start with these.
_SOURCES = (
    *("request", "requirements", "jobuniverse", "shouldtransferfiles"),
    *("requiregpus", "containerimage", "dockerimage", "wantdocker"),
    *("transferplugins", "wanttransferpluginmethods"),
)
_ON_THE_SUBMIT_HOST = (Universe.LOCAL, Universe.SCHEDULER)
_ENOUGH_GPUS = "countMatches(MY.RequireGPUs, TARGET.AvailableGPUs) >= RequestGPUs"
_SAME_FILES = "(TARGET.FileSystemDomain == MY.FileSystemDomain)"
_CAN_TRANSFER = "(TARGET.HasFileTransfer)"


def stated(job: JobBuilder) -> Attributes:
    requirements = job.read("requirements", values.expression)
    if isinstance(requirements, Expr) and "requirements" in requirements.references:
        raise job.error(
            "requirements", "This refers to itself.", "For the value so far, write $(requirements)."
        )
    return {"Requirements": True if requirements is None else requirements}


def depend_on(attributes: Iterable[str]) -> bool:
    return any(name.lower().startswith(_SOURCES) for name in attributes)


def may_differ(changes: Attributes, first: ClassAd) -> bool:
    """Whether a job with these changes may need other clauses. A standard request's amount changes none."""
    for name, value in changes.items():
        key = name.lower()
        if key.startswith(_SOURCES) and not (
            key in _ALWAYS_COMPARED and type(value) is type(first.find(key)) is int
        ):
            return True
    return False


def complete(ad: ClassAd, job: JobBuilder) -> Attribute:
    """Add the automatic clauses to the user's Requirements. `+Requirements` gets none."""
    users = ad["Requirements"]
    if job.text("my.requirements") or ad.get("JobUniverse") in _ON_THE_SUBMIT_HOST:
        return users
    mentioned = users.references if isinstance(users, Expr) else frozenset()
    clauses = [
        *([] if users is True else [_bracketed(unparse(users))]),
        *_platform_clauses(job, mentioned),
        *sorted(_request_clauses(ad, job, mentioned)),
        *_gpu_and_container_clauses(ad),
        *_file_clauses(ad, mentioned),
        *plugin_clauses(ad, mentioned),
    ]
    return Expr(" && ".join(clauses) or "true")


def _bracketed(users: str) -> str:
    """Put the user's expression in parentheses, twice if `pyq -why` could take it for our first clause."""
    return f"(({users}))" if users.startswith('TARGET.Arch == "') and users.count(" ") == 2 else f"({users})"


def _platform_clauses(job: JobBuilder, mentioned: frozenset[str]) -> Iterator[str]:
    if job.context.arch and "arch" not in mentioned:
        yield f"(TARGET.Arch == {quote(job.context.arch)})"
    if job.context.opsys and mentioned.isdisjoint(_OPSYS_NAMES):
        yield f"(TARGET.OpSys == {quote(job.context.opsys)})"


def _request_clauses(ad: ClassAd, job: JobBuilder, mentioned: frozenset[str]) -> Iterator[str]:
    for name in [name for name in ad.flat() if name[0] in "Rr" and name.lower().startswith("request")]:
        key, tag, request = name.lower(), name[len("Request") :], ad[name]
        if len(tag) < 2 or tag[0] == "_" or request == HIDDEN:
            continue
        if key in _ALWAYS_COMPARED:
            yield f"(TARGET.{tag} >= {name})"
        elif tag.lower() in mentioned or isinstance(request, bool) or request == 0:
            continue
        elif isinstance(request, Expr):
            # A slot without the resource does not advertise it, yet suits a job that wants none.
            yield f"({name} =?= 0 || TARGET.{tag} >= {name})"
        elif not isinstance(request, str):
            yield f"(TARGET.{tag} >= {name})"
        elif f"request_{tag.lower()}" in job.given:
            yield f"regexp({name}, TARGET.{tag})"


def _gpu_and_container_clauses(ad: ClassAd) -> Iterator[str]:
    request = ad.get("RequestGPUs")
    if request and "RequireGPUs" in ad:
        yield f"(RequestGPUs =?= 0 || {_ENOUGH_GPUS})" if isinstance(request, Expr) else f"({_ENOUGH_GPUS})"
    if kind := image_kind(ad):
        yield f"(TARGET.{kind.value})"


def _file_clauses(ad: ClassAd, mentioned: frozenset[str]) -> Iterator[str]:
    should = ad.string("ShouldTransferFiles").upper()
    if should == "YES":
        if "hasfiletransfer" not in mentioned:
            yield _CAN_TRANSFER
    elif "FileSystemDomain" in ad and "filesystemdomain" not in mentioned:
        yield _SAME_FILES if should == "NO" else f"({_SAME_FILES} || {_CAN_TRANSFER})"
