"""The checks of a submit that do not depend on what is in the queue."""

from __future__ import annotations

from collections.abc import Iterator

from pybatchd.common.base.errors import UserError
from pybatchd.common.classad import ClassAd
from pybatchd.common.job.codes import Universe
from pybatchd.common.job.nodes import is_parallel, node_differences
from pybatchd.common.pool.security.vouching import Vouching
from pybatchd.common.protocol.messages.queue import NewCluster
from pybatchd.daemons.schedd.lifecycle.admission import check_size
from pybatchd.daemons.schedd.model.job import HELD, IDLE, Cluster
from pybatchd.daemons.schedd.requests.authorization import PROTECTED, Caller
from pybatchd.daemons.schedd.scheduling.throttles import MAX_RUNNING
from pybatchd.daemons.schedd.settings import Settings


def size_of(new: NewCluster) -> int:
    return len(new.procs) + sum(max(template.count, 0) for template in new.templates)


def check_cluster(new: NewCluster, account: str) -> None:
    if not new.procs:
        raise UserError(f"cluster {new.id} has no jobs.")
    if new.ad.get("JobUniverse") not in list(Universe):
        raise UserError("only the vanilla, parallel, local and scheduler universes are supported.")
    if new.ad.get("IsSpooled") is True and not Universe(new.ad.integer("JobUniverse")).takes_slots:
        raise UserError("only vanilla and parallel jobs can be spooled.")
    if is_parallel(new.ad):
        check_nodes(new)
    shared = (new.ad, *(each.shared for each in new.templates))
    for ad in shared:
        check_size(ad)
    for ad in (*shared, *filter(len, new.procs)):
        if ad.get("JobStatus") not in (None, IDLE, HELD):
            raise UserError("a new job must be idle or held.", "Remove the line that sets JobStatus.")
        if ad.string("Owner", account) != account:
            raise UserError(f"{account} cannot submit as {ad.string('Owner')}.", "Do not set Owner.")
        if ad.get("JobUniverse") not in (None, new.ad["JobUniverse"]):
            raise UserError("the jobs of one cluster must share a universe.", "Submit them separately.")
    _check_templates(new)
    _check_one_cap(new)


def check_nodes(new: NewCluster) -> None:
    """Refuse a malformed list of nodes, and one in which a node would have another owner or spool."""
    if len(new.procs) > 1 or new.templates:
        raise UserError(
            "a parallel job must be alone in its cluster.", "Write `universe = parallel` as it is."
        )
    nodes = node_differences(new.ad)
    if type(count := new.ad.get("MaxHosts")) is not int or count != len(nodes):
        raise UserError(f"MaxHosts is not {len(nodes)}, the number of the job's nodes.", "Use machine_count.")
    if barred := PROTECTED.intersection(name.lower() for node in nodes for name in node):
        raise UserError(f"{min(barred)} cannot differ between the nodes of a parallel job.")


def ads_to_admit(cluster: Cluster) -> Iterator[ClassAd]:
    """Yield the ads that the site's rules must pass: those of the new jobs, and of a parallel job's nodes."""
    yield from (job.ad for job in cluster.jobs.values())
    if is_parallel(cluster.ad):
        yield from map(cluster.jobs[0].node_ad, range(1, cluster.ad.integer("MaxHosts")))


def check_workstation_submit(clusters: list[Cluster], caller: Caller, settings: Settings) -> None:
    """Refuse at once the jobs that other hosts would refuse because of the workstation's certificate."""
    accounts = settings.workstation_users or ([caller.account] if caller.workstation else [])
    if not accounts:
        return
    vouching = Vouching("", settings.uid_domain, tuple(accounts))
    if not vouching.covers_user(caller.user):
        raise UserError(
            f"this workstation submits only for {', '.join(accounts)}, and not for {caller.account}.",
            "The pool's administrator can add users with `pymaster invite --replace HOST --user NAMES`.",
        )
    for job in (job for cluster in clusters for job in cluster.entries()):
        if not vouching.covers_submitter(job.submitter):
            raise UserError(
                f"a workstation's jobs cannot be charged to {job.submitter}.",
                "Set only accounting_group, and leave accounting_group_user as it is.",
            )


def _check_one_cap(new: NewCluster) -> None:
    ads = (*filter(len, new.procs), *(each.shared for each in new.templates))
    differs = any(MAX_RUNNING in ad and ad[MAX_RUNNING] != new.ad.get(MAX_RUNNING) for ad in ads)
    if differs or any(MAX_RUNNING.lower() in each.varying for each in new.templates):
        raise UserError("the jobs of one cluster must share one max_running.", "Submit them separately.")


def _check_templates(new: NewCluster) -> None:
    is_special = any(name in new.ad for name in ("IsSpooled", "ExclusiveKey", "CleansUpOnRemoval"))
    if new.templates and is_special:
        raise UserError("spooled jobs and managers cannot come from a template.")
    free, size = 1, size_of(new)
    for template in new.templates:
        if not free <= template.first < template.first + template.count <= size:
            raise UserError(f"the templates of cluster {new.id} overlap or leave a gap.")
        free = template.first + template.count
