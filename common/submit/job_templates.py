"""Describes the later jobs of a large queue statement by a template, which the schedd materializes."""

from __future__ import annotations

import re

from pybatchd.common.job.plugin_needs import WANTED_METHODS
from pybatchd.common.submit.context import Attributes, TemplateFields
from pybatchd.common.submit.job_builder import Statement
from pybatchd.common.submit.job_series import JobSeries
from pybatchd.common.submit.keywords import KEYWORDS
from pybatchd.common.submit.rules import plugins, requirements

# These must not vary, because the schedd counts and orders jobs by them before it has materialized them.
_MUST_NOT_VARY = frozenset(
    "hold getenv jobstatus jobuniverse jobprio jobbatchname accountinggroup acctgroup acctgroupuser niceuser"
    " jobmaterializelimit jobmaterializemaxidle".split()
)
_MANAGERS_ATTRIBUTES = ("ExclusiveKey", "CleansUpOnRemoval")
# These are measured from the job's files, unless the submit file states them.
_SIZES = ("ExecutableSize", "ImageSize", "DiskUsage", "TransferInputSizeMB", "RequestDisk")
# A keyword sets these attributes only for some of its values, so they may vary though no checked job has
# them.
_SET_FOR_SOME_VALUES = {
    "arguments": "Arguments",
    "max_retries": "OnExitRemove OnExitHold",
    "retry_until": "OnExitRemove OnExitHold JobMaxRetries",
    "success_exit_code": "OnExitRemove OnExitHold JobMaxRetries",
    "request_memory": "MemoryIsDefault RetryRequestMemory",
    "request_gpus": "RequireGPUs",
    "deferral_time": "DeferralWindow",
    "concurrency_limits": "ConcurrencyLimits",
    "concurrency_limits_expr": "ConcurrencyLimits",
    "container_image": "WantContainer",
    "docker_image": "WantContainer WantDocker",
    "optional_output_files": "OptionalOutput TransferOutput",
    "should_transfer_files": "FileSystemDomain WhenToTransferOutput",
    "transfer_input_files": "TransferInput",
    "transfer_output_files": "TransferOutput",
}
_ENVIRONMENT_NAME = re.compile(r"\$ENV\(([^():$]*)(\$?)")
_EVALUATION = re.compile(r"\$(?:INT|REAL|STRING|EVAL|CHOICE|SUBSTR)\(")
_UNREPEATABLE = re.compile(r"\b(?:(?:random|time)\s*\(|currenttime\b)", re.I)


def obstacle(statement: Statement, series: JobSeries, changes: list[Attributes]) -> str:
    """Return why a template would not give the same jobs, or "" if it would."""
    if series.builder.context.spool:
        return "they are spooled"
    if any(name in series.first for name in _MANAGERS_ATTRIBUTES):
        return "they manage other jobs"
    differing = {
        *series.varying_keywords,
        *_stated_attributes(series),
        *(name for each in changes for name in each),
    }
    if varying := sorted(name for name in differing if name.lower() in _MUST_NOT_VARY):
        return f"{varying[0]} differs from job to job"
    if any(is_computed for _, is_computed in _environment_names(statement, series)):
        return "the name in a $ENV() is itself a macro"
    if _evaluates_the_unrepeatable(statement, series):
        return "a macro evaluates random() or time()"
    return ""


def template_of(
    statement: Statement, series: JobSeries, shared: Attributes, changes: list[Attributes], start: int
) -> TemplateFields:
    """Make the template for the jobs from index `start` on. `changes` are those of the checked jobs."""
    queue, context = statement.queue, series.builder.context
    stated = {name.lower() for name in _stated_attributes(series)}
    if plugins.URL_KEYWORDS.intersection(series.varying_keywords) and "://" in "".join(_texts(statement)):
        stated.add(WANTED_METHODS)
    measured = [name for name in _SIZES if name.lower() not in stated]
    varying = stated.union(series.varying_attributes, *changes).difference(measured)
    if requirements.depend_on(stated):
        varying.add("Requirements")
    return {
        "first": series.origin + start,
        "count": queue.jobs - start,
        "origin": series.origin,
        "shared": shared | _largest(measured, series, changes),
        "varying": sorted({name.lower() for name in varying}),
        "fixed": [name.lower() for name in measured],
        "path": series.builder.submission.path,
        "macros": [
            {"name": name, "text": text, "path": where.path, "line": where.line}
            for name, text, where in statement.macros.definitions()
        ],
        "repeats": queue.repeats,
        "names": queue.names,
        "items": queue.items[: queue.chosen[-1] + 1],
        "first_row": queue.chosen.start,
        "row_step": queue.chosen.step,
        "separator": queue.separator,
        "seed": series.builder.submission.seed,
        "environment": _needed_environment(statement, series),
        "cwd": context.cwd,
        "now": context.now,
        "owner": context.owner,
        "arch": context.arch,
        "opsys": context.opsys,
        "filesystem_domain": context.filesystem_domain,
        "is_strict": True,
    }


def _stated_attributes(series: JobSeries) -> set[str]:
    """Return the attributes that the varying keywords set."""
    return {name for keyword in series.varying_keywords for name in _attributes_of(keyword)}


def _attributes_of(keyword: str) -> list[str]:
    if keyword in KEYWORDS:
        return f"{KEYWORDS[keyword].attribute} {_SET_FOR_SOME_VALUES.get(keyword, '')}".split()
    return [keyword[3:] if keyword.startswith("my.") else keyword.replace("_", "", 1)]


def _largest(names: list[str], series: JobSeries, changes: list[Attributes]) -> Attributes:
    """Return the largest sizes among the checked jobs, which the unchecked jobs are assumed to have."""
    sizes: Attributes = {}
    for name in names:
        seen = [size for each in changes if isinstance(size := each.get(name), int)]
        if seen and max(seen) > series.first.integer(name):
            sizes[name] = max(seen)
    return sizes


def _texts(statement: Statement) -> list[str]:
    items = "\n".join(statement.queue.items)
    return [items, *(each.text for each in statement.macros.definitions())]


def _environment_names(statement: Statement, series: JobSeries) -> set[tuple[str, str]]:
    """Return the names that `$ENV()` may read, each with a dollar sign if a macro completes it."""
    found: set[tuple[str, str]] = set()
    texts = _texts(statement)
    while texts:
        for match in set(_ENVIRONMENT_NAME.findall(texts.pop())) - found:
            found.add(match)
            texts.append(series.builder.context.environment.get(match[0], ""))
    return found


def _needed_environment(statement: Statement, series: JobSeries) -> dict[str, str]:
    """Return only the variables that the jobs use, since the others may hold secrets."""
    read = {name for name, _ in _environment_names(statement, series)}
    copied = series.first.string("Environment") if "getenv" in series.builder.given else ""
    environment = series.builder.context.environment
    return {name: value for name, value in environment.items() if name in read or name in copied}


def _evaluates_the_unrepeatable(statement: Statement, series: JobSeries) -> bool:
    evaluating = [text for text in _texts(statement) if _EVALUATION.search(text)]
    read = (
        each.text
        for each in statement.macros.definitions()
        if each.name.lower() in series.builder.submission.trace.names
    )
    return bool(evaluating) and any(map(_UNREPEATABLE.search, [*evaluating, *read, *statement.queue.items]))
