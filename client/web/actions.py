"""Acts on a job, a batch or a DAG, and says beforehand what that will touch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import JobStatus
from pybatchd.common.job.ids import require_job_spans
from pybatchd.common.job.outcome import MANAGER_ATTRIBUTES, JobState, is_counted, is_dag_manager
from pybatchd.common.protocol.messages.queue import Acted, Action, ActOnJobs, EditJobs, Selection
from pybatchd.jobs.batches import TOTALS_NAMES, with_descendants
from pybatchd.jobs.edit_request import edit_request
from pybatchd.jobs.rerun import rerun
from pybatchd.jobs.schedd_client import ScheddClient
from pybatchd.web.batches import batch_of, manager_of, title_of
from pybatchd.web.jobs import dag_title
from pybatchd.web.parameters import BadRequestError, job_id
from pybatchd.web.pool_client import Json, PoolClient
from pybatchd.web.rows import read_part
from pybatchd.web.wording import counted

PLANNED = ("remove", "rerun", "change")
ACTIONS = ("hold", "release", *PLANNED)
# The keywords that a dialog can change, each with its label, its attribute and that attribute's unit.
FIELDS = {
    "priority": ("Priority", "JobPrio", ""),
    "max_running": ("Most jobs at once", "JobMaxRunning", ""),
    "request_cpus": ("Cores", "RequestCpus", ""),
    "request_memory": ("Memory", "RequestMemory", "M"),
    "request_gpus": ("GPUs", "RequestGPUs", ""),
    "request_disk": ("Disk", "RequestDisk", "K"),
}

_DONE = {"hold": "Held", "release": "Released", "remove": "Removed", "change": "Changed"}
_IS_COUNTED = " && ".join(f"{name} =?= undefined" for name in MANAGER_ATTRIBUTES)
_MAX_NAMED = 10


class Subject(NamedTuple):
    """What an action is about."""

    name: str
    # The queued clusters, or the one job. A DAG is its manager.
    ids: list[str]
    is_dag: bool = False
    # These are set for a batch that is no DAG. No cluster after `newest` is touched.
    batch: int = 0
    newest: int | None = None


def one_job(pool: PoolClient, name: str) -> Subject:
    job, _ = pool.job(name)
    return _dag(job) if is_dag_manager(job) else Subject(f"job {name}", [name])


def whole_batch(pool: PoolClient, cluster: int, newest: int | None) -> Subject:
    batch = batch_of(pool, cluster)
    if batch.manager:
        manager = manager_of(pool, batch, cluster)
        return _dag(manager) if manager else Subject(title_of(batch), [], is_dag=True)
    ids = [str(each) for each in sorted(batch.queued_clusters) if each <= (newest or each)]
    return Subject(title_of(batch), ids, batch=batch.id, newest=newest)


def _dag(manager: ClassAd) -> Subject:
    return Subject(f"the DAG {dag_title(manager)}", [str(manager.integer("ClusterId"))], is_dag=True)


def plan(pool: PoolClient, subject: Subject, action: str) -> Json:
    """Return a dialog's text and fields, and the query that confines the action to what that text names."""
    if action == "rerun":
        failed = _to_rerun(pool, subject)
        ids, what = list(failed), counted(failed.total(), "failed job")
        detail = "A rerun is a new cluster of the same batch. It uses the program and inputs as they are now."
        if subject.ids and subject.batch:
            detail += " Jobs of these clusters that fail before you confirm are included."
    else:
        queued = _queued(pool, subject)
        if action == "change":
            del queued[JobStatus.COMPLETED]
        ids, what = subject.ids, counted(queued.total(), "queued job")
        detail = _consequence(action, subject, queued)
    if not ids:
        raise BadRequestError(f"{subject.name} has no job to {action}.")
    if subject.batch:
        what = f"{what} of {subject.name} ({_clusters(ids)})"
    else:
        what = f"{subject.name} (cluster {ids[0]}) with its {what}" if subject.is_dag else subject.name
    return {
        "question": f"{action.title()} {what}?",
        "detail": detail,
        "fields": [] if action == "remove" else _fields(pool, subject, ids[0]),
        "query": {"newest": max(map(int, ids))} if subject.batch else {},
    }


def act(pool: PoolClient, subject: Subject, action: str, changes: Sequence[tuple[str, str]]) -> str:
    """Apply the action, and return what happened."""
    try:
        edit = edit_request(changes)
    except UserError as error:
        raise BadRequestError(error.problem, error.remedy) from None
    if action == "change" and not changes:
        raise BadRequestError("no change was named.", "Fill in a field.")
    ids = list(_to_rerun(pool, subject)) if action == "rerun" else subject.ids
    # A selection without ids would mean every job.
    if not ids:
        return f"There was no job to {action}."
    # These requests may concern many jobs, so they wait longer than a query does.
    with ScheddClient(pool.target) as client:
        if action == "rerun":
            spans = [span for each in ids for span in require_job_spans(each)]
            new, left_out = rerun(client, spans, edit if changes else None, touches_files=False)
            queued = [
                f"Queued {counted(each.size)} again, as cluster {each.id}." for each in new[:_MAX_NAMED]
            ]
            return " ".join([*queued, *left_out]) or "There was no job to rerun."
        if action == "change":
            acted = client.ask(EditJobs(Selection(ids), edit.changes, keywords=edit.keywords))
            return _report(action, acted, subject.name if subject.is_dag else counted(acted.changed))
        if subject.is_dag:
            return _act_on_dag(pool, client, subject, action)
        acted = client.ask(ActOnJobs(Action(action), Selection(ids), "via pyweb"))
        return _report(action, acted, counted(acted.changed))


