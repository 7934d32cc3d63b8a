"""A batch's summary as users read it, with a DAG's failed nodes and the command to go on with."""

from __future__ import annotations

import time

from pybatchd.common.pool.batch_summary import summary_lines
from pybatchd.common.protocol.messages.batches import BatchSummary
from pybatchd.jobs.dag_nodes import failure_lines
from pybatchd.jobs.schedd_client import ScheddClient


def summary_text(client: ScheddClient, summary: BatchSummary) -> str:
    batch = summary.batch
    nodes = failure_lines(client.ask, batch.manager) if batch.nodes.get("failed") else []
    # A failed node's cause says more than the exit code of its job.
    groups = [group for group in summary.failures if not nodes or group.state == "held"]
    lines = summary_lines(summary.replace(failures=groups), time.time())
    if nodes:
        lines += ["", *nodes]
    elif batch.counts.get("failed") and not batch.manager:
        clusters = " ".join(map(str, summary.clusters_with_failures))
        lines += ["", f"To queue failed jobs again: pyrerun {clusters}"]
    return "\n".join(lines)
