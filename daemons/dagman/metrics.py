"""`flow.dag.metrics`, the counts of a run that has ended, in version 2 of HTCondor's format."""

from __future__ import annotations

import json
from collections import Counter

from pybatchd.common.classad import ClassAd
from pybatchd.common.dag import NodeKind
from pybatchd.common.macros import HTCONDOR_VERSION
from pybatchd.common.protocol.messages.dag_nodes import NodeState
from pybatchd.daemons.dagman.workflow import Workflow

_GROUPS = {NodeKind.SUBDAG: "dag_nodes", NodeKind.SERVICE: "service_nodes"}
_OUTCOMES = {NodeState.ERROR: "_failed", NodeState.DONE: "_succeeded"}


def metrics_text(workflow: Workflow, job: ClassAd, rescued_from: str | None, now: float) -> str:
    """`job` is the manager's. As in HTCondor, a node that an earlier run finished does not count as run."""
    groups = ("nodes", *_GROUPS.values())
    counts = Counter({group + outcome: 0 for group in groups for outcome in ("", *_OUTCOMES.values())})
    for node, progress in zip(workflow.dag.nodes, workflow.nodes.progress, strict=True):
        group = _GROUPS.get(node.kind, "nodes")
        counts[group] += 1
        if progress.state in _OUTCOMES and not node.done:
            counts[group + _OUTCOMES[progress.state]] += 1
    start, submitted = min(job.number("JobStartDate", now), now), workflow.submitted
    rescue_number = (rescued_from or "")[-3:]
    metrics = {
        "client": "condor_dagman",
        "version": ".".join(map(str, HTCONDOR_VERSION)),
        "type": "metrics",
        "metrics_version": 2,
        "start_time": round(float(start), 3),
        "end_time": round(now, 3),
        "duration": round(now - start, 3),
        "exitcode": workflow.exit_code,
        "dagman_id": str(job.integer("ClusterId")),
        "parent_dagman_id": str(job.integer("DAGManJobId") or ""),
        "rescue_dag_number": int(rescue_number) if rescue_number.isdecimal() else 0,
        "has_final_node": workflow.dag.final is not None,
        **counts,
        "provisioner_nodes": 0,
        "total_nodes": len(workflow.dag.nodes),
        "total_nodes_run": counts.total() - len(workflow.dag.nodes),
        "jobs_submitted": submitted.jobs_submitted,
        "jobs_succeeded": submitted.jobs_completed,
        "jobs_failed": submitted.jobs_submitted - submitted.jobs_completed,
        "DagStatus": workflow.status.value,
    }
    return json.dumps(metrics, indent=4, separators=(",", ":")) + "\n"
