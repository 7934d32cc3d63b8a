"""Batches, past and present, as the schedd's records describe them."""

from __future__ import annotations

import contextlib

from pybatchd.common.classad import ClassAd
from pybatchd.common.job.outcome import is_dag_manager
from pybatchd.common.job.url_secrets import hide_url_secrets
from pybatchd.common.protocol.messages.batches import (
    BatchInfo,
    Distribution,
    FindBatches,
    GetBatches,
    SummarizeBatch,
)
from pybatchd.web.pool_client import Json, NotFoundError, PoolClient

# Each page of a search looks at a bounded number of batches.
_MAX_SEARCH_PAGES = 10
_MAX_CAUSES = 10


def batch_of(pool: PoolClient, cluster: int) -> BatchInfo:
    for batch in pool.ask("schedd", GetBatches([cluster])).batches:
        return batch
    raise NotFoundError(f"there is no record of cluster {cluster}.", "Check its number.")


def title_of(batch: BatchInfo) -> str:
    return batch.name or f"Cluster {batch.id}"


def manager_of(pool: PoolClient, batch: BatchInfo, cluster: int) -> ClassAd | None:
    """Return the DAG manager that the cluster is or was submitted by, unless history has dropped it."""
    with contextlib.suppress(NotFoundError):
        if batch.manager:
            job = pool.job(f"{cluster}.0")[0]
            return job if is_dag_manager(job) else pool.job(f"{job.integer('DAGManJobId')}.0")[0]
    return None


def search(pool: PoolClient, query: FindBatches) -> Json:
    found: list[BatchInfo] = []
    with pool.connect("schedd") as schedd:
        for _ in range(_MAX_SEARCH_PAGES):
            page = schedd.ask(query.replace(limit=query.limit - len(found)))
            found += page.batches
            if page.next is None or len(found) >= query.limit:
                break
            query.cursor = page.next
    return {"batches": list(map(_outline, found)), "next": page.next}


def describe_batch(pool: PoolClient, cluster: int) -> Json:
    manager = manager_of(pool, batch_of(pool, cluster), cluster)
    summary = pool.ask("schedd", SummarizeBatch(cluster))
    batch = summary.batch
    causes = [
        {
            "state": group.state,
            "cause": hide_url_secrets(group.cause),
            "count": group.jobs,
            "job": group.example,
            "host": group.host,
            "last_error": hide_url_secrets(group.last_error),
        }
        for group in summary.failures
    ]
    return {
        **_outline(batch),
        "run": _run(batch, manager, cluster) if batch.manager else None,
        "clusters": batch.clusters,
        "reruns": batch.reruns,
        "newest": max(batch.queued_clusters, default=0),
        "causes": causes[:_MAX_CAUSES],
        "other_causes": len(causes[_MAX_CAUSES:]),
        "measures": {name: _measure(each) for name, each in summary.measures.items() if each.count},
        "enough": {"memory_mb": summary.enough_memory_mb, "cpus": summary.enough_cpus},
        "ran_out_of_memory": summary.ran_out_of_memory,
    }


def _outline(batch: BatchInfo) -> Json:
    return {
        "id": batch.id,
        "name": title_of(batch),
        "owner": batch.owner,
        "submitted": batch.submitted_at,
        "ended": batch.ended_at,
        "result": batch.result,
        "counts": batch.counts,
        "manager": batch.manager,
        "nodes": batch.nodes,
        "is_service": batch.is_service,
    }


def _run(batch: BatchInfo, manager: ClassAd | None, cluster: int) -> Json:
    """Say which run of a DAG or of a sub-DAG the page is about."""
    if manager is None:
        return {"manager": cluster if cluster == batch.id else batch.manager}
    return {"manager": manager.integer("ClusterId"), "parent": manager.integer("DAGManJobId")}


def _measure(each: Distribution) -> Json:
    return {
        "least": each.least,
        "median": each.quantile(0.5),
        "most": each.most,
        "total": each.total,
        "histogram": sorted((float(value), jobs) for value, jobs in each.histogram.items()),
    }
