"""Expands a node's submit description into its jobs."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pybatchd.common.base.errors import Location, Notice, UserError
from pybatchd.common.base.paths import resolve
from pybatchd.common.dag.file_cache import read_plain_file
from pybatchd.common.dag.model import Node
from pybatchd.common.dag.settings import DagSettings
from pybatchd.common.macros import literal
from pybatchd.common.submit import CHECKED_JOBS, Cluster, Context, read_submit
from pybatchd.common.submit.context import IgnoredLineNotice, is_from_context


class NodeMacros(NamedTuple):
    """The state of the run, as macros such as `$(RETRY)` show it to a submit description."""

    manager: int = 0
    attempt: int = 0
    dag_status: int = 0
    failed_count: int = 0
    parent_names: str = ""


class NodeJobs(NamedTuple):
    cluster: Cluster
    warnings: list[Notice]
    # The item of its queue statement that each job is made from.
    items: Iterator[str]


def description_of(node: Node) -> str:
    if node.description:
        return node.description.text
    return read_plain_file(resolve(node.directory, node.file), "submit file", node.where)


def expand_node(
    node: Node, text: str, cluster: int, run: NodeMacros, settings: DagSettings, context: Context
) -> NodeJobs:
    """Return the jobs of the description `text`. `context.cwd` is the DAG's folder."""
    before, after = [*context.definitions, *_macros(node, run)], []
    for name, value, append in node.variables:
        if settings.append_vars if append is None else append:
            after.append(f"{name} = {value}")
        else:
            before.append((name, value))
    if priority := node.priority + settings.priority:
        # `prio` loses to `priority`, and comes first, so the description's own value wins under either name.
        before.insert(0, ("prio", str(priority)))
    if settings.suppress_notification:
        after.append("notification = never")
    if settings.suppress_job_logs:
        after.append("log =")
    folder = resolve(context.cwd, node.directory)
    context = context._replace(
        cwd=folder,
        environment=environment_in(folder, context.environment),
        definitions=before,
        appended=[*after, *context.appended],
        one_cluster=True,
    )
    path = node.description.where.path if node.description else resolve(node.directory, node.file)
    try:
        file = read_submit(text, path, context)
        clusters = file.clusters(lambda: cluster, CHECKED_JOBS)
    except UserError as error:
        raise UserError(error.problem, error.remedy, _place(node, error.where)) from error
    if not clusters:
        raise UserError("The node has no jobs.", "Check the queue statement.", node.where)
    own = [notice for notice in file.warnings if not _is_about_a_spare_macro(notice)]
    return NodeJobs(
        clusters[0], [each._replace(where=_place(node, each.where)) for each in own], file.items()
    )


def environment_in(folder: str, environment: Mapping[str, str]) -> Mapping[str, str]:
    """Return the environment with PWD set to that folder, as a shell there would have it."""
    if environment.get("PWD", folder) == folder:
        return environment
    with contextlib.suppress(OSError):
        if os.path.samefile(environment["PWD"], folder):
            return environment
    return {**environment, "PWD": folder}


def _macros(node: Node, run: NodeMacros) -> list[tuple[str, str]]:
    name = literal(node.name)
    return [
        ("SUBMIT_FILE", literal(node.description.where.path if node.description else node.file)),
        ("JOB", name),
        ("NODE_NAME", name),
        ("DAG_NODE_NAME", name),
        ("RETRY", str(run.attempt)),
        ("DAGManJobId", str(run.manager)),
        ("DAG_STATUS", str(run.dag_status)),
        ("FAILED_COUNT", str(run.failed_count)),
        ("DAG_PARENT_NAMES", literal(run.parent_names)),
    ]


def _is_about_a_spare_macro(notice: Notice) -> bool:
    """Return whether a warning is only that the description overrides or ignores one of the DAG's macros."""
    return (
        isinstance(notice, IgnoredLineNotice) and notice.where is not None and is_from_context(notice.where)
    )


def _place(node: Node, where: Location | None) -> Location:
    """Map a location in the expanded description back to the line that the user wrote."""
    if where is None or is_from_context(where):
        return node.where
    if node.description and where.path == node.description.where.path:
        return Location(where.path, node.description.where.line + max(where.line - 1, 0))
    return where
