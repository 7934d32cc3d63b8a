"""A DAG's picture with its nodes' states.

The graph comes from the DAG file, the states from the manager's ad, and the nodes' jobs from the nodes log.
So nothing here searches the queue.
"""

from __future__ import annotations

import contextlib
import functools
import heapq
import math
import os
import threading
from collections import Counter

from pybatchd.common.base.errors import UserError
from pybatchd.common.base.paths import resolve
from pybatchd.common.classad import ClassAd
from pybatchd.common.dag import NodeKind, load_dag
from pybatchd.common.dag.launch import DagOptions
from pybatchd.common.dag.packed_states import unpack_states
from pybatchd.common.job.arguments import job_arguments
from pybatchd.common.userlog.events import EventType
from pybatchd.userlog.reader import LogReader
from pybatchd.web.dag_picture import draw
from pybatchd.web.pool_client import Json, NotFoundError, PoolClient

# The states, by their numbers in the node status file. A submitted node shows the state of its jobs.
_STATES = ("waiting", "ready", "running", "submitted", "running", "done", "failed", "futile")
_URGENCY = ("failed", "held", "running", "idle", "ready", "waiting", "futile", "removed", "done")
_STATE_AFTER: dict[int, str] = {
    EventType.SUBMIT: "idle",
    EventType.EXECUTE: "running",
    EventType.JOB_EVICTED: "idle",
    EventType.SHADOW_EXCEPTION: "idle",
    EventType.JOB_RECONNECT_FAILED: "idle",
    EventType.JOB_HELD: "held",
    EventType.JOB_RELEASED: "idle",
}
_ENDINGS = (EventType.JOB_TERMINATED, EventType.JOB_ABORTED)
_MAX_LISTED = 100
_MAX_KEPT_DAGS = 4


def _dag_file_of(manager: ClassAd) -> str:
    """Return the DAG file that the job manages, or "" if it is not a DAG's manager."""
    words = job_arguments(manager) if "DAG_NodesTotal" in manager else []
    return next((word.removeprefix("--dag=") for word in words if word.startswith("--dag=")), "")


def describe_dag(pool: PoolClient, job_id: str, box: int | None, search: str) -> Json:
    manager, is_queued = pool.job(job_id)
    folder, name = manager.string("Iwd"), _dag_file_of(manager)
    if not name:
        raise NotFoundError(f"job {job_id} does not manage a DAG.")
    if not pool.has_files_of(manager):
        raise NotFoundError("the DAG's file is on another host.", "Run pyweb on its submit host.")
    if not os.path.isfile(path := resolve(folder, name)):
        raise NotFoundError(f"the DAG's file, {path}, is gone or cannot be read.")
    changed_at = os.path.getmtime(path)
    run = _open_run(folder, name, manager.integer("ClusterId"), manager.integer("QDate"), changed_at)
    with run.lock:
        run.read_log(math.inf if is_queued else manager.number("EnteredCurrentStatus"))
        states = run.states(manager, is_queued)
        is_edited = changed_at > manager.number("JobCurrentStartDate", math.inf) + 1
        return {**run.graph(states), **run.listing(states, box, search), "is_edited": is_edited}


class _DagRun:
    """One run of a DAG: its picture, and its nodes' jobs as far as the nodes log has been read."""

    def __init__(self, folder: str, name: str, manager: int, submitted_at: int) -> None:
        self.lock = threading.Lock()
        self._manager = manager
        self._submitted_at = submitted_at
        self._dag, _ = load_dag(name, folder)
        self._picture = draw(self._dag)
        self._log = LogReader(resolve(folder, DagOptions(name).nodes_log))
        self._cluster_of: dict[str, int] = {}
        # The states of each cluster's jobs that have not ended.
        self._live: dict[int, dict[int, str]] = {}

    def read_log(self, until: float) -> None:
        """Read the new events up to the time `until`, skipping those of the DAG's other runs."""
        with contextlib.suppress(UserError, OSError):
            for record in self._log.records():
                if record.cluster <= self._manager or not self._submitted_at <= record.time <= until:
                    continue
                if record.number == EventType.SUBMIT:
                    notes = str(record.event().details.get("LogNotes", ""))
                    self._cluster_of[notes.removeprefix("DAG Node: ")] = record.cluster
                if record.number in _STATE_AFTER:
                    self._live.setdefault(record.cluster, {})[record.proc] = _STATE_AFTER[record.number]
                elif record.number in _ENDINGS:
                    self._live.get(record.cluster, {}).pop(record.proc, None)

    def states(self, manager: ClassAd, is_queued: bool) -> list[str]:
        nodes = self._dag.nodes
        packed = manager.string("DAG_NodeStates")
        numbers = unpack_states(packed, len(nodes)) if packed else bytes(len(nodes))
        if numbers is None or max(numbers, default=0) >= len(_STATES):
            raise NotFoundError("the DAG's file no longer has the nodes of this run.", "It has been edited.")
        states = [_STATES[number] for number in numbers]
        for index, state in enumerate(states):
            if state == "submitted":
                states[index] = self._state_of_jobs(nodes[index].name) if is_queued else "removed"
        return states

    def graph(self, states: list[str]) -> Json:
        boxes, places, arrows = self._picture
        counted = (
            s for s, node in zip(states, self._dag.nodes, strict=True) if node.kind is not NodeKind.SERVICE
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
        nodes, boxes, search = self._dag.nodes, self._picture.boxes, search.lower()
        among = boxes[box].nodes if box is not None and box < len(boxes) else range(len(nodes))
        found = [index for index in among if search in nodes[index].name.lower()]
        first = heapq.nsmallest(_MAX_LISTED, found, key=lambda index: _URGENCY.index(states[index]))
        return {"found": len(found), "nodes": [self._node(index, states[index]) for index in first]}

    def _node(self, index: int, state: str) -> Json:
        node = self._dag.nodes[index]
        cluster = self._cluster_of.get(node.name)
        return {
            "name": node.name,
            "state": state,
            "file": node.file,
            "job": f"{cluster}.0" if cluster else "",
        }

    def _state_of_jobs(self, name: str) -> str:
        jobs = self._live.get(self._cluster_of.get(name, 0))
        if jobs is None:
            return "idle"
        # The ad lags behind the log, so all of them may have ended.
        return min(set(jobs.values()), key=_URGENCY.index, default="running")


@functools.lru_cache(maxsize=_MAX_KEPT_DAGS)
def _open_run(folder: str, name: str, manager: int, submitted_at: int, _changed_at: float) -> _DagRun:
    return _DagRun(folder, name, manager, submitted_at)
