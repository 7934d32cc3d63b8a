"""What the schedd checks and changes in a cluster that runs the rows of an earlier one again."""

from __future__ import annotations

from pybatchd.common.base.errors import UserError
from pybatchd.common.job.ids import JobId
from pybatchd.common.pool.worker_names import is_same_person
from pybatchd.common.protocol.messages.queue import Edit, EditJobs, Selection
from pybatchd.daemons.schedd.model import JobTable
from pybatchd.daemons.schedd.model.batches import Batches
from pybatchd.daemons.schedd.model.job import Cluster
from pybatchd.daemons.schedd.model.job_ads import read_only
from pybatchd.daemons.schedd.requests.authorization import NotOwnerError
from pybatchd.daemons.schedd.requests.edit_effects import why_no_effect
from pybatchd.daemons.schedd.requests.edit_values import as_edited
from pybatchd.daemons.schedd.requests.edits import check_request
from pybatchd.daemons.schedd.requests.selection import parse_id
from pybatchd.daemons.schedd.scheduling.throttles import MAX_RUNNING

RERUN_OF = "RerunOfCluster"


def check_rerun(cluster: Cluster, batches: Batches) -> None:
    """Refuse to run a row again unless it is the user's own and has ended, so that it never runs twice."""
    first = cluster.ad.integer(RERUN_OF)
    record = batches.cluster(first)
    if record is None:
        raise UserError(f"this queue knows no cluster {first} to run again.")
    if not is_same_person(record.user, cluster.user):
        raise NotOwnerError(f"permission denied: only {record.user} may rerun cluster {first}.")
    for job in cluster.jobs.values():
        if batches.state_of(row := JobId(first, job.ad.integer("RerunOfProc", -1))) is None:
            raise UserError(f"job {row} has not ended, or is being rerun already.", "No jobs were submitted.")


def reruns_sharing_cap(request: EditJobs, table: JobTable, batches: Batches) -> list[str]:
    """Return the queued reruns of the clusters whose max_running the request sets, since it caps them too."""
    if list(request.changes) != [MAX_RUNNING]:
        return []
    named = {span.cluster for span in map(parse_id, request.selection.ids) if span.procs is None}
    its_batches = {record.batch for record in map(batches.cluster, named) if record}
    clusters = (cluster for batch in its_batches for cluster in table.clusters_of(batch))
    return [str(each.id) for each in clusters if each.ad.integer(RERUN_OF) in named]


def edit_new_jobs(cluster: Cluster, edit: Edit) -> None:
    """Change the jobs of a cluster that is not queued yet, just as an edit would change queued ones."""
    request = EditJobs(Selection(), edit.changes, keywords=edit.keywords)
    check_request(request)
    for job in cluster.entries():
        edited = as_edited(job, request)
        if obstacle := why_no_effect(job, edited, list(edit.changes)):
            raise UserError(obstacle, "No jobs were submitted.")
        job.ad = read_only(edited)
