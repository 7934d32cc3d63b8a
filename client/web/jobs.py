"""Jobs as rows of a table, one job in full, and acting on them."""

from __future__ import annotations

from pybatchd.common.base.paths import base_name
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.job.outcome import OUTCOME_ATTRIBUTES, state_of
from pybatchd.common.job.url_secrets import hide_url_secrets
from pybatchd.common.protocol.messages.queue import Action, ActOnJobs, Selection
from pybatchd.jobs.explain_request import explain
from pybatchd.jobs.schedd_client import id_of
from pybatchd.rpc.connect import connect
from pybatchd.web.job_files import logged_events
from pybatchd.web.pool_client import Json, NotFoundError, PoolClient
from pybatchd.web.timeline import outcome_of, shown_state, timeline

ACTIONS = ("hold", "release", "remove")

_PAGE_ROWS = 25
_MAX_IN_ROW = 160
_MAX_COMMAND = 1000
_ROW_NAMES = [*OUTCOME_ATTRIBUTES, *"Cmd Args Arguments EnteredCurrentStatus RemoteHost JobBatchName".split()]


def job_rows(pool: PoolClient, selection: Selection, is_history: bool, cursor: str = "") -> Json:
    jobs, more = pool.jobs(selection, _ROW_NAMES, _PAGE_ROWS, history=is_history, cursor=cursor)
    idle = [id_of(job) for job in jobs if job.integer("JobStatus") == JobStatus.IDLE]
    reasons = explain(pool.target, idle, in_full=False) if idle else {}
    rows = []
    for job in jobs:
        remark = reason.brief if (reason := reasons.get(id_of(job))) else _remark(job)
        rows.append({**_outline(job, _MAX_IN_ROW), "remark": _cut(remark, _MAX_IN_ROW)})
    return {"jobs": rows, "next": more}


def describe_job(pool: PoolClient, job_id: str) -> Json:
    job, _ = pool.job(job_id)
    events = logged_events(job) if pool.has_files_of(job) else []
    if events:
        # The job may have moved on meanwhile, and its state must not lag behind its timeline.
        job, _ = pool.job(job_id)
    return {
        **_outline(job, _MAX_COMMAND),
        "remark": hide_url_secrets(_remark(job)),
        "owner": job.string("Owner"),
        "batch": batch_name(job),
        "dag": job.integer("DAGManJobId"),
        "node": job.string("DAGNodeName"),
        "machine": job.string("RemoteHost", job.string("LastRemoteHost")).partition("@")[2],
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
    for reason in explain(pool.target, [job_id]).values():
        texts = {"story": reason.details, "fixes": reason.fixes}
        hidden = {key: list(map(hide_url_secrets, lines)) for key, lines in texts.items()}
        return {"cause": reason.cause, **hidden, "brief": hide_url_secrets(reason.brief)}
    raise NotFoundError(f"job {job_id} is neither in the queue nor in history.")


def act(pool: PoolClient, action: str, ids: list[str]) -> Json:
    """Apply the action to the jobs. The schedd authorizes it for the account that pyweb runs as."""
    assert ids, "no ids would mean every job"
    # This waits longer than a query does, since there may be many jobs.
    with connect(pool.target, "schedd") as schedd:
        acted = schedd.ask(ActOnJobs(Action(action), Selection(ids), "via pyweb"))
    return {"changed": acted.changed}


def batch_name(job: ClassAd) -> str:
    return job.string("JobBatchName") or f"Cluster {job.integer('ClusterId')}"


def _remark(job: ClassAd) -> str:
    return outcome_of(job) or job.string("RemoteHost")


def _outline(job: ClassAd, longest: int) -> Json:
    is_dag = "DAG_NodesTotal" in job
    command = f"{base_name(job.string('Cmd'))} {job.string('Arguments') or job.string('Args')}".strip()
    return {
        "id": id_of(job),
        "state": shown_state(state_of(job)),
        "since": job.integer("EnteredCurrentStatus"),
        "is_dag": is_dag,
        "command": _cut(f"DAG {job.string('JobBatchName')}" if is_dag else command, longest),
    }


def _cut(text: str, longest: int) -> str:
    text = hide_url_secrets(text)
    return text if len(text) <= longest else f"{text[:longest]}…"
