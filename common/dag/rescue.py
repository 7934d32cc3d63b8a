"""Rescue files: `flow.dag.rescue001` and so on, which say what an earlier run finished."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Collection, Mapping

from pybatchd.common.base.errors import Notice, UserError
from pybatchd.common.base.paths import base_name, folder_of
from pybatchd.common.dag.file_cache import FileCache, read_plain_file, replace_file
from pybatchd.common.dag.kept_jobs import read_kept_jobs
from pybatchd.common.dag.model import Dag, Retry
from pybatchd.common.dag.problems import LimitReachedError, Problems, quoted
from pybatchd.common.dag.statements import SetOnNode
from pybatchd.common.dag.syntax import parse_statements

# The default of DAGMAN_MAX_RESCUE_NUM.
MAX_RESCUE_NUMBER = 100

# HTCondor adds such nodes to a DAG by itself, and lists them in its rescue files.
_JOIN_NODE = re.compile(r"(.*\+)?_condor_join_node\d+")
_SPENT = "# A later run finished the DAG, so only -dorescuefrom resumes from this file."
_START_AFRESH = "Submit with -force to start afresh."


def rescue_path(dag_path: str, number: int) -> str:
    return f"{dag_path}.rescue{number:03d}"


def finished_path(dag_path: str) -> str:
    """Return the file, in the format of a rescue file, in which a run that succeeded lists its nodes."""
    return f"{dag_path}.finished"


def rescue_numbers(dag_path: str) -> list[int]:
    """Return the numbers of the existing rescue files, lowest first."""
    pattern = re.compile(re.escape(base_name(dag_path)) + r"\.rescue(?!000)([0-9]{3})")
    return sorted(int(match[1]) for match in map(pattern.fullmatch, os.listdir(folder_of(dag_path))) if match)


def newest_rescue(dag_path: str) -> str | None:
    """Return the newest rescue file, or None if there is none or a later run finished the DAG."""
    numbers = rescue_numbers(dag_path)
    path = rescue_path(dag_path, numbers[-1]) if numbers else None
    return path if path and _SPENT not in read_plain_file(path, "rescue file") else None


def mark_rescue_spent(dag_path: str) -> None:
    """Call this when every node has finished, so that the next run does not skip nodes."""
    if path := newest_rescue(dag_path):
        replace_file(path, f"{read_plain_file(path, 'rescue file').rstrip()}\n{_SPENT}\n", is_durable=True)


def retire_rescues(dag_path: str, after: int = 0) -> None:
    """Rename the rescue files numbered above `after` to `.old`, as -force does."""
    for number in rescue_numbers(dag_path):
        if number > after:
            os.replace(rescue_path(dag_path, number), rescue_path(dag_path, number) + ".old")


def apply_rescue(dag: Dag, path: str, files: FileCache | None = None) -> list[Notice]:
    """Set `done`, `retry` and `succeeded_jobs` on the nodes that the file names, and give warnings to show.

    A bad file raises UserError and changes nothing.
    """
    warnings, files = [], files or FileCache()
    for line in _read_lines(path, files):
        index = dag.index_of.get(line.node)
        if index is not None and dag.nodes[index].kind.is_ordinary:
            setattr(dag.nodes[index], line.field, line.value)
        elif index is None and not _JOIN_NODE.fullmatch(line.node):
            warnings.append(Notice(f"{dag.path} has no node {quoted(line.node)} any more.", "", line.where))
    for name, jobs in read_kept_jobs(files.read(path, "rescue file")).items():
        if name in dag.index_of:
            dag.nodes[dag.index_of[name]].succeeded_jobs = jobs
    return warnings


def _read_lines(path: str, files: FileCache) -> list[SetOnNode]:
    problems = Problems()
    try:
        statements = parse_statements(files.read(path, "rescue file"), path, problems)
    except LimitReachedError:
        statements = []
    if faults := problems.errors + problems.refusals:
        first = faults[0]
        raise UserError(first.problem, f"Fix the line. Or: {_START_AFRESH}", first.where)
    lines = []
    for statement in statements:
        if not isinstance(statement, SetOnNode) or statement.field not in ("done", "retry"):
            raise UserError("A rescue file has only DONE and RETRY lines.", _START_AFRESH, statement.where)
        lines.append(statement)
    return lines


def format_rescue(
    dag: Dag,
    done: Collection[int],
    failed: Collection[int],
    now: float,
    retries_used: Mapping[int, int] | None = None,
) -> str:
    """Return a rescue file's text. `done` includes nodes that were done from the start.

    Without `retries_used`, the next run has all its retries again.
    """
    finished = {index for index in done if dag.nodes[index].kind.is_ordinary}
    clock = time.gmtime(now)
    lines = [
        "# Rescue DAG file, created after running",
        f"#   the {' '.join(dag.path.splitlines())} DAG file",
        f"# Created {clock.tm_mon}/{clock.tm_mday}/{time.strftime('%Y %H:%M:%S', clock)} UTC",
        "# Rescue DAG version: 2.0.1 (partial)",
        "#",
        f"# Total number of Nodes: {len(dag.nodes)}",
        f"# Nodes premarked DONE: {len(finished)}",
        f"# Nodes that failed: {len(failed)}",
        "#   " + "".join(f"{dag.nodes[index].name}," for index in sorted(failed)) + "<ENDLIST>",
        "",
    ]
    for index, node in enumerate(dag.nodes):
        if index in finished:
            lines.append(f"DONE {node.name}")
        elif node.retry.times and node.kind.is_ordinary:
            lines.append(_retry_line(node.name, node.retry, (retries_used or {}).get(index, 0)))
    return "\n".join(lines) + "\n"


def _retry_line(name: str, retry: Retry, used: int) -> str:
    unless = "" if retry.unless_exit is None else f" UNLESS-EXIT {retry.unless_exit}"
    return f"RETRY {name} {max(retry.times - used, 0)}{unless}"


def next_rescue(dag_path: str, max_number: int = MAX_RESCUE_NUMBER) -> str:
    """Return the path for this run's rescue file. At the limit, that is the last one's path."""
    newest = max(rescue_numbers(dag_path), default=0)
    return rescue_path(dag_path, newest + 1 if newest < min(max_number, 999) else max(newest, 1))