def _act_on_dag(pool: PoolClient, client: ScheddClient, dag: Subject, action: str) -> str:
    def ask(selection: Selection) -> Acted:
        return client.ask(ActOnJobs(Action(action), selection, "via pyweb"))

    if action == "remove":
        # Removing the manager removes its jobs, and spares those that it needs for its clean-up.
        jobs = counted(_queued(pool, dag).total())
        return _report(action, ask(Selection(dag.ids)), f"{dag.name} and its {jobs}")
    everything = with_descendants(client, Selection(dag.ids), with_scripts=True)
    managers = ask(everything.replace(constraint=f"!({_IS_COUNTED})"))
    # The managers may have submitted more before they were held.
    everything = with_descendants(client, Selection(dag.ids), with_scripts=True)
    acted = ask(everything.replace(constraint=_IS_COUNTED))
    jobs = counted(acted.changed)
    if managers.changed:
        return _report(action, managers.replace(notes=acted.notes), f"{dag.name} and its {jobs}")
    return _report(action, acted, jobs)


def _report(action: str, acted: Acted, what: str) -> str:
    nothing = "Nothing was changed." if action == "change" else f"There was no job to {action}."
    return " ".join([f"{_DONE[action]} {what}." if acted.changed else nothing, *acted.notes])


def _queued(pool: PoolClient, subject: Subject) -> Counter[int]:
    """Count the subject's jobs in the queue by status, without those that are being removed."""
    counts: Counter[int] = Counter()
    if subject.ids:
        with ScheddClient(pool.target) as client:
            selection = Selection(subject.ids)
            if subject.is_dag:
                selection = with_descendants(client, selection, with_scripts=False)
            for ad in client.ads(selection, TOTALS_NAMES, summary=True):
                if is_counted(ad) or not subject.is_dag:
                    counts[ad.integer("JobStatus")] += ad.integer("JobCount", 1)
    del counts[JobStatus.REMOVED]
    return counts


def _to_rerun(pool: PoolClient, subject: Subject) -> Counter[str]:
    """Count a batch's failed rows by cluster. A job is rerun whatever its outcome."""
    if subject.is_dag:
        raise BadRequestError("a DAG is resumed from its files.", "Run `pysubmit_dag` again.")
    if not subject.batch:
        return Counter(subject.ids)
    failed: Counter[str] = Counter()
    start: str | None = "0.0"
    while start:
        part = read_part(pool, subject.batch, job_id(start))
        clusters = (part.row_at(place).cluster for place in part.places_of(JobState.FAILED))
        failed.update(str(each) for each in clusters if each <= (subject.newest or each))
        start = part.next
    return failed


def _consequence(action: str, subject: Subject, queued: Counter[int]) -> str:
    if action == "change":
        if subject.is_dag:
            return "Its queued and later nodes move by as much as its priority. No running job is stopped."
        several = " The limit on running jobs counts for each cluster." * (len(subject.ids) > 1)
        return f"An empty field stays as it is. No running job is stopped.{several}"
    running = queued[JobStatus.RUNNING] + queued[JobStatus.SUSPENDED]
    sentences = [
        f"This stops {counted(running, 'running job')}." * bool(running),
        "Ended jobs leave the queue and keep their outcome." * bool(queued[JobStatus.COMPLETED]),
        "It starts no more nodes, except a FINAL node." * subject.is_dag,
        "This cannot be undone.",
    ]
    return " ".join(filter(None, sentences))


def _fields(pool: PoolClient, subject: Subject, first: str) -> list[Json]:
    """Return the fields of a dialog, with the first job's present values."""
    names = ["priority", "max_running"] if subject.is_dag else list(FIELDS)
    if not (subject.batch or subject.is_dag):
        names.remove("max_running")
    try:
        job = pool.job(first)[0]
    except UserError:
        job = ClassAd()
    return [
        {"name": name, "label": label, "placeholder": f"{job.integer(key)}{unit}" if key in job else "none"}
        for name, (label, key, unit) in FIELDS.items()
        if name in names
    ]


def _clusters(ids: list[str]) -> str:
    more = f" and {len(ids) - _MAX_NAMED:,} more, up to {ids[-1]}" * (len(ids) > _MAX_NAMED)
    return f"cluster{'s' * (len(ids) > 1)} {', '.join(ids[:_MAX_NAMED])}{more}"
