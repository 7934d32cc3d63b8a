"""`flow.dag.dagman.out`, the run's log for people to read."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Iterable

from pybatchd.common.base.errors import Notice
from pybatchd.common.platform.user_files import open_without_waiting, write_all
from pybatchd.common.protocol.messages.dag_nodes import NodeState
from pybatchd.daemons.dagman.node_reports import NodeReports
from pybatchd.daemons.dagman.workflow import Workflow

STAMP_FORMAT = "%m/%d/%y %H:%M:%S"
_MAX_WARNINGS = 1000


def append_to(path: str, text: str) -> None:
    descriptor = open_without_waiting(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    try:
        write_all(descriptor, text.encode("utf-8", "surrogateescape"))
    finally:
        os.close(descriptor)


class OutFile:
    """Appends to the log. A line that cannot be written goes to stderr, so that the run can go on."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._warned: set[object] = set()

    def say(self, *texts: str) -> None:
        if not texts:
            return
        stamp = time.strftime(STAMP_FORMAT)
        text = "".join(f"{stamp} {line}\n" for each in texts for line in each.splitlines())
        try:
            append_to(self._path, text)
        except OSError:
            with contextlib.suppress(OSError):
                sys.stderr.write(text)

    def warn(self, notice: Notice) -> None:
        """Write each warning once for its source line, however many nodes it concerns."""
        key = (notice.where, notice.remedy or notice.problem)
        if key not in self._warned and len(self._warned) < _MAX_WARNINGS:
            self._warned.add(key)
            self.say(f"Warning: {notice}")


def table(workflow: Workflow) -> list[str]:
    """Return the table of node counts.

    Futile nodes count as un-ready, since pycondor expects seven columns.
    """
    counts = workflow.nodes.counts
    states = (NodeState.DONE, NodeState.PRERUN, NodeState.SUBMITTED, NodeState.POSTRUN, NodeState.READY)
    row = [
        *(counts[state] for state in states),
        counts[NodeState.NOT_READY] + counts[NodeState.FUTILE],
        counts[NodeState.ERROR],
    ]
    widths = (5, 7, 8, 7, 7, 10, 8)
    return [
        f"DAG status: {workflow.status.value} (DAG_STATUS_{workflow.status.name})",
        f"Of {counts.total()} nodes total:",
        " Done     Pre   Queued    Post   Ready   Un-Ready   Failed",
        " ".join("===".rjust(width) for width in widths),
        " ".join(str(count).rjust(width) for count, width in zip(row, widths, strict=True)),
        f"{workflow.submitted.jobs_held} job proc(s) currently held",
    ]


def conclusion(workflow: Workflow, reports: NodeReports) -> Iterable[str]:
    """Yield the log's closing lines."""
    nodes, aborting_node = workflow.dag.nodes, workflow.nodes.aborting_node
    if workflow.is_removed:
        yield "The DAG was removed."
    elif aborting_node is not None:
        yield f"The DAG was aborted by the ABORT-DAG-ON of node {nodes[aborting_node].name}."
    elif workflow.was_halted:
        yield "Exiting because the DAG is halted and no jobs or scripts are running."
    elif not workflow.status:
        yield "All jobs Completed!"
    if workflow.is_stuck:
        waiting = sorted({str(nodes[index].category) for index in workflow.in_state(NodeState.READY)})
        yield f"ERROR: the nodes of category {', '.join(waiting)} cannot start, because its MAXJOBS is 0."
    if failed := workflow.failed():
        yield f"ERROR: {len(failed)} node(s) failed:"
    for index in failed:
        failure = reports.failure(index)
        assert failure
        files = ", ".join(failure.files) or "none"
        yield f"Node {nodes[index].name} failed: {failure.text.rstrip('.')}. Error file: {files}"
