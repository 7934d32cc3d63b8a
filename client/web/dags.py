"""A DAG's picture with its nodes' states, from the nodes that the schedd has stored for this run."""

from __future__ import annotations

import functools
import heapq
import threading
from collections import Counter

from pybatchd.common.dag import NodeKind
from pybatchd.common.protocol.messages.dag_nodes import DagNode
from pybatchd.jobs.dag_nodes import DagNodes
from pybatchd.web.dag_picture import Picture, draw, graph_of
from pybatchd.web.pool_client import Json, NotFoundError, PoolClient

# The states, by their numbers in the node status file. A submitted node shows the state of its jobs.
_STATES = ("waiting", "ready", "running", "submitted", "running", "done", "failed", "futile")
_URGENCY = ("failed", "held", "running", "idle", "ready", "waiting", "futile", "removed", "done")
_MAX_LISTED = 100
_MAX_KEPT_DAGS = 4


def describe_dag(pool: PoolClient, job_id: str, box: int | None, search: str) -> Json:
    manager, is_queued = pool.job(job_id)
    if "DAG_NodesTotal" not in manager:
        raise NotFoundError(f"job {job_id} does not manage a DAG.")
    run = _open_run(manager.integer("ClusterId"), manager.string("GlobalJobId"))
    with run.lock:
        states = [_state_of(node, is_queued) for node in run.read(pool)]
        if not states and not is_queued:
            raise NotFoundError("no nodes are stored for this run of the DAG.", "See its .dagman.out file.")
        return {**run.graph(states), **run.listing(states, box, search)}


def _state_of(node: DagNode, is_queued: bool) -> str:
    if (state := _STATES[node.state]) != "submitted":
        return state
    if not is_queued:
        return "removed"
    return "held" if node.held else "idle" if node.idle and not node.running else "running"


class _DagRun:
    """One run of a DAG: its picture, and its nodes as they were last read."""

    def __init__(self, manager: int) -> None:
        self.lock = threading.Lock()
        self._stored = DagNodes(manager)
        self._nodes: list[DagNode] = []
        self._picture = Picture([], [], [])

    def read(self, pool: PoolClient) -> list[DagNode]:
        with pool.connect("schedd") as schedd:
            nodes = self._stored.read(schedd.ask)
        if len(nodes) != len(self._nodes):
            self._picture = draw(graph_of(nodes))
        self._nodes = nodes
        return nodes

    def graph(self, states: list[str]) -> Json:
        boxes, places, arrows = self._picture
        counted = (
            s for s, node in zip(states, self._nodes, strict=True) if node.kind != NodeKind.SERVICE.value
        )
        return {
            "counts": Counter(counted),
            "arrows": arrows,
            "boxes": [
                {"label": label, "row": row, "place": place, "counts": Counter(states[i] for i in nodes)}
                for (label, nodes, row), place in zip(boxes, places, strict=True)
            ],
        }

    def listing(self, states: list[str], box: int | None, search: str) -> Json:
        """List the nodes of one box or of all, those that need attention first."""
        nodes, boxes, search = self._nodes, self._picture.boxes, search.lower()
        among = boxes[box].nodes if box is not None and box < len(boxes) else range(len(nodes))
        found = [index for index in among if search in nodes[index].name.lower()]
        first = heapq.nsmallest(_MAX_LISTED, found, key=lambda index: _URGENCY.index(states[index]))
        return {"found": len(found), "nodes": [self._node(index, states[index]) for index in first]}

    def _node(self, index: int, state: str) -> Json:
        node = self._nodes[index]
        clusters = [f"{each.cluster}.0" for each in node.clusters if each.step == "JOB"]
        job = (node.failure and node.failure.job) or (clusters[-1] if clusters else "")
        return {"name": node.name, "state": state, "file": node.file, "job": job}


@functools.lru_cache(maxsize=_MAX_KEPT_DAGS)
def _open_run(manager: int, _global_job_id: str) -> _DagRun:
    return _DagRun(manager)
