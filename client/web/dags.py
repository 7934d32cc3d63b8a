"""One run of a DAG: its picture, its nodes and their causes of failure, as the schedd has stored them."""

from __future__ import annotations

import functools
import heapq
import shlex
import threading
from collections import Counter

from pybatchd.common.classad import ClassAd
from pybatchd.common.dag import NodeKind
from pybatchd.common.dag.resume_command import resume_command
from pybatchd.common.job.outcome import state_of
from pybatchd.common.job.url_secrets import hide_url_secrets
from pybatchd.common.protocol.messages.dag_nodes import DagNode, FailureCause
from pybatchd.jobs.dag_nodes import DagNodes
from pybatchd.web.batches import batch_of, title_of
from pybatchd.web.dag_picture import Picture, draw, graph_of
from pybatchd.web.jobs import dag_title
from pybatchd.web.pool_client import Json, NotFoundError, PoolClient

# The states, by their numbers in the node status file. A submitted node shows the state of its jobs.
_STATES = ("waiting", "ready", "running", "submitted", "running", "done", "failed", "futile")
_URGENCY = ("failed", "held", "running", "idle", "ready", "waiting", "futile", "removed", "done")
_PAGE_ROWS = 100
_MAX_CAUSES = 10
_MAX_KEPT_DAGS = 8


def describe_dag(pool: PoolClient, cluster: int, box: int, search: str, page: int) -> Json:
    """Describe the run whose manager is this cluster. Its nodes outlive that manager's ad in history."""
    batch = batch_of(pool, cluster)
    try:
        manager, is_queued = pool.job(f"{cluster}.0")
    except NotFoundError:
        manager, is_queued = ClassAd({"JobBatchName": title_of(batch)}), False
    run = _open_run(cluster, batch.submitted_at, pool.target.name)
    with run.lock:
        states = [_state_of(node, is_queued) for node in run.read(pool)]
        nodes = {**run.graph(states), **run.listing(states, box, search, page), "causes": run.causes(states)}
    folder = manager.string("Iwd")
    return {
        **nodes,
        "title": dag_title(manager),
        "state": state_of(manager) if "JobStatus" in manager else "",
        "is_queued": is_queued,
        "submitted": manager.integer("QDate"),
        "resume": [shlex.join(["cd", folder]), resume_command(manager)] if folder else [],
    }


def _state_of(node: DagNode, is_queued: bool) -> str:
    state = _STATES[node.state]
    was_removed = node.failure and node.failure.cause in (FailureCause.REMOVED, FailureCause.CUT_SHORT)
    if (state == "failed" and was_removed) or (state in ("running", "submitted") and not is_queued):
        return "removed"
    if state != "submitted":
        return state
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

    def listing(self, states: list[str], box: int, search: str, page: int) -> Json:
        """List a page of the nodes of one box or of all, those that need attention first."""
        nodes, boxes, search = self._nodes, self._picture.boxes, search.lower()
        among = boxes[box].nodes if 0 <= box < len(boxes) else range(len(nodes))
        found = [index for index in among if search in nodes[index].name.lower()]
        page = min(page, max(len(found) - 1, 0) // _PAGE_ROWS)
        first = heapq.nsmallest(
            (page + 1) * _PAGE_ROWS, found, key=lambda index: _URGENCY.index(states[index])
        )
        listed = [_describe_node(nodes[index], states[index]) for index in first[page * _PAGE_ROWS :]]
        return {"found": len(found), "page": page, "page_rows": _PAGE_ROWS, "nodes": listed}

    def causes(self, states: list[str]) -> list[Json]:
        """Group the failed nodes by cause, with one example of each."""
        groups: dict[object, list[DagNode]] = {}
        for node, state in zip(self._nodes, states, strict=True):
            if state == "failed" and (failure := node.failure):
                groups.setdefault((failure.step, failure.cause, failure.code), []).append(node)
        largest = heapq.nlargest(_MAX_CAUSES, groups.values(), key=len)
        return [{**_describe_node(group[0], "failed"), "count": len(group)} for group in largest]


def _describe_node(node: DagNode, state: str) -> Json:
    failure = node.failure if state in ("failed", "removed") else None
    last = next((each for each in reversed(node.clusters) if each.step == "JOB"), None)
    job = failure.job if failure else f"{last.cluster}.0" if last else ""
    if failure and failure.cause is FailureCause.NOT_SUBMITTED:
        # The queue has only a placeholder for this node's jobs.
        job, last = "", None
    return {
        "name": node.name,
        "state": state,
        "file": node.file,
        "job": job,
        "jobs": last.jobs if last else 0,
        "sub_dag": last.cluster if last and node.kind == NodeKind.SUBDAG.value else 0,
        "cause": hide_url_secrets(failure.text) if failure else "",
        "files": failure.files if failure else [],
    }


@functools.lru_cache(maxsize=_MAX_KEPT_DAGS)
def _open_run(manager: int, *_identity: object) -> _DagRun:
    """The further arguments tell apart the runs of different schedds, which may have the same id."""
    return _DagRun(manager)
