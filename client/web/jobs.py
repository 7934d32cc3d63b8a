"""Jobs as rows of a table, and one job in full."""

from __future__ import annotations

from collections.abc import Sequence

from pybatchd.common.base.paths import base_name
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.causes import Cause
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.job.contact import CONTACT_ATTRIBUTES, LEASE_ENDS, LOST_AT, LOST_HOST
from pybatchd.common.job.nodes import is_parallel
from pybatchd.common.job.outcome import OUTCOME_ATTRIBUTES, is_counted, is_dag_manager, state_of
from pybatchd.common.job.url_secrets import hide_url_secrets
from pybatchd.common.protocol.messages.batches import SummarizeBatch
from pybatchd.common.protocol.messages.explain import Explanation
from pybatchd.jobs.explain_request import ask_why
from pybatchd.jobs.schedd_client import id_of
from pybatchd.web.job_files import logged_events
from pybatchd.web.pool_client import Json, NotFoundError, PoolClient
from pybatchd.web.timeline import outcome_of, timeline

ROW_NAMES = [
    *OUTCOME_ATTRIBUTES,
    *CONTACT_ATTRIBUTES,
    *"Cmd Args Arguments EnteredCurrentStatus RemoteHost DAGNodeName JobUniverse MaxHosts".split(),
]

_MAX_IN_ROW = 160
_MAX_COMMAND = 1000
_MAX_CLUSTERS_IN_FIX = 10


def table_rows(pool: PoolClient, jobs: Sequence[ClassAd]) -> list[Json]:
    waiting = [id_of(job) for job in jobs if job.integer("JobStatus") == JobStatus.IDLE or LOST_AT in job]
    with pool.connect("schedd") as schedd:
        reasons = ask_why(schedd, waiting, in_full=False)
    rows = []
    for job in jobs:
        remark = reason.brief if (reason := reasons.get(id_of(job))) else _remark(job)
        rows.append({**_outline(job, _MAX_IN_ROW), "remark": _cut(remark, _MAX_IN_ROW)})
    return rows


def describe_job(pool: PoolClient, job_id: str) -> Json:
    job, is_queued = pool.job(job_id)
    events = logged_events(pool, job)
    if events:
        # The job may have moved on meanwhile, and its state must not lag behind its timeline.
        job, is_queued = pool.job(job_id)
    is_rerun = "RerunOfCluster" in job
    return {
        **_outline(job, _MAX_COMMAND),
        "remark": hide_url_secrets(_remark(job)),
        "is_queued": is_queued and job.integer("JobStatus") != JobStatus.REMOVED,
        "can_rerun": state_of(job).has_ended and is_counted(job) and "DAGManJobId" not in job,
        "owner": job.string("Owner"),
        "batch": job.string("JobBatchName")
        or f"Cluster {job.integer('BatchNumber', job.integer('ClusterId'))}",
        "dag": job.integer("DAGManJobId"),
        "rerun_of": f"{job.integer('RerunOfCluster')}.{job.integer('RerunOfProc')}" if is_rerun else "",
        "machine": job.string("RemoteHost", job.string("LastRemoteHost")).partition("@")[2],
        "slots": job.string("AllRemoteHosts").split(",") if "AllRemoteHosts" in job else [],
        "failed_node": job.integer("FailedNode", -1),
        "priority": job.integer("JobPrio"),
        "cpus": job.integer("RequestCpus"),
        "memory": job.integer("RequestMemory"),
        "gpus": job.integer("RequestGPUs"),
        "memory_used": job.integer("MemoryUsage"),
        "cpu_s": job.number("RemoteUserCpu") + job.number("RemoteSysCpu"),
        "starts": job.integer("NumJobStarts"),
        "folder": job.string("Iwd"),
        "timeline": [
            {**moment._asdict(), "detail": hide_url_secrets(moment.detail)}
            for moment in timeline(job, events)
        ],
    }


def describe_reason(pool: PoolClient, job_id: str) -> Json:
    with pool.connect("schedd") as schedd:
        reason = ask_why(schedd, [job_id], in_full=True).get(job_id)
        if reason is None:
            raise NotFoundError(f"job {job_id} is neither in the queue nor in history.")
    clusters = " ".join(map(str, _clusters_to_fix(pool, reason)))
    for_all = [fix.replace(f" {job_id}", f" {clusters}", 1) for fix in reason.fixes if clusters]
    texts = {"details": reason.details, "fixes": reason.fixes, "fixes_for_all": for_all}
    hidden = {key: list(map(hide_url_secrets, lines)) for key, lines in texts.items()}
    return {"cause": reason.cause, **hidden, "brief": hide_url_secrets(reason.brief), "clusters": clusters}


def _clusters_to_fix(pool: PoolClient, reason: Explanation) -> list[int]:
    """Return the clusters of the job's batch that its fix suits too. A DAG's other nodes are not alike."""
    if not reason.fixes or reason.cause is Cause.DISCONNECTED:
        return []
    cluster = int(reason.job.partition(".")[0])
    summary = pool.ask("schedd", SummarizeBatch(cluster))
    if summary.batch.manager or sum(summary.batch.counts.values()) <= 1:
        return []
    is_failure = reason.cause is Cause.FAILED
    clusters = summary.clusters_with_failures if is_failure else summary.batch.queued_clusters
    return clusters if len(clusters) <= _MAX_CLUSTERS_IN_FIX else [cluster]


def dag_title(manager: ClassAd) -> str:
    """A sub-DAG has the batch name of the DAG that contains it, so it goes by its node's name."""
    return manager.string("DAGNodeName") or manager.string("JobBatchName")


def _remark(job: ClassAd) -> str:
    return outcome_of(job) or job.string("RemoteHost")


def _outline(job: ClassAd, longest: int) -> Json:
    command = f"{base_name(job.string('Cmd'))} {job.string('Arguments') or job.string('Args')}".strip()
    lost = {"host": job.string(LOST_HOST), "since": job.number(LOST_AT), "until": job.number(LEASE_ENDS)}
    return {
        "id": id_of(job),
        "state": state_of(job),
        "since": job.integer("EnteredCurrentStatus"),
        "is_dag": is_dag_manager(job),
        "command": _cut(f"DAG {dag_title(job)}" if is_dag_manager(job) else command, longest),
        "node": job.string("DAGNodeName"),
        "parallel_nodes": job.integer("MaxHosts") if is_parallel(job) else 0,
        "lost": lost if LOST_AT in job else None,
    }


def _cut(text: str, longest: int) -> str:
    text = hide_url_secrets(text)
    return text if len(text) <= longest else f"{text[:longest]}…"
