"""Keeps the schedd's stored copy of the nodes up to date, for `pyq -why`, summaries and the dashboard."""

from __future__ import annotations

from itertools import islice

from pybatchd.common.base.paths import resolve
from pybatchd.common.dag import NodeKind
from pybatchd.common.dag.graph import dependencies_by_node
from pybatchd.common.dag.launch import DagOptions
from pybatchd.common.protocol.frames import pack
from pybatchd.common.protocol.messages.dag_nodes import (
    NODES_PER_MESSAGE,
    DagNode,
    NodeCluster,
    NodeFailure,
    StoreDagNodes,
)
from pybatchd.daemons.dagman.steps import Step, StepKind
from pybatchd.daemons.dagman.workflow import Workflow

_MAX_CLUSTERS = 30
# A message is closed once its nodes list this many dependencies, so that it fits in a frame.
_MAX_DEPENDENCIES = 200_000


class NodeReports:
    """Makes the messages. The next one waits until the schedd has stored the last."""

    def __init__(self, workflow: Workflow, manager: int, folder: str, outfile_dir: str | None) -> None:
        self._workflow = workflow
        self._manager = manager
        self._folder = folder
        self._outfile_dir = outfile_dir
        self._child_in = dependencies_by_node(workflow.dag, "children")
        self._parent_in = dependencies_by_node(workflow.dag, "parents")
        self._unconfirmed: list[int] = []

    @property
    def ready(self) -> int:
        """How many changed nodes could be sent now."""
        return 0 if self._unconfirmed else len(self._workflow.nodes.unreported)

    def take(self) -> StoreDagNodes:
        unreported, size = self._workflow.nodes.unreported, 0
        for index in islice(unreported, NODES_PER_MESSAGE):
            self._unconfirmed.append(index)
            size += len(self._child_in[index]) + len(self._parent_in[index])
            if size > _MAX_DEPENDENCIES:
                break
        unreported.difference_update(self._unconfirmed)
        indexes, progress = self._unconfirmed[:], self._workflow.nodes.progress
        failed = [index for index in indexes if progress[index].failure]
        return StoreDagNodes(
            self._manager, [pack(vars(self._node(each))) for each in indexes], indexes, failed
        )

    def confirm(self) -> None:
        self._unconfirmed = []

    def lose_contact(self) -> None:
        self._workflow.nodes.unreported.update(self._unconfirmed)
        self._unconfirmed = []

    def failure(self, index: int) -> NodeFailure | None:
        """Return why the node failed, with all the files that may tell more."""
        node, failure = self._workflow.dag.nodes[index], self._workflow.nodes.progress[index].failure
        if failure is None:
            return None
        folder, files = resolve(self._folder, node.directory), failure.files
        if files and node.kind is NodeKind.SUBDAG:
            files = [resolve(folder, DagOptions(node.file, outfile_dir=self._outfile_dir).out_file)]
        captured = [resolve(folder, s.capture.file) for s in (node.pre, node.post) if s and s.capture]
        return failure.replace(files=list(dict.fromkeys([*files, *captured])))

    def _node(self, index: int) -> DagNode:
        node, progress = self._workflow.dag.nodes[index], self._workflow.nodes.progress[index]
        submitted = self._workflow.submitted
        report = DagNode(
            index, node.name, node.kind.value, node.file, self._child_in[index], self._parent_in[index],
            progress.state, failure=self.failure(index),
        )  # fmt: skip
        for step in submitted.steps_of.get(index, ())[-_MAX_CLUSTERS:]:
            record = submitted.records[step]
            report.clusters.append(NodeCluster(step.kind.value, step.attempt, record.cluster, record.size))
        report.clusters.sort(key=lambda each: each.cluster)
        if live := submitted.live.get(Step(index, progress.attempt, StepKind.JOB)):
            report.idle, report.running, report.held = live.idle - live.held, live.running, live.held
        return report
