"""Reads the nodes of a DAG's run, running or ended, from the schedd."""

from __future__ import annotations

from pybatchd.common.pool.failed_nodes import Ask
from pybatchd.common.protocol.messages.dag_nodes import NODES_PER_MESSAGE, DagNode, QueryDagNodes


class DagNodes:
    """The nodes of the run whose manager is this cluster. Each `read` fetches only what has changed."""

    def __init__(self, manager: int) -> None:
        self._query = QueryDagNodes(manager, 0, False)
        self._nodes: dict[int, DagNode] = {}

    def read(self, ask: Ask) -> list[DagNode]:
        """Return the nodes in the order of the DAG file. Some may be missing just after the run's start."""
        while True:
            page = ask(self._query)
            self._nodes.update((node.index, node) for node in page.nodes)
            self._query.cursor = page.cursor
            if len(page.nodes) < NODES_PER_MESSAGE:
                return [self._nodes[index] for index in sorted(self._nodes)]
